//! Decides when to ask the director, and carries out its choices.
//!
//! The director is asked when the proposer has no idea left to write and there is a new result to
//! read. So the number of its ideas sets how many are tried at once, up to `parallel`.
//!
//! It can never stall the search. If it fails, is slow, or gives no idea while nothing is under way,
//! the proposer chooses for itself for a while.

use muster_proto::campaign::{Approval, StopReason};
use muster_proto::role::{Direction, Idea};
use muster_proto::{Hash, text};

use super::{Result, Search, WorkKind};

/// How long the proposer waits for the director's answer before it goes on by itself.
const PATIENCE_MS: u64 = 15 * 60_000;
/// The most ideas that are taken from one turn, unless `parallel` is higher.
const MOST_IDEAS: usize = 16;
/// The most subtrees that are pruned after one turn.
const MOST_PRUNINGS: usize = 64;
/// The pause after a failure doubles up to this many times, from one round of proposals to 16.
const MOST_DOUBLINGS: u32 = 4;
/// The size limit of an idea, a reason or a lesson of the director.
const TEXT_BYTES: usize = 1_000;

/// The state of a campaign's director.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Director {
    /// The work item of its newest turn, and the campaign time at which that began.
    turn: Option<(usize, u64)>,
    /// Whether a candidate has been decided since its newest turn began.
    pub(super) has_news: bool,
    /// How many proposals the proposer makes by itself before the director is asked again.
    undirected_turns: u32,
    failures_in_a_row: u32,
    /// The tree of its memory, once it has written any.
    pub(super) memory: Option<Hash>,
    /// The number of its turns that have failed.
    pub failures: u32,
    /// Why the last of those failed.
    pub last_failure: Option<String>,
    /// What could not be done of its last answer. Its next brief says so.
    pub refusals: Vec<String>,
}

impl Search {
    /// Whether a turn of the director is under way.
    pub(super) fn is_directing(&self) -> bool {
        self.director
            .turn
            .is_some_and(|(work, _)| self.open_work.contains(&work))
    }

    /// Returns the campaign time after which the proposer no longer waits for the director's turn.
    pub(super) fn director_deadline_ms(&self) -> Option<u64> {
        let (_, began_ms) = self.director.turn.filter(|_| self.is_directing())?;
        Some(began_ms + PATIENCE_MS)
    }

    /// Returns how many ideas the director's answer may have now.
    pub fn room_for_ideas(&self) -> usize {
        let most = MOST_IDEAS.max(self.rules.parallel as usize);
        let under_way = self.count_open(|work| work.kind == WorkKind::Propose);
        match self.rules.budget.candidates {
            Some(limit) => {
                let left = limit.saturating_sub(self.cost.candidates) as usize;
                most.min(left.saturating_sub(under_way))
            }
            None => most,
        }
    }

    /// Returns whether the proposer may choose its next change itself, and counts that turn.
    pub(super) fn take_undirected_turn(&mut self) -> bool {
        let is_overdue = self
            .director_deadline_ms()
            .is_some_and(|deadline| self.cost.time_ms >= deadline);
        if !self.segment().harness.has_director || is_overdue {
            return true;
        }
        let Some(left) = self.director.undirected_turns.checked_sub(1) else {
            return false;
        };
        self.director.undirected_turns = left;
        true
    }

    /// Asks the director, if it has a new result to read or nothing is under way.
    pub(super) fn start_direction_if_due(&mut self, proposals: usize) {
        let is_idle = proposals == 0 && self.active_candidates.is_empty();
        if self.is_directing() || !(self.director.has_news || is_idle) {
            return;
        }
        let work = self.start_work(WorkKind::Direct, self.head, None);
        self.director.turn = Some((work, self.cost.time_ms));
        self.director.has_news = false;
    }

    /// Records a failed turn, after which the proposer goes on by itself for a while.
    pub(super) fn direction_failed(&mut self, why: &str) {
        let director = &mut self.director;
        director.undirected_turns =
            self.rules.parallel << director.failures_in_a_row.min(MOST_DOUBLINGS);
        director.failures_in_a_row += 1;
        director.failures += 1;
        director.last_failure = Some(why.to_owned());
    }

    pub(super) fn record_direction(&mut self, work: usize, direction: &Direction) -> Result {
        self.close_work(work, |kind| kind == WorkKind::Direct)?;
        self.director.failures_in_a_row = 0;
        self.director.refusals.clear();
        if !direction.lesson.is_empty() {
            let lesson = text::clip(&direction.lesson, TEXT_BYTES);
            self.notes.push(format!("From the director: {lesson}"));
        }
        for pruning in direction.prune.iter().take(MOST_PRUNINGS) {
            self.prune_for_director(&pruning.key, &pruning.reason);
        }
        if direction.stop && self.cost.candidates > 0 {
            self.begin_to_stop(StopReason::Stopped, "the director has ended it".to_owned());
            return Ok(());
        }
        if direction.stop {
            self.refuse_direction(
                "`stop` was ignored, since no candidate had been tried".to_owned(),
            );
        }
        self.take_ideas(&direction.ideas);
        Ok(())
    }

    fn refuse_direction(&mut self, why: String) {
        self.director.refusals.push(text::clip(&why, 300));
    }

    fn prune_for_director(&mut self, key: &str, reason: &str) {
        let why = if reason.is_empty() {
            "the director has closed it".to_owned()
        } else {
            text::clip(reason, TEXT_BYTES)
        };
        if let Err(refusal) = self.find(key).and_then(|index| self.prune(index, &why)) {
            self.refuse_direction(format!("nothing was pruned: {}", refusal.message));
        }
    }

    fn take_ideas(&mut self, ideas: &[Idea]) {
        let room = self.room_for_ideas();
        if ideas.len() > room {
            let taken = text::count(room, "idea");
            self.refuse_direction(format!("there was room for only {taken}"));
        }
        let mut has_work = false;
        for idea in ideas.iter().take(room) {
            has_work |= self.take_idea(idea);
        }
        let is_idle = self.active_candidates.is_empty()
            && self.count_open(|work| work.kind == WorkKind::Propose) == 0;
        if !has_work && is_idle {
            self.director.undirected_turns = self.rules.parallel;
        }
        // The director's ideas are the round that a person has approved.
        if has_work && self.rules.approval == Approval::Direction {
            self.proposer.allowed = 0;
        }
    }

    /// Has the proposer write an idea, and returns whether it will. An idea that is in the tree
    /// already is named by its key or by its words.
    fn take_idea(&mut self, idea: &Idea) -> bool {
        let hypothesis = text::clip(&idea.hypothesis, TEXT_BYTES);
        let known = (0..self.candidates.len()).find(|&index| {
            let candidate = &self.candidates[index];
            candidate.key == hypothesis
                || (self.is_idea(index) && candidate.hypothesis == hypothesis)
        });
        let index = match (known, self.nearest_parent(idea.parent.as_deref())) {
            (Some(index), _) if self.is_idea(index) => index,
            (Some(_), _) => {
                self.refuse_direction(format!("{hypothesis} is no idea that waits for its code"));
                return false;
            }
            (None, (_, Some(barred))) => {
                self.refuse_direction(format!("an idea was left out, since {barred}"));
                return false;
            }
            (None, (parent, None)) => self.add_candidate(parent, &hypothesis),
        };
        self.candidates[index].is_dispatched = true;
        true
    }
}
