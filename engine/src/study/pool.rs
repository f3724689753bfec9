//! Carries out a study's steps on the pool: it runs each role, its gate, any fixes, and the
//! experiment's cells.

use muster_proto::role::{Answer, Task, Verdict};
use muster_proto::study::{CODE, IDEA, PLAN, RunStatus, Status, StepKind};
use muster_proto::{Refusal, text};

use super::Result;
use super::agents::AnswerStatus;
use super::gates::{Rework, Ruling, gate_of};
use super::move_builder::MoveBuilder;
use super::reports::{BlindReview, Critique};
use super::state::{AwaitedUnit, StepAction};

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
                (None, None) if self.study.is_over_budget() => break,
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
    /// If the budget is used up, the step goes back to pending, and later resumes with this action.
    fn start_action(
        &mut self,
        step_index: usize,
        action: StepAction,
        feedback: Vec<String>,
    ) -> Result<()> {
        self.study.steps[step_index].progress.feedback = feedback;
        if self.study.is_over_budget() {
            self.study.steps[step_index].progress.action = Some(action);
            self.study.steps[step_index].set(Status::Pending, None);
            return Ok(());
        }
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

    /// Starts the work that must be done again, or blocks the step until a person retries it.
    fn send_back(&mut self, step_index: usize, rework: Rework) -> Result<()> {
        let Some(why) = rework.stop else {
            return self.start_action(step_index, rework.action, rework.feedback);
        };
        self.block_for_rework(step_index, &why, &rework.feedback);
        let progress = &mut self.study.steps[step_index].progress;
        progress.action = Some(rework.action);
        progress.feedback = rework.feedback;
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
            (_, Some(Answer::Gate { .. })) => self.act_on_gate(step_index)?,
            _ => {
                let next = match kind {
                    StepKind::Run => StepAction::Run,
                    _ => StepAction::Role(gate_of(kind).unwrap_or(Task::CodeReview)),
                };
                self.start_action(step_index, next, Vec::new())?;
            }
        }
        Ok(())
    }

    fn act_on_gate(&mut self, step_index: usize) -> Result<()> {
        if let Ruling::SendBack(rework) = self.rule_on_gate(step_index) {
            return self.send_back(step_index, rework);
        }
        let run = self.study.last_run(&self.study.steps[step_index].step.id);
        self.finish_step(
            step_index,
            run.map_or("approved", |run| run.status.as_str()),
        );
        Ok(())
    }

    fn act_on_review(&mut self, step_index: usize) -> Result<()> {
        if let Ruling::SendBack(rework) = self.rule_on_review(step_index) {
            return self.send_back(step_index, rework);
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
        let mut cells = self.cells_of(&unit)?;
        self.add_logged_metrics(&mut cells)?;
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
        let rework = Rework {
            action: StepAction::Role(Task::Debug),
            feedback: crashes,
            stop,
        };
        self.send_back(step_index, rework).map(|()| true)
    }

    fn close_when_idle(&mut self, step_index: usize) -> Result<bool> {
        if self.job.is_none_or(|job| job.has_work()) {
            return Ok(false);
        }
        match &self.storage.audit()?[..] {
            [] => self.close(step_index)?,
            problems => self.block(
                Some(step_index),
                format!("it cannot close: {}", text::some_of(problems, 3)),
            ),
        }
        Ok(true)
    }

    /// Closes the study, ends its closing step at `step_index`, and writes its final report.
    pub fn close(&mut self, step_index: usize) -> Result<()> {
        self.study.criteria = self.criteria_history();
        let study = &mut self.study;
        study.closed = true;
        study.has_open_objections = study.verdict.is_some_and(|it| it != Verdict::FinishOk);
        study
            .closing_reason
            .get_or_insert_with(|| "no_blind_review".to_owned());
        let result = if study.summary().accepted {
            "accepted"
        } else if study.has_open_objections {
            "not accepted, since the critics still object"
        } else {
            "not accepted"
        };
        self.finish_step(step_index, result);
        self.write_final_report()
    }
}
