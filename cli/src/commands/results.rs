//! `muster results`: prints a job's parameters and metrics as a table.

use muster_proto::api::JobState;

use super::Selection;
use crate::show::results::{Layout, Results};
use crate::show::{self, Format};
use crate::{Global, Outcome, Verdict};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  muster results last --sort loss
  muster results last --columns 'eval*,loss'
  muster results last --by lr,width --sort accuracy --desc --format markdown")]
pub struct Args {
    #[command(flatten)]
    of: Selection,
    #[command(flatten)]
    layout: Layout,
    /// How to print the table
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

pub fn run(global: &Global, args: Args) -> Outcome {
    let client = global.connect()?;
    let status = client.status(&args.of.job)?;
    let rows = client.get(
        &format!("/jobs/{}/units", status.job),
        &[("unit", args.of.unit)],
    )?;
    let format = if global.json {
        Format::Json
    } else {
        args.format
    };
    // Programs get the cells in their own order, unless they ask for another.
    let objective = status
        .objective
        .filter(|_| matches!(format, Format::Table | Format::Markdown));
    let results = Results::new(rows, &args.layout, objective)?;
    match &args.layout.by[..] {
        [] => results.print_cells(format, usize::MAX)?,
        by => results.print_groups(by, format, usize::MAX)?,
    }
    let is_partial =
        status.state != JobState::Done || (status.counts.skipped > 0 && !args.layout.by.is_empty());
    let counted = if args.layout.by.is_empty() {
        ""
    } else {
        "; only cells that are done count"
    };
    let partial = is_partial.then(|| {
        format!(
            "{} is {} ({}){counted}",
            status.job, status.state, status.counts
        )
    });
    let hidden = results.note_on_hidden_metrics(status.job, format, !args.layout.by.is_empty());
    show::notes(hidden.iter().chain(&results.caveat()).chain(&partial));
    Ok(Verdict::Good)
}
