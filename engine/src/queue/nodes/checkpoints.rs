//! Decides when the checkpoint folders of an attempt's nodes belong together, and so become its checkpoint.
//!
//! Shards of different steps would make a checkpoint that cannot be loaded, which is worse than an older one.
//!
//! While the commands run, the nodes save in rounds (`worker/src/attempt/checkpoint/rounds.rs`). A round counts only
//! if every folder stood still during it, so its union is what a shared disk would have held at a quiet moment.
//!
//! When the attempt ends, the nodes have stopped at different moments, and one may have saved once more than another.
//! Their folders then count only if the times of their last writes speak against that.

use std::collections::BTreeSet;

use muster_proto::ledger::Event;
use muster_proto::nodes::{NodeEnd, SavedRound};
use muster_proto::receipt::Outcome;
use muster_proto::wire::LeaseRenewal;
use muster_proto::{Hash, Token};

use super::files::{ReadBlob, read_tree, unite_folders};
use crate::queue::Queue;

/// Writes on different nodes that end within this time of each other are taken for one save.
const ONE_SAVE_MS: u64 = 2_000;

/// Whether the folders that the nodes have left are of one save. `saving_nodes` are all that are known to write.
fn are_of_one_save(ends: &[NodeEnd], saving_nodes: &BTreeSet<u32>, has_rounds: bool) -> bool {
    let mut writes_ms = Vec::new();
    let mut first_end_ms = u64::MAX;
    let mut were_all_warned = true;
    for (rank, end) in (0..).zip(ends) {
        let Some(receipt) = end.receipt() else {
            return false;
        };
        let is_salvaged = matches!(end, NodeEnd::Lost { .. });
        // Neither of these says what its folder held.
        let is_unknown =
            receipt.checkpoint.is_none() && (is_salvaged || receipt.outcome == Outcome::Succeeded);
        if is_unknown || (saving_nodes.contains(&rank) && receipt.saved_after_ms.is_none()) {
            return false;
        }
        writes_ms.extend(receipt.saved_after_ms);
        first_end_ms = first_end_ms.min(if is_salvaged { 0 } else { receipt.duration_ms });
        were_all_warned &= !is_salvaged
            && matches!(
                receipt.outcome,
                Outcome::HandedBack | Outcome::Stopped | Outcome::TimedOut
            );
    }
    let (Some(first_ms), Some(last_ms)) = (writes_ms.iter().min(), writes_ms.iter().max()) else {
        return false;
    };
    let was_quiet = last_ms.saturating_add(ONE_SAVE_MS) <= first_end_ms;
    let wrote_together = last_ms - first_ms <= ONE_SAVE_MS && saving_nodes.contains(&0);
    // A crash may have come in the middle of a save, which must not replace what a round has saved.
    was_quiet || (wrote_together && (were_all_warned || !has_rounds))
}

impl Queue {
    /// Records the folder that a node has uploaded in its last round, and returns that round. Returns `None` if the
    /// pool does not have the folder whole.
    pub(super) fn record_folder(&mut self, renewal: &LeaseRenewal) -> Option<SavedRound> {
        let saved = renewal.node?.saved?;
        let tree = match saved.has_files {
            true => Some(renewal.checkpoint?),
            false => None,
        };
        let tracked = &self.tracked_leases[&renewal.token];
        if self.nodes_of(renewal.token)?.folders[tracked.rank as usize] != tree {
            self.emit(Event::NodeSaved {
                job: tracked.job,
                unit: self.loaded(tracked.job).unit_name(tracked.unit),
                node: tracked.rank,
                tree,
                has_written: saved.has_written,
            });
        }
        Some(saved)
    }

    /// Makes a checkpoint of the nodes' folders, if all were saved in the same round.
    pub(super) fn save_if_round_is_whole(&mut self, token: Token, read: ReadBlob<'_>) {
        let rounds = self.news_of_all(token).and_then(|all| {
            all.iter()
                .map(|news| news.saved)
                .collect::<Option<Vec<_>>>()
        });
        let is_whole = rounds.is_some_and(|rounds| {
            rounds.iter().all(|it| it.round == rounds[0].round)
                && rounds.iter().any(|it| it.has_written)
        });
        if is_whole
            && let Some(folders) = self.nodes_of(token).map(|nodes| nodes.folders.clone())
            && let Some(checkpoint) = self.unite(token, &folders, read)
        {
            self.save_progress(token, checkpoint);
        }
    }

    /// Returns the checkpoint that the nodes of an attempt have left, if their folders belong together.
    pub(super) fn last_checkpoint(
        &mut self,
        token: Token,
        ends: &[NodeEnd],
        read: ReadBlob<'_>,
    ) -> Option<Hash> {
        let (tracked, leased) = self.leased(token);
        let history = self.loaded(tracked.job).history(tracked.unit);
        let has_rounds = leased.spec.checkpoint_every_ms.is_some();
        if !are_of_one_save(ends, &history.saving_nodes, has_rounds) {
            return None;
        }
        let folders = Vec::from_iter(ends.iter().map(|end| end.receipt()?.checkpoint));
        self.unite(token, &folders, read)
    }

    /// Returns the union of the nodes' folders, which is stored with the next events.
    fn unite(
        &mut self,
        token: Token,
        folders: &[Option<Hash>],
        read: ReadBlob<'_>,
    ) -> Option<Hash> {
        let handed = match self.nodes_of(token)?.resumed_from {
            Some(tree) => read_tree(read, tree).ok()?,
            None => Default::default(),
        };
        let trees = folders.iter().flatten().map(|&tree| read_tree(read, tree));
        let trees = trees.collect::<Result<Vec<_>, _>>().ok()?;
        let mut union = unite_folders(&handed, &trees);
        // The curves are those of node 0.
        union.series = folders[0].and_then(|_| trees[0].series);
        union.check().ok()?;
        Some(self.store_tree(&mut union))
    }
}
