//! Reads how each unit of a task graph stands, and writes that down for its director.

use muster_proto::api::{UnitRow, UnitState};
use muster_proto::limits;
use muster_proto::plan::{Goal, Objective, marionette};
use muster_proto::receipt::Receipt;
use muster_proto::role::{ANSWER_FILE, DirectorStatus, GraphGoal, SELF_REPORTED};
use muster_proto::text::{self, figure};
use serde_json::{Value, json};

use super::Result;
use crate::JobStorage;
use crate::queue::Job;

/// The most bytes of the list of units. The prompt is part of its unit's settings, which are limited.
const LIST_BYTES: usize = 16_000;
/// The most bytes of one text in that list.
const TEXT_BYTES: usize = 600;
/// The most metrics of one unit in that list.
const METRICS: usize = 12;

/// One unit of the graph.
pub(super) struct UnitReport {
    /// Its row, with the metrics of its newest receipt.
    pub row: UnitRow,
    /// Whether it is a turn of the director.
    is_turn: bool,
    /// What it was asked to do, if it is a task.
    task: Option<String>,
    /// Its answer, which is null if it gave none.
    pub answer: Value,
    /// The end of its log, if it has failed.
    log_tail: Option<String>,
}

/// The best value of a metric in the tasks that are done.
pub(super) struct Best<'a> {
    pub value: f64,
    unit: &'a str,
    is_self_reported: bool,
}

/// How a task graph stands.
pub(super) struct Handoff {
    /// Its units, the oldest first.
    pub units: Vec<UnitReport>,
}

impl Handoff {
    /// Reads the job's units, with their receipts and their answers.
    pub fn read(job: &Job, storage: &dyn JobStorage) -> Result<Handoff> {
        let mut units = Vec::new();
        for index in job.unit_indexes() {
            let mut unit = UnitReport {
                row: job.row(index),
                is_turn: job.is_steered(index),
                task: marionette::task_text(job.spec(index))
                    .map(|task| text::clip(task, TEXT_BYTES)),
                answer: Value::Null,
                log_tail: None,
            };
            if let Some(event) = unit.row.receipt {
                let receipt = storage.receipt(event)?;
                unit.answer = answer(&receipt, storage)?;
                if unit.row.state == UnitState::Failed {
                    unit.log_tail = log_tail(&receipt, storage)?;
                }
                unit.row.metrics = receipt.metrics;
            }
            units.push(unit);
        }
        Ok(Handoff { units })
    }

    /// Returns the units that are done, other than the director's own.
    pub fn done_tasks(&self) -> impl DoubleEndedIterator<Item = &UnitReport> {
        self.units
            .iter()
            .filter(|unit| !unit.is_turn && unit.row.state == UnitState::Done)
    }

    /// Returns the best finite value. What a task printed counts before what its answer claims.
    pub fn best(&self, objective: &Objective) -> Option<Best<'_>> {
        let claimed = format!("{SELF_REPORTED}{}", objective.metric);
        let mut best: Option<Best> = None;
        for unit in self.done_tasks() {
            let printed = unit.row.metrics.get(&objective.metric);
            let Some(metric) = printed.or(unit.row.metrics.get(&claimed)) else {
                continue;
            };
            let is_better = best
                .as_ref()
                .is_none_or(|best| objective.goal.beats(metric.0, best.value));
            if metric.0.is_finite() && is_better {
                best = Some(Best {
                    value: metric.0,
                    unit: &unit.row.id,
                    is_self_reported: printed.is_none(),
                });
            }
        }
        best
    }

    /// Says what the best value is, and where it comes from.
    pub fn describe_best(&self, objective: &Objective) -> String {
        let metric = &objective.metric;
        let Some(best) = self.best(objective) else {
            return format!("no task that is done has reported {metric}");
        };
        let mark = if best.is_self_reported {
            ", self-reported"
        } else {
            ""
        };
        format!(
            "the best {metric} is {}, in {}{mark}",
            figure(best.value),
            best.unit
        )
    }

    /// Returns what is added to the director's prompt.
    pub fn prompt(&self, goal: &GraphGoal, status: &DirectorStatus) -> String {
        let mut prompt = format!("\n## Goal\n\n{}\n\n", goal.objective);
        if let Some(objective) = &goal.metric {
            let verb = if objective.goal == Goal::Minimize {
                "Lower"
            } else {
                "Raise"
            };
            prompt += &format!(
                "- {verb} `{}`, and have each task report it under that name. So far {}.\n",
                objective.metric,
                self.describe_best(objective)
            );
        }
        if let Some(target) = goal.target {
            prompt += &format!("- The target is {}.\n", figure(target));
        }
        prompt += &format!(
            "- This is round {} of at most {}. The graph ends after {} in a row without progress, and has had {}.\n",
            status.rounds + 1,
            goal.rounds,
            text::count(goal.stop_after, "round"),
            status.stagnant_rounds
        );
        if let Some(message) = &status.message {
            prompt += &format!(
                "\n## A person's answer to your last turn\n\n> {}\n",
                message.replace('\n', "\n> ")
            );
        }
        prompt + "\n## Handoff\n\nOne unit on each line, the newest first:\n\n" + &self.list()
    }

    fn list(&self) -> String {
        let mut list = String::new();
        for (listed, unit) in self.units.iter().rev().enumerate() {
            let line = unit.describe().to_string();
            if list.len() + line.len() > LIST_BYTES {
                return list
                    + &format!(
                        "Left out: {}.\n",
                        text::count(self.units.len() - listed, "older unit")
                    );
            }
            list += &line;
            list += "\n";
        }
        list
    }
}

impl UnitReport {
    fn describe(&self) -> Value {
        let short = |text: Option<&str>| text.map(|text| text::clip(text, TEXT_BYTES));
        let mut metrics = self.row.metrics.clone();
        // A task's claims and its spending come last.
        metrics.drain(..metrics.len().saturating_sub(METRICS));
        let mut described = json!({
            "task_id": self.row.id,
            "state": self.row.state,
            "task": self.task,
            "reason": short(self.row.reason.as_deref()),
            "decision": short(self.answer["decision"].as_str()),
            "summary": short(self.answer["summary"].as_str()),
            "metrics": Some(metrics).filter(|metrics| !metrics.is_empty()),
            "log_tail": self.log_tail,
        });
        if let Some(fields) = described.as_object_mut() {
            fields.retain(|_, value| !value.is_null());
        }
        described
    }
}

fn answer(receipt: &Receipt, storage: &dyn JobStorage) -> Result<Value> {
    for file in storage.artifacts(receipt)? {
        if file.path.as_str() == ANSWER_FILE
            && !file.bulky
            && file.size <= limits::ANSWER_BYTES as u64
        {
            return Ok(serde_json::from_slice(&storage.get(file.sha256)?).unwrap_or_default());
        }
    }
    Ok(Value::Null)
}

fn log_tail(receipt: &Receipt, storage: &dyn JobStorage) -> Result<Option<String>> {
    let Some(log) = receipt.log.as_ref().or(receipt.setup_log.as_ref()) else {
        return Ok(None);
    };
    let bytes = storage.get(log.sha256)?;
    let tail = &bytes[bytes.len().saturating_sub(TEXT_BYTES)..];
    Ok(Some(String::from_utf8_lossy(tail).into_owned()))
}
