//! A role's turn, inside its unit: the prompt goes in, and a checked answer and its changes come out.

mod command;
mod endpoint;
mod lineage;

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use muster_proto::files::{File, to_json};
use muster_proto::role::{self, Agent, Answer, Assignment, Ending, Finding, Record, Task};
use muster_proto::study::{PLAN, documents};
use muster_proto::{Refusal, disk, limits};
use serde_json::Value;

use crate::snapshot::{self, Snapshot};
use crate::{Outcome, Verdict};

/// An error ends the unit.
type Result<T, E = Stop> = std::result::Result<T, E>;

struct Stop(Ending);

impl From<String> for Stop {
    fn from(why: String) -> Stop {
        Stop(Ending {
            needs_a_person: false,
            why,
        })
    }
}

impl From<std::io::Error> for Stop {
    fn from(error: std::io::Error) -> Stop {
        format!("its files cannot be read or written: {error}").into()
    }
}

impl From<Refusal> for Stop {
    fn from(refusal: Refusal) -> Stop {
        refusal.to_string().into()
    }
}

fn for_a_person(why: String) -> Stop {
    Stop(Ending {
        needs_a_person: true,
        why,
    })
}

struct AgentRun {
    assignment: Assignment,
    work: PathBuf,
    out: PathBuf,
    /// Outside the working folder, so that it is no change to the code.
    memory: PathBuf,
    record: Record,
}

pub fn run(file: &Path) -> Outcome {
    let assignment: Assignment = serde_json::from_slice(&fs::read(file)?)?;
    let record = Record {
        model: assignment.agent.model().map(str::to_owned),
        ..Record::default()
    };
    let out = std::env::var_os("MUSTER_OUT").unwrap_or_default().into();
    let mut agent_run = AgentRun {
        assignment,
        work: std::env::current_dir()?,
        out,
        memory: file.with_file_name("memory"),
        record,
    };
    let played = agent_run.play();
    replace(
        &agent_run.out.join(role::RECORD_FILE),
        &to_json(&agent_run.record),
    )?;
    let Err(Stop(ending)) = played else {
        return Ok(Verdict::Good);
    };
    tell!("muster: {}", ending.why);
    replace(&file.with_file_name(Ending::FILE), &to_json(&ending))?;
    Ok(Verdict::Bad)
}

/// Removes whatever the agent may have put at `path`.
fn clear(path: &Path) -> std::io::Result<()> {
    let is_folder = path.symlink_metadata().is_ok_and(|found| found.is_dir());
    disk::if_found(if is_folder {
        fs::remove_dir_all(path)
    } else {
        fs::remove_file(path)
    })
    .map(drop)
}

fn replace(path: &Path, bytes: &[u8]) -> std::io::Result<()> {
    clear(path).and_then(|()| fs::write(path, bytes))
}

fn copy<'a>(
    from: &Path,
    files: impl IntoIterator<Item = &'a File>,
    to: &Path,
) -> std::io::Result<()> {
    clear(to)?;
    for file in files {
        let place = to.join(&file.path);
        place.parent().map_or(Ok(()), fs::create_dir_all)?;
        fs::copy(from.join(&file.path), place)?;
    }
    Ok(())
}

impl AgentRun {
    fn play(&mut self) -> Result<()> {
        let task = self.assignment.task;
        if task.has_memory()
            && disk::if_found(fs::rename(
                self.work.join(role::MEMORY_IN_SNAPSHOT),
                &self.memory,
            ))?
            .is_none()
        {
            fs::create_dir(&self.memory)?;
        }
        if task == Task::Free {
            return self.play_task();
        }
        let before = snapshot::take_alone(&self.work)?;
        if task == Task::Propose {
            crate::git::Git::apart(&self.work).begin()?;
        }
        self.converse(&before)?;
        if task == Task::Propose {
            self.hand_on_changes(&before)
        } else {
            self.hand_on(&before)
        }
    }

    /// A task of marionette.
    fn play_task(&mut self) -> Result<()> {
        let base = lineage::inherit(&self.work)?;
        let answer = self.converse(&snapshot::take_alone(&self.work)?)?;
        lineage::bequeath(&self.work, &base, &self.out)?;
        match answer {
            Answer::Free {
                decision: Finding::Reject,
                summary,
            } => Err(format!("the agent rejects it: {summary}").into()),
            Answer::Free {
                decision: Finding::Escalate,
                summary,
            } => Err(for_a_person(format!("the agent escalates: {summary}"))),
            _ => self
                .assignment
                .validation
                .as_deref()
                .map_or(Ok(()), command::validate),
        }
    }

