//! Makes an attempt one node of a multi-node unit: waits for the other nodes, and tells the command of them.
//!
//! No command starts until every node is prepared. So a slow download or `setup` on one node runs down neither the
//! others' rendezvous nor their `timeout`.

use std::time::Duration;

use super::{Attempt, AttemptError};
use crate::host::Event;
use crate::keeper::Run;
use crate::os::network::interface_with;
use crate::slot::Slot;

const POLL_INTERVAL: Duration = Duration::from_millis(10);

impl Attempt<'_> {
    /// Says that this node is prepared, and waits until all are. `port` is free on this machine.
    pub(super) fn meet_other_nodes(&mut self, slot: &Slot, port: u16) -> Result<(), AttemptError> {
        if self.grant.node.is_none() {
            return Ok(());
        }
        let control = &self.task.control;
        control.update_node(|news| news.port = Some(port));
        slot.events.send(Event::StatusChanged);
        while control.stopped().is_none() {
            if let Some(meeting) = control.meeting() {
                self.master_port = Some(meeting.port);
                return Ok(());
            }
            std::thread::sleep(POLL_INTERVAL);
        }
        Err(AttemptError::Stopped)
    }

    /// Whether this is a node other than the first.
    pub(super) fn is_later_node(&self) -> bool {
        self.grant.node.as_ref().is_some_and(|node| node.rank > 0)
    }

    /// Whether it must upload all its files. A temporary worker's disk goes with it, and the receipt of several
    /// nodes can name only one worker as the holder of its bulky files.
    pub(super) fn must_upload_everything(&self) -> bool {
        self.worker.config.term.is_limited() || self.grant.node.is_some()
    }

    /// Sets the variables by which torchrun, and other launchers, find the other nodes.
    pub(super) fn describe_nodes(&self, run: &mut Run) {
        let (Some(node), Some(port)) = (&self.grant.node, self.master_port) else {
            return;
        };
        let spec = &self.grant.spec;
        run.set("MUSTER_NODES", spec.ask.nodes);
        run.set("MUSTER_NODE_RANK", node.rank);
        run.set("MUSTER_MASTER_ADDR", &node.master_address);
        run.set("MUSTER_MASTER_PORT", port);
        let for_launchers = [
            ("PET_NNODES", spec.ask.nodes.to_string()),
            ("PET_NODE_RANK", node.rank.to_string()),
            ("PET_NPROC_PER_NODE", spec.ask.gpus.max(1).to_string()),
            ("PET_MASTER_ADDR", node.master_address.clone()),
            ("PET_MASTER_PORT", port.to_string()),
            ("NODE_RANK", node.rank.to_string()),
            ("MASTER_ADDR", node.master_address.clone()),
            ("MASTER_PORT", port.to_string()),
        ];
        for (name, value) in for_launchers {
            // A value that is merely inherited would be the same on every node, so only the plan's is kept.
            if !spec.env.contains_key(name) {
                run.set(name, value);
            }
        }
        // Gloo would listen where the host's name leads, which on many machines is 127.0.1.1.
        if let Some(interface) = self
            .worker
            .config
            .address
            .as_deref()
            .and_then(interface_with)
        {
            run.set_default("GLOO_SOCKET_IFNAME", interface);
        }
    }
}
