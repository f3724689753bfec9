//! Runs one attempt on several workers, which are called its nodes.
//!
//! The attempt has one lease in the ledger, with a token for each node. So one event grants all nodes or none
//! (`schedule/nodes.rs`), and a unit still has one lease at a time. To its worker, a node is an ordinary attempt.
//!
//! | Stage | It ends with |
//! |---|---|
//! | each node fetches its files and runs `setup` | `nodes_ready`, when all have said that they are prepared |
//! | the commands run, and save [checkpoints] in rounds | `node_ended`, for each node |
//! | a node has ended without success, so the others are told to stop | `node_ended`, for each of those |
//! | all nodes have ended | one receipt, or one lost lease ([`ending`]) |
//!
//! A node that has ended keeps its resources until the last has, and its token counts no more. The others cannot go
//! on without a node, so a lost node is never reinstated.
//!
//! All that must outlast the coordinator is an event. The rest is repeated in every heartbeat and every reply.

mod checkpoints;
mod ending;
mod files;

use muster_proto::Token;
use muster_proto::ledger::Event;
use muster_proto::nodes::{Barriers, Meeting, Node, NodeEnd, NodeNews};
use muster_proto::receipt::Outcome;
use muster_proto::wire::{LeaseRenewal, Stop};

pub use files::ReadBlob;

use super::Queue;
use super::job::NodesRecord;
use super::state::Restriction;

impl Queue {
    /// Returns the state of the attempt's nodes, if it has several.
    pub(super) fn nodes_of(&self, token: Token) -> Option<&NodesRecord> {
        self.lease_record(token).nodes.as_deref()
    }

    /// Returns the tokens of all nodes of the attempt to which `token` belongs, in order.
    pub(super) fn tokens_of_attempt(&self, token: Token) -> Vec<Token> {
        let nodes = self.lease_record(token).lease.nodes();
        nodes.map(|node| node.token).collect()
    }

    /// Whether `token` is that of a node which has ended, and whose attempt has not.
    pub(super) fn has_node_ended(&self, token: Token) -> bool {
        let (tracked, leased) = self.leased(token);
        let nodes = leased.nodes.as_ref();
        nodes.is_some_and(|nodes| nodes.ends[tracked.rank as usize].is_some())
    }

    /// Returns the number of the node that has the lease `token`. That of an ordinary attempt is 0.
    pub fn rank_of(&self, token: Token) -> u32 {
        self.tracked_leases.get(&token).map_or(0, |it| it.rank)
    }

    /// Returns what a grant says of its place among the nodes.
    pub(super) fn node_of_grant(&self, token: Token) -> Option<Node> {
        self.nodes_of(token)?;
        let first = self.machine(&self.lease_record(token).lease.worker);
        Some(Node {
            rank: self.rank_of(token),
            master_address: first.address.clone().unwrap_or_else(|| first.host.clone()),
        })
    }

    /// Has the workers of the attempt's other nodes send a heartbeat now.
    pub(super) fn wake_other_nodes(&mut self, token: Token) {
        let nodes = self.lease_record(token).lease.nodes();
        let others = nodes.filter(|node| node.token != token);
        let workers = Vec::from_iter(others.map(|node| node.worker.clone()));
        self.to_wake.extend(workers);
    }

    /// Returns what each node of the attempt has last said, if all have been heard.
    fn news_of_all(&self, token: Token) -> Option<Vec<NodeNews>> {
        let nodes = self.lease_record(token).lease.nodes();
        nodes
            .map(|node| self.tracked_leases[&node.token].news)
            .collect()
    }

    /// Returns what a node must know of the others, once all are prepared.
    pub(super) fn meeting(&self, token: Token) -> Option<Meeting> {
        let port = self.nodes_of(token)?.port?;
        let barriers = self.news_of_all(token).and_then(|all| {
            let reached = all.iter().map(|news| news.barrier);
            Some(Barriers {
                by_all: reached.clone().min()?,
                by_any: reached.max()?,
            })
        });
        Some(Meeting { port, barriers })
    }

