//! Records the results of a study's run: it checks the success criteria against the cells' metrics,
//! and builds the `results/` folder for roles.

use std::fmt::Write;

use muster_proto::api::UnitState;
use muster_proto::files::File;
use muster_proto::plan::Params;
use muster_proto::receipt::{Metric, Metrics};
use muster_proto::study::by_hand::RunReceipt;
use muster_proto::study::{CriteriaVersion, Criterion, CriterionResult, Run, RunStatus};
use muster_proto::{Hash, limits, text};
use serde_json::json;

use super::Result;
use super::criteria::changes_section;
use super::move_builder::MoveBuilder;
use crate::storage::prefix_paths;

/// The size limit of one artifact that roles are shown. The project's folder gets all artifacts.
const MAX_ARTIFACT_BYTES: u64 = 2 * limits::MIB;
/// The size limit of all the artifacts that roles are shown of one run.
const MAX_TOTAL_ARTIFACT_BYTES: u64 = 32 * limits::MIB;
const MAX_ARTIFACTS: usize = 1_000;
/// The number of cells whose logs are quoted in `run.log`. Crashed cells come first.
const MAX_LOGS: usize = 20;
const LOG_BYTES: usize = 8 << 10;
const TABLE_ROWS: usize = 200;
const TABLE_METRICS: usize = 20;

/// The result of one cell of a run.
#[derive(Default)]
pub struct CellResult {
    pub number: usize,
    pub params: Params,
    pub metrics: Metrics,
    pub crash: Option<String>,
    /// Whether `stop_early` stopped it. If so, its metrics are not final.
    pub was_stopped: bool,
    pub log: Option<Hash>,
    pub files: Vec<File>,
}

/// The receipt of a run that was begun by hand, with the hash under which it is stored.
#[derive(Clone, Copy)]
pub struct StoredReceipt<'a> {
    pub hash: Hash,
    pub receipt: &'a RunReceipt,
}

impl CellResult {
    /// Whether its metrics count, which they do if it ran to its end.
    pub fn counts(&self) -> bool {
        self.crash.is_none() && !self.was_stopped
    }

    /// Says how it ended.
    pub fn ending(&self) -> &str {
        match &self.crash {
            Some(crash) => crash,
            None if self.was_stopped => "stopped early",
            None => "done",
        }
    }

    /// Returns the cell's number and parameters as a label, which does not reveal the cycle in
    /// which it ran.
    pub fn label(&self) -> String {
        let params: String = self
            .params
            .iter()
            .map(|(key, value)| format!(" {key}={}", text::clip(value, 80)))
            .collect();
        format!("cell-{}{params}", self.number)
    }
}

/// Returns the mean of a metric over `cells`. There is none if any cell lacks the metric, so that a
/// bad seed cannot drop out.
fn mean(cells: &[&CellResult], metric: &str) -> Option<Metric> {
    let values: Vec<f64> = cells
        .iter()
        .map(|cell| cell.metrics.get(metric).map(|it| it.0))
        .collect::<Option<_>>()?;
    // From the first value on, so that equal values have exactly that mean.
    let first = *values.first()?;
    let offset = if first.is_finite() {
        values.iter().map(|value| value - first).sum::<f64>()
    } else {
        0.0
    };
    Some(Metric(first + offset / values.len() as f64))
}

/// Checks each criterion against the mean over `counted`.
fn check_criteria(criteria: Vec<Criterion>, counted: &[&CellResult]) -> Vec<CriterionResult> {
    let check = |criterion: Criterion| {
        let mean = mean(counted, &criterion.metric);
        let met = mean.is_some_and(|mean| criterion.is_met_by(mean.0));
        CriterionResult {
            criterion,
            mean,
            met,
        }
    };
    criteria.into_iter().map(check).collect()
}

/// Writes a metric's value for a table.
pub fn figure(value: Option<Metric>) -> String {
    value.map_or("not reported".to_owned(), |it| text::figure(it.0))
}

/// Makes `text` fit for one cell of a Markdown table.
pub fn table_text(text: &str) -> String {
    text::clip(&text.replace(['|', '\n', '\r'], " "), 200)
}

