//! Starts a unit that has a role. Its command is muster's own binary, which talks to the agent or
//! the model.

use std::fs;
use std::path::Path;

use muster_proto::files::to_json;
use muster_proto::receipt::{Metric, Outcome};
use muster_proto::role::{self, Assignment, Ending, Spending, Task};
use muster_proto::{disk, limits, text};

use super::environment::path_text;
use super::workspace::OUT;
use super::{Attempt, AttemptError};
use crate::isolation::PROGRAM_DESCRIPTOR;
use crate::storage::folders;

impl Attempt<'_> {
    /// Writes the role's assignment to a file, and returns the command that carries it out.
    pub(super) fn launch_role(&self, assignment: &Assignment) -> Result<Vec<String>, AttemptError> {
        let file = self.exchange("assignment.json");
        fs::write(&file, to_json(assignment))?;
        let program = if self.is_isolated() {
            format!("/proc/self/fd/{PROGRAM_DESCRIPTOR}")
        } else {
            path_text(&disk::own_program())
        };
        Ok(vec![program, role::COMMAND.to_owned(), path_text(&file)])
    }

    /// Reads a file that the role has left in its slot. Gives nothing if there is none.
    fn read_small_file(&self, path: &Path) -> Vec<u8> {
        folders::read_inside(&self.folder, path, limits::MIB).unwrap_or_default()
    }

    /// Copies into the receipt the reason that a role has given for its failure. Returns whether
    /// there was one.
    pub(super) fn take_role_ending(&mut self) -> bool {
        if self.grant.spec.role.is_none() {
            return false;
        }
        let bytes = self.read_small_file(&self.exchange(Ending::FILE));
        let Ok(Ending {
            needs_a_person,
            why,
        }) = serde_json::from_slice(&bytes)
        else {
            return false;
        };
        if self.disk_is_full() {
            return false;
        }
        self.receipt.outcome = if needs_a_person {
            Outcome::Escalated
        } else {
            Outcome::Failed
        };
        self.receipt.error = Some(text::clip(&self.task.secrets.mask(&why), 2_000));
        true
    }

    /// Removes from a role's receipt what does not apply to roles. A role's changes are handed on
    /// by its own rules, and what a study's role prints is no measurement.
    pub(super) fn trim_role_receipt(&mut self) {
        let Some(role) = &self.grant.spec.role else {
            return;
        };
        self.receipt.uncollected.clear();
        if role.task != Task::Free {
            self.receipt.metrics.clear();
            self.receipt.captured.clear();
            self.receipt.series = None;
        }
    }

    /// Adds to a role's receipt what the turn has spent, however it ended.
    pub(super) fn add_role_spending(&mut self) {
        if self.grant.spec.role.is_none() {
            return;
        }
        let bytes = self.read_small_file(&self.exchange(Spending::FILE));
        let spending: Spending = serde_json::from_slice(&bytes).unwrap_or_default();
        if let Some(tokens) = spending.tokens {
            self.set_role_metric(role::TOKENS_METRIC.to_owned(), tokens as f64);
        }
        if let Some(cost) = spending.cost {
            self.set_role_metric(role::COST_METRIC.to_owned(), cost);
        }
    }

    /// Adds to the receipt of a task of marionette the metrics that its answer claims.
    pub(super) fn add_self_reported_metrics(&mut self) {
        let role = self.grant.spec.role.as_ref();
        let file = self.folder.join(OUT).join(role::ANSWER_FILE);
        let is_an_answer = file
            .symlink_metadata()
            .is_ok_and(|found| found.is_file() && found.len() <= limits::ANSWER_BYTES as u64);
        if role.is_none_or(|role| role.task != Task::Free) || !is_an_answer {
            return;
        }
        let text = self
            .task
            .secrets
            .mask(&String::from_utf8_lossy(&self.read_small_file(&file)));
        let answer = serde_json::from_str(&text).unwrap_or_default();
        for (name, value) in role::self_reported_metrics(&answer) {
            self.set_role_metric(name, value);
        }
    }

    /// Sets a metric. In a receipt that is full, it takes the place of the first one that was printed.
    fn set_role_metric(&mut self, name: String, value: f64) {
        let metrics = &mut self.receipt.metrics;
        if metrics.len() >= limits::METRICS && !metrics.contains_key(&name) {
            metrics.shift_remove_index(0);
        }
        metrics.insert(name, Metric(value));
    }
}
