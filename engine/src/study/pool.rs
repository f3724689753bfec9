//! Carries out a study's steps on the pool: it runs each role, its gate, any fixes, and the
//! experiment's cells.

use muster_proto::role::{Answer, GateDecision, Task};
use muster_proto::study::{CODE, IDEA, PLAN, RunStatus, Status};
use muster_proto::{Refusal, text};

use super::Result;
use super::move_builder::MoveBuilder;
use super::panel::AnswerStatus;
use super::state::{AwaitedUnit, StepAction};

/// How often a gate may send the work back within one step.
const REVISIONS: u32 = 2;
/// How often a review may send the code back within one step.
pub const FIXES: u32 = 2;
/// How often a run may crash and be debugged within one step.
const CRASHES: u32 = 3;

impl MoveBuilder<'_> {
    /// Advances the study until it has to wait for a unit or a person.
    pub fn advance(&mut self) -> Result<()> {
        while !self.study.by_hand && !self.study.closed && self.study.blocked.is_none() {
            let running = self
                .study
                .steps
                .iter()
                .position(|it| it.step.status == Status::Running);
            let ready = self.study.ready().next();
            match (running, ready) {
                (Some(at), _) if !self.conclude(at)? => break,
                (Some(_), _) => {}
                (None, Some(at)) => self.begin(at)?,
                (None, None) => {
                    self.block(None, "it has no step left, and is not closed".to_owned())
                }
            }
        }
        Ok(())
    }

    /// Starts the step at `at`. A step that was blocked resumes with what it was about to do.
    fn begin(&mut self, at: usize) -> Result<()> {
        let has_plan = self.study.plan.is_some();
        let step_state = &mut self.study.steps[at];
        step_state.step.status = Status::Running;
        let first = match &step_state.step.kind[..] {
            "planning" if step_state.step.id == "planner_scale_up" => Task::ScaleUp,
            "planning" if has_plan => Task::Revise,
            "planning" => Task::Draft,
            "coding" => Task::Implement,
            "review" => Task::CodeReview,
            "result-analysis" => Task::Analyse,
            "critic" => Task::Critique,
            "blind-review" => Task::BlindReview,
            "run" if step_state.work.action.is_none() => {
                return self.start_action(at, StepAction::Run, Vec::new());
            }
            "run" => Task::Debug,
            _ => return Ok(()),
        };
        let action = step_state.work.action.unwrap_or(StepAction::Role(first));
        let feedback = std::mem::take(&mut step_state.work.feedback);
        self.start_action(at, action, feedback)
    }

    /// Starts an action of a step. A run of code that has not been reviewed becomes a review first.
    fn start_action(&mut self, at: usize, action: StepAction, feedback: Vec<String>) -> Result<()> {
        self.study.steps[at].work.feedback = feedback;
        match action {
            StepAction::Role(task) => self.assign_task(at, task, false),
            StepAction::Run if self.study.reviewed != Some(self.study.code) => {
                self.assign_task(at, Task::CodeReview, false)
            }
            StepAction::Run => self.launch_cells(at),
        }
    }

    fn launch_cells(&mut self, at: usize) -> Result<()> {
        let step = &self.study.steps[at].step;
        let experiments = self
            .roles
            .as_ref()
            .and_then(|roles| roles.experiments.as_ref());
        let experiment = experiments
            .ok_or_else(|| Refusal::bad_input("the roles file has no `experiment`", "add one"))?
            [step.stage as usize]
            .clone();
        let id = step.id.clone();
        let tree = self.with_support(self.visible(&[IDEA, PLAN, CODE])?)?;
        let unit = self.add_unit(at, &id, experiment.spec, Some(experiment.cells), tree)?;
        let work = &mut self.study.steps[at].work;
        work.action = Some(StepAction::Run);
        work.awaited_units = vec![AwaitedUnit {
            unit,
            agent_index: 0,
            is_second_try: false,
        }];
        Ok(())
    }

    /// Sends a step back to `action` with feedback. With `stop`, it blocks the step for that reason
    /// until a person retries it.
    fn send_back(
        &mut self,
        at: usize,
        action: StepAction,
        feedback: Vec<String>,
        stop: Option<String>,
    ) -> Result<()> {
        let Some(why) = stop else {
            return self.start_action(at, action, feedback);
        };
        let points = text::some_of(&feedback, 3);
        let work = &mut self.study.steps[at].work;
        work.action = Some(action);
        work.feedback = feedback;
        self.block(
            Some(at),
            if points.is_empty() {
                why
            } else {
                format!("{why}: {points}")
            },
        );
        Ok(())
    }

    /// Takes in what a running step's units have left. Returns whether anything has come of it.
    fn conclude(&mut self, at: usize) -> Result<bool> {
        let task = match self.study.steps[at].work.action {
            None => return self.close_when_quiet(at),
            Some(StepAction::Run) => return self.conclude_run(at),
            Some(StepAction::Role(task)) => task,
        };
        match self.collect_answers(at, task)? {
            AnswerStatus::Waiting => return Ok(false),
            AnswerStatus::Failure(why) => self.block(Some(at), why),
            AnswerStatus::Complete => self.follow(at, task)?,
        }
        Ok(true)
    }

    fn follow(&mut self, at: usize, task: Task) -> Result<()> {
        self.record_verdicts(at, task);
        let step_state = &self.study.steps[at];
        let kind = step_state.step.kind.clone();
        let first = step_state
            .work
            .answers
            .first()
            .map(|given| given.answer.clone());
        match (task, first) {
            (Task::Critique, _) => match self.report_critique(at) {
                Ok((verdict, focus)) => drop(self.take_critique(at, verdict, focus)?),
                Err(why) => self.block(Some(at), why),
            },
            (Task::BlindReview, _) => {
                let (mean, weaknesses) = self.report_blind_review(at);
                self.take_blind_review(at, mean, weaknesses);
                if !self.study.steps[at].is_over() {
                    self.assign_task(at, task, true)?;
                }
            }
            (Task::CodeReview, _) => self.follow_review(at)?,
            (_, Some(Answer::Analysis(analysis))) => {
                self.report_analysis(&analysis);
                self.take_analysis(at, analysis)?;
            }
            (
                _,
                Some(Answer::Gate {
                    decision,
                    reasons,
                    required_changes,
                }),
            ) => {
                self.follow_gate(
                    at,
                    decision,
                    if required_changes.is_empty() {
                        reasons
                    } else {
                        required_changes
                    },
                )?;
            }
            _ if kind == "planning" => {
                self.start_action(at, StepAction::Role(Task::PlanGate), Vec::new())?
            }
            _ if kind == "coding" => {
                self.start_action(at, StepAction::Role(Task::CodeGate), Vec::new())?
            }
            _ if kind == "review" => {
                self.start_action(at, StepAction::Role(Task::CodeReview), Vec::new())?
            }
            _ => self.start_action(at, StepAction::Run, Vec::new())?,
        }
        Ok(())
    }

    fn follow_gate(
        &mut self,
        at: usize,
        decision: GateDecision,
        changes: Vec<String>,
    ) -> Result<()> {
        let step_state = &mut self.study.steps[at];
        let is_run = step_state.step.kind == "run";
        let editor = if step_state.step.kind == "planning" {
            Task::Revise
        } else {
            Task::Fix
        };
        step_state.work.revisions += u32::from(decision != GateDecision::Approve);
        let stop = (step_state.work.revisions > REVISIONS).then(|| {
            format!("its gate has sent it back {REVISIONS} times, and says {decision} again")
        });
        if decision != GateDecision::Approve {
            self.note_on(at, format_args!("its gate says {decision}"));
        }
        match decision {
            GateDecision::Approve => {
                self.finish_step(
                    at,
                    self.study
                        .runs
                        .last()
                        .filter(|_| is_run)
                        .map_or("approved", |run| run.status.as_str()),
                );
                Ok(())
            }
            GateDecision::Revise => self.send_back(at, StepAction::Role(editor), changes, stop),
            GateDecision::Rerun => self.send_back(at, StepAction::Run, Vec::new(), stop),
            GateDecision::Abandon => self.send_back(
                at,
                StepAction::Role(editor),
                changes,
                Some("its gate says to abandon it".to_owned()),
            ),
        }
    }

    fn follow_review(&mut self, at: usize) -> Result<()> {
        let blockers = self.report_review(at);
        if !blockers.is_empty() {
            self.note_on(
                at,
                format_args!("the review has {}", text::count(blockers.len(), "blocker")),
            );
            self.study.steps[at].work.fixes += 1;
            let stop = (self.study.steps[at].work.fixes > FIXES)
                .then(|| format!("the code does not pass its review after {FIXES} fixes"));
            return self.send_back(at, StepAction::Role(Task::Fix), blockers, stop);
        }
        self.study.reviewed = self.study.steps[at].work.code;
        let passed = format!("the code {:.12} has passed its review", self.study.code);
        if self.study.steps[at].step.kind == "run" {
            self.note_on(at, passed);
            return self.start_action(at, StepAction::Run, Vec::new());
        }
        self.finish_step(at, passed);
        Ok(())
    }

    fn conclude_run(&mut self, at: usize) -> Result<bool> {
        let unit = self.study.steps[at]
            .work
            .awaited_units
            .first()
            .map(|awaited| awaited.unit.clone())
            .unwrap_or_default();
        if !self.has_ended(&unit) {
            return Ok(false);
        }
        let cells = self.cells_of(&unit)?;
        let code = self.study.code;
        let crashes: Vec<String> = cells
            .iter()
            .filter_map(|cell| Some(format!("{}: {}", cell.label(), cell.crash.as_ref()?)))
            .take(10)
            .collect();
        if self.record_run(at, Some(unit), code, &cells, None)? != RunStatus::Crashed {
            return self
                .start_action(at, StepAction::Role(Task::RunGate), Vec::new())
                .map(|()| true);
        }
        self.study.steps[at].work.crashes += 1;
        let stop = (self.study.steps[at].work.crashes > CRASHES)
            .then(|| format!("the run still crashes after {CRASHES} goes at it"));
        self.send_back(at, StepAction::Role(Task::Debug), crashes, stop)
            .map(|()| true)
    }

    fn close_when_quiet(&mut self, at: usize) -> Result<bool> {
        if self.job.is_none_or(|job| job.has_work()) {
            return Ok(false);
        }
        match &self.storage.audit()?[..] {
            [] => self.close(at),
            problems => self.block(
                Some(at),
                format!("it cannot close: {}", text::some_of(problems, 3)),
            ),
        }
        Ok(true)
    }

    /// Closes the study, and ends its closing step at `at`.
    pub fn close(&mut self, at: usize) {
        self.study.closed = true;
        self.study
            .closing_reason
            .get_or_insert_with(|| "no_blind_review".to_owned());
        self.finish_step(
            at,
            if self.study.summary().accepted {
                "accepted"
            } else {
                "not accepted"
            },
        );
    }
}
