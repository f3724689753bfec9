//! Gives a task to the agents of a role, and collects their answers and their changes to files.

use muster_proto::api::UnitState;
use muster_proto::files::File;
use muster_proto::role::{self, ANSWER_FILE, Answer, RECORD_FILE, Record, Task, is_same_text};
use muster_proto::study::{CODE, PLAN, documents};
use muster_proto::{Refusal, limits, text};

use super::Result;
use super::move_builder::MoveBuilder;
use super::state::{AgentAnswer, AwaitedUnit, StepAction};
use crate::storage::files_below;

/// The size limit of a role's memory, which is copied to every unit of that role.
const MEMORY_BYTES: u64 = 64 * limits::MIB;

/// How far the agents of a task have got with their answers.
pub enum AnswerStatus {
    /// Some agent's unit has not ended.
    Waiting,
    /// No answer is outstanding.
    Complete,
    /// An agent has failed twice, for this reason.
    Failure(String),
}

/// Returns the first answer of each model. Models that are reported under the same name count as
/// one.
pub fn one_per_model(answers: &[AgentAnswer]) -> Vec<&AgentAnswer> {
    let is_repeat = |position: usize, model: &str| {
        answers[..position].iter().any(|answer| {
            answer
                .model
                .as_deref()
                .is_some_and(|other| is_same_text(other, model))
        })
    };
    answers
        .iter()
        .enumerate()
        .filter(|(position, answer)| {
            answer
                .model
                .as_deref()
                .is_some_and(|model| !is_repeat(*position, model))
        })
        .map(|(_, answer)| answer)
        .collect()
}

