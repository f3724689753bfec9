//! Checks multi-node attempts: their commands start on all nodes or none, each node ends once, and the attempt
//! counts only when all have.

use muster_proto::Token;
use muster_proto::ledger::{Event, Lease, Verdict};
use muster_proto::nodes::NodeEnd;
use muster_proto::receipt::Outcome;
use muster_proto::wire::Grant;

use super::{Judge, Unit};

fn has_outcome(end: &NodeEnd, outcome: Outcome) -> bool {
    matches!(end, NodeEnd::Reported(receipt) if receipt.outcome == outcome)
}

impl Judge {
    pub(super) fn check_node_may_start(&self, grant: &Grant) {
        assert!(
            grant.node.is_none() || self.ready_nodes.contains(&grant.token),
            "a node of {}/{} has started before all were ready",
            grant.job,
            grant.unit
        );
    }

    pub fn command_is_cut_short(&mut self, token: Token) {
        self.cut_short.insert(token);
    }

    /// Whether the command of another node of the grant's attempt was stopped.
    pub fn has_broken_peer(&self, grant: &Grant) -> bool {
        let lease = self.leases.get(&(grant.job, grant.unit.clone()));
        let own = lease.filter(|lease| grant.node.is_some() && lease.attempt == grant.attempt);
        own.is_some_and(|lease| {
            lease
                .nodes()
                .any(|node| self.cut_short.contains(&node.token))
        })
    }

    /// Checks an event that belongs to a node, or that ends a multi-node attempt. Returns whether it is one.
    pub(super) fn check_event_of_nodes(&mut self, event: &Event) -> bool {
        let (name, verdict) = match event {
            Event::NodesReady { unit, .. }
            | Event::NodeEnded { unit, .. }
            | Event::LeaseReturned { unit, .. } => (unit, None),
            Event::LeaseExpired { unit, verdict, .. } => (unit, Some(*verdict)),
            Event::Receipt {
                receipt, verdict, ..
            } => (&receipt.unit, Some(*verdict)),
            _ => return false,
        };
        let unit = (event.job().unwrap(), name.clone());
        let Some(lease) = self
            .leases
            .get(&unit)
            .filter(|it| !it.peers.is_empty())
            .cloned()
        else {
            return false;
        };
        match event {
            Event::NodesReady { .. } => {
                for node in lease.nodes() {
                    assert!(
                        self.attempts.contains(&node.token),
                        "{unit:?} is ready without one of its nodes"
                    );
                    self.ready_nodes.insert(node.token);
                }
            }
            Event::NodeEnded { node, end, .. } => {
                self.check_node_end(&unit, lease.nodes().nth(*node as usize).unwrap(), end)
            }
            _ => self.check_attempt_end(unit, &lease, verdict),
        }
        true
    }

    fn check_node_end(&mut self, unit: &Unit, lease: &Lease, end: &NodeEnd) {
        let token = lease.token;
        match end {
            NodeEnd::Reported(receipt) => {
                assert!(
                    self.attempts[receipt.cpu_ms as usize] == token,
                    "promise 2: a node of another attempt has counted, for {unit:?}"
                );
                assert!(
                    !self.running.contains_key(&token),
                    "promise 4: a node has ended, and its command has not"
                );
                assert!(
                    !self.lacks_files(token),
                    "promise 6: a node has counted without its files"
                );
                self.recorded.insert(token);
            }
            NodeEnd::Returned => assert!(
                !self.attempts.contains(&token),
                "promise 3: a node of {unit:?} was taken back after it began"
            ),
            NodeEnd::Lost { .. } => {
                self.check_loss_had_a_cause(unit, lease);
                self.count("node lost");
            }
        }
        let before = self.node_ends.insert(token, end.clone());
        assert!(
            before.is_none(),
            "promise 2: a node of {unit:?} has ended twice"
        );
    }

    fn check_attempt_end(&mut self, unit: Unit, lease: &Lease, verdict: Option<Verdict>) {
        self.leases.remove(&unit);
        let ends = lease
            .nodes()
            .map(|node| self.node_ends.get(&node.token).cloned());
        let Some(ends) = ends.collect::<Option<Vec<_>>>() else {
            panic!("promise 2: an attempt of {unit:?} has ended before all its nodes");
        };
        if ends.iter().any(|end| matches!(end, NodeEnd::Lost { .. })) {
            assert!(
                matches!(
                    verdict,
                    Some(Verdict::Again | Verdict::Blocked | Verdict::Void)
                ),
                "{unit:?} has lost a node, and got the verdict {verdict:?}"
            );
            if ends.iter().any(|end| has_outcome(end, Outcome::Failed)) {
                self.count("node failed for a lost peer");
            }
        }
        if verdict == Some(Verdict::Done) {
            assert!(
                ends.iter().all(|end| has_outcome(end, Outcome::Succeeded)),
                "promise 2: {unit:?} is done without a success on every node"
            );
            assert!(self.done.insert(unit), "promise 2: a unit was done twice");
            self.count("multi-node unit done");
        }
    }
}
