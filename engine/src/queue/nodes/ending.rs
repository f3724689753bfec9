//! Ends a multi-node attempt once all its nodes have ended.
//!
//! When one node goes, the others fail in their next collective, so an exit code does not say who went first. The
//! attempt is therefore judged only when every node is accounted for, and by the node with the deepest cause. A lost
//! node makes it a lost lease, whatever the others have reported.

use muster_proto::files::{Artifacts, Tree};
use muster_proto::ledger::Event;
use muster_proto::nodes::{NodeEnd, NodeReceipt};
use muster_proto::receipt::{Outcome, Receipt};
use muster_proto::wire::Report;
use muster_proto::{Token, limits, text};

use super::files::{ReadBlob, read_tree, unite_files};
use crate::queue::Queue;
use crate::queue::expiry::LeaseLoss;

/// The sort key of a node's ending, of which the lowest explains the others.
fn depth_of_cause(receipt: &Receipt) -> (u8, u64) {
    let depth = match receipt.outcome {
        Outcome::HandedBack => 0,
        Outcome::Fault => 1,
        Outcome::OutOfVram => 2,
        Outcome::Failed if receipt.gpu_error.is_some() => 2,
        Outcome::TimedOut => 3,
        Outcome::Failed | Outcome::Escalated => 4,
        Outcome::Stopped => 5,
        Outcome::Succeeded => return (6, 0),
    };
    (depth, receipt.duration_ms)
}

/// Returns the node that decides the outcome, with its receipt. There is none if a node never started, and the others
/// were only stopped for that.
fn deciding_node(ends: &[NodeEnd]) -> Option<(usize, &Receipt)> {
    let was_returned = ends.contains(&NodeEnd::Returned);
    let receipts = ends.iter().enumerate();
    receipts
        .filter_map(|(rank, end)| Some((rank, end.receipt()?)))
        .filter(|(_, it)| {
            !(was_returned && matches!(it.outcome, Outcome::HandedBack | Outcome::Stopped))
        })
        .min_by_key(|(_, receipt)| depth_of_cause(receipt))
}

/// Returns each of the nodes' warnings once, with all the nodes that gave it.
fn warnings_of_nodes(ends: &[NodeEnd]) -> Vec<String> {
    let mut given: Vec<(&String, Vec<String>)> = Vec::new();
    for (rank, end) in ends.iter().enumerate() {
        for warning in end.receipt().into_iter().flat_map(|it| &it.warnings) {
            match given.iter_mut().find(|(known, _)| *known == warning) {
                Some((_, ranks)) => ranks.push(rank.to_string()),
                None => given.push((warning, vec![rank.to_string()])),
            }
        }
    }
    let describe = |(warning, ranks): (&String, Vec<String>)| {
        let nodes = if ranks.len() > 1 { "nodes" } else { "node" };
        format!("{nodes} {}: {warning}", text::some_of(ranks, 8))
    };
    given.into_iter().map(describe).collect()
}

/// Adds to `whole` what all the nodes have used and measured. The curves are those of node 0, and another node's
/// metric counts only under a name that no lower node has reported.
fn add_up(whole: &mut Receipt, ends: &[NodeEnd]) {
    whole.series = ends[0].receipt().and_then(|it| it.series);
    whole.saved_after_ms = None;
    whole.cpu_ms = 0;
    whole.gpus.clear();
    whole.metrics.clear();
    whole.captured.clear();
    whole.execs.clear();
    whole.warnings = warnings_of_nodes(ends);
    for node in ends.iter().filter_map(NodeEnd::receipt) {
        whole.cpu_ms += node.cpu_ms;
        whole.duration_ms = whole.duration_ms.max(node.duration_ms);
        whole.peak_memory_kib = whole.peak_memory_kib.max(node.peak_memory_kib);
        whole.gpus.extend(node.gpus.iter().cloned());
        whole.execs.extend(node.execs.iter().cloned());
        for (name, value) in &node.metrics {
            if !whole.metrics.contains_key(name) && whole.metrics.len() < limits::METRICS {
                whole.metrics.insert(name.clone(), *value);
                whole
                    .captured
                    .extend(node.captured.iter().find(|it| *it == name).cloned());
            }
        }
    }
    whole.execs.truncate(limits::EXECS_LISTED);
    whole.warnings.truncate(20);
}

/// Returns the name and the contents of the artifact that lists a unit's follow-ups. One byte past the limit shows
/// that it is too large.
fn follow_ups(files: &Tree, read: ReadBlob<'_>) -> Result<Option<(String, Vec<u8>)>, String> {
    let named = |name| {
        files
            .files
            .iter()
            .find(|it| it.path.as_str() == name && !it.bulky)
    };
    let Some(file) = ["next.yaml", "next.yml", "next.json"]
        .into_iter()
        .find_map(named)
    else {
        return Ok(None);
    };
    let bytes = read(file.sha256, limits::FOLLOW_UP_BYTES as usize + 1);
    let bytes = bytes.ok_or_else(|| format!("{} cannot be read", file.path))?;
    Ok(Some((file.path.to_string(), bytes)))
}

impl Queue {
    /// Records the end of one node. [`Queue::end_attempts_of_nodes`] must follow before the events are taken.
    pub(in crate::queue) fn end_node(&mut self, token: Token, end: NodeEnd) {
        if self.has_node_ended(token) {
            return;
        }
        let tracked = &self.tracked_leases[&token];
        self.emit(Event::NodeEnded {
            job: tracked.job,
            unit: self.loaded(tracked.job).unit_name(tracked.unit),
            node: tracked.rank,
            end,
        });
        self.wake_other_nodes(token);
        if self
            .nodes_of(token)
            .is_some_and(|it| it.ends.iter().all(Option::is_some))
        {
            self.ended_nodes.push(token);
        }
    }

