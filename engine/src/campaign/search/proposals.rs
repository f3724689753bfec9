//! Decides when to ask the proposer for a change, and handles its results and its failures.

use muster_proto::campaign::{Approval, CodeChange, State, VerdictKind};
use muster_proto::{Refusal, text};

use super::{Result, Search, Task};

/// The number of failures in a row that block the proposer. The pause after a failure doubles from
/// 2 seconds, so they span 17 minutes.
const FAILURES: u32 = 10;
/// The same limit for a proposer that has never worked, which is more likely misconfigured than
/// busy.
const FIRST_FAILURES: u32 = 3;
const IDLE_TURNS: u32 = 5;

/// The state of the proposer: its failures, its backoff and its approvals.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Proposer {
    has_worked: bool,
    failures: u32,
    /// The first work item started after the last failure. Earlier proposals fail for the same
    /// reason, and do not count again.
    first_since_failure: usize,
    idle_turns: u32,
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
        self.idle_turns = 0;
        self.not_before_ms = 0;
        self.blocked = None;
    }
}

impl Search {
    pub(super) fn dispatch_proposals(&mut self) {
        while self.segment().rig.has_proposer
            && self.has_slot()
            && self.has_room_for_candidate()
            && self.blocked().is_none()
        {
            let running = self.count_open(|work| work.task == Task::Propose);
            let is_resting = self.cost.time_ms < self.proposer.not_before_ms
                || (self.proposer.failures > 0 && running > 0);
            if is_resting || running + self.active.len() >= self.rules.parallel as usize {
                return;
            }
            let is_asked_for = |at: &usize| {
                self.is_idea(*at) && self.candidates[*at].is_dispatched && !self.is_busy(*at)
            };
            let idea = (0..self.candidates.len()).find(is_asked_for);
            if idea.is_none() && self.rules.approval == Approval::Direction {
                if self.proposer.allowed == 0 {
                    return self.ask_for_direction(running);
                }
                self.proposer.allowed -= 1;
            }
            self.start(Task::Propose, self.head, idea);
        }
    }

    fn ask_for_direction(&mut self, running: usize) {
        if running + self.active.len() == 0
            && !std::mem::replace(&mut self.proposer.is_asking, true)
        {
            self.rule(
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
            self.rule(VerdictKind::Blocked, &[], why, Vec::new());
        }
    }

    /// Records a failed proposal, and backs off. It does not count against the budget of
    /// candidates.
    pub(super) fn proposal_failed(&mut self, work: usize, why: &str) {
        self.proposer.allowed += u32::from(
            self.rules.approval == Approval::Direction && self.works[work].candidate.is_none(),
        );
        if work < self.proposer.first_since_failure {
            return;
        }
        let proposer = &mut self.proposer;
        proposer.failures += 1;
        proposer.first_since_failure = self.works.len();
        proposer.not_before_ms = self.cost.time_ms + (1_000 << proposer.failures.min(FAILURES));
        match (proposer.failures, proposer.has_worked) {
            (failures @ FAILURES.., _) | (failures @ FIRST_FAILURES.., false) => self
                .block_proposer(format!(
                    "the proposer has failed {failures} times in a row, last: {why}"
                )),
            (1, false) => self.rule(
                VerdictKind::Waits,
                &[],
                format!("the first proposal has failed, and is asked for again: {why}"),
                Vec::new(),
            ),
            _ => {}
        }
    }

    pub(super) fn proposed(&mut self, work: usize, offer: &CodeChange) -> Result {
        let work = self.close_work(work, |task| task == Task::Propose)?;
        let (parent, fault) = self.nearest_parent(offer.parent.as_deref());
        let at = work
            .candidate
            .unwrap_or_else(|| self.add_node(parent, &offer.hypothesis));
        let is_idle = offer.code == self.versions[work.version].code;
        self.give_code(
            at,
            &CodeChange {
                base: work.version,
                fault: offer
                    .fault
                    .clone()
                    .or(fault.filter(|_| work.candidate.is_none())),
                ..offer.clone()
            },
        );
        let proposer = &mut self.proposer;
        proposer.has_worked = true;
        proposer.failures = 0;
        proposer.not_before_ms = 0;
        proposer.idle_turns = if is_idle { proposer.idle_turns + 1 } else { 0 };
        if proposer.idle_turns >= IDLE_TURNS
            && self
                .rules
                .budget
                .candidates
                .is_none_or(|most| self.cost.candidates < most)
        {
            self.block_proposer(format!(
                "the proposer has changed nothing {IDLE_TURNS} times in a row, last: {}",
                offer.fault.as_deref().unwrap_or_default()
            ));
        }
        Ok(())
    }

    pub(super) fn added(&mut self, offer: &CodeChange, idea: Option<&str>) -> Result {
        let proposals = self.count_open(|work| work.task == Task::Propose) as u32;
        if self.stop.is_some()
            || self
                .rules
                .budget
                .candidates
                .is_some_and(|most| self.cost.candidates + proposals >= most)
            || offer.base >= self.versions.len()
        {
            return Err(Refusal::wrong_state(
                "the campaign takes no more candidates: it is ending, or its budget is reserved",
                "start another",
            ));
        }
        let at = match idea {
            Some(key) => Some(self.pending_leaf(key)?)
                .filter(|&at| self.is_idea(at))
                .ok_or_else(|| {
                    Refusal::wrong_state(
                        format!("{key} has its code already"),
                        "add this with --parent",
                    )
                })?,
            None => self
                .checked_parent(offer.parent.as_deref())
                .map(|parent| self.add_node(parent, &offer.hypothesis))?,
        };
        self.give_code(at, offer);
        Ok(())
    }

    fn give_code(&mut self, at: usize, offer: &CodeChange) {
        self.cost.candidates += 1;
        let version = Some(self.add_version(offer.code, Some(offer.base), Some(at)));
        self.candidates[at].origin = version;
        self.candidates[at].version = version;
        // The code of an idea that was dispatched is looked at all the same.
        self.candidates[at].is_dispatched = false;
        self.active.insert(at);
        if !offer.lesson.is_empty() {
            self.learn(at, offer.lesson.clone());
        }
        match offer.fault.clone().or_else(|| {
            (offer.code == self.versions[offer.base].code).then(|| "it changed nothing".to_owned())
        }) {
            Some(fault) => self.decide(at, State::Rejected, fault, Vec::new()),
            None if self.waits_for_dispatch(at) => self.rule(
                VerdictKind::Waits,
                &[at],
                "it needs approval before it runs".to_owned(),
                Vec::new(),
            ),
            None => {}
        }
    }
}
