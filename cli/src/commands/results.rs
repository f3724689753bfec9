//! `muster results`: prints a job's parameters and metrics as a table.

use std::process::ExitCode;

use muster_proto::api::JobState;

use super::Selection;
use crate::show::results::{Results, TableOptions};
use crate::show::{self, Format};
use crate::{CommandResult, Global};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  muster results last --sort loss
  muster results last --columns 'eval*,loss'
  muster results last --by lr,width --sort accuracy --desc --format markdown")]
pub struct Args {
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    table: TableOptions,
    /// How to print the table
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

pub fn run(global: &Global, args: Args) -> CommandResult {
    let client = global.connect()?;
    let status = client.status(&args.selection.job)?;
    let rows = client.get(
        &format!("/jobs/{}/units", status.job),
        &[("unit", args.selection.unit)],
    )?;
    let format = if global.json {
        Format::Json
    } else {
        args.format
    };
    // Programs get the cells in their own order, unless they ask for another.
    let objective = match format {
        Format::Table | Format::Markdown => status.objective,
        Format::Csv | Format::Json => None,
    };
    let results = Results::new(rows, &args.table, objective)?;
    let is_grouped = !args.table.by.is_empty();
    if is_grouped {
        results.print_groups(&args.table.by, format, usize::MAX)?;
    } else {
        results.print_cells(format, usize::MAX)?;
    }
    show::notes(results.note_on_hidden_metrics(status.job, format, is_grouped));
    show::notes(results.note_on_snapshots());
    if status.state != JobState::Done || (status.counts.skipped > 0 && is_grouped) {
        let counted = if is_grouped {
            "; only cells that are done count"
        } else {
            ""
        };
        show::note(format!(
            "{} is {} ({}){counted}",
            status.job, status.state, status.counts
        ));
    }
    Ok(ExitCode::SUCCESS)
}
