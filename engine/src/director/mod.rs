//! The director of a task graph: a role that is woken whenever nothing of its job can run.
//!
//! The graph is an ordinary job, whose tasks fail, block and are retried as in any other. The driver
//! adds only the director's own units. The tasks in a director's answer are its follow-ups, so they
//! are added in the commit of its receipt, and a bad list fails that turn.
//!
//! The driver, and not the director, decides that a target, the limit on rounds or stagnation ends
//! the graph. All that it remembers is the [`DirectorStatus`] in its job's newest move.

mod handoff;

use std::collections::BTreeSet;

use muster_proto::api::{JobStatus, UnitState};
use muster_proto::files::to_json;
use muster_proto::plan::{Block, Plan};
use muster_proto::role::{Answer, Director, DirectorDecision, DirectorStatus, GraphGoal, Task};
use muster_proto::steering::{DriverPhase, DriverStatus};
use muster_proto::{Code, Hash, JobId, Refusal, Timestamp, limits, text};
use serde::{Deserialize, Serialize};

use crate::JobStorage;
use crate::driver::Driver;
use crate::queue::{Job, JobUpdate};
use handoff::Handoff;

type Result<T> = std::result::Result<T, Refusal>;

/// So many failed turns in a row block the graph.
const MOST_FAILURES: u32 = 2;
/// A director gets the artifacts of so many of the newest tasks that are done.
const INPUTS: usize = 50;

/// The driver of a task graph that has a director.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DirectorDriver;

/// Returns the move with which a job begins to wait for its tasks. `keeps` is a stored empty tree.
pub(crate) fn first_move(keeps: Hash) -> JobUpdate {
    update(DirectorStatus::default(), DriverPhase::Closing, keeps)
}

/// Returns the move that wakes a blocked director with a person's `message`.
pub(crate) fn retry_with_message(
    job: &Job,
    storage: &mut dyn JobStorage,
    message: &str,
) -> Result<JobUpdate> {
    if job.plan.director.is_none() || job.driver_phase() != Some(DriverPhase::Blocked) {
        return Err(Refusal::wrong_state(
            format!("{} has no director that waits for an answer", job.id),
            "leave out --message; a unit that asks for a review is answered with `muster answer`",
        ));
    }
    if message.trim().is_empty() || message.len() > limits::MESSAGE_BYTES {
        return Err(Refusal::bad_input(
            "the message is empty, or longer than 4 KiB",
            "give a short answer in words",
        ));
    }
    let mut next = Move::new(job, storage)?;
    next.status.message = Some(message.trim().to_owned());
    Ok(JobUpdate {
        notes: vec![format!(
            "a person has told the director: {}",
            message.trim()
        )],
        ..update(next.status, DriverPhase::Closing, next.keeps)
    })
}

fn update(mut status: DirectorStatus, course: DriverPhase, keeps: Hash) -> JobUpdate {
    status.moves += 1;
    JobUpdate {
        plans: Vec::new(),
        notes: Vec::from_iter(status.reason.clone()),
        steering: DriverStatus {
            course,
            state: Hash::of(&to_json(&status)),
            counts: None,
            study: None,
            campaign: None,
            director: Some(status),
            search: None,
            seen: 0,
            wake_at: None,
        },
        keeps,
        cancels: Vec::new(),
    }
}

/// Returns the name of the director's unit in a turn, which is counted from 1.
fn turn_name(turn: u32) -> String {
    format!("director-{turn}")
}

/// A move that is being worked out.
struct Move<'a> {
    job: &'a Job,
    director: &'a Director,
    status: DirectorStatus,
    keeps: Hash,
}

