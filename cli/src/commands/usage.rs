//! `muster usage`: says who has used the pool's GPUs and CPUs, and how busy those GPUs were.

use muster_proto::api::{Usage, UsageGrouping, UsageReport, UsageRow};
use muster_proto::{Timestamp, features};

use super::jobs::parse_since;
use super::print_result;
use crate::show::{self, Table, or_empty};
use crate::{CommandResult, Global, submission};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  muster usage
  muster usage --since 24h --by job
  muster usage --since 2025-03-01 --by worker --json")]
pub struct Args {
    /// Count this last span, such as 12h or 30d, or the time since this date
    #[arg(long, value_name = "WHEN", default_value = "7d", value_parser = parse_since)]
    since: Timestamp,
    /// What each row stands for
    #[arg(long, value_name = "owner|job|worker", default_value = "owner")]
    by: UsageGrouping,
}

const FIGURES: [&str; 7] = [
    "GPU hours",
    "busy",
    "CPU hours",
    "GPU kWh",
    "attempts",
    "running",
    "lost",
];

pub fn run(global: &Global, args: &Args) -> CommandResult {
    let client = global.connect()?;
    submission::check_features(&client, [features::USAGE])?;
    // The first report of a coordinator reads its whole ledger.
    client.disable_timeout();
    let query = [
        ("since", Some(args.since.to_string())),
        ("by", Some(args.by.to_string())),
    ];
    let report: UsageReport = client.get("/usage", &query)?;
    print_result(global, &report, || print(&report))
}

fn print(report: &UsageReport) -> anyhow::Result<()> {
    let since = show::time(report.since);
    if report.rows.is_empty() {
        return Ok(outln!("nothing has run since {since}")?);
    }
    let labels: &[&str] = match report.by {
        UsageGrouping::Owner => &["owner"],
        UsageGrouping::Job => &["job", "name", "owner"],
        UsageGrouping::Worker => &["worker"],
    };
    let mut table = Table::new(labels.iter().chain(&FIGURES));
    for row in &report.rows {
        table.row(label_cells(row).chain(figure_cells(&row.usage)));
    }
    let mut total = vec![String::new(); labels.len()];
    total[0] = "(total)".to_owned();
    table.row(total.into_iter().chain(figure_cells(&report.total)));
    outln!("from {since} to {}\n", show::time(report.until))?;
    table.print()?;
    show::notes(&report.notes);
    Ok(())
}

fn label_cells(row: &UsageRow) -> impl Iterator<Item = String> {
    let labels = [
        row.job.map(|job| job.to_string()),
        row.name.clone(),
        row.owner.clone(),
        row.worker.as_ref().map(ToString::to_string),
    ];
    labels.into_iter().flatten()
}

fn figure_cells(usage: &Usage) -> [String; 7] {
    let unmeasured = &usage.unmeasured;
    let busy = usage.gpu_busy_percent.map(|load| format!("{load:.0}%"));
    let unless_zero = |count: u64| or_empty((count > 0).then_some(count));
    [
        amount(usage.gpu_hours),
        measured(busy, unmeasured.busy_gpu_hours > 0.0),
        measured(usage.cpu_hours.map(amount), unmeasured.cpu_attempts > 0),
        measured(
            usage.energy_kwh.map(amount),
            unmeasured.energy_gpu_hours > 0.0,
        ),
        usage.attempts.to_string(),
        unless_zero(usage.running),
        unless_zero(usage.lost),
    ]
}

/// Formats hours or kWh. A little is not rounded to nothing.
fn amount(value: f64) -> String {
    if value == 0.0 {
        "0".to_owned()
    } else if value < 0.01 {
        "<0.01".to_owned()
    } else {
        format!("{value:.2}")
    }
}

/// Formats a figure of which some or all may not have been measured.
fn measured(figure: Option<String>, has_gaps: bool) -> String {
    match (figure, has_gaps) {
        (Some(figure), false) => figure,
        (Some(figure), true) => format!("{figure} (partial)"),
        (None, true) => "not measured".to_owned(),
        (None, false) => "-".to_owned(),
    }
}
