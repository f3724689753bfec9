//! Makes the unit of a proposer's or a director's turn, and reads what the turn has left.
//!
//! The memory and the context travel as two folders in the unit's snapshot. A worker moves them out
//! before the agent starts. An older worker leaves them among the code, where the agent can use them
//! too. So the unit needs no new feature, and no change in those folders counts as code.

use std::collections::HashSet;

use muster_proto::campaign::{CodeChange, Input, Run};
use muster_proto::files::File;
use muster_proto::plan::Block;
use muster_proto::receipt::Receipt;
use muster_proto::role::{
    self, ANSWER_FILE, Answer, Assignment, CONTEXT_IN_SNAPSHOT, MEMORY_IN_SNAPSHOT, RECORD_FILE,
    Record, Spending, Task,
};
use muster_proto::{Hash, limits, text};
use serde_json::Value;

use super::context::{self, Example};
use super::move_builder::MoveBuilder;
use super::search::WorkKind;
use super::{Result, brief, units};
use crate::queue::Job;
use crate::storage::{file, files_below, prefix_paths};

/// The most files of the code that a director which is an endpoint is shown.
const FILES_FOR_DIRECTOR: usize = 50;

/// Whether a path lies in one of the folders that bring a turn's memory and context.
fn is_turns_own(path: &str) -> bool {
    let top = path.split('/').next();
    top == Some(MEMORY_IN_SNAPSHOT) || top == Some(CONTEXT_IN_SNAPSHOT)
}

/// Returns what the receipt of a turn says that it has spent.
pub fn spending_in(receipt: &Receipt) -> Spending {
    let amount = |name: &str| {
        let value = receipt.metrics.get(name)?.finite()?;
        Some(value).filter(|value| *value >= 0.0)
    };
    Spending {
        tokens: amount(role::TOKENS_METRIC).map(|tokens| tokens as u64),
        cost: amount(role::COST_METRIC),
    }
}