impl MoveBuilder<'_> {
    /// Adds a unit for each agent of the task's role. With `only_unanswered`, agents that have already
    /// answered are left out.
    pub fn assign_task(
        &mut self,
        step_index: usize,
        task: Task,
        only_unanswered: bool,
    ) -> Result<()> {
        let code = self.study.code;
        let plan = self.study.plan;
        let progress = &mut self.study.steps[step_index].progress;
        progress.answers = one_per_model(&progress.answers)
            .into_iter()
            .filter(|_| only_unanswered)
            .cloned()
            .collect();
        progress.action = Some(StepAction::Role(task));
        progress.code = Some(code);
        progress.plan = plan;
        progress.awaited_units.clear();
        for agent_index in 0..self
            .roles
            .as_ref()
            .map_or(0, |roles| roles.players(task).len())
        {
            if self.study.steps[step_index]
                .progress
                .answers
                .iter()
                .all(|given| given.agent_index != agent_index)
            {
                self.add_agent_unit(step_index, task, agent_index, false)?;
            }
        }
        Ok(())
    }

    fn add_agent_unit(
        &mut self,
        step_index: usize,
        task: Task,
        agent_index: usize,
        is_second_try: bool,
    ) -> Result<()> {
        let roles = self.roles.clone();
        let gone = || {
            Refusal::wrong_state(
                format!("its roles file no longer has that {}", task.role()),
                "`muster retry` asks those that it has",
            )
        };
        let role = roles
            .as_ref()
            .and_then(|roles| roles.players(task).get(agent_index))
            .ok_or_else(gone)?;
        let spec = role.spec_for(self.assignment(step_index, task, role));
        let step = &self.study.steps[step_index].step;
        let wanted = match task {
            _ if self.study.by_hand => format!("{}-judge", step.id),
            _ if task.kind() == step.kind => step.id.clone(),
            Task::PlanGate | Task::CodeGate | Task::RunGate => format!("{}-gate", step.id),
            Task::CodeReview => format!("{}-review", step.id),
            _ => format!("{}-{task}", step.id),
        };
        let tree = self.workspace(task)?;
        let unit = self.add_unit(step_index, &wanted, spec, None, tree)?;
        self.study.steps[step_index]
            .progress
            .awaited_units
            .push(AwaitedUnit {
                unit,
                agent_index,
                is_second_try,
            });
        Ok(())
    }

    /// Whether a unit or a matrix that was added has ended. One that this move adds has not.
    pub fn has_ended(&self, unit: &str) -> bool {
        let is_over = |state| !matches!(state, UnitState::Pending | UnitState::Running);
        self.job.is_some_and(|job| {
            job.select(unit)
                .is_ok_and(|mut cells| cells.all(|cell| is_over(job.unit_state(cell))))
        })
    }

    /// Collects the agents' answers once all their units have ended, and tries an agent that failed
    /// once more. The blind review has its own second try.
    pub fn collect_answers(&mut self, step_index: usize, task: Task) -> Result<AnswerStatus> {
        if !self.study.steps[step_index]
            .progress
            .awaited_units
            .iter()
            .all(|awaited| self.has_ended(&awaited.unit))
        {
            return Ok(AnswerStatus::Waiting);
        }
        let mut again = Vec::new();
        let mut failure = None;
        for AwaitedUnit {
            unit,
            agent_index,
            is_second_try,
        } in std::mem::take(&mut self.study.steps[step_index].progress.awaited_units)
        {
            match self.read_answer(step_index, task, &unit)? {
                Ok((answer, model)) => {
                    self.study.steps[step_index]
                        .progress
                        .answers
                        .push(AgentAnswer {
                            unit: Some(unit),
                            agent_index,
                            model,
                            answer,
                        })
                }
                Err(why) => {
                    self.note_on(
                        step_index,
                        format_args!("the {} failed in {unit}: {why}", task.role()),
                    );
                    if task == Task::BlindReview {
                        continue;
                    }
                    if is_second_try {
                        failure = Some(format!(
                            "the {} failed twice, last in {unit}: {why}",
                            task.role()
                        ));
                    } else {
                        again.push(agent_index);
                    }
                }
            }
        }
        if let Some(why) = failure {
            return Ok(AnswerStatus::Failure(why));
        }
        for &agent_index in &again {
            self.add_agent_unit(step_index, task, agent_index, true)?;
        }
        self.study.steps[step_index]
            .progress
            .answers
            .sort_by_key(|given| given.agent_index);
        Ok(if again.is_empty() {
            AnswerStatus::Complete
        } else {
            AnswerStatus::Waiting
        })
    }

    /// The answer and the model of a unit that has ended, or why it does not count.
    fn read_answer(
        &mut self,
        step_index: usize,
        task: Task,
        unit: &str,
    ) -> Result<Result<(Answer, Option<String>), String>> {
        let Some(job) = self.job else {
            return Ok(Err("it has not run".to_owned()));
        };
        let index = job.find(unit)?;
        let row = job.row(index);
        let Some(event) = row.receipt.filter(|_| row.state == UnitState::Done) else {
            return Ok(Err(row
                .reason
                .unwrap_or_else(|| format!("it was {}", row.state))));
        };
        let files = self.storage.artifacts(&self.storage.receipt(event)?)?;
        let read = |name: &str| {
            let file = files.iter().find(|file| {
                file.path.as_str() == name
                    && !file.bulky
                    && file.size <= limits::ANSWER_BYTES as u64
            });
            file.map(|file| self.storage.get(file.sha256))
                .transpose()
                .map(Option::unwrap_or_default)
        };
        let record: Record = serde_json::from_slice(&read(RECORD_FILE)?).unwrap_or_default();
        let given = serde_json::from_slice(&read(ANSWER_FILE)?).ok();
        let constraints = if task == Task::CodeReview {
            &self.study.constraints[..]
        } else {
            &[]
        };
        let answer = match Answer::read(task, given.as_ref(), constraints) {
            Ok(answer) => answer,
            Err(why) => return Ok(Err(format!("its answer is malformed: {why}"))),
        };
        // A command could write any name into its record, so only a server's word is taken over the file's.
        let model = match job.spec(index).role.as_ref().map(|role| &role.agent) {
            Some(role::Agent::Endpoint(endpoint)) => record.model.or(Some(endpoint.model.clone())),
            agent => agent.and_then(role::Agent::model).map(str::to_owned),
        };
        Ok(self
            .import_changes(step_index, task, &files, record.dropped)?
            .map(|()| (answer, model)))
    }

    /// Takes what the role may change, and its memory, and nothing else.
    fn import_changes(
        &mut self,
        step_index: usize,
        task: Task,
        artifacts: &[File],
        mut dropped: Vec<String>,
    ) -> Result<Result<(), String>> {
        let (allowed, refused): (Vec<File>, Vec<File>) = files_below(role::FILES, artifacts)
            .into_iter()
            .partition(|it| task.may_change(it.path.as_str()));
        let size = |files: &[File]| {
            files
                .iter()
                .fold(0_u64, |sum, it| sum.saturating_add(it.size))
        };
        match (task.edits(), allowed.first()) {
            (Some(PLAN), Some(plan)) if plan.size <= limits::STUDY_TEXT_BYTES => {
                match documents::aims(&self.storage.get(plan.sha256)?) {
                    Ok(_) => self.take_plan(step_index, plan.sha256)?,
                    Err(why) => return Ok(Err(why)),
                }
            }
            (Some(PLAN), _) => return Ok(Err("it left no plan.md of at most 1 MiB".to_owned())),
            (Some(_), _) if size(&allowed) > limits::SNAPSHOT_BYTES => {
                return Ok(Err("its code/ is larger than a snapshot may be".to_owned()));
            }
            (Some(_), _) => self.study.code = self.put_tree(files_below(CODE, &allowed)),
            (None, _) => {}
        }
        let memory = files_below(role::MEMORY, artifacts);
        match task.edits() {
            Some(_) if size(&memory) > MEMORY_BYTES => {
                dropped.push("its memory, which is larger than 64 MiB".to_owned())
            }
            Some(_) => {
                let tree = self.put_tree(memory);
                self.study.memories.insert(task.role().to_owned(), tree);
            }
            None => {}
        }
        dropped.extend(refused.iter().map(|it| it.path.to_string()));
        if !dropped.is_empty() {
            self.note_on(
                step_index,
                format_args!(
                    "dropped what the {} may not change: {}",
                    task.role(),
                    text::some_of(dropped, 8)
                ),
            );
        }
        Ok(Ok(()))
    }
}
