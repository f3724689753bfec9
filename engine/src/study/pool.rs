//! Carries out a study's steps on the pool: it runs each role, its gate, any fixes, and the
//! experiment's cells.

use muster_proto::role::{Answer, GateDecision, Task};
use muster_proto::study::{CODE, IDEA, PLAN, RunStatus, Status, StepKind};
use muster_proto::{Refusal, text};

use super::Result;
use super::agents::AnswerStatus;
use super::move_builder::MoveBuilder;
use super::reports::{BlindReview, Critique};
use super::state::{AwaitedUnit, StepAction};

/// How often a gate may send the work back within one step.
const MAX_REVISIONS: u32 = 2;
/// How often a review may send the code back within one step.
pub const MAX_FIXES: u32 = 2;
/// How often a run may crash and be debugged within one step.
const MAX_CRASHES: u32 = 3;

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
                (Some(step_index), _) if !self.conclude(step_index)? => break,
                (Some(_), _) => {}
                (None, Some(step_index)) => self.begin(step_index)?,
                (None, None) => {
                    self.block(None, "it has no step left, and is not closed".to_owned())
                }
            }
        }
        Ok(())
    }

    /// Starts the step at `step_index`. A step that was blocked resumes with what it was about to do.
    fn begin(&mut self, step_index: usize) -> Result<()> {
        let has_plan = self.study.plan.is_some();
        let step_state = &mut self.study.steps[step_index];
        step_state.step.status = Status::Running;
        let first = match step_state.kind() {
            StepKind::Planning if step_state.step.id == "planner_scale_up" => Task::ScaleUp,
            StepKind::Planning if has_plan => Task::Revise,
            StepKind::Planning => Task::Draft,
            StepKind::Coding => Task::Implement,
            StepKind::Review => Task::CodeReview,
            StepKind::Analysis => Task::Analyse,
            StepKind::Critic => Task::Critique,
            StepKind::BlindReview => Task::BlindReview,
            StepKind::Run if step_state.progress.action.is_none() => {
                return self.start_action(step_index, StepAction::Run, Vec::new());
            }
            StepKind::Run => Task::Debug,
            _ => return Ok(()),
        };
        let action = step_state
            .progress
            .action
            .unwrap_or(StepAction::Role(first));
        let feedback = std::mem::take(&mut step_state.progress.feedback);
        self.start_action(step_index, action, feedback)
    }

    /// Starts an action of a step. A run of code that has not been reviewed becomes a review first.
    fn start_action(
        &mut self,
        step_index: usize,
        action: StepAction,
        feedback: Vec<String>,
    ) -> Result<()> {
        self.study.steps[step_index].progress.feedback = feedback;
        match action {
            StepAction::Role(task) => self.assign_task(step_index, task, false),
            StepAction::Run if self.study.reviewed != Some(self.study.code) => {
                self.assign_task(step_index, Task::CodeReview, false)
            }
            StepAction::Run => self.launch_cells(step_index),
        }
    }

    fn launch_cells(&mut self, step_index: usize) -> Result<()> {
        let step = &self.study.steps[step_index].step;
        let experiments = self
            .roles
            .as_ref()
            .and_then(|roles| roles.experiments.as_ref());
        let experiment = experiments
            .ok_or_else(|| Refusal::bad_input("the roles file has no `experiment`", "add one"))?
            [step.stage as usize]
            .clone();
        let id = step.id.clone();
        let tree = self.with_support(self.files_named(&[IDEA, PLAN, CODE])?)?;
        let unit = self.add_unit(
            step_index,
            &id,
            experiment.spec,
            Some(experiment.cells),
            tree,
        )?;
        let progress = &mut self.study.steps[step_index].progress;
        progress.action = Some(StepAction::Run);
        progress.awaited_units = vec![AwaitedUnit {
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
        step_index: usize,
        action: StepAction,
        feedback: Vec<String>,
        stop: Option<String>,
    ) -> Result<()> {
        let Some(why) = stop else {
            return self.start_action(step_index, action, feedback);
        };
        let points = text::some_of(&feedback, 3);
        let progress = &mut self.study.steps[step_index].progress;
        progress.action = Some(action);
        progress.feedback = feedback;
        self.block(
            Some(step_index),
            if points.is_empty() {
                why
            } else {
                format!("{why}: {points}")
            },
        );
        Ok(())
    }

    /// Takes in what a running step's units have left. Returns whether anything has come of it.
    fn conclude(&mut self, step_index: usize) -> Result<bool> {
        let task = match self.study.steps[step_index].progress.action {
            None => return self.close_when_idle(step_index),
            Some(StepAction::Run) => return self.conclude_run(step_index),
            Some(StepAction::Role(task)) => task,
        };
        match self.collect_answers(step_index, task)? {
            AnswerStatus::Waiting => return Ok(false),
            AnswerStatus::Failure(why) => self.block(Some(step_index), why),
            AnswerStatus::Complete => self.act_on_answers(step_index, task)?,
        }
        Ok(true)
    }

    fn act_on_answers(&mut self, step_index: usize, task: Task) -> Result<()> {
        self.record_verdicts(step_index, task);
        let step_state = &self.study.steps[step_index];
        let kind = step_state.kind();
        let first = step_state
            .progress
            .answers
            .first()
            .map(|given| given.answer.clone());
        match (task, first) {
            (Task::Critique, _) => match self.report_critique(step_index) {
                Ok(Critique {
                    verdict,
                    required_focus,
                }) => drop(self.record_critique(step_index, verdict, required_focus)?),
                Err(why) => self.block(Some(step_index), why),
            },
            (Task::BlindReview, _) => {
                let BlindReview { mean, weaknesses } = self.report_blind_review(step_index);
                self.record_blind_review(step_index, mean, weaknesses);
                if !self.study.steps[step_index].is_over() {
                    self.assign_task(step_index, task, true)?;
                }
            }
            (Task::CodeReview, _) => self.act_on_review(step_index)?,
            (_, Some(Answer::Analysis(analysis))) => {
                self.report_analysis(&analysis);
                self.record_analysis(step_index, analysis)?;
            }
            (
                _,
                Some(Answer::Gate {
                    decision,
                    reasons,
                    required_changes,
                }),
            ) => {
                self.act_on_gate(
                    step_index,
                    decision,
                    if required_changes.is_empty() {
                        reasons
                    } else {
                        required_changes
                    },
                )?;
            }
            _ if kind == StepKind::Planning => {
                self.start_action(step_index, StepAction::Role(Task::PlanGate), Vec::new())?
            }
            _ if kind == StepKind::Coding => {
                self.start_action(step_index, StepAction::Role(Task::CodeGate), Vec::new())?
            }
            _ if kind == StepKind::Review => {
                self.start_action(step_index, StepAction::Role(Task::CodeReview), Vec::new())?
            }
            _ => self.start_action(step_index, StepAction::Run, Vec::new())?,
        }
        Ok(())
    }

    fn act_on_gate(
        &mut self,
        step_index: usize,
        decision: GateDecision,
        changes: Vec<String>,
    ) -> Result<()> {
        let step_state = &mut self.study.steps[step_index];
        let is_run = step_state.kind() == StepKind::Run;
        let editor = if step_state.kind() == StepKind::Planning {
            Task::Revise
        } else {
            Task::Fix
        };
        step_state.progress.revisions += u32::from(decision != GateDecision::Approve);
        let stop = (step_state.progress.revisions > MAX_REVISIONS).then(|| {
            format!("its gate has sent it back {MAX_REVISIONS} times, and says {decision} again")
        });
        if decision != GateDecision::Approve {
            self.note_on(step_index, format_args!("its gate says {decision}"));
        }
        match decision {
            GateDecision::Approve => {
                self.finish_step(
                    step_index,
                    self.study
                        .runs
                        .last()
                        .filter(|_| is_run)
                        .map_or("approved", |run| run.status.as_str()),
                );
                Ok(())
            }
            GateDecision::Revise => {
                self.send_back(step_index, StepAction::Role(editor), changes, stop)
            }
            GateDecision::Rerun => self.send_back(step_index, StepAction::Run, Vec::new(), stop),
            GateDecision::Abandon => self.send_back(
                step_index,
                StepAction::Role(editor),
                changes,
                Some("its gate says to abandon it".to_owned()),
            ),
        }
    }

    fn act_on_review(&mut self, step_index: usize) -> Result<()> {
        let blockers = self.report_review(step_index);
        if !blockers.is_empty() {
            self.note_on(
                step_index,
                format_args!("the review has {}", text::count(blockers.len(), "blocker")),
            );
            self.study.steps[step_index].progress.fixes += 1;
            let stop = (self.study.steps[step_index].progress.fixes > MAX_FIXES)
                .then(|| format!("the code does not pass its review after {MAX_FIXES} fixes"));
            return self.send_back(step_index, StepAction::Role(Task::Fix), blockers, stop);
        }
        self.study.reviewed = self.study.steps[step_index].progress.code;
        let passed = format!("the code {:.12} has passed its review", self.study.code);
        if self.study.steps[step_index].kind() == StepKind::Run {
            self.note_on(step_index, passed);
            return self.start_action(step_index, StepAction::Run, Vec::new());
        }
        self.finish_step(step_index, passed);
        Ok(())
    }

    fn conclude_run(&mut self, step_index: usize) -> Result<bool> {
        let unit = self.study.steps[step_index]
            .progress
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
        if self.record_run(step_index, Some(unit), code, &cells, None)? != RunStatus::Crashed {
            return self
                .start_action(step_index, StepAction::Role(Task::RunGate), Vec::new())
                .map(|()| true);
        }
        self.study.steps[step_index].progress.crashes += 1;
        let stop = (self.study.steps[step_index].progress.crashes > MAX_CRASHES)
            .then(|| format!("the run still crashes after {MAX_CRASHES} goes at it"));
        self.send_back(step_index, StepAction::Role(Task::Debug), crashes, stop)
            .map(|()| true)
    }

    fn close_when_idle(&mut self, step_index: usize) -> Result<bool> {
        if self.job.is_none_or(|job| job.has_work()) {
            return Ok(false);
        }
        match &self.storage.audit()?[..] {
            [] => self.close(step_index),
            problems => self.block(
                Some(step_index),
                format!("it cannot close: {}", text::some_of(problems, 3)),
            ),
        }
        Ok(true)
    }

    /// Closes the study, and ends its closing step at `step_index`.
    pub fn close(&mut self, step_index: usize) {
        self.study.closed = true;
        self.study
            .closing_reason
            .get_or_insert_with(|| "no_blind_review".to_owned());
        self.finish_step(
            step_index,
            if self.study.summary().accepted {
                "accepted"
            } else {
                "not accepted"
            },
        );
    }
}
