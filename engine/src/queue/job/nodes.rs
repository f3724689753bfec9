//! Applies the events of a multi-node attempt's nodes. Nothing here may make a decision, because old ledgers are
//! replayed through this code.

use muster_proto::ledger::Lease;
use muster_proto::nodes::NodeEnd;
use muster_proto::{Hash, Refusal, Token, text};
use serde::{Deserialize, Serialize};

use super::{Job, UnitIndex};
use crate::queue::InconsistentLedger;

/// The state of a multi-node attempt. Its lists have an entry for each node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(in crate::queue) struct NodesRecord {
    /// The checkpoint that every node was handed.
    pub resumed_from: Option<Hash>,
    /// The port at which the nodes meet, once all are ready.
    pub port: Option<u16>,
    /// The checkpoint folder that each node has last uploaded.
    pub folders: Vec<Option<Hash>>,
    /// How each node has ended, if it has.
    pub ends: Vec<Option<NodeEnd>>,
}

impl NodesRecord {
    /// Returns the state in which the attempt under `lease` begins, if it has several nodes.
    pub fn of(lease: &Lease, resumed_from: Option<Hash>) -> Option<Box<NodesRecord>> {
        let count = lease.nodes().count();
        (count > 1).then(|| {
            Box::new(NodesRecord {
                resumed_from,
                port: None,
                folders: vec![None; count],
                ends: vec![None; count],
            })
        })
    }
}

/// A node that its worker has reported.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(in crate::queue) struct ReportedNode {
    token: Token,
    attempt: u32,
    rank: u32,
    /// The event with its own receipt.
    event: u64,
}

impl Job {
    fn nodes_mut(&mut self, unit: &str, rank: u32) -> Result<&mut NodesRecord, InconsistentLedger> {
        let nodes = self.leased_mut(unit)?.nodes.as_deref_mut();
        nodes
            .filter(|nodes| nodes.ends.get(rank as usize).is_some_and(Option::is_none))
            .ok_or_else(|| InconsistentLedger(format!("{unit} has no running node {rank}")))
    }

    pub(super) fn start_nodes(&mut self, unit: &str, port: u16) -> Result<(), InconsistentLedger> {
        self.nodes_mut(unit, 0)?.port = Some(port);
        Ok(())
    }

    pub(super) fn save_node(
        &mut self,
        unit: &str,
        rank: u32,
        tree: Option<Hash>,
        has_written: bool,
    ) -> Result<(), InconsistentLedger> {
        self.nodes_mut(unit, rank)?.folders[rank as usize] = tree;
        if has_written {
            let index = self.unit_named(unit)?;
            self.history_mut(index).saving_nodes.insert(rank);
        }
        Ok(())
    }

    pub(super) fn end_node(
        &mut self,
        seq: u64,
        unit: &str,
        rank: u32,
        end: &NodeEnd,
    ) -> Result<(), InconsistentLedger> {
        self.nodes_mut(unit, rank)?.ends[rank as usize] = Some(end.clone());
        let index = self.unit_named(unit)?;
        let lease = self.leases[&index].node(rank);
        let reported = ReportedNode {
            token: lease.token,
            attempt: lease.attempt,
            rank,
            event: seq,
        };
        let history = self.history_mut(index);
        if matches!(end, NodeEnd::Reported(_)) {
            history.reported_nodes.push(reported);
        }
        if end.receipt().is_some_and(|it| it.saved_after_ms.is_some()) {
            history.saving_nodes.insert(rank);
        }
        Ok(())
    }

    /// Whether the node that had the lease `token` has been reported.
    pub(in crate::queue) fn has_reported_node(&self, index: UnitIndex, token: Token) -> bool {
        let mut reported = self.history(index).reported_nodes.iter();
        reported.any(|node| node.token == token)
    }

    /// Returns the event with the receipt of one node of an attempt, if its worker has reported it.
    pub fn node_receipt(&self, index: UnitIndex, attempt: u32, rank: u32) -> Option<u64> {
        let mut reported = self.history(index).reported_nodes.iter();
        let node = reported.find(|node| (node.attempt, node.rank) == (attempt, rank))?;
        Some(node.event)
    }

    /// Refuses a node that the unit does not have.
    pub fn check_node(&self, index: UnitIndex, rank: u32) -> Result<(), Refusal> {
        let nodes = self.spec(index).ask.nodes;
        if rank < nodes {
            return Ok(());
        }
        let has = text::count(nodes, "node");
        Err(Refusal::not_found(
            format!("{} has no node {rank}: it has {has}", self.unit_name(index)),
            "nodes are counted from 0",
        ))
    }
}
