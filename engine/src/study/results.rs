//! Records the results of a study's run: it checks the success criteria against the cells' metrics,
//! and builds the `results/` folder for roles.

use std::fmt::Write;

use muster_proto::api::UnitState;
use muster_proto::files::File;
use muster_proto::plan::Params;
use muster_proto::receipt::{Metric, Metrics};
use muster_proto::study::by_hand::RunReceipt;
use muster_proto::study::documents::{self, Criterion};
use muster_proto::study::{CriterionResult, Run, RunStatus};
use muster_proto::{Hash, limits, text};
use serde_json::json;

use super::Result;
use super::move_builder::MoveBuilder;
use crate::storage::prefix_paths;

/// The size limit of one artifact that roles are shown. The project's folder gets all artifacts.
const ARTIFACT_BYTES: u64 = 2 * limits::MIB;
/// The size limit of all the artifacts that roles are shown of one run.
const ARTIFACTS_BYTES: u64 = 32 * limits::MIB;
const ARTIFACTS: usize = 1_000;
/// The number of cells whose logs are quoted in `run.log`. Crashed cells come first.
const LOGS: usize = 20;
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

impl CellResult {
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

fn figure(value: Option<Metric>) -> String {
    value.map_or("not reported".to_owned(), |it| text::figure(it.0))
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

fn summary(run: &Run, source: &str, cells: &[CellResult], counted: &[&CellResult]) -> String {
    let cell = |text: &str| text::clip(&text.replace(['|', '\n', '\r'], " "), 200);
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
            cell(metric),
            figure(*mean),
            if *met { "yes" } else { "no" }
        );
    }
    let named = run
        .criteria
        .iter()
        .map(|it| &it.criterion.metric)
        .chain(cells.iter().flat_map(|it| it.metrics.keys()));
    let names: Vec<&String> = named
        .collect::<indexmap::IndexSet<_>>()
        .into_iter()
        .take(TABLE_METRICS)
        .collect();
    let row =
        |first: &str, rest: Vec<String>| format!("| {} | {} |\n", cell(first), rest.join(" | "));
    out += "\n## Cells\n\n";
    out += &row(
        "Cell",
        names
            .iter()
            .map(|name| cell(name))
            .chain(["Ending".to_owned()])
            .collect(),
    );
    out += &format!("|{}\n", "---|".repeat(names.len() + 2));
    for it in cells.iter().take(TABLE_ROWS) {
        let ending = cell(it.crash.as_deref().unwrap_or(if it.was_stopped {
            "stopped early"
        } else {
            "done"
        }));
        out += &row(
            &it.label(),
            names
                .iter()
                .map(|name| figure(it.metrics.get(*name).copied()))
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
    out + "\n`metrics.json` has every cell and metric.\n"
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
        for cell in crashed.into_iter().chain(others).take(LOGS) {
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
        by_hand: Option<(Hash, &RunReceipt)>,
    ) -> Result<RunStatus> {
        let plan = self
            .study
            .plan
            .map(|plan| self.storage.get(plan))
            .transpose()?;
        let counted: Vec<&CellResult> = cells
            .iter()
            .filter(|cell| cell.crash.is_none() && !cell.was_stopped)
            .collect();
        let check = |criterion: Criterion| {
            let mean = mean(&counted, &criterion.metric);
            CriterionResult {
                met: mean.is_some_and(|it| criterion.is_met_by(it.0)),
                criterion,
                mean,
            }
        };
        let criteria: Vec<CriterionResult> = plan
            .and_then(|it| documents::aims(&it).ok())
            .unwrap_or_default()
            .criteria
            .into_iter()
            .map(check)
            .collect();
        let status = match criteria.iter().all(|it| it.met) {
            _ if cells.iter().any(|cell| cell.crash.is_some()) => RunStatus::Crashed,
            true => RunStatus::Completed,
            false => RunStatus::NotMet,
        };
        let step = &self.study.steps[step_index].step;
        let (step, stage, plan, results) =
            (step.id.clone(), step.stage, self.study.plan, Hash::ZERO);
        let receipt = by_hand.map(|(stored, _)| stored);
        let source = source(
            by_hand.map(|(_, receipt)| receipt),
            self.study
                .runs
                .iter()
                .filter(|run| run.step == step)
                .count(),
        );
        let mut run = Run {
            step,
            stage,
            unit,
            status,
            cells: cells.len() as u64,
            criteria,
            code,
            plan,
            results,
            receipt,
        };

        let all: Vec<_> = cells.iter().map(|it| json!({"cell": it.number, "params": it.params, "metrics": it.metrics, "crash": it.crash})).collect();
        let texts = [
            ("summary.md", summary(&run, &source, cells, &counted)),
            ("run.log", self.log_tails(cells)?),
            ("metrics.json", format!("{}\n", json!(all))),
        ];
        let mut files: Vec<File> = texts
            .into_iter()
            .map(|(name, text)| self.put_file(name, text))
            .collect();
        let mut room = ARTIFACTS_BYTES;
        let artifacts = cells.iter().flat_map(|cell| {
            prefix_paths(
                &format!("run_artifacts/cell-{}/", cell.number),
                cell.files.clone(),
            )
        });
        let fits = |file: &File| {
            !file.bulky
                && file.size <= ARTIFACT_BYTES
                && room
                    .checked_sub(file.size)
                    .map(|left| room = left)
                    .is_some()
        };
        files.extend(artifacts.filter(fits).take(ARTIFACTS));
        run.results = self.put_tree(files);

        let terms = |run: &Run| {
            run.criteria
                .iter()
                .map(|it| it.criterion.clone())
                .collect::<Vec<_>>()
        };
        if self
            .study
            .runs
            .last()
            .is_some_and(|last| last.stage == stage && terms(last) != terms(&run))
        {
            self.note_on(
                step_index,
                "its success criteria are not those of the run before it",
            );
        }
        let measured = run.criteria.iter().map(|it| {
            format!(
                "{} is {}, to be {} {}",
                it.criterion.metric,
                figure(it.mean),
                it.criterion.op,
                it.criterion.threshold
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
                text::count(cells.len(), "cell"),
                if measured.is_empty() { "" } else { ": " }
            ),
        );
        self.study.runs.push(run);
        Ok(status)
    }
}
