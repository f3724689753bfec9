//! Carries out the orders that a person or a steering agent gives to a campaign's search.

use muster_proto::campaign::{Choice, Order, Purpose, ROOT, State, StopReason, VerdictKind};
use muster_proto::{Refusal, limits};

use super::{Result, Search};

/// The most candidates and notes after which no idea or note is accepted. Those cost no budget, but
/// all are replayed.
const MAX_IDEAS_AND_NOTES: usize = 20_000;

fn checked_text<'a>(text: &'a str, what: &str) -> Result<&'a str> {
    match text.trim() {
        text if text.is_empty() || text.len() > limits::MESSAGE_BYTES => Err(Refusal::bad_input(
            format!("{what} is empty, or longer than 4 KiB"),
            "write a sentence or two",
        )),
        text => Ok(text),
    }
}

fn nothing_waits(what: impl std::fmt::Display) -> Refusal {
    Refusal::wrong_state(
        format!("{what}"),
        "`muster campaign brief` lists the commands that it would take now",
    )
}

impl Search {
    pub(super) fn apply_order(&mut self, order: &Order) -> Result {
        match order {
            Order::Idea { .. } | Order::Note { .. }
                if self.candidates.len() + self.notes.len() >= MAX_IDEAS_AND_NOTES =>
            {
                return Err(Refusal::bad_input(
                    format!("the campaign has {MAX_IDEAS_AND_NOTES} ideas and notes"),
                    "start another",
                ));
            }
            Order::Idea { hypothesis, parent } => {
                _ = self.add_candidate(
                    self.checked_parent(parent.as_deref())?,
                    checked_text(hypothesis, "the idea")?,
                )
            }
            Order::Dispatch { key } => self.dispatch(key)?,
            Order::Prune { key, reason } => {
                self.prune(self.find(key)?, checked_text(reason, "the reason")?)?
            }
            Order::Note { text, key: None } => {
                self.notes.push(checked_text(text, "the note")?.to_owned())
            }
            Order::Note {
                text,
                key: Some(key),
            } => self.add_lesson(self.find(key)?, checked_text(text, "the note")?.to_owned()),
            Order::Decide {
                key,
                choice,
                message,
            } => {
                let message = Some(message)
                    .filter(|it| !it.trim().is_empty())
                    .map(|it| checked_text(it, "the message"))
                    .transpose()?;
                self.apply_choice(key.as_deref(), *choice)?;
                self.notes.extend(message.map(str::to_owned));
            }
            Order::Stop { now } => {
                self.stop_on_order(*now);
            }
            Order::Retry if self.blocked().is_none() => {
                return Err(nothing_waits("the campaign is not blocked by a failure"));
            }
            Order::Retry => {
                self.trunk_failure = None;
                self.trunk_crashes = 0;
                self.proposer.reset_failures();
            }
        }
        Ok(())
    }

    /// Stops the campaign. With `now`, candidates that are running are discarded too.
    fn stop_on_order(&mut self, now: bool) {
        self.begin_to_stop(
            StopReason::Stopped,
            "somebody ran `muster campaign stop`".to_owned(),
        );
        if self.trunk_failure.is_some() {
            self.stop = Some(StopReason::Stopped);
        }
        let is_held = |search: &Search, index| {
            search.waits_for_dispatch(index)
                || search.candidates[index].is_undecided
                || search.trunk_failure.is_some()
        };
        self.abandon(
            |search, index| now || is_held(search, index),
            "the campaign was stopped first",
        );
    }

    fn dispatch(&mut self, key: &str) -> Result {
        let index = self.pending_leaf(key)?;
        if self.is_idea(index) && (!self.segment().harness.has_proposer || self.stop.is_some()) {
            return Err(Refusal::wrong_state(
                format!("{key} has no code, and no proposer will write any"),
                format!("give it code with `muster campaign add JOB DIR --idea {key}`"),
            ));
        }
        self.candidates[index].is_dispatched = true;
        Ok(())
    }

