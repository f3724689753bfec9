//! Writes the final report's tables of numbers: each run's means, and each cell with its receipt.

use muster_proto::study::{CriteriaVersion, Criterion, RunStatus};
use muster_proto::text;

use super::figure::Figure;
use super::inline;
use super::measurements::MeasuredRun;
use crate::study::results::{figure, table_text};

/// The most metrics that are listed for a run, beside those of its criteria.
const OTHER_METRICS: usize = 8;
/// The most cells that are listed for a run.
const CELLS: usize = 100;

fn names(run: &MeasuredRun) -> Vec<&str> {
    run.metric_names(run.run.criteria.len() + OTHER_METRICS)
}

fn yes_or_no(is_met: bool) -> &'static str {
    if is_met { "yes" } else { "no" }
}

/// Writes a metric's mean and its interval as two cells of a table.
fn mean_and_interval(run: &MeasuredRun, metric: &str) -> String {
    let Some(estimate) = run.estimate(metric) else {
        return "no finite value in some cell | none".to_owned();
    };
    let interval = match estimate.interval {
        Some((low, high)) => format!("{} to {}", text::figure(low), text::figure(high)),
        None => "none, from one cell".to_owned(),
    };
    format!("{} | {interval}", text::figure(estimate.mean))
}

fn run_table(run: &MeasuredRun) -> String {
    let mut out = format!(
        "\n### Run {}: `{}`\n\nThe {} stage, {}: `{}`. Its receipts are listed under [Cells of run {0}](#cells-of-run-{0}).\n",
        run.number,
        run.run.step,
        run.run.stage,
        text::count(run.run.cells, "cell"),
        run.run.status
    );
    if run.run.status == RunStatus::Crashed {
        let causes = run.cells.iter().filter_map(|cell| {
            let cause = cell.result.crash.as_ref()?;
            Some(format!("{}: {}", cell.result.label(), table_text(cause)))
        });
        return out + &format!("\nWhat crashed: {}.\n", inline(&text::some_of(causes, 3)));
    }
    out += "\n| Metric | Mean | 95% interval | Criterion | Met |\n|---|---|---|---|---|\n";
    for name in names(run) {
        let checks: Vec<_> = run
            .run
            .criteria
            .iter()
            .filter(|it| it.criterion.metric == name)
            .collect();
        let bounds: Vec<String> = checks
            .iter()
            .map(|it| format!("{} {}", it.criterion.op, it.criterion.threshold))
            .collect();
        let met = if checks.is_empty() {
            ""
        } else {
            yes_or_no(checks.iter().all(|it| it.met))
        };
        out += &format!(
            "| {} | {} | {} | {met} |\n",
            inline(&table_text(name)),
            mean_and_interval(run, name),
            bounds.join(" and ")
        );
    }
    for why in &run.run.unreadable {
        out += &format!("\nNot checked: {}\n", inline(why));
    }
    out
}

/// Writes the section with the figures and each run's means, the newest run first.
pub fn section(runs: &[MeasuredRun], figures: &[Figure]) -> String {
    let mut out = "\n## Results\n\n".to_owned();
    if runs.is_empty() {
        return out + "No run was recorded.\n";
    }
    if runs.iter().all(|run| run.run.cells == 1) {
        out += "Each run is one cell, so a criterion is checked against one value, which has no interval.\n";
    } else {
        out += "A criterion is checked against the mean over a run's cells. The interval is Student's 95% confidence interval of that \
                mean, which treats the cells as independent repeats.\n";
    }
    for figure in figures {
        let metric = inline(&figure.metric).replace(['[', ']'], " ");
        out += &format!("\n![{metric} in each run]({})\n", figure.path);
    }
    for run in runs.iter().rev() {
        out += &run_table(run);
    }
    out
}

/// Writes how the last run compares with the criteria that were lowered or dropped, if any were.
pub fn against_lowered_criteria(runs: &[MeasuredRun], history: &[CriteriaVersion]) -> String {
    let lowered: Vec<&Criterion> = history
        .iter()
        .flat_map(|version| &version.lowered)
        .collect();
    let Some(last) = runs.last().filter(|_| !lowered.is_empty()) else {
        return String::new();
    };
    let mut out = format!(
        "\nRun {}, the last, against the earlier criteria:\n\n| Criterion | Mean | 95% interval | Met |\n|---|---|---|---|\n",
        last.number
    );
    for criterion in lowered {
        let is_met = last
            .estimate(&criterion.metric)
            .is_some_and(|it| criterion.is_met_by(it.mean));
        out += &format!(
            "| {} | {} | {} |\n",
            inline(&table_text(&criterion.to_string())),
            mean_and_interval(last, &criterion.metric),
            yes_or_no(is_met)
        );
    }
    out
}

fn cells_table(run: &MeasuredRun) -> String {
    let names = names(run);
    let mut out = format!("\n### Cells of run {}\n\n", run.number);
    if let Some(file) = &run.receipts_file {
        out += &format!("The receipts are in [`{file}`]({file}).\n\n");
    }
    let heads: String = names
        .iter()
        .map(|name| format!(" {} |", inline(&table_text(name))))
        .collect();
    out += &format!(
        "| Cell |{heads} Ending | Receipt |\n|{}\n",
        "---|".repeat(names.len() + 3)
    );
    for cell in run.cells.iter().take(CELLS) {
        let result = &cell.result;
        let values: String = names
            .iter()
            .map(|name| format!(" {} |", figure(result.metrics.get(*name).copied())))
            .collect();
        out += &format!(
            "| {} |{values} {} | {} |\n",
            inline(&table_text(&result.label())),
            inline(&table_text(result.ending())),
            cell.receipt
        );
    }
    if run.cells.len() > CELLS {
        out += &format!(
            "\nThese are the first {CELLS} of {} cells.\n",
            run.cells.len()
        );
    }
    out
}

/// Writes the section that traces each number to its receipt.
pub fn receipts_section(runs: &[MeasuredRun]) -> String {
    if runs.is_empty() {
        return String::new();
    }
    let tables: String = runs.iter().rev().map(cells_table).collect();
    format!(
        "\n## Receipts\n\nEach value is among the metrics of its receipt, or in the log that the receipt names by its hash. An event \
         is the line of `workflow_events.jsonl` that has this `seq`.\n{tables}"
    )
}