    /// Takes in a node's heartbeat, and wakes the others if that changes what they are told.
    pub(super) fn hear_node(&mut self, renewal: &LeaseRenewal, read: ReadBlob<'_>) {
        let token = renewal.token;
        let Some(mut news) = renewal.node else {
            return;
        };
        let told = |queue: &Queue| {
            let barriers = queue.meeting(token).map(|meeting| meeting.barriers);
            (
                barriers.map(|it| it.map(|it| it.by_all)),
                queue.stop_of_nodes(token),
            )
        };
        let told_before = told(self);
        let before = self.tracked_leases[&token].news.unwrap_or_default();
        // A worker that has been restarted in place counts from nothing again.
        news.barrier = news.barrier.max(before.barrier);
        news.saved = self.record_folder(renewal).or(before.saved);
        self.tracked_leases
            .entry(token)
            .and_modify(|tracked| tracked.news = Some(news));
        self.start_if_all_are_ready(token);
        if news.saved != before.saved {
            self.save_if_round_is_whole(token, read);
        }
        if told(self) != told_before {
            self.wake_other_nodes(token);
        }
    }

    fn start_if_all_are_ready(&mut self, token: Token) {
        let is_waiting = self.nodes_of(token).is_some_and(|it| it.port.is_none());
        if is_waiting
            && self.stop_order(token).is_none()
            && let Some(all) = self.news_of_all(token)
            && all.iter().all(|news| news.port.is_some())
            && let Some(port) = all[0].port
        {
            let tracked = &self.tracked_leases[&token];
            self.emit(Event::NodesReady {
                job: tracked.job,
                unit: self.loaded(tracked.job).unit_name(tracked.unit),
                port,
            });
        }
    }

    /// Says so if the nodes of an attempt must stop because of one of them. After a failure they are not handed
    /// back, so that they leave their files, and so that a node which reports a hand-back has really had one.
    pub(super) fn stop_of_nodes(&self, token: Token) -> Option<Stop> {
        let leased = self.lease_record(token);
        let ends = &leased.nodes.as_ref()?.ends;
        let mut stop = None;
        for (node, end) in leased.lease.nodes().zip(ends) {
            let is_leaving = match end {
                Some(NodeEnd::Reported(receipt)) => {
                    if receipt.outcome != Outcome::Succeeded {
                        stop = Some(Stop::Cancelled);
                    }
                    receipt.outcome == Outcome::HandedBack
                }
                Some(NodeEnd::Returned | NodeEnd::Lost { .. }) => true,
                None => {
                    let news = self.tracked_leases[&node.token].news;
                    let restriction = &self.state.pool.workers[&node.worker].restriction;
                    news.is_some_and(|news| news.is_handed_back)
                        || *restriction == Some(Restriction::Drained { now: true })
                }
            };
            if is_leaving {
                return Some(Stop::HandBack);
            }
        }
        stop
    }

    /// Describes how the nodes of a running attempt stand, for `muster why`.
    pub(super) fn describe_nodes(&self, token: Token) -> Vec<String> {
        let Some(nodes) = self.nodes_of(token) else {
            return Vec::new();
        };
        let leases = self.lease_record(token).lease.nodes();
        let describe = leases
            .zip(&nodes.ends)
            .enumerate()
            .map(|(rank, (lease, end))| {
                let news = self.tracked_leases[&lease.token].news;
                let state = match end {
                    Some(end) => format!("has ended: {}", end.ending()),
                    None if self.stop_order(lease.token).is_some() => "is being stopped".to_owned(),
                    None if nodes.port.is_some() => "runs".to_owned(),
                    None if news.is_some_and(|news| news.port.is_some()) => {
                        "is ready, and waits for the others".to_owned()
                    }
                    None => "is being prepared".to_owned(),
                };
                format!("node {rank} on {} {state}", lease.worker)
            });
        describe.collect()
    }
}
