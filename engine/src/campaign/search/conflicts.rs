//! Decides between two changes that cannot be merged, so that the better one is never lost.
//!
//! A candidate that conflicts with the head is screened as it is, against the head's score. If it wins, it
//! replaces what was kept since its base, and those changes are merged into it in turn. If it loses, that may
//! be for lack of the head's other changes, so it is merged once more, with its own side taken of the lines that
//! conflict. Whichever side loses in the end becomes an idea, for the proposer to make again on top of the winner.

use muster_proto::campaign::{Approval, State};

use super::Search;

impl Search {
    /// Handles a candidate that could not be merged with the head.
    pub(super) fn resolve_conflict(&mut self, index: usize, why: &str) {
        let Some(version) = self.candidates[index].version else {
            return;
        };
        let made_from = self.made_from(version);
        let head_score = self.versions[self.head].reference;
        let scores = self.candidates[index].score.zip(head_score);
        let may_be_better = scores.is_none_or(|(own, head)| self.gain(own, head) > 0.0);
        // The code of a dropped head, or of an earlier harness, must not come back with it.
        let is_usable = made_from.is_some_and(|base| self.versions[base].is_in_head_lineage);
        if !self.follows_version_1() && may_be_better && is_usable {
            let rival = self.add_version(self.versions[version].code, Some(self.head), Some(index));
            self.versions[rival].reverts_to = made_from;
            self.versions[rival].is_checked = self.versions[version].is_checked;
            self.candidates[index].version = Some(rival);
            return;
        }
        if is_usable && self.may_override(index) {
            return self.override_head(index);
        }
        let reason = format!("it could not be merged with the head: {why}");
        self.conclude_candidate(index, State::Discarded, reason, Vec::new());
        self.give_back(index);
    }

    /// Whether a candidate was a gain on its own base, and the head has gained several changes since.
    pub(super) fn may_override(&self, index: usize) -> bool {
        let candidate = &self.candidates[index];
        let Some(base) = candidate
            .version
            .and_then(|version| self.made_from(version))
        else {
            return false;
        };
        let scores = candidate.score.zip(self.versions[base].reference);
        // The second try of a change that was undone has lost this comparison already.
        let is_second_try = candidate
            .origin
            .is_some_and(|origin| self.versions[origin].candidate != Some(index));
        !self.follows_version_1()
            && !is_second_try
            && !candidate.overrides_head
            && scores.is_some_and(|(own, base)| self.counts_as_gain(own, base))
            && self
                .lineage(self.head)
                .take_while(|version| *version != base)
                .count()
                > 1
    }

    /// Has a candidate merged with the head again, in its own favour.
    pub(super) fn override_head(&mut self, index: usize) {
        if let Some(version) = self.candidates[index].version {
            let unmerged = self.add_version(
                self.versions[version].code,
                self.made_from(version),
                Some(index),
            );
            self.candidates[index].version = Some(unmerged);
            self.candidates[index].overrides_head = true;
        }
    }

    /// Returns the version from which the code of `version` was really made.
    pub(super) fn made_from(&self, version: usize) -> Option<usize> {
        self.versions[version]
            .reverts_to
            .or(self.versions[version].base)
    }

    /// Gives back a candidate that has lost to a head with which it conflicts, if it was a gain on its own base.
    pub(super) fn give_back_if_outdone(&mut self, index: usize, version: usize) {
        let base_score = self.versions[version]
            .reverts_to
            .and_then(|base| self.versions[base].reference);
        let scores = self.candidates[index].score.zip(base_score);
        if self.candidates[index].overrides_head
            || scores.is_some_and(|(own, base)| self.counts_as_gain(own, base))
        {
            self.give_back(index);
        }
    }

    /// Makes an idea of a candidate's change. A change is given back only once.
    fn give_back(&mut self, index: usize) {
        let candidate = self.candidates[index].clone();
        if self.follows_version_1() || self.stop.is_some() || candidate.redoes.is_some() {
            return;
        }
        let idea = self.add_candidate(candidate.parent, &candidate.hypothesis);
        self.candidates[idea].redoes = Some(index);
        self.candidates[idea].is_dispatched = self.rules.approval == Approval::Auto;
        let mut reason = format!(
            "{} conflicts with the head, so its change is to be made again",
            candidate.key
        );
        if !self.segment().harness.has_proposer {
            reason += &format!(
                "; make it in a new checkout, and add that with `--idea {}`",
                self.candidates[idea].key
            );
        }
        self.candidates[idea].reason = Some(reason);
    }

    /// Tries again each change that `winner` has undone by being kept. Those that do not conflict with it
    /// are simply merged, and spend none of the budget of candidates.
    pub(super) fn retry_undone_changes(&mut self, winner: usize) {
        let Some(reverts_to) = self.versions[winner].reverts_to else {
            return;
        };
        let mut undone = Vec::new();
        let mut next = self.versions[winner].base;
        while let Some(version) = next.filter(|version| *version > reverts_to) {
            undone.push(version);
            next = self.made_from(version);
        }
        for version in undone.into_iter().rev() {
            self.retry_change(version, winner);
        }
    }

    fn retry_change(&mut self, version: usize, winner: usize) {
        let (Some(index), Some(by)) = (
            self.versions[version].candidate,
            self.versions[winner].candidate,
        ) else {
            return;
        };
        let undone = self.candidates[index].clone();
        let again = self.add_candidate(undone.parent, &undone.hypothesis);
        let copy = self.add_version(
            self.versions[version].code,
            self.made_from(version),
            Some(again),
        );
        let candidate = &mut self.candidates[again];
        candidate.origin = undone.origin;
        candidate.version = Some(copy);
        candidate.score = self.versions[version].reference;
        candidate.redoes = undone.redoes;
        candidate.diff = undone.diff;
        candidate.has_won = true;
        candidate.is_dispatched = true;
        self.active_candidates.insert(again);
        if undone.state == State::Kept {
            self.candidates[index].state = State::Discarded;
        }
        let [by, again] = [by, again].map(|it| &self.candidates[it].key);
        self.candidates[index].reason = Some(format!(
            "{by} was better and has replaced it; it is tried again as {again}"
        ));
    }
}
