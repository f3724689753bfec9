//! `muster gc`: removes stored files that nothing needs, or the artifacts of a job's worse cells.

use std::collections::HashSet;

use muster_client::Client;
use muster_proto::api::{Collect, Collected, JobStatus, UnitRow, UnitState};
use muster_proto::{Refusal, text};

use super::{answer, word};
use crate::show::results::{Layout, Results, block};
use crate::{Global, Outcome};

#[derive(clap::Args)]
#[command(
    after_help = "Receipts always stay, with their logs and metrics, and the ledger records what is dropped.
The store's own file shrinks only if no unit is running.

Example:
  muster gc j3 --keep-best 2 --sort accuracy --desc"
)]
pub struct Args {
    /// The job whose artifacts to drop
    #[arg(value_parser = word, requires = "keep_best")]
    job: Option<String>,
    /// Keep the artifacts of this many cells; 0 drops all of the job's
    #[arg(long, value_name = "N", requires = "job")]
    keep_best: Option<usize>,
    /// The metric that says which are best, lowest first [default: that of `stop_early`]
    #[arg(long, value_name = "METRIC", requires = "job")]
    sort: Option<String>,
    /// Highest first
    #[arg(long, requires = "sort")]
    desc: bool,
    /// Say what would go, and remove nothing
    #[arg(long)]
    dry_run: bool,
}

pub fn run(global: &Global, args: &Args) -> Outcome {
    let client = global.connect()?;
    let status = args
        .job
        .as_ref()
        .map(|job| client.status(job))
        .transpose()?;
    let units = status
        .as_ref()
        .map(|status| losers(&client, status, args))
        .transpose()?
        .unwrap_or_default();
    client.disable_timeout();
    let done: Collected = client.post(
        "/gc",
        &Collect {
            job: status.map(|status| status.job),
            units,
            dry_run: args.dry_run,
        },
    )?;
    answer(global, &done, || {
        let (drop, remove) = if args.dry_run {
            ("would drop", "would remove")
        } else {
            ("dropped", "removed")
        };
        if args.job.is_some() {
            say!(
                "{drop} the artifacts of {}",
                text::count(done.units, "unit")
            )?;
        }
        if done.needed > 0 {
            say!(
                "kept those of {}, which unfinished units need",
                text::count(done.needed, "more unit")
            )?;
        }
        let bulky = if done.on_workers > 0 {
            format!(
                ", and {} on workers",
                text::count(done.on_workers, "bulky file")
            )
        } else {
            String::new()
        };
        say!(
            "{remove} {} ({}){bulky}",
            text::count(done.files, "file"),
            text::bytes(done.bytes)
        )?;
        if done.leftover_bytes > 0 {
            say!(
                "{remove} {} of abandoned uploads and lost attempts' logs",
                text::bytes(done.leftover_bytes)
            )?;
        }
        if done.store_bytes > 0 {
            say!("the store shrank by {}", text::bytes(done.store_bytes))?;
        }
        Ok(())
    })
}

/// The units whose artifacts may go. Cells with the same parameters, such as a training and its
/// evaluation, are kept or dropped together.
fn losers(client: &Client, status: &JobStatus, args: &Args) -> Result<Vec<String>, Refusal> {
    let mut rows: Vec<UnitRow> = client.get(&format!("/jobs/{}/units", status.job), &[])?;
    let key = |row: &UnitRow| {
        (
            row.params.clone().into_iter().collect::<Vec<_>>(),
            row.params.is_empty().then(|| row.id.clone()),
        )
    };
    let keep = args.keep_best.unwrap_or(0);
    if keep > 0 {
        let unranked = || {
            Refusal::bad_input(
                "nothing says which cells are best",
                "add --sort METRIC, and --desc if higher is better",
            )
        };
        let metric = args
            .sort
            .clone()
            .or(status.objective.clone().map(|it| it.metric))
            .ok_or_else(unranked)?;
        let layout = Layout {
            sort: args.sort.clone(),
            desc: args.desc,
            ..Layout::default()
        };
        let ranked = Results::new(rows.clone(), &layout, status.objective.clone())?.rows;
        let scored = || {
            ranked.iter().filter(|row| {
                row.metrics
                    .get(&metric)
                    .is_some_and(|value| value.finite().is_some())
            })
        };
        let (best, blocks): (HashSet<_>, HashSet<_>) = (
            scored().take(keep).map(key).collect(),
            scored().map(block).collect(),
        );
        if best.is_empty() {
            return Err(Refusal::wrong_state(
                format!("no unit of {} has a value of `{metric}`", status.job),
                "name another with --sort",
            ));
        }
        let is_over =
            |row: &&UnitRow| !matches!(row.state, UnitState::Pending | UnitState::Running);
        let beaten: HashSet<_> = ranked
            .iter()
            .filter(|row| blocks.contains(block(row)))
            .filter(is_over)
            .map(key)
            .collect();
        rows.retain(|row| beaten.contains(&key(row)) && !best.contains(&key(row)));
    }
    Ok(rows
        .into_iter()
        .filter(|row| row.receipt.is_some())
        .map(|row| row.id)
        .collect())
}