    fn prompt(&self) -> String {
        let Assignment {
            task,
            prompt,
            agent,
            ..
        } = &self.assignment;
        let memory = "\n## Memory\n\nThe folder in `$MUSTER_MEMORY` is yours from turn to turn. Read it first, and note there what you will want to know.\n";
        let place = match agent {
            Agent::Command { .. } => "Write it to `$MUSTER_OUT/answer.json`, or print it last",
            Agent::Endpoint(_) => "Reply with it and nothing else",
        };
        let form = Answer::schema(*task).map(|schema| {
            format!("\n## Your answer\n\nIt is one JSON object. {place}. Its schema:\n\n{schema}\n")
        });
        format!(
            "{prompt}{}{}",
            if task.has_memory() { memory } else { "" },
            form.unwrap_or_default()
        )
    }

    /// Asks, and asks once more if the answer is malformed.
    fn converse(&mut self, given: &Snapshot) -> Result<Answer> {
        let mut prompt = self.prompt();
        let file = self.out.join(role::ANSWER_FILE);
        loop {
            clear(&file)?;
            self.record.asked += 1;
            let said = match self.assignment.agent.clone() {
                Agent::Command { run, .. } => self.ask_command(&run, &prompt)?,
                Agent::Endpoint(endpoint) => self.ask_endpoint(&endpoint, &prompt, given)?,
            };
            match said.and_then(|said| Ok((self.check(said.as_ref())?, said))) {
                Ok((answer, said)) => {
                    said.map_or_else(|| clear(&file), |said| replace(&file, &to_json(&said)))?;
                    return Ok(answer);
                }
                Err(why) if self.record.asked > 1 => {
                    return Err(format!("its answer was malformed twice: {why}").into());
                }
                Err(why) => {
                    tell!("muster: the answer is malformed, and is asked for again: {why}");
                    prompt += &format!(
                        "\n## Your last answer was refused\n\nThe reason: {why}. Mend that, and answer again.\n"
                    );
                }
            }
        }
    }

    fn check(&self, said: Option<&Value>) -> Result<Answer, String> {
        let Assignment {
            task, constraints, ..
        } = &self.assignment;
        if task.edits() == Some(PLAN) {
            documents::aims(&fs::read(self.work.join(PLAN)).map_err(|_| "there is no plan.md")?)?;
        }
        if said.is_some_and(|said| to_json(said).len() > limits::ANSWER_BYTES) {
            return Err("it is longer than 256 KiB".to_owned());
        }
        Answer::read(*task, said, constraints)
    }

    /// The campaign decides whether they are allowed.
    fn hand_on_changes(&mut self, before: &Snapshot) -> Result<()> {
        let (known, after): (HashSet<_>, _) = (
            before
                .tree
                .files
                .iter()
                .map(|it| (&it.path, it.sha256, it.executable))
                .collect(),
            snapshot::take_alone(&self.work)?.tree,
        );
        self.record.removed = before
            .tree
            .files
            .iter()
            .filter(|it| !self.work.join(&it.path).is_file())
            .map(|it| it.path.to_string())
            .collect();
        let changed = after
            .files
            .iter()
            .filter(|it| !known.contains(&(&it.path, it.sha256, it.executable)));
        Ok(copy(
            &self.work,
            changed,
            &self.out.join(role::FILES.trim_end_matches('/')),
        )?)
    }

    /// Leaves what the role may change, and its memory, as artifacts.
    fn hand_on(&mut self, before: &Snapshot) -> Result<()> {
        let task = self.assignment.task;
        let after = snapshot::take_alone(&self.work)?.tree;
        let listed = |files: &[File]| {
            files
                .iter()
                .map(|it| (it.path.to_string(), it.sha256))
                .collect::<HashSet<_>>()
        };
        let changed = &listed(&before.tree.files) ^ &listed(&after.files);
        let links = after
            .links
            .iter()
            .filter(|link| !before.tree.links.contains(link))
            .map(|link| format!("the link {}", link.path));
        let dropped = changed
            .into_iter()
            .map(|(path, _)| path)
            .filter(|path| !task.may_change(path))
            .chain(links);
        self.record.dropped = dropped
            .collect::<std::collections::BTreeSet<_>>()
            .into_iter()
            .take(20)
            .collect();
        copy(
            &self.work,
            after
                .files
                .iter()
                .filter(|file| task.may_change(file.path.as_str())),
            &self.out.join(role::FILES.trim_end_matches('/')),
        )?;
        let remembered = self
            .memory
            .is_dir()
            .then(|| snapshot::take_alone(&self.memory))
            .transpose()?;
        Ok(copy(
            &self.memory,
            remembered.iter().flat_map(|it| &it.tree.files),
            &self.out.join(role::MEMORY.trim_end_matches('/')),
        )?)
    }
}