/// Says where a run's results come from. In a study driven by hand the agent chooses the command
/// and how often to run it, so the judges are told both.
fn source(by_hand: Option<&RunReceipt>, earlier_runs: usize) -> String {
    let Some(receipt) = by_hand else {
        return "the workers' receipts".to_owned();
    };
    let whose = if receipt.self_reported {
        "**the agent's own report**"
    } else {
        "a worker's receipt"
    };
    format!(
        "{whose} of the command `{}`, which is run {} of this step",
        text::clip(&receipt.argv.join(" ").replace(['`', '\n'], " "), 1_000),
        earlier_runs + 1
    )
}

/// Returns the artifacts that roles are shown, which are the first that fit the limits.
fn shown_artifacts(cells: &[CellResult]) -> Vec<File> {
    let mut shown = Vec::new();
    let mut bytes_left = MAX_TOTAL_ARTIFACT_BYTES;
    for cell in cells {
        let folder = format!("run_artifacts/cell-{}/", cell.number);
        for file in prefix_paths(&folder, cell.files.clone()) {
            if shown.len() == MAX_ARTIFACTS {
                return shown;
            }
            if !file.bulky && file.size <= MAX_ARTIFACT_BYTES.min(bytes_left) {
                bytes_left -= file.size;
                shown.push(file);
            }
        }
    }
    shown
}

fn summary(
    run: &Run,
    history: &[CriteriaVersion],
    source: &str,
    cells: &[CellResult],
    counted: &[&CellResult],
) -> String {
    let mut out = format!(
        "# Results\n\n- status: {}\n- stage: {}\n- cells: {}\n\nWritten by the engine from {source}.\n",
        run.status,
        run.stage,
        cells.len()
    );
    out += "\n## Success criteria\n\n";
    out += if run.criteria.is_empty() {
        "The plan has none that can be checked.\n"
    } else {
        "| Criterion | Mean over the cells | Met |\n|---|---|---|\n"
    };
    for CriterionResult {
        criterion: Criterion {
            metric,
            op,
            threshold,
        },
        mean,
        met,
    } in &run.criteria
    {
        _ = writeln!(
            out,
            "| {} {op} {threshold} | {} | {} |",
            table_text(metric),
            figure(*mean),
            if *met { "yes" } else { "no" }
        );
    }
    for why in &run.unreadable {
        _ = writeln!(out, "\n**Not checked, so not met:** {why}");
    }
    out += &changes_section(history);
    out += &cells_table(run, cells, counted);
    out + "\nThe study's folder has the receipt of every cell, in `results/run_receipts/`.\n"
}

/// Writes the table of each cell's metrics, with their means over `counted` as its last row.
fn cells_table(run: &Run, cells: &[CellResult], counted: &[&CellResult]) -> String {
    let named = run
        .criteria
        .iter()
        .map(|result| &result.criterion.metric)
        .chain(cells.iter().flat_map(|cell| cell.metrics.keys()));
    let names: Vec<&String> = named
        .collect::<indexmap::IndexSet<_>>()
        .into_iter()
        .take(TABLE_METRICS)
        .collect();
    let row = |first: &str, rest: Vec<String>| {
        format!("| {} | {} |\n", table_text(first), rest.join(" | "))
    };
    let mut out = "\n## Cells\n\n".to_owned();
    out += &row(
        "Cell",
        names
            .iter()
            .map(|name| table_text(name))
            .chain(["Ending".to_owned()])
            .collect(),
    );
    out += &format!("|{}\n", "---|".repeat(names.len() + 2));
    for cell in cells.iter().take(TABLE_ROWS) {
        let ending = table_text(cell.ending());
        out += &row(
            &cell.label(),
            names
                .iter()
                .map(|name| figure(cell.metrics.get(*name).copied()))
                .chain([ending])
                .collect(),
        );
    }
    out += &row(
        "mean",
        names
            .iter()
            .map(|name| figure(mean(counted, name)))
            .chain([format!("of {} done", counted.len())])
            .collect(),
    );
    out
}

