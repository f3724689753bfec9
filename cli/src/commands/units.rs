//! `muster units`: lists the units of a job.

use muster_proto::api::{UnitRow, UnitState};
use muster_proto::text;

use super::Selection;
use crate::show::results::finite;
use crate::show::{self, Table};
use crate::{Global, Outcome, Verdict};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    of: Selection,
    /// Only units in this state
    #[arg(long)]
    state: Option<UnitState>,
}

pub fn run(global: &Global, args: Args) -> Outcome {
    let query = [
        ("unit", args.of.unit),
        ("state", args.state.map(|state| state.to_string())),
    ];
    let rows: Vec<UnitRow> = global
        .connect()?
        .get(&format!("/jobs/{}/units", args.of.job), &query)?;
    if global.json {
        let with_nulls = |row: &UnitRow| {
            let mut value = serde_json::json!(row);
            value["metrics"] = serde_json::json!(finite(&row.metrics));
            value
        };
        show::json(&rows.iter().map(with_nulls).collect::<Vec<_>>())?;
        return Ok(Verdict::Good);
    }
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
    for row in &rows {
        table.row([
            row.id.clone(),
            row.kind.clone(),
            row.state.to_string(),
            row.attempts.to_string(),
            row.worker
                .as_ref()
                .map(ToString::to_string)
                .unwrap_or_default(),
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
    if rows.is_empty() {
        say!("no such unit")?
    } else {
        table.print()?
    }
    Ok(Verdict::Good)
}
