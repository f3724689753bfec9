//! Runs an agent inside its unit, for a study, a campaign or a task.
//!
//! The worker starts the hidden command that calls [`run`], with an assignment in a file. The agent gets the prompt.
//! Its answer is checked, and is left in `$MUSTER_OUT` with the changes that it made to the code.

#![warn(missing_docs)]

mod changes;
mod command;
mod endpoint;
mod files;
mod lineage;
mod meter;
mod prompt;
mod transcript;

use std::fmt::Display;
use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use muster_client::git::Git;
use muster_client::snapshot::{self, Snapshot};
use muster_proto::files::to_json;
use muster_proto::role::{
    self, Agent, Answer, Assignment, Ending, Record, Spending, Task, TaskDecision,
};
use muster_proto::study::{PLAN, documents};
use muster_proto::{Refusal, limits};
use serde_json::Value;

use meter::Meter;
use prompt::Prompt;

type Result<T, E = Failure> = std::result::Result<T, E>;

/// The reason why the unit does not succeed.
struct Failure(Ending);

impl Failure {
    /// Returns a failure that blocks the unit until a person has looked at it.
    fn for_a_person(why: String) -> Failure {
        Failure(Ending {
            needs_a_person: true,
            why,
        })
    }
}

impl From<String> for Failure {
    fn from(why: String) -> Failure {
        Failure(Ending {
            needs_a_person: false,
            why,
        })
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Failure {
        format!("its files cannot be read or written: {error}").into()
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Failure {
        refusal.to_string().into()
    }
}

/// What an agent replied when it was asked once.
enum Reply {
    /// The JSON object that it gave as its answer, if it gave one. It has not been checked.
    Given(Option<Value>),
    /// The reason why no answer can be read from its reply.
    Malformed(String),
}

/// One run of an agent, from its prompt to its artifacts.
struct AgentRun {
    assignment: Assignment,
    /// The unit's working folder, which holds the code.
    work: PathBuf,
    /// `$MUSTER_OUT`.
    out: PathBuf,
    /// The agent's notes to itself. They lie outside the working folder, so that they are no change to the code.
    memory: PathBuf,
    /// What a campaign shows of earlier candidates. It too lies outside the working folder.
    context: PathBuf,
    meter: Meter,
    /// The size to which an endpoint's message is cut, once the server has found one too long.
    message_bytes: Option<usize>,
    record: Record,
}

/// Carries out the assignment in `file`, and returns whether the unit has succeeded.
/// If it has not, the reason is left beside `file`, where the worker reads it.
pub fn run(file: &Path) -> anyhow::Result<bool> {
    let assignment: Assignment = serde_json::from_slice(&fs::read(file)?)?;
    let record = Record {
        model: assignment.agent.model().map(str::to_owned),
        ..Record::default()
    };
    let mut agent_run = AgentRun {
        meter: Meter::new(file.with_file_name(Spending::FILE), assignment.price),
        assignment,
        work: std::env::current_dir()?,
        out: std::env::var_os("MUSTER_OUT").unwrap_or_default().into(),
        memory: file.with_file_name("memory"),
        context: file.with_file_name("context"),
        message_bytes: None,
        record,
    };
    let result = agent_run.carry_out();
    files::replace(
        &agent_run.out.join(role::RECORD_FILE),
        &to_json(&agent_run.record),
    )?;
    let Err(Failure(ending)) = result else {
        return Ok(true);
    };
    log(&ending.why);
    files::replace(&file.with_file_name(Ending::FILE), &to_json(&ending))?;
    Ok(false)
}

/// Adds a line of muster's own to the unit's log.
fn log(line: impl Display) {
    writeln!(io::stderr(), "muster: {line}").ok();
}

impl AgentRun {
    fn carry_out(&mut self) -> Result<()> {
        let task = self.assignment.task;
        if task.has_memory() {
            files::move_folder(&self.work.join(role::MEMORY_IN_SNAPSHOT), &self.memory)?;
        }
        if task.is_of_campaign() {
            files::move_folder(&self.work.join(role::CONTEXT_IN_SNAPSHOT), &self.context)?;
        }
        if task == Task::Free {
            return self.carry_out_free_task();
        }
        let before = snapshot::take_standalone(&self.work)?;
        if task == Task::Propose {
            Git::isolated(&self.work).init_with_commit()?;
            self.get_answer(&before)?;
            self.save_all_changes(&before.tree)?;
        } else {
            self.get_answer(&before)?;
            self.save_allowed_changes(&before.tree)?;
        }
        self.save_memory()
    }

    /// Carries out a task from a task file of marionette.
    fn carry_out_free_task(&mut self) -> Result<()> {
        let first_commit = lineage::merge_inputs(&self.work)?;
        let answer = self.get_answer(&snapshot::take_standalone(&self.work)?)?;
        lineage::export_changes(&self.work, &first_commit, &self.out)?;
        match answer {
            Answer::Free {
                decision: TaskDecision::Reject,
                summary,
            } => Err(format!("the agent rejects it: {summary}").into()),
            Answer::Free {
                decision: TaskDecision::Escalate,
                summary,
            } => Err(Failure::for_a_person(format!(
                "the agent escalates: {summary}"
            ))),
            _ => match &self.assignment.validation {
                Some(script) => command::validate(script),
                None => Ok(()),
            },
        }
    }

    /// Asks the agent, and asks once more if its answer is malformed. A sound answer is left in `$MUSTER_OUT`.
    fn get_answer(&mut self, code: &Snapshot) -> Result<Answer> {
        let mut refusal = None;
        let file = self.out.join(role::ANSWER_FILE);
        loop {
            files::remove(&file)?;
            let why = match self.ask(&self.prompt(refusal.as_deref()), code)? {
                Reply::Malformed(why) => why,
                Reply::Given(json) => match self.check(json.as_ref()) {
                    Err(why) => why,
                    Ok(answer) => {
                        match json {
                            Some(json) => files::replace(&file, &to_json(&json))?,
                            None => files::remove(&file)?,
                        }
                        return Ok(answer);
                    }
                },
            };
            if self.record.asked > 1 {
                return self.give_up(why);
            }
            log(format!(
                "the answer is malformed, and is asked for again: {why}"
            ));
            refusal = Some(why);
        }
    }

    /// Ends a turn whose second answer was malformed too. Small models often write edits that do not apply, and a
    /// campaign blocks on a proposer that keeps failing. So such a turn succeeds, with no change.
    fn give_up(&mut self, why: String) -> Result<Answer> {
        if !self.answers_with_edits() {
            return Err(format!("its answer was malformed twice: {why}").into());
        }
        log(format!(
            "the answer is malformed again, so nothing is changed: {why}"
        ));
        self.record.unusable = Some(why);
        Ok(Answer::Files)
    }

    /// Whether the agent is a proposer that cannot reach the files, so that its edits are made for it.
    fn answers_with_edits(&self) -> bool {
        self.assignment.task == Task::Propose && matches!(self.assignment.agent, Agent::Endpoint(_))
    }

    fn ask(&mut self, prompt: &Prompt, code: &Snapshot) -> Result<Reply> {
        self.record.asked += 1;
        match self.assignment.agent.clone() {
            Agent::Command { run, .. } => self.ask_command(&run, &prompt.whole()),
            Agent::Endpoint(endpoint) => self.ask_endpoint(&endpoint, prompt, code),
        }
    }

    /// Parses the agent's answer, or says what is wrong with it or with the plan that it wrote.
    fn check(&self, json: Option<&Value>) -> Result<Answer, String> {
        let Assignment {
            task, constraints, ..
        } = &self.assignment;
        if task.edits() == Some(PLAN) {
            documents::aims(&fs::read(self.work.join(PLAN)).map_err(|_| "there is no plan.md")?)?;
        }
        if json.is_some_and(|json| to_json(json).len() > limits::ANSWER_BYTES) {
            return Err("it is longer than 256 KiB".to_owned());
        }
        Answer::read(*task, json, constraints)
    }
}