    fn apply_choice(&mut self, key: Option<&str>, choice: Choice) -> Result {
        let index = key
            .filter(|key| *key != ROOT)
            .map(|key| self.find(key))
            .transpose()?;
        let is_undecided = index.is_some_and(|index| self.candidates[index].is_undecided);
        let is_of_promotion = self.waits_for_approval()
            && index.is_none_or(|index| self.candidates[index].state == State::Kept);
        match (choice, index, key) {
            (Choice::Rebaseline, ..) => {
                self.rebaseline(self.segment().harness, self.versions[self.trunk].code)?
            }
            (Choice::Rewind, ..) => self.rewind(index, key.is_some())?,
            (Choice::Approve | Choice::Keep, ..) if is_of_promotion => self.promote(),
            (Choice::Discard, ..) if is_of_promotion => {
                self.roll_back("a person has refused it".to_owned(), Vec::new())
            }
            (Choice::Discard, Some(index), _) if self.candidates[index].state == State::Kept => {
                self.discard_kept(index)
            }
            (Choice::Approve, None, _) if self.waits_for_direction() => {
                self.proposer.allowed = self.rules.parallel;
                self.proposer.is_asking = false;
            }
            (Choice::Approve, Some(_), Some(key)) if !is_undecided => self.dispatch(key)?,
            (Choice::Discard, Some(index), _) if self.active_candidates.contains(&index) => {
                self.withdraw(|work| work.candidate == Some(index));
                let trials = self.candidates[index]
                    .version
                    .map(|version| self.versions[version].screens.clone());
                self.conclude_candidate(
                    index,
                    State::Discarded,
                    "a person has discarded it".to_owned(),
                    trials.unwrap_or_default(),
                );
            }
            (Choice::Keep | Choice::Approve | Choice::More, Some(index), _) if is_undecided => {
                let runs = self.candidates[index]
                    .version
                    .map_or(0, |it| self.versions[it].screens.len());
                let candidate = &mut self.candidates[index];
                candidate.has_won = choice != Choice::More;
                candidate.wanted_runs = if choice == Choice::More { runs + 2 } else { 0 };
                candidate.is_undecided = false;
            }
            _ => {
                return Err(nothing_waits(format_args!(
                    "{} does not wait for `{choice}`",
                    key.unwrap_or("the campaign")
                )));
            }
        }
        Ok(())
    }

    /// Discards a candidate that was kept. Whatever was kept after it is screened again.
    fn discard_kept(&mut self, index: usize) {
        let base = self.candidates[index]
            .version
            .and_then(|version| self.versions[version].base);
        self.conclude_candidate(
            index,
            State::Discarded,
            "a person has discarded it".to_owned(),
            Vec::new(),
        );
        if self.promotion.take().is_some() {
            self.withdraw(|work| {
                matches!(work.purpose(), Some(Purpose::Confirm | Purpose::Holdout))
            });
            self.set_trunk(self.trunk);
        }
        self.reset_head(base.unwrap_or(self.trunk));
    }

    /// Moves the trunk back to a promoted candidate or to the baseline. If neither is named, it
    /// moves back by one change.
    fn rewind(&mut self, to: Option<usize>, is_named: bool) -> Result {
        let baseline = self.segment().baseline;
        let is_selected = |index: &usize| {
            if is_named {
                self.versions[*index].candidate == to
            } else {
                *index != self.trunk
            }
        };
        let target = self
            .lineage(self.trunk)
            .take_while(|index| *index >= baseline)
            .find(is_selected)
            .filter(|index| *index != self.head);
        let target = target.ok_or_else(|| {
            Refusal::wrong_state(
                "the trunk has no such earlier state in this segment",
                "name a promoted candidate, or 0 for the baseline",
            )
        })?;
        let undone: Vec<usize> = self
            .lineage(self.head)
            .take_while(|index| *index != target)
            .filter_map(|index| self.versions[index].candidate)
            .collect();
        for &index in &undone {
            self.candidates[index].state = State::Discarded;
            self.candidates[index].reason = Some("a person has undone it".to_owned());
        }
        self.record_verdict(
            VerdictKind::RolledBack,
            &undone,
            "a person has rewound the trunk".to_owned(),
            Vec::new(),
        );
        self.promotion = None;
        self.withdraw(|work| {
            matches!(
                work.purpose(),
                Some(Purpose::Baseline | Purpose::Confirm | Purpose::Holdout)
            )
        });
        self.reset_head(target);
        self.set_trunk(target);
        Ok(())
    }
}
