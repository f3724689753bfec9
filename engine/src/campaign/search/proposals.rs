//! Decides when to ask the proposer for a change, and handles its results and its failures.

use muster_proto::campaign::{Approval, CodeChange, State, VerdictKind};
use muster_proto::{Hash, Refusal, text};

use super::{Result, Search, WorkKind};

/// The number of failures in a row that block the proposer. The pause after a failure doubles from
/// 2 seconds, so they span 17 minutes.
const MAX_FAILURES: u32 = 10;
/// The same limit for a proposer that has never worked, which is more likely misconfigured than
/// busy.
const MAX_FAILURES_AT_FIRST: u32 = 3;
const MAX_EMPTY_PROPOSALS: u32 = 5;

/// The state of the proposer: its failures, its backoff and its approvals.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Proposer {
    has_worked: bool,
    failures: u32,
    /// The first work item started after the last failure. Earlier proposals fail for the same
    /// reason, and do not count again.
    first_since_failure: usize,
    empty_proposals: u32,
    /// The campaign time before which no proposal starts, after a failure.
    pub not_before_ms: u64,
    /// Why the proposer is blocked, if it is.
    pub blocked: Option<String>,
    /// With `approval: direction`, the number of further proposals that a person has allowed.
    pub allowed: u32,
    /// Whether a person has been asked to allow more proposals.
    pub is_asking: bool,
}

impl Proposer {
    /// Clears the proposer's failures, its backoff and its block.
    pub fn reset_failures(&mut self) {
        self.failures = 0;
        self.empty_proposals = 0;
        self.not_before_ms = 0;
        self.blocked = None;
    }
}

impl Search {
    pub(super) fn dispatch_proposals(&mut self) {
        while self.segment().harness.has_proposer
            && self.has_slot()
            && self.has_budget_for_candidate()
            && self.blocked().is_none()
        {
            let running = self.count_open(|work| work.kind == WorkKind::Propose);
            let is_backing_off = self.cost.time_ms < self.proposer.not_before_ms
                || (self.proposer.failures > 0 && running > 0);
            if is_backing_off
                || running + self.active_candidates.len() >= self.rules.parallel as usize
            {
                return;
            }
            if !self.start_next_turn(running) {
                return;
            }
        }
    }

    /// Starts the most urgent turn: an idea that was asked for, a repair, the director's turn, or a
    /// proposal of the proposer's own choice. Returns whether a proposal has started.
    fn start_next_turn(&mut self, running: usize) -> bool {
        let is_asked_for = |index: &usize| {
            self.is_idea(*index) && self.candidates[*index].is_dispatched && !self.is_busy(*index)
        };
        if let Some(idea) = (0..self.candidates.len()).find(is_asked_for) {
            self.start_work(WorkKind::Propose, self.head, Some(idea));
            return true;
        }
        let needs_approval = self.rules.approval == Approval::Direction;
        if needs_approval && self.proposer.allowed == 0 {
            self.ask_for_direction(running);
            return false;
        }
        if !self.start_repair() {
            if !self.take_undirected_turn() {
                self.start_direction_if_due(running);
                return false;
            }
            self.start_work(WorkKind::Propose, self.head, None);
        }
        if needs_approval {
            self.proposer.allowed -= 1;
        }
        true
    }

    /// Returns the tree of the memory of the role that takes turns of this kind.
    pub fn memory(&self, kind: WorkKind) -> Option<Hash> {
        if kind == WorkKind::Direct {
            self.director.memory
        } else {
            self.proposer_memory
        }
    }

    pub(super) fn record_memory(&mut self, work: usize, memory: Hash) -> Result {
        if !self.open_work.contains(&work) || !self.work_items[work].is_turn() {
            return Err(Refusal::wrong_state(
                format!("the campaign's work {work} is no turn that is under way"),
                "restore a backup",
            ));
        }
        if self.work_items[work].kind == WorkKind::Direct {
            self.director.memory = Some(memory);
        } else {
            self.proposer_memory = Some(memory);
        }
        Ok(())
    }

    fn ask_for_direction(&mut self, running: usize) {
        if running + self.active_candidates.len() == 0
            && !self.is_directing()
            && !std::mem::replace(&mut self.proposer.is_asking, true)
        {
            self.record_verdict(
                VerdictKind::Waits,
                &[],
                format!(
                    "a round of {} needs approval",
                    text::count(self.rules.parallel, "proposal")
                ),
                Vec::new(),
            );
        }
    }

    /// Whether the search waits for a person to approve another round of proposals.
    pub fn waits_for_direction(&self) -> bool {
        self.proposer.is_asking && self.stop.is_none()
    }

    fn block_proposer(&mut self, why: String) {
        if self.proposer.blocked.replace(why.clone()).is_none() {
            self.record_verdict(VerdictKind::Blocked, &[], why, Vec::new());
        }
    }

