//! `muster units`: lists the units of a job.

use std::process::ExitCode;

use muster_client::job_route;
use muster_proto::api::{UnitRow, UnitState};
use muster_proto::text;

use super::Selection;
use crate::show::results::finite;
use crate::show::{self, Table};
use crate::{CommandResult, Global};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    selection: Selection,
    /// Only units in this state
    #[arg(long)]
    state: Option<UnitState>,
}

pub fn run(global: &Global, args: Args) -> CommandResult {
    let query = [
        ("unit", args.selection.unit),
        ("state", args.state.map(|state| state.to_string())),
    ];
    let client = global.connect()?;
    super::job_names::note_if_shared(&client, &args.selection.job);
    let rows: Vec<UnitRow> =
        client.get(&format!("{}/units", job_route(&args.selection.job)), &query)?;
    if global.json {
        let with_nulls = |row: &UnitRow| {
            let mut value = serde_json::json!(row);
            value["metrics"] = serde_json::json!(finite(&row.metrics));
            value
        };
        show::json(&rows.iter().map(with_nulls).collect::<Vec<_>>())?;
    } else if rows.is_empty() {
        outln!("no such unit")?;
    } else {
        print_table(&rows)?;
    }
    Ok(ExitCode::SUCCESS)
}

fn print_table(rows: &[UnitRow]) -> std::io::Result<()> {
    let mut table = Table::new([
        "unit",
        "type",
        "state",
        "attempts",
        "worker",
        "time",
        "parameters",
        "metrics",
        "reason",
    ]);
    for row in rows {
        table.row([
            row.id.clone(),
            row.kind.clone(),
            row.state.to_string(),
            row.attempts.to_string(),
            show::job::workers(row.worker.as_ref(), &row.nodes),
            row.duration_ms.map(text::duration).unwrap_or_default(),
            show::pairs(&row.params),
            show::pairs(
                row.metrics
                    .iter()
                    .take(4)
                    .map(|(name, value)| (name, show::number(value.0))),
            ),
            row.reason.clone().unwrap_or_default(),
        ]);
    }
    table.print()
}