impl<'a> Move<'a> {
    fn new(job: &'a Job, storage: &mut dyn JobStorage) -> Result<Move<'a>> {
        let director = job.plan.director.as_deref().ok_or_else(|| {
            Refusal::wrong_state(
                format!("{} has no director", job.id),
                "submit its tasks again",
            )
        })?;
        let newest = job
            .steering
            .as_ref()
            .and_then(|newest| newest.director.clone());
        Ok(Move {
            job,
            director,
            status: DirectorStatus {
                reason: None,
                ..newest.unwrap_or_default()
            },
            keeps: storage.put_list(&BTreeSet::new()),
        })
    }

    /// Reads how the director's newest turn and its tasks have ended, and decides what follows.
    fn decide(mut self, handoff: &Handoff) -> JobUpdate {
        let goal = &self.director.goal;
        let has_progressed = self.record_results(handoff);
        if std::mem::take(&mut self.status.is_awaiting_turn) {
            let outcome = handoff.outcome_of(&turn_name(self.status.turns));
            if outcome.is_ok() {
                self.status.message = None;
            }
            match outcome {
                Ok((DirectorDecision::Continue, _)) => self.count_round(has_progressed),
                Ok((DirectorDecision::Stop, why)) => {
                    return self.end(&format!("the director has stopped: {why}"), handoff);
                }
                Ok((DirectorDecision::Escalate, what)) => {
                    return self.block(&format!("the director asks: {what}"));
                }
                Err(why) => {
                    self.status.failures += 1;
                    if self.status.failures >= MOST_FAILURES {
                        return self.block(&format!(
                            "the director has failed {MOST_FAILURES} times, last: {why}"
                        ));
                    }
                }
            }
        }
        match reason_to_end(goal, &self.status) {
            Some(why) => self.end(&why, handoff),
            None => self.wake(handoff),
        }
    }

    /// Notes the results so far, and returns whether they are better than at the move before.
    fn record_results(&mut self, handoff: &Handoff) -> bool {
        let done_tasks = handoff.done_tasks().count() as u32;
        let done_before = std::mem::replace(&mut self.status.done_tasks, done_tasks);
        let Some(objective) = &self.director.goal.metric else {
            return done_tasks > done_before;
        };
        let best = handoff.best(objective).map(|best| best.value);
        let before = std::mem::replace(&mut self.status.best, best);
        best.is_some_and(|best| before.is_none_or(|before| objective.goal.beats(best, before)))
    }

    fn count_round(&mut self, has_progressed: bool) {
        let status = &mut self.status;
        status.rounds += 1;
        status.failures = 0;
        status.stagnant_rounds = if has_progressed {
            0
        } else {
            status.stagnant_rounds + 1
        };
    }

    /// Gives the director a turn.
    fn wake(mut self, handoff: &Handoff) -> JobUpdate {
        self.status.turns += 1;
        // A task may have taken the name.
        while self.job.has_block(&turn_name(self.status.turns)) {
            self.status.turns += 1;
        }
        self.status.is_awaiting_turn = true;
        let name = turn_name(self.status.turns);
        let mut spec = self.director.turn.clone();
        if let Some(assignment) = &mut spec.role {
            assignment.cycle = self.status.rounds;
            assignment.prompt += &handoff.prompt(&self.director.goal, &self.status);
        }
        let inputs = handoff
            .done_tasks()
            .rev()
            .map(|unit| &unit.row.id)
            .filter(|id| self.job.has_block(id));
        let turn = Block {
            needs: inputs.take(INPUTS).cloned().collect(),
            ..Block::new(name.clone(), spec.into())
        };
        let plan = Plan {
            setup: self.job.plan.setup.clone(),
            ..Plan::new("director".to_owned(), vec![turn])
        };
        JobUpdate {
            plans: vec![(plan, self.job.status().snapshot)],
            notes: vec![format!("nothing can run, so {name} decides what follows")],
            ..update(self.status, DriverPhase::Closing, self.keeps)
        }
    }

    /// Ends the graph, and cancels the tasks that would wait for ever.
    fn end(mut self, why: &str, handoff: &Handoff) -> JobUpdate {
        let mut reason = text::clip(why, 1_000);
        if let Some(objective) = &self.director.goal.metric {
            reason += &format!("; {}", handoff.describe_best(objective));
        }
        self.status.reason = Some(reason);
        let waiting = handoff
            .units
            .iter()
            .filter(|unit| matches!(unit.row.state, UnitState::Pending | UnitState::Blocked));
        JobUpdate {
            cancels: waiting.map(|unit| unit.row.id.clone()).collect(),
            ..update(self.status, DriverPhase::Ended, self.keeps)
        }
    }

    fn block(mut self, why: &str) -> JobUpdate {
        let job = self.job.id;
        self.status.failures = 0;
        self.status.reason = Some(format!(
            "{}; `muster retry {job}` wakes the director again, and `--message TEXT` answers it",
            text::clip(why, 1_000)
        ));
        update(self.status, DriverPhase::Blocked, self.keeps)
    }
}

/// Says why the director is not woken again, if it is not.
fn reason_to_end(goal: &GraphGoal, status: &DirectorStatus) -> Option<String> {
    if let (Some(objective), Some(target), Some(best)) = (&goal.metric, goal.target, status.best)
        && !objective.goal.beats(target, best)
    {
        Some(format!("the target of {} is reached", text::figure(target)))
    } else if status.rounds >= goal.rounds {
        Some(format!(
            "the limit of {} is reached",
            text::count(goal.rounds, "round")
        ))
    } else if status.stagnant_rounds >= goal.stop_after {
        Some(format!(
            "there was no progress in the last {}",
            text::count(goal.stop_after, "round")
        ))
    } else {
        None
    }
}

impl Handoff {
    /// Returns the decision and the summary of the director's unit `name`, or why it has none.
    fn outcome_of(&self, name: &str) -> std::result::Result<(DirectorDecision, String), String> {
        let unit = self
            .units
            .iter()
            .find(|unit| unit.row.id == name)
            .ok_or("its unit is missing")?;
        if unit.row.state != UnitState::Done {
            return Err(unit
                .row
                .reason
                .clone()
                .unwrap_or(unit.row.state.to_string()));
        }
        match Answer::read(Task::DirectGraph, Some(&unit.answer), &[])? {
            Answer::GraphDirection { decision, summary } => Ok((decision, summary)),
            _ => Err("its answer is not a director's".to_owned()),
        }
    }
}

impl Driver for DirectorDriver {
    fn advance(&self, job: &Job, storage: &mut dyn JobStorage, _: Timestamp) -> Result<JobUpdate> {
        let handoff = Handoff::read(job, storage)?;
        Ok(Move::new(job, storage)?.decide(&handoff))
    }

    fn block(
        &self,
        job: &Job,
        storage: &mut dyn JobStorage,
        _: Timestamp,
        cause: &Refusal,
    ) -> Result<JobUpdate> {
        Ok(Move::new(job, storage)?.block(&cause.to_string()))
    }

    fn unblock(
        &self,
        job: &Job,
        storage: &mut dyn JobStorage,
        _: Timestamp,
    ) -> Result<Option<JobUpdate>> {
        if job.driver_phase() != Some(DriverPhase::Blocked) {
            return Ok(None);
        }
        // The director is due again as soon as any tasks that a person has added are at rest.
        let next = Move::new(job, storage)?;
        Ok(Some(update(next.status, DriverPhase::Closing, next.keeps)))
    }

    fn describe(&self, newest: &DriverStatus, status: &mut JobStatus) {
        status.notes.extend(
            newest
                .director
                .as_ref()
                .and_then(|director| director.reason.clone()),
        );
    }

    fn refuse_changes(&self, job: JobId) -> Option<Refusal> {
        Some(Refusal::new(
            Code::NotAllowed,
            "the tasks of a graph with a director keep their code and their settings",
            format!("`muster add {job} TASKS --roles FILE` adds others"),
        ))
    }
}
