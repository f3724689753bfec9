//! Gathers what each run of a study measured, with the receipt of each cell.

use muster_proto::api::UnitState;
use muster_proto::plan::Params;
use muster_proto::receipt::Metrics;
use muster_proto::study::Run;
use muster_proto::study::by_hand::{RECEIPTS, RunReceipt};
use muster_proto::text;
use serde::Deserialize;
use statrs::distribution::{ContinuousCDF, StudentsT};
use statrs::statistics::Statistics;

use crate::study::Result;
use crate::study::move_builder::MoveBuilder;
use crate::study::results::CellResult;

/// A run, with its cells.
pub struct MeasuredRun {
    /// Its number among the study's runs, from 1.
    pub number: usize,
    pub run: Run,
    /// The file of the project that holds its receipts. A later run of the same step may have taken its place.
    pub receipts_file: Option<String>,
    /// Whether its numbers are an agent's word.
    pub is_self_reported: bool,
    pub cells: Vec<MeasuredCell>,
}

/// A cell, with the receipt that its numbers come from.
pub struct MeasuredCell {
    pub result: CellResult,
    /// Where its receipt is found, in words.
    pub receipt: String,
}

/// A cell as `results/metrics.json` has it.
#[derive(Deserialize)]
struct StoredCell {
    cell: usize,
    params: Params,
    metrics: Metrics,
    crash: Option<String>,
}

/// A metric over the cells of one run.
pub struct Estimate {
    pub values: Vec<f64>,
    pub mean: f64,
    /// Student's 95% confidence interval of the mean. One value gives none.
    pub interval: Option<(f64, f64)>,
}

impl MeasuredRun {
    /// Estimates a metric. There is no estimate unless every cell that counts has a finite value.
    pub fn estimate(&self, metric: &str) -> Option<Estimate> {
        let values: Vec<f64> = self
            .cells
            .iter()
            .filter(|cell| cell.result.counts())
            .map(|cell| cell.result.metrics.get(metric)?.finite())
            .collect::<Option<_>>()?;
        let mean = Some(values.iter().mean()).filter(|mean| mean.is_finite())?;
        let count = values.len() as f64;
        let margin = StudentsT::new(0.0, 1.0, count - 1.0)
            .ok()
            .map(|t| t.inverse_cdf(0.975) * values.iter().std_dev() / count.sqrt());
        let interval = margin
            .filter(|it| it.is_finite())
            .map(|margin| (mean - margin, mean + margin));
        Some(Estimate {
            values,
            mean,
            interval,
        })
    }

    /// Returns up to `most` names of its metrics, those of its criteria first.
    pub fn metric_names(&self, most: usize) -> Vec<&str> {
        let of_criteria = self.run.criteria.iter().map(|it| &it.criterion.metric);
        let of_cells = self
            .cells
            .iter()
            .flat_map(|cell| cell.result.metrics.keys());
        let names: indexmap::IndexSet<&str> =
            of_criteria.chain(of_cells).map(String::as_str).collect();
        names.into_iter().take(most).collect()
    }
}

impl MoveBuilder<'_> {
    /// Returns every run of the study, oldest first.
    pub(super) fn measured_runs(&self) -> Result<Vec<MeasuredRun>> {
        let mut measured = Vec::new();
        for (run, number) in self.study.runs.iter().zip(1..) {
            let name = if run.receipt.is_none() {
                run.unit.as_ref()
            } else {
                self.study
                    .last_run(&run.step)
                    .filter(|last| last.receipt == run.receipt)
                    .map(|last| &last.step)
            };
            let is_self_reported = match run.receipt {
                Some(hash) => {
                    self.storage
                        .decode::<RunReceipt>(hash, "a run's receipt")?
                        .self_reported
                }
                None => false,
            };
            measured.push(MeasuredRun {
                is_self_reported,
                number,
                run: run.clone(),
                receipts_file: name.map(|name| format!("{RECEIPTS}/{name}.json")),
                cells: self.measured_cells(run)?,
            });
        }
        Ok(measured)
    }

    fn measured_cells(&self, run: &Run) -> Result<Vec<MeasuredCell>> {
        let files = self.tree(run.results)?.files;
        let stored: Vec<StoredCell> =
            match files.iter().find(|it| it.path.as_str() == "metrics.json") {
                Some(file) => self.storage.decode(file.sha256, "a run's metrics")?,
                None => Vec::new(),
            };
        let mut rows = Vec::new();
        if let (Some(job), Some(unit)) = (self.job, &run.unit) {
            rows.extend(job.select(unit)?.map(|index| job.row(index)));
        }
        let measure = |cell: StoredCell| {
            let row = rows.get(cell.cell);
            let receipt = match (row.and_then(|row| row.receipt), run.receipt) {
                (Some(event), _) => format!("event {event}"),
                (None, Some(hash)) => format!("self-reported, `{hash:.12}`"),
                (None, None) => "none".to_owned(),
            };
            let result = CellResult {
                number: cell.cell,
                params: cell.params,
                metrics: cell.metrics,
                crash: cell.crash,
                was_stopped: row.is_some_and(|row| row.state == UnitState::Skipped),
                ..CellResult::default()
            };
            MeasuredCell { result, receipt }
        };
        Ok(stored.into_iter().map(measure).collect())
    }

    /// Returns the command of a run.
    pub(super) fn command_of(&self, run: &Run) -> Result<String> {
        let command = match (run.receipt, self.job, &run.unit) {
            (Some(hash), ..) => self
                .storage
                .decode::<RunReceipt>(hash, "a run's receipt")?
                .argv
                .join(" "),
            (None, Some(job), Some(unit)) => job
                .select(unit)?
                .next()
                .map(|index| job.whole_spec(index).run.to_string())
                .unwrap_or_default(),
            _ => String::new(),
        };
        Ok(text::clip(&command, 1_000))
    }
}