impl MoveBuilder<'_> {
    /// Reads the results of every cell of `unit` from their receipts.
    pub fn cells_of(&self, unit: &str) -> Result<Vec<CellResult>> {
        let Some(job) = self.job else {
            return Ok(Vec::new());
        };
        let cell = |(number, index)| {
            let row = job.row(index);
            let crash = (!matches!(row.state, UnitState::Done | UnitState::Skipped))
                .then(|| row.reason.unwrap_or(row.state.to_string()));
            let mut cell = CellResult {
                number,
                params: row.params,
                crash,
                was_stopped: row.state == UnitState::Skipped,
                ..CellResult::default()
            };
            if let Some(receipt) = row
                .receipt
                .map(|event| self.storage.receipt(event))
                .transpose()?
            {
                cell.files = self.storage.artifacts(&receipt)?;
                cell.metrics = receipt.metrics;
                cell.log = receipt.log.or(receipt.setup_log).map(|log| log.sha256);
            }
            Ok(cell)
        };
        job.select(unit)?.enumerate().map(cell).collect()
    }

    fn log_tails(&self, cells: &[CellResult]) -> Result<String> {
        let (crashed, others): (Vec<&CellResult>, Vec<&CellResult>) =
            cells.iter().partition(|cell| cell.crash.is_some());
        let mut out = String::new();
        for cell in crashed.into_iter().chain(others).take(MAX_LOGS) {
            let log = cell
                .log
                .map(|hash| self.storage.get(hash))
                .transpose()?
                .unwrap_or_default();
            let cut = log.len().saturating_sub(LOG_BYTES);
            let ending = cell.crash.as_deref().unwrap_or("done");
            _ = writeln!(
                out,
                "== {}: {ending}\n{}{}",
                cell.label(),
                if cut > 0 { "…" } else { "" },
                String::from_utf8_lossy(&log[cut..])
            );
        }
        Ok(out)
    }

    /// Checks the plan's criteria, and makes this the study's newest run.
    pub fn record_run(
        &mut self,
        step_index: usize,
        unit: Option<String>,
        code: Hash,
        cells: &[CellResult],
        by_hand: Option<StoredReceipt<'_>>,
    ) -> Result<RunStatus> {
        let counted: Vec<&CellResult> = cells.iter().filter(|cell| cell.counts()).collect();
        self.record_criteria(step_index)?;
        let plan = self.plan_criteria()?;
        let criteria = check_criteria(plan.readable, &counted);
        let status = if cells.iter().any(|cell| cell.crash.is_some()) {
            RunStatus::Crashed
        } else if plan.unreadable.is_empty() && criteria.iter().all(|result| result.met) {
            RunStatus::Completed
        } else {
            RunStatus::NotMet
        };
        let step = &self.study.steps[step_index].step;
        let earlier_runs = self
            .study
            .runs
            .iter()
            .filter(|run| run.step == step.id)
            .count();
        let source = source(by_hand.map(|by_hand| by_hand.receipt), earlier_runs);
        let mut run = Run {
            step: step.id.clone(),
            stage: step.stage,
            unit,
            status,
            cells: cells.len() as u64,
            criteria,
            code,
            plan: self.study.plan,
            results: Hash::ZERO,
            receipt: by_hand.map(|by_hand| by_hand.hash),
            unreadable: plan.unreadable,
        };
        let summary = summary(&run, &self.study.criteria, &source, cells, &counted);
        run.results = self.put_results(summary, cells)?;
        self.note_run(step_index, &run);
        self.study.runs.push(run);
        Ok(status)
    }

    /// Stores the `results/` folder of a run, and returns the hash of its tree.
    fn put_results(&mut self, summary: String, cells: &[CellResult]) -> Result<Hash> {
        let metrics: Vec<_> = cells.iter().map(|cell| json!({"cell": cell.number, "params": cell.params, "metrics": cell.metrics, "crash": cell.crash})).collect();
        let logs = self.log_tails(cells)?;
        let mut files = vec![
            self.put_file("summary.md", summary),
            self.put_file("run.log", logs),
            self.put_file("metrics.json", format!("{}\n", json!(metrics))),
        ];
        files.extend(shown_artifacts(cells));
        Ok(self.put_tree(files))
    }

    /// Adds notes on how a run did, and on the criteria that could not be checked.
    fn note_run(&mut self, step_index: usize, run: &Run) {
        let status = run.status;
        if let Some(why) = run.unreadable.first() {
            self.note_on(step_index, why);
        }
        let measured = run.criteria.iter().map(|result| {
            format!(
                "{} is {}, to be {} {}",
                result.criterion.metric,
                figure(result.mean),
                result.criterion.op,
                result.criterion.threshold
            )
        });
        let measured = if status == RunStatus::Crashed {
            String::new()
        } else {
            text::some_of(measured, 4)
        };
        self.note_on(
            step_index,
            format_args!(
                "{status} over {}{}{measured}",
                text::count(run.cells, "cell"),
                if measured.is_empty() { "" } else { ": " }
            ),
        );
    }
}
