//! Rejects a candidate whose code has been tried already, so that no run is spent on it.
//!
//! Code is compared by the hash of its files, when it is proposed and again after each merge. It
//! counts as tried only while what was learnt from it still stands.

use muster_proto::campaign::State;

use super::Search;

impl Search {
    /// Rejects a candidate if its newest version repeats another, and returns whether it does.
    pub(super) fn reject_if_tried(&mut self, index: usize) -> bool {
        let Some(own) = self.candidates[index].version else {
            return false;
        };
        if self.follows_version_1() {
            return false;
        }
        let code = self.versions[own].code;
        let is_repeated = |&other: &usize| {
            let version = &self.versions[other];
            version.code == code && version.candidate != Some(index) && self.counts_as_tried(other)
        };
        // Earlier segments had another harness or other conditions.
        let Some(earlier) = (self.segment().baseline..own).find(is_repeated) else {
            return false;
        };
        let why = match self.versions[earlier].candidate {
            Some(other) => {
                let other = &self.candidates[other];
                format!("it repeats the code of {} ({})", other.key, other.state)
            }
            None => "it repeats the code of the baseline".to_owned(),
        };
        self.conclude_candidate(index, State::Rejected, why, Vec::new());
        // A proposer that goes round in circles is on a plateau.
        self.streak += 1;
        true
    }

    /// Whether a version is in the head's history, has failed, or has been or is being compared with
    /// code that is still in that history.
    fn counts_as_tried(&self, number: usize) -> bool {
        let version = &self.versions[number];
        let Some(index) = version.candidate.filter(|_| !version.is_in_head_lineage) else {
            return version.is_in_head_lineage;
        };
        let candidate = &self.candidates[index];
        let has_failed = candidate
            .failure
            .is_some_and(|work| self.work_items[work].version == number);
        let has_standing_base = version
            .base
            .is_some_and(|base| self.versions[base].is_in_head_lineage);
        let is_under_way =
            self.active_candidates.contains(&index) && candidate.version == Some(number);
        // One that won and was then lost, to a conflict or to pruning, deserves another try.
        let was_judged = !version.screens.is_empty()
            && candidate.version == Some(number)
            && candidate.was_judged;
        has_failed || (has_standing_base && (is_under_way || was_judged))
    }
}
