//! Gives the proposer a turn to repair a candidate that has crashed or failed its checks.
//!
//! The turn starts from the code that failed. What it makes is a child of that candidate, and counts
//! against the budget like any other. A turn that fails uses the repair up.

use muster_proto::campaign::State;
use muster_proto::text;

use super::{Search, WorkKind};

/// The size limit of each of the two parts of a repair's hypothesis.
const HYPOTHESIS_BYTES: usize = 480;

impl Search {
    /// Notes that a candidate has failed in `work`, and queues its repair if one is left.
    pub(super) fn consider_repair(&mut self, index: usize, work: usize) {
        // A unit with no receipt was lost or cancelled, which says nothing about the code.
        if self.work_items[work].run.receipt.is_none() {
            return;
        }
        self.candidates[index].failure = Some(work);
        if self.segment().harness.has_proposer
            && self.candidates[index].repairs < self.rules.repairs
        {
            self.to_repair.push_back(index);
        }
    }

    /// Starts the oldest repair that is still wanted, and returns whether there was one.
    pub(super) fn start_repair(&mut self) -> bool {
        while let Some(index) = self.to_repair.pop_front() {
            let candidate = &self.candidates[index];
            if let Some(version) = candidate.version
                && candidate.state != State::Pruned
            {
                let work = self.start_work(WorkKind::Propose, version, Some(index));
                self.work_items[work].is_repair = true;
                return true;
            }
        }
        false
    }

    /// Returns the version that a proposal counts as a change of. For a repair that is the code
    /// before the change that crashed, so that the change and its repair are merged as one.
    pub fn base_of_proposal(&self, work: usize) -> usize {
        let item = &self.work_items[work];
        if item.is_repair {
            self.made_from(item.version).unwrap_or(item.version)
        } else {
            item.version
        }
    }

    /// Adds the candidate that repairs `crashed`. At the depth limit it stands beside it.
    pub(super) fn add_repair(&mut self, crashed: usize, repair: &str) -> usize {
        let original = self.candidates[crashed].clone();
        let (parent, _) = self.nearest_parent(Some(&original.key));
        let mut hypothesis = text::clip(&original.hypothesis, HYPOTHESIS_BYTES);
        if repair.is_empty() {
            hypothesis += &format!(" (a repair of {})", original.key);
        } else {
            let repair = text::clip(repair, HYPOTHESIS_BYTES);
            hypothesis += &format!(" (a repair of {}: {repair})", original.key);
        }
        let index = self.add_candidate(parent, &hypothesis);
        self.candidates[index].repairs = original.repairs + 1;
        self.candidates[index].redoes = original.redoes;
        index
    }
}