    /// Ends each attempt whose last node has just ended.
    pub(in crate::queue) fn end_attempts_of_nodes(&mut self, read: ReadBlob<'_>) {
        for token in std::mem::take(&mut self.ended_nodes) {
            let tokens = self.tokens_of_attempt(token);
            let ends = self.nodes_of(token).into_iter().flat_map(|it| &it.ends);
            let ends = Vec::from_iter(ends.flatten().cloned());
            self.end_attempt(&tokens, &ends, read);
        }
    }

    fn end_attempt(&mut self, tokens: &[Token], ends: &[NodeEnd], read: ReadBlob<'_>) {
        let lost = tokens.iter().zip(ends).find_map(|(&token, end)| match end {
            NodeEnd::Lost { cause, counted, .. } => Some((token, cause, *counted)),
            _ => None,
        });
        if let Some((token, cause, counted)) = lost {
            if let Some(checkpoint) = self.last_checkpoint(token, ends, read) {
                self.save_progress(token, checkpoint);
            }
            let loss = if counted {
                LeaseLoss::Crash
            } else {
                LeaseLoss::Revoked
            };
            self.expire_attempt(token, cause, loss);
        } else if let Some((rank, receipt)) = deciding_node(ends) {
            let report = self.join_reports(tokens[rank], receipt.clone(), ends, read);
            self.record_report(report);
        } else if ends.iter().all(|end| *end == NodeEnd::Returned) {
            self.return_attempt(tokens[0]);
        } else {
            let rank = ends.iter().position(|end| *end == NodeEnd::Returned);
            let token = tokens[rank.unwrap_or(0)];
            let cause = format!("{} did not start its node", self.lease_of(token).worker);
            self.expire_attempt(token, &cause, LeaseLoss::Revoked);
        }
    }

    /// Makes the attempt's one report out of `whole`, which is the receipt of the node with the lease `token`.
    fn join_reports(
        &mut self,
        token: Token,
        mut whole: Receipt,
        ends: &[NodeEnd],
        read: ReadBlob<'_>,
    ) -> Report {
        if matches!(
            whole.outcome,
            Outcome::Failed | Outcome::OutOfVram | Outcome::Fault
        ) {
            let rank = self.rank_of(token);
            whole.error = Some(format!(
                "{} (node {rank}, on {})",
                whole.ending(),
                whole.worker
            ));
        }
        add_up(&mut whole, ends);
        let leases = self.lease_record(token).lease.nodes();
        whole.nodes = Vec::from_iter(leases.zip(ends).map(|(lease, end)| {
            let receipt = end.receipt();
            NodeReceipt {
                worker: lease.worker.clone(),
                host: self.machine(&lease.worker).host.clone(),
                ending: end.ending(),
                cpu_ms: receipt.map_or(0, |it| it.cpu_ms),
                log: receipt.and_then(|it| it.log.clone()),
                setup_log: receipt.and_then(|it| it.setup_log.clone()),
            }
        }));
        whole.checkpoint = self.last_checkpoint(token, ends, read);
        whole.checkpoint_unchanged = false;
        let has_written =
            |end: &NodeEnd| end.receipt().is_some_and(|it| it.saved_after_ms.is_some());
        if whole.checkpoint.is_none() && ends.iter().any(has_written) {
            let warning = "what its nodes saved last is not kept, because they may have been at different steps";
            whole.warnings.push(warning.to_owned());
        }
        let next = self
            .join_files(&mut whole, ends, read)
            .unwrap_or_else(|why| {
                whole.outcome = Outcome::Failed;
                whole.error = Some(format!("the files of its nodes cannot be joined: {why}"));
                None
            });
        let first = &self.tracked_leases[&self.lease_record(token).lease.token];
        Report {
            next,
            step: first.progress.and_then(|progress| progress.step),
            ..Report::new(token, whole)
        }
    }

    /// Gives `whole` the files of all nodes, and returns the list of follow-ups among them.
    fn join_files(
        &mut self,
        whole: &mut Receipt,
        ends: &[NodeEnd],
        read: ReadBlob<'_>,
    ) -> Result<Option<(String, Vec<u8>)>, String> {
        let handed = whole.resumed_from.map(|tree| read_tree(read, tree));
        let handed = handed.transpose()?.unwrap_or_default();
        let join = |list_of: fn(&Receipt) -> &Artifacts| {
            let mut lists = Vec::new();
            for end in ends {
                let list = end.receipt().map(list_of).cloned().unwrap_or_default();
                // A receipt names one worker as the holder of its bulky files.
                if let Some(node) = end.receipt().filter(|it| it.worker != whole.worker)
                    && list.bulky_size() > 0
                {
                    return Err(format!("the pool had no room for those of {}", node.worker));
                }
                lists.push(list.tree(|hash| read_tree(read, hash))?);
            }
            unite_files(&handed, &lists)
        };
        let files = join(|receipt| &receipt.files)?;
        let kept = join(|receipt| &receipt.kept.files);
        let next = follow_ups(&files, read)?;
        whole.files = self.list_for_receipt(files);
        match kept {
            Ok(kept) => whole.kept.files = self.list_for_receipt(kept),
            Err(why) => whole
                .warnings
                .push(format!("only one node's working folder was kept: {why}")),
        }
        Ok(next)
    }
}
