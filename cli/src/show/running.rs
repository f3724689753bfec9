//! Fetches and formats a job's running units, with their newest metrics.

use muster_client::Client;
use muster_proto::api::{JobStatus, RunningUnit, UnitRow, UnitState};
use muster_proto::{Code, Refusal, limits, series};

use super::{Table, number, or_empty, pairs, plain};

/// How many metrics of a unit fit a line beside its name and its parameters.
const METRICS_SHOWN: usize = 4;

/// Returns the job's first running units.
pub fn fetch(client: &Client, status: &JobStatus) -> Result<Vec<RunningUnit>, Refusal> {
    if status.counts.running == 0 {
        return Ok(Vec::new());
    }
    match client.get(&format!("/jobs/{}/running", status.job), &[]) {
        Err(refusal) if refusal.code == Code::NotFound => fetch_without_metrics(client, status),
        answer => answer,
    }
}

/// Asks a coordinator of the first release, which knows no metrics of running units.
fn fetch_without_metrics(client: &Client, status: &JobStatus) -> Result<Vec<RunningUnit>, Refusal> {
    let rows = client.units_in(
        status.job,
        UnitState::Running,
        Some(limits::RUNNING_UNITS_LISTED),
    )?;
    let running = |row: UnitRow| {
        Some(RunningUnit {
            unit: row.id,
            attempt: row.attempts,
            worker: row.worker?,
            nodes: row.nodes,
            params: row.params,
            step: None,
            metrics: row.metrics,
        })
    };
    Ok(rows.into_iter().filter_map(running).collect())
}

/// Prints a row for each running unit.
pub fn print_table(status: &JobStatus, running: &[RunningUnit]) -> std::io::Result<()> {
    let mut table = Table::new([
        "running",
        "worker",
        "attempt",
        "parameters",
        "step",
        "metrics",
    ]);
    for unit in running {
        table.row([
            unit.unit.clone(),
            super::job::workers(Some(&unit.worker), &unit.nodes),
            unit.attempt.to_string(),
            pairs(&unit.params),
            or_empty(unit.step),
            chief_metrics(status, unit),
        ]);
    }
    table.print()?;
    match (status.counts.running as usize).saturating_sub(running.len()) {
        0 => Ok(()),
        more => outln!("and {more} more"),
    }
}

/// Returns a line for each unit that has reported a metric. The parameters come last, where a narrow terminal cuts.
pub fn lines(status: &JobStatus, running: &[RunningUnit]) -> Vec<String> {
    let width = running
        .iter()
        .map(|unit| unit.unit.len())
        .max()
        .unwrap_or(0);
    let line = |unit: &RunningUnit| {
        let mut line = format!(
            "  {:width$}  step {}  {}",
            unit.unit,
            unit.step?,
            chief_metrics(status, unit)
        );
        if !unit.params.is_empty() {
            line += &format!("  ({})", pairs(&unit.params));
        }
        Some(plain(&line))
    };
    running.iter().filter_map(line).collect()
}

/// Formats the plan's own metric first, and the likes of `epoch` and `lr` only if there is room for them.
fn chief_metrics(status: &JobStatus, unit: &RunningUnit) -> String {
    let objective = status.objective.as_ref().map(|objective| &objective.metric);
    let mut metrics: Vec<_> = unit.metrics.iter().collect();
    metrics.sort_by_key(|(name, _)| (Some(*name) != objective, series::is_bookkeeping(name)));
    metrics.truncate(METRICS_SHOWN);
    pairs(
        metrics
            .into_iter()
            .map(|(name, value)| (name, number(value.0))),
    )
}
