//! Applies a receipt to its job, and keeps what later decisions need of it. Nothing here may make a
//! decision, because old ledgers are replayed through this code.

use super::{Job, UnitIndex};
use crate::queue::InconsistentLedger;
use crate::queue::bad_cards::cards_of;
use muster_proto::ledger::Verdict;
use muster_proto::receipt::{Outcome, Receipt};

/// The duration under which an attempt counts as quick. Its slot spends much of its time waiting
/// for the next lease.
const QUICK_MS: u64 = 50;
/// For how many of its finished cells a block remembers how long they took.
const RECENT_RUNS: usize = 64;

/// Whether a unit with this verdict has its result, and so never runs again.
fn is_final(verdict: Verdict) -> bool {
    matches!(verdict, Verdict::Done | Verdict::Skipped)
}

impl Job {
    /// Ends a lease with the receipt in event `seq`.
    pub(super) fn apply_receipt(
        &mut self,
        seq: u64,
        verdict: Verdict,
        reason: Option<&String>,
        receipt: &Receipt,
    ) -> Result<(), InconsistentLedger> {
        let index = self.unit_named(&receipt.unit)?;
        let lease = &mut self.leased_mut(&receipt.unit)?.lease;
        // What the verdict says of a worker or of its cards, it says of the node that has decided the outcome.
        if let Some(node) = lease.peers.iter().find(|it| it.worker == receipt.worker) {
            *lease = node.clone();
        }
        let cards = cards_of(lease);
        if receipt.checkpoint.is_some() {
            self.note_checkpoint_work(index, Some(receipt.duration_ms));
        }
        if is_final(verdict) {
            self.record_run_time(index);
        }
        let is_free_failure = verdict == Verdict::Again && receipt.outcome == Outcome::Failed;
        let hand_backs = self.history(index).hand_backs;
        self.end_lease(index, Some(verdict), reason, |job, index| {
            job.record_receipt(index, seq, verdict, receipt);
            if is_free_failure && !cards.is_empty() {
                job.history_mut(index).failed_on.push(cards);
            }
        })?;
        // The limit on hand-backs is for a unit that gets nowhere.
        if verdict == Verdict::HandedBack && receipt.has_saved_progress() {
            self.history_mut(index).hand_backs = hand_backs;
        }
        Ok(())
    }

    pub(super) fn push_receipt(&mut self, index: UnitIndex, attempt: u32, seq: u64) {
        if let Some(earlier) = self.unit_mut(index).receipt.replace((attempt, seq)) {
            self.history_mut(index).earlier_receipts.push(earlier);
        }
    }

    /// Keeps what later decisions need of a receipt.
    fn record_receipt(&mut self, index: UnitIndex, seq: u64, verdict: Verdict, receipt: &Receipt) {
        self.push_receipt(index, receipt.attempt, seq);
        self.record_progress(index, verdict, receipt);
        self.record_duration(index, receipt);
        self.record_peak_vram(index, verdict, receipt);
        self.record_bulky_files(index, receipt);
        let kept = &receipt.kept.files;
        self.uploaded_kept_bytes += kept.size().saturating_sub(kept.bulky_size());
        if is_final(verdict) {
            self.note_findings(index, receipt);
        }
    }

    /// Keeps the checkpoint and the metric series from which the unit's next attempt goes on.
    fn record_progress(&mut self, index: UnitIndex, verdict: Verdict, receipt: &Receipt) {
        let has_progress = receipt.checkpoint.is_some() || receipt.series.is_some();
        if is_final(verdict) {
            if let Some(history) = self.histories.get_mut(&index) {
                history.checkpoint = None;
                history.expired.clear();
            }
        } else if has_progress && receipt.snapshot == self.snapshot(index) {
            let history = self.history_mut(index);
            history.checkpoint = receipt.checkpoint.or(history.checkpoint);
            history.series = receipt.series.or(history.series);
        }
    }

    /// Remembers how long a cell has taken that is finishing. That includes fetching and uploading its files.
    fn record_run_time(&mut self, index: UnitIndex) {
        let worked_ms = self.leases[&index].worked_ms(self.updated);
        let first_part = self.block_of(index).matrix as usize;
        let recent = &mut self.blocks[first_part].measured_mut().recent_run_ms;
        if recent.len() == RECENT_RUNS {
            recent.pop_front();
        }
        recent.push_back(worked_ms);
    }

    /// Counts very short attempts in a row, after which such units are granted ahead.
    fn record_duration(&mut self, index: UnitIndex, receipt: &Receipt) {
        let shape = self.class(index).shape as usize;
        if receipt.outcome == Outcome::Succeeded && receipt.duration_ms < QUICK_MS {
            self.shapes[shape].quick_runs += 1;
            // A receipt's duration is rounded down.
            self.shapes[shape].quick_ms += receipt.duration_ms + 1;
        } else {
            self.shapes[shape].forget_quick_runs();
        }
    }

    fn record_peak_vram(&mut self, index: UnitIndex, verdict: Verdict, receipt: &Receipt) {
        let peak = receipt
            .gpus
            .iter()
            .filter_map(|gpu| gpu.peak_vram_mib)
            .max();
        if let (Verdict::MoreRoom(_), Some(peak)) = (verdict, peak) {
            self.history_mut(index).outgrown_mib = peak;
        }
        let block_index = self.block_of(index).matrix as usize;
        let measured = self.blocks[block_index].measured_mut();
        // A run that broke off may not have reached its peak, so it can only raise a known one.
        if is_final(verdict) || measured.peak_vram_mib.is_some() {
            measured.peak_vram_mib = measured.peak_vram_mib.max(peak);
        }
    }

    /// Remembers which worker has the bulky files, so that units which need them can run there.
    fn record_bulky_files(&mut self, index: UnitIndex, receipt: &Receipt) {
        let size = receipt.files.bulky_size();
        if size == 0 {
            return;
        }
        let known = self
            .holders
            .iter()
            .position(|holder| *holder == receipt.worker);
        let holder = match known {
            Some(position) => position,
            None => {
                self.holders.push(receipt.worker.clone());
                self.holders.len() - 1
            }
        } as u16;
        self.unit_mut(index).holder = Some(holder);
        let block_index = self.unit(index).block as usize;
        let measured = self.blocks[block_index].measured_mut();
        measured.bulkiest = measured.bulkiest.max(Some((size, holder)));
    }
}