impl MoveBuilder<'_> {
    /// Adds the unit of a proposer's or a director's turn.
    pub fn launch_turn(&mut self, id: String, work: usize) -> Result<()> {
        let item = self.search.work_items[work].clone();
        let (task, role) = match item.kind {
            WorkKind::Direct => (Task::Direct, self.harness.direct.clone()),
            _ => (Task::Propose, self.harness.propose.clone()),
        };
        let Some(role) = role else {
            let why = format!("the campaign has no {}", task.role());
            return self.apply_input(Input::Failed {
                work,
                why,
                run: Run::default(),
            });
        };
        let examples = context::examples(&self.search, &self.harness, self.storage, Some(work))?;
        let prompt = brief::write(&self.search, &self.harness, Some(work), &examples);
        let earlier = &self.search.work_items[..work];
        let assignment = Assignment {
            stage: if item.is_repair { "repair" } else { "search" }.to_owned(),
            cycle: earlier.iter().filter(|it| it.kind == item.kind).count() as u32,
            shown: self.shown_to_endpoint(work, &examples, &prompt)?,
            editable: self.harness.editable.clone(),
            protected: self.harness.protected_globs(),
            has_budget: self.search.rules.budget.limits_spending(),
            ..Assignment::new(task, role.agent.clone(), prompt)
        };
        let snapshot = self.snapshot_of_turn(work, &examples)?;
        self.add_unit(Block::new(id, role.spec_for(assignment).into()), snapshot);
        Ok(())
    }

    /// Lists what goes into an endpoint's message besides the brief, since it cannot open files.
    fn shown_to_endpoint(
        &self,
        work: usize,
        examples: &[Example],
        brief: &str,
    ) -> Result<Vec<String>> {
        let item = &self.search.work_items[work];
        let mut shown = Vec::new();
        if item.kind == WorkKind::Direct {
            let is_protected = self.harness.is_protected();
            let code = self.storage.tree(self.search.versions[item.version].code)?;
            let paths = code.files.iter().map(|file| file.path.to_string());
            shown.extend(
                paths
                    .filter(|path| !is_protected(path))
                    .take(FILES_FOR_DIRECTOR),
            );
        }
        for example in examples.iter().filter(|it| !brief.contains(&it.diff)) {
            let key = &self.search.candidates[example.index].key;
            shown.push(format!("{CONTEXT_IN_SNAPSHOT}/{key}/change.diff"));
        }
        Ok(shown)
    }

    /// Stores the code from which a turn starts, with the role's memory and the context.
    fn snapshot_of_turn(&mut self, work: usize, examples: &[Example]) -> Result<Hash> {
        let code = self.search.versions[self.search.work_items[work].version].code;
        let mut tree = self.storage.tree(code)?;
        tree.files.retain(|file| !is_turns_own(file.path.as_str()));
        tree.links.retain(|link| !is_turns_own(link.path.as_str()));
        let memory = self.memory_for(work)?;
        tree.files
            .extend(prefix_paths(&format!("{MEMORY_IN_SNAPSHOT}/"), memory));
        for (path, text) in context::files(&self.search, self.storage, examples)? {
            let size = text.len() as u64;
            let hash = self.put(text.into_bytes());
            tree.files
                .push(file(&format!("{CONTEXT_IN_SNAPSHOT}/{path}"), hash, size));
        }
        // Code that is at a snapshot's limits leaves no room for more. The brief still has the essentials.
        if tree.check().is_err() {
            return Ok(code);
        }
        Ok(self.put_tree(tree))
    }

    /// Gives the search what each new receipt of a turn has spent, also those of attempts that
    /// failed or were cancelled.
    pub fn count_spending(&mut self, job: &Job) -> Result<()> {
        let mut events: Vec<u64> = job
            .unit_indexes()
            .filter(|&index| job.spec(index).role.is_some())
            .flat_map(|index| job.receipts(index))
            .map(|(_, event)| event)
            .filter(|&event| event > self.search.reports.newest)
            .collect();
        events.sort_unstable();
        for event in events {
            let receipt = self.storage.receipt(event)?;
            if receipt.job == job.id && units::is_turn(&self.search, &receipt.unit) {
                self.apply_input(Input::Spent {
                    receipt: event,
                    spent: spending_in(&receipt),
                })?;
            }
        }
        Ok(())
    }

    /// Takes in the memory of a turn that has succeeded, and returns the input that ends the turn.
    pub fn outcome_of_turn(&mut self, work: usize, receipt: &Receipt) -> Result<Input> {
        let artifacts = self.storage.artifacts(receipt)?;
        let record = self.read_json(&artifacts, RECORD_FILE)?.unwrap_or_default();
        let record: Record = serde_json::from_value(record).unwrap_or_default();
        let answer = self.read_json(&artifacts, ANSWER_FILE)?;
        self.remember(work, receipt, &artifacts, &record)?;
        if self.search.work_items[work].kind == WorkKind::Propose {
            let answer = Answer::read(Task::Propose, answer.as_ref(), &[]).ok();
            let offer = self.proposed_change(work, receipt, &artifacts, record, answer)?;
            return Ok(Input::Proposed { work, offer });
        }
        Ok(match Answer::read(Task::Direct, answer.as_ref(), &[]) {
            Ok(Answer::Direction(direction)) => Input::Directed { work, direction },
            other => Input::Failed {
                work,
                why: format!(
                    "its answer cannot be used: {}",
                    other.err().unwrap_or_default()
                ),
                run: Run::default(),
            },
        })
    }

    /// Reads the artifact `name`. There is nothing if it is missing, too large or not JSON.
    fn read_json(&self, artifacts: &[File], name: &str) -> Result<Option<Value>> {
        let is_wanted =
            |it: &&File| it.path.as_str() == name && !it.bulky && it.size <= 16 * limits::MIB;
        match artifacts.iter().find(is_wanted) {
            Some(file) => Ok(serde_json::from_slice(&self.storage.get(file.sha256)?).ok()),
            None => Ok(None),
        }
    }

    fn proposed_change(
        &mut self,
        work: usize,
        receipt: &Receipt,
        artifacts: &[File],
        record: Record,
        answer: Option<Answer>,
    ) -> Result<CodeChange> {
        let (hypothesis, parent, lesson) = match answer {
            Some(Answer::Proposal {
                hypothesis,
                parent,
                lesson,
            }) => (hypothesis, parent, lesson),
            _ => Default::default(),
        };
        let start = self.search.work_items[work].version;
        let mut changed = files_below(role::FILES, artifacts);
        changed.retain(|file| !is_turns_own(file.path.as_str()));
        let mut tree = self.storage.tree(self.search.versions[start].code)?;
        let replaced = changed.iter().map(|file| file.path.as_str());
        let gone: HashSet<&str> = replaced
            .chain(record.removed.iter().map(String::as_str))
            .collect();
        tree.files.retain(|file| !gone.contains(file.path.as_str()));
        self.keep_files(&changed);
        tree.files.extend(changed);
        let (mut offer, change) = self.describe_change(start, tree, hypothesis)?;
        if let Some(why) = &record.unusable {
            let fault = format!("its answer could not be used: {}", text::clip(why, 400));
            offer.fault.get_or_insert(fault);
        }
        if offer.fault.is_none() && change.files.is_empty() {
            offer.fault = Some(format!("it changed nothing{}", self.last_lines(receipt)?));
        }
        if offer.fault.is_none() {
            offer.diff = self.store_diff(self.search.base_of_proposal(work), offer.code)?;
        }
        Ok(CodeChange {
            parent,
            lesson,
            is_unusable: record.unusable.is_some(),
            ..offer
        })
    }
}
