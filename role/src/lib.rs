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

use std::fmt::Display;
use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use muster_client::git::Git;
use muster_client::snapshot::{self, Snapshot};
use muster_proto::files::to_json;
use muster_proto::role::{self, Agent, Answer, Assignment, Ending, Record, Task, TaskDecision};
use muster_proto::study::{PLAN, documents};
use muster_proto::{Refusal, disk, limits};
use serde_json::Value;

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
        assignment,
        work: std::env::current_dir()?,
        out: std::env::var_os("MUSTER_OUT").unwrap_or_default().into(),
        memory: file.with_file_name("memory"),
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
            self.move_memory_out_of_code()?;
        }
        if task == Task::Free {
            return self.carry_out_free_task();
        }
        let before = snapshot::take_standalone(&self.work)?;
        if task == Task::Propose {
            Git::isolated(&self.work).init_with_commit()?;
            self.get_answer(&before)?;
            self.save_all_changes(&before.tree)
        } else {
            self.get_answer(&before)?;
            self.save_allowed_changes(&before.tree)?;
            self.save_memory()
        }
    }

    fn move_memory_out_of_code(&self) -> io::Result<()> {
        let in_code = self.work.join(role::MEMORY_IN_SNAPSHOT);
        if disk::if_found(fs::rename(in_code, &self.memory))?.is_none() {
            fs::create_dir(&self.memory)?;
        }
        Ok(())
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

    /// Returns the assignment's prompt, with what the agent must know about its memory and the form of its answer.
    fn prompt(&self) -> String {
        let task = self.assignment.task;
        let mut prompt = self.assignment.prompt.clone();
        if task.has_memory() {
            prompt += "\n## Memory\n\nThe folder in `$MUSTER_MEMORY` is yours from turn to turn. Read it first, and note there what you will want to know.\n";
        }
        if let Some(schema) = Answer::schema(task) {
            let place = match self.assignment.agent {
                Agent::Command { .. } => "Write it to `$MUSTER_OUT/answer.json`, or print it last",
                Agent::Endpoint(_) => "Reply with it and nothing else",
            };
            prompt += &format!(
                "\n## Your answer\n\nIt is one JSON object. {place}. Its schema:\n\n{schema}\n"
            );
        }
        prompt
    }

    /// Asks the agent, and asks once more if its answer is malformed. A sound answer is left in `$MUSTER_OUT`.
    fn get_answer(&mut self, code: &Snapshot) -> Result<Answer> {
        let mut prompt = self.prompt();
        let file = self.out.join(role::ANSWER_FILE);
        loop {
            files::remove(&file)?;
            let why = match self.ask(&prompt, code)? {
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
                return Err(format!("its answer was malformed twice: {why}").into());
            }
            log(format!(
                "the answer is malformed, and is asked for again: {why}"
            ));
            prompt += &format!(
                "\n## Your last answer was refused\n\nThe reason: {why}. Mend that, and answer again.\n"
            );
        }
    }

    fn ask(&mut self, prompt: &str, code: &Snapshot) -> Result<Reply> {
        self.record.asked += 1;
        match self.assignment.agent.clone() {
            Agent::Command { run, .. } => self.ask_command(&run, prompt),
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
