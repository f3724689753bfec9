//! `muster extend`: adds the cells that are new to a job's matrices.

use muster_client::job_route;
use muster_proto::api::{Extend, Extended, NewCells};
use muster_proto::plan::inline;
use muster_proto::{features, text};

use super::{Selection, print_result};
use crate::show::{self, Table};
use crate::{CommandResult, Global, submission};

#[derive(clap::Args)]
#[command(
    after_help = "The new cells run the job's own snapshot, with its settings. Cells that it has are not added again.

Examples:
  muster extend j3 -m seed=3,4
  muster extend 'lr sweep' train -m lr=1e-2 --dry-run"
)]
pub struct Args {
    #[command(flatten)]
    selection: Selection,
    /// More values for a parameter: KEY=A,B or KEY=range(5)
    #[arg(short, long, value_name = "KEY=VALUES", required = true)]
    matrix: Vec<String>,
    /// List the new cells, and add nothing
    #[arg(long)]
    dry_run: bool,
}

pub fn run(global: &Global, args: Args) -> CommandResult {
    let values =
        inline::listed_values(&args.matrix).map_err(|error| error.in_file("the command line"))?;
    let client = global.connect()?;
    submission::check_features(&client, [features::EXTEND])?;
    let request = Extend {
        unit: args.selection.unit,
        values,
        dry_run: args.dry_run,
        shell: submission::shell(&client),
    };
    let route = format!("{}/extend", job_route(&args.selection.job));
    let extended: Extended = client.post(&route, &request)?;
    let job = extended.change.job;
    let outcome = print_result(global, &extended, || {
        match &extended.matrices[..] {
            [] => outln!("{job} already has these cells, so nothing was added")?,
            matrices if args.dry_run => list_cells(matrices)?,
            [first, others @ ..] => outln!(
                "{job}: added {}\nnext: muster wait {job}",
                describe(first, others)
            )?,
        }
        Ok(())
    });
    show::notes(&extended.change.notes);
    outcome
}

/// Returns a phrase such as `2 cells to train (train.4 to train.5), and 2 to eval`.
fn describe(NewCells { id, first, cells }: &NewCells, others: &[NewCells]) -> String {
    let names = match cells.len() as u32 {
        1 => format!("{id}.{first}"),
        count => format!("{id}.{first} to {id}.{}", first + count - 1),
    };
    let mut phrase = format!("{} to {id} ({names})", text::count(cells.len(), "cell"));
    for other in others {
        phrase += &format!(", and {} to {}", other.cells.len(), other.id);
    }
    phrase
}

fn list_cells(matrices: &[NewCells]) -> std::io::Result<()> {
    let mut table = Table::new(["unit", "parameters"]);
    for NewCells { id, first, cells } in matrices {
        for (number, params) in (*first..).zip(cells) {
            table.row([format!("{id}.{number}"), show::pairs(params)]);
        }
    }
    table.print()?;
    outln!("\nnothing was added")
}
