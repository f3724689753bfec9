//! `muster gc`: removes stored files that nothing needs, or the artifacts of old jobs or of a job's worse cells.

use std::collections::HashSet;

use muster_client::Client;
use muster_proto::api::{GcReport, GcRequest, JobStatus, UnitRow, UnitState};
use muster_proto::ids::parse_name;
use muster_proto::{Refusal, features, text};

use super::{owners_jobs, parse_job, print_result};
use crate::show::results::{Results, TableOptions, matrix_id};
use crate::{CommandResult, Global, submission};

#[derive(clap::Args)]
#[command(
    after_help = "Receipts always stay, with their logs and metrics, and the ledger records what is dropped.
The store's own file shrinks only if no unit is running.

Examples:
  muster gc --older-than 30d --dry-run
  muster gc j3 --keep-best 2 --sort accuracy --desc"
)]
pub struct Args {
    /// The job whose artifacts to drop
    #[arg(value_parser = parse_job, requires = "keep_best")]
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
    /// Drop the artifacts of every job that ended this long ago, such as 30d. For a member, only its own jobs
    #[arg(long, value_name = "DURATION", value_parser = text::parse_duration, conflicts_with = "job")]
    older_than: Option<u64>,
    /// Only the jobs of this token
    #[arg(long, value_name = "NAME", value_parser = parse_name, requires = "older_than", conflicts_with = "job")]
    owner: Option<String>,
    /// Say what would go, and remove nothing
    #[arg(long)]
    dry_run: bool,
}

pub fn run(global: &Global, args: &Args) -> CommandResult {
    let client = global.connect()?;
    submission::check_features(&client, args.older_than.map(|_| features::GC_OLDER_THAN))?;
    if let Some(owner) = &args.owner {
        // This refuses a name that owns no job.
        owners_jobs::unfinished(&client, owner)?;
    }
    let status = args
        .job
        .as_deref()
        .map(|job| client.status_for_change(job))
        .transpose()?;
    let units = match &status {
        Some(status) => units_to_drop(&client, status, args)?,
        None => Vec::new(),
    };
    let request = GcRequest {
        job: status.map(|status| status.job),
        units,
        dry_run: args.dry_run,
        older_than_ms: args.older_than,
        owner: args.owner.clone(),
    };
    client.disable_timeout();
    let collected: GcReport = client.post("/gc", &request)?;
    print_result(global, &collected, || print(&collected, args))
}

fn print(collected: &GcReport, args: &Args) -> anyhow::Result<()> {
    let dropped = if args.dry_run {
        "would drop"
    } else {
        "dropped"
    };
    let removed = if args.dry_run {
        "would remove"
    } else {
        "removed"
    };
    if args.job.is_some() {
        outln!(
            "{dropped} the artifacts of {}",
            text::count(collected.units, "unit")
        )?;
    }
    if args.older_than.is_some() {
        let units = text::count(collected.units, "unit");
        match &collected.jobs[..] {
            [] => outln!("no job that is that old has artifacts to drop")?,
            jobs => {
                let jobs = text::some_of(jobs.iter().map(ToString::to_string), 20);
                outln!("{dropped} the artifacts of {units} of {jobs}")?
            }
        }
    }
    if collected.needed > 0 {
        let units = text::count(collected.needed, "more unit");
        outln!("kept those of {units}, which unfinished units need")?;
    }
    let mut files = format!(
        "{} ({})",
        text::count(collected.files, "file"),
        text::bytes(collected.bytes)
    );
    if collected.on_workers > 0 {
        files += &format!(
            ", and {} on workers",
            text::count(collected.on_workers, "bulky file")
        );
    }
    outln!("{removed} {files}")?;
    if collected.leftover_bytes > 0 {
        let bytes = text::bytes(collected.leftover_bytes);
        outln!("{removed} {bytes} of abandoned uploads and lost attempts' logs")?;
    }
    if collected.store_bytes > 0 {
        outln!("the store shrank by {}", text::bytes(collected.store_bytes))?;
    }
    Ok(())
}

/// What units share that are kept or dropped together, such as a training and its evaluation.
#[derive(PartialEq, Eq, Hash)]
enum Family {
    /// Cells with these parameters.
    Cells(Vec<(String, String)>),
    /// The one unit with this id, which is in no matrix.
    Unit(String),
}

impl Family {
    fn of(row: &UnitRow) -> Family {
        if row.params.is_empty() {
            Family::Unit(row.id.clone())
        } else {
            Family::Cells(row.params.clone().into_iter().collect())
        }
    }
}

/// Returns the units whose artifacts may go.
fn units_to_drop(client: &Client, status: &JobStatus, args: &Args) -> Result<Vec<String>, Refusal> {
    let mut rows: Vec<UnitRow> = client.get(&format!("/jobs/{}/units", status.job), &[])?;
    let keep = args.keep_best.unwrap_or(0);
    if keep > 0 {
        let beaten = beaten_families(&rows, keep, status, args)?;
        rows.retain(|row| beaten.contains(&Family::of(row)));
    }
    rows.retain(|row| row.receipt.is_some());
    Ok(rows.into_iter().map(|row| row.id).collect())
}

/// Returns the families that have had their chance at the metric, and are not among the `keep` best.
fn beaten_families(
    rows: &[UnitRow],
    keep: usize,
    status: &JobStatus,
    args: &Args,
) -> Result<HashSet<Family>, Refusal> {
    let own_metric = status.objective.as_ref().map(|objective| &objective.metric);
    let metric = args.sort.as_ref().or(own_metric).ok_or_else(|| {
        Refusal::bad_input(
            "nothing says which cells are best",
            "add --sort METRIC, and --desc if higher is better",
        )
    })?;
    let options = TableOptions {
        sort: args.sort.clone(),
        desc: args.desc,
        ..TableOptions::default()
    };
    let results = Results::of_job(
        status.job,
        rows.to_vec(),
        &options,
        status.objective.clone(),
    )?;
    let ranked: Vec<UnitRow> = results.rows.into_iter().map(|row| row.unit).collect();
    let has_score = |row: &&UnitRow| {
        row.metrics
            .get(metric)
            .is_some_and(|value| value.finite().is_some())
    };
    let scored: Vec<&UnitRow> = ranked.iter().filter(has_score).collect();
    if scored.is_empty() {
        return Err(Refusal::wrong_state(
            format!("no unit of {} has a value of `{metric}`", status.job),
            "name another with --sort",
        ));
    }
    let scored_matrices: HashSet<&str> = scored.iter().map(|row| matrix_id(row)).collect();
    let mut beaten: HashSet<Family> = ranked
        .iter()
        .filter(|row| scored_matrices.contains(matrix_id(row)))
        .filter(|row| !matches!(row.state, UnitState::Pending | UnitState::Running))
        .map(Family::of)
        .collect();
    for best in scored.iter().take(keep) {
        beaten.remove(&Family::of(best));
    }
    Ok(beaten)
}