    /// Records a failed proposal, and backs off. It does not count against the budget of
    /// candidates.
    pub(super) fn proposal_failed(&mut self, work: usize, why: &str) {
        let item = &self.work_items[work];
        if self.rules.approval == Approval::Direction
            && (item.candidate.is_none() || item.is_repair)
        {
            self.proposer.allowed += 1;
        }
        if work < self.proposer.first_since_failure {
            return;
        }
        let proposer = &mut self.proposer;
        proposer.failures += 1;
        proposer.first_since_failure = self.work_items.len();
        proposer.not_before_ms = self.cost.time_ms + (1_000 << proposer.failures.min(MAX_FAILURES));
        match (proposer.failures, proposer.has_worked) {
            (failures @ MAX_FAILURES.., _) | (failures @ MAX_FAILURES_AT_FIRST.., false) => self
                .block_proposer(format!(
                    "the proposer has failed {failures} times in a row, last: {why}"
                )),
            (1, false) => self.record_verdict(
                VerdictKind::Waits,
                &[],
                format!("the first proposal has failed, and is asked for again: {why}"),
                Vec::new(),
            ),
            _ => {}
        }
    }

    pub(super) fn record_proposal(&mut self, work: usize, change: &CodeChange) -> Result {
        let number = work;
        let work = self.close_work(number, |kind| kind == WorkKind::Propose)?;
        let (parent, fault) = self.nearest_parent(change.parent.as_deref());
        let index = match work.candidate {
            Some(crashed) if work.is_repair => self.add_repair(crashed, &change.hypothesis),
            Some(idea) => idea,
            None => self.add_candidate(parent, &change.hypothesis),
        };
        let is_idle = change.code == self.versions[work.version].code && !change.is_unusable;
        self.attach_code(
            index,
            &CodeChange {
                base: self.base_of_proposal(number),
                fault: change
                    .fault
                    .clone()
                    .or(fault.filter(|_| work.candidate.is_none())),
                ..change.clone()
            },
        );
        let proposer = &mut self.proposer;
        proposer.has_worked = true;
        proposer.failures = 0;
        proposer.not_before_ms = 0;
        proposer.empty_proposals = if is_idle {
            proposer.empty_proposals + 1
        } else {
            0
        };
        if proposer.empty_proposals >= MAX_EMPTY_PROPOSALS
            && self
                .rules
                .budget
                .candidates
                .is_none_or(|limit| self.cost.candidates < limit)
        {
            self.block_proposer(format!(
                "the proposer has changed nothing {MAX_EMPTY_PROPOSALS} times in a row, last: {}",
                change.fault.as_deref().unwrap_or_default()
            ));
        }
        Ok(())
    }

    pub(super) fn record_addition(&mut self, change: &CodeChange, idea: Option<&str>) -> Result {
        let proposals = self.count_open(|work| work.kind == WorkKind::Propose) as u32;
        if self.stop.is_some()
            || self
                .rules
                .budget
                .candidates
                .is_some_and(|limit| self.cost.candidates + proposals >= limit)
            || change.base >= self.versions.len()
        {
            return Err(Refusal::wrong_state(
                "the campaign takes no more candidates: it is ending, or its budget is reserved",
                "start another",
            ));
        }
        let index = match idea {
            Some(key) => Some(self.pending_leaf(key)?)
                .filter(|&index| self.is_idea(index))
                .ok_or_else(|| {
                    Refusal::wrong_state(
                        format!("{key} has its code already"),
                        "add this with --parent",
                    )
                })?,
            None => self
                .checked_parent(change.parent.as_deref())
                .map(|parent| self.add_candidate(parent, &change.hypothesis))?,
        };
        self.attach_code(index, change);
        Ok(())
    }

    fn attach_code(&mut self, index: usize, change: &CodeChange) {
        self.cost.candidates += 1;
        let version = Some(self.add_version(change.code, Some(change.base), Some(index)));
        self.candidates[index].origin = version;
        self.candidates[index].version = version;
        self.candidates[index].diff = change.diff;
        // The code of an idea that was dispatched is looked at all the same.
        self.candidates[index].is_dispatched = false;
        self.active_candidates.insert(index);
        if !change.lesson.is_empty() {
            self.add_lesson(index, change.lesson.clone());
        }
        let is_idle = change.code == self.versions[change.base].code;
        if let Some(fault) = change.fault.clone() {
            self.conclude_candidate(index, State::Rejected, fault, Vec::new());
        } else if is_idle {
            self.conclude_candidate(
                index,
                State::Rejected,
                "it changed nothing".to_owned(),
                Vec::new(),
            );
        } else if !self.reject_if_tried(index) && self.waits_for_dispatch(index) {
            let why = "it needs approval before it runs".to_owned();
            self.record_verdict(VerdictKind::Waits, &[index], why, Vec::new());
        }
    }
}
