//! Keeps a neighbour on the GPU from deciding a candidate's fate.
//!
//! Processes on one GPU take turns. That changes a timing, or the loss after a fixed time, and leaves an
//! accuracy after fixed steps as it is. Which kind a metric is shows when a trial that shared its GPU is
//! run again with a whole one. If the score changes, all later trials get whole GPUs.

use muster_proto::campaign::Purpose;

use super::Search;

/// Sharing matters if it changes a score by more than this part of it.
const TOLERANCE: f64 = 0.05;
/// After this many comparisons in which it did not, trials on shared GPUs count.
const COMPARISONS: u32 = 3;

/// What a segment knows of the effect of sharing a GPU.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sharing {
    /// No effect was seen, in this many comparisons.
    Harmless(u32),
    /// It changes the score.
    Harmful,
}

impl Search {
    /// Whether new trials must have their GPUs to themselves.
    pub(super) fn needs_whole_gpus(&self) -> bool {
        self.segment().sharing == Sharing::Harmful
    }

    /// Whether the score of any trial on a shared GPU counts.
    pub fn counts_shared_trials(&self) -> bool {
        let mut trials = self
            .versions
            .iter()
            .flat_map(|it| it.screens.iter().chain(&it.repeats));
        trials.any(|&trial| self.work_items[trial].run.shared)
    }

    /// Learns from a trial that has just been measured. If it has shared its GPU and cannot be trusted, this
    /// starts it again on a whole one, and returns true.
    pub(super) fn repeat_if_shared(&mut self, trial: usize) -> bool {
        self.compare_with_shared(trial);
        let item = self.work_items[trial].clone();
        let is_trusted = matches!(self.segment().sharing, Sharing::Harmless(COMPARISONS..));
        let is_doubtful = item.run.shared && !item.needs_whole_gpu && !is_trusted;
        if !is_doubtful || self.follows_version_1() || self.cannot_afford(1) {
            return false;
        }
        let again = self.start_work(item.kind, item.version, item.candidate);
        self.work_items[again].needs_whole_gpu = true;
        self.work_items[again].repeats_shared = Some(trial);
        if self.segment().same_seed_trial == Some(trial) {
            self.segment_mut().same_seed_trial = Some(again);
        }
        true
    }

    fn compare_with_shared(&mut self, trial: usize) {
        let item = &self.work_items[trial];
        let shared = item.repeats_shared.and_then(|it| self.work_items[it].value);
        let (Some(alone), Some(shared), Sharing::Harmless(count)) =
            (item.value, shared, self.segment().sharing)
        else {
            return;
        };
        if self.gain(alone, shared) <= TOLERANCE * alone.abs() {
            self.segment_mut().sharing = Sharing::Harmless(count + 1);
            return;
        }
        // Proposers read the notes, so a held-out score must not be in one.
        let scores = if item.purpose() == Some(Purpose::Holdout) {
            String::new()
        } else {
            format!(
                " ({} against {})",
                muster_proto::text::figure(shared),
                muster_proto::text::figure(alone)
            )
        };
        self.segment_mut().sharing = Sharing::Harmful;
        self.notes.push(format!(
            "A trial scored worse on a shared GPU than on a whole one{scores}. Trials get whole GPUs from here on."
        ));
    }
}
