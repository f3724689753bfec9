//! `muster disk`: says what takes the space on the coordinator and the workers, and what `gc` would free.

use muster_client::Client;
use muster_proto::api::{BackupsKept, BucketUse, DiskReport, HomeDisk, Taken, Warning};
use muster_proto::{Code, Refusal, features, text};

use super::print_result;
use crate::show::{self, Table};
use crate::{CommandResult, Global, submission};

#[derive(clap::Args)]
#[command(after_help = "A file that several jobs name counts for the first of them.")]
pub struct Args {
    /// How many of the largest jobs to list [default: 10, and all with --json]
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
}

/// How many jobs a table lists by default.
const JOBS_SHOWN: usize = 10;
/// The headings of the cells that [`sizes`] gives.
const SIZES: [&str; 4] = [
    "total",
    "artifacts",
    "code, logs, checkpoints",
    "on workers",
];

pub fn run(global: &Global, args: &Args) -> CommandResult {
    let client = global.connect()?;
    submission::check_features(&client, [features::DISK])?;
    client.disable_timeout();
    let mut report: DiskReport = client.get("/disk", &[])?;
    let all_jobs = report.jobs.len();
    let by_default = if global.json { all_jobs } else { JOBS_SHOWN };
    report.jobs.truncate(args.limit.unwrap_or(by_default));
    let outcome = print_result(global, &report, || {
        print_homes(&report)?;
        print_owners_and_jobs(&report)?;
        if all_jobs > report.jobs.len() {
            let more = text::count(all_jobs - report.jobs.len(), "smaller job");
            outln!("and {more}; --limit lists more")?;
        }
        outln!()?;
        if report.data_bytes > 0 {
            let size = text::bytes(report.data_bytes);
            outln!("data sets take {size}; `muster data list` shows them")?;
        }
        if let Some(bucket) = &report.bucket {
            print_bucket(bucket)?;
        }
        if let Some(backups) = &report.backups {
            print_backups(backups)?;
        }
        print_what_gc_frees(&report)
    });
    print_warnings(&report.warnings);
    outcome
}

/// Returns the warnings that hold for the pool now. An older coordinator has none.
pub fn warnings(client: &Client) -> Result<Vec<Warning>, Refusal> {
    match client.get("/warnings", &[]) {
        Err(refusal) if refusal.code == Code::NotFound => Ok(Vec::new()),
        answer => answer,
    }
}

/// Prints warnings on standard error.
pub fn print_warnings(warnings: &[Warning]) {
    for warning in warnings {
        errln!("warning: {}", show::plain(&warning.message));
    }
}

fn print_homes(report: &DiskReport) -> std::io::Result<()> {
    let mut table = Table::new(["home", "takes", "disk", "largest parts"]);
    let workers = report.workers.iter();
    let workers = workers.map(|(name, home)| (format!("worker {name}"), home));
    for (name, home) in
        std::iter::once(("coordinator".to_owned(), &report.coordinator)).chain(workers)
    {
        let total = home
            .parts
            .as_ref()
            .map(|parts| text::bytes(parts.values().sum()));
        table.row([
            name,
            show::or_empty(total),
            show::or_empty(home.space),
            describe_parts(home),
        ]);
    }
    table.print()
}

fn describe_parts(home: &HomeDisk) -> String {
    let Some(parts) = &home.parts else {
        let why = match home.space {
            Some(_) => "it did not answer in time",
            None => "it is away, or runs an older muster",
        };
        let bulky = text::bytes(home.bulky_bytes);
        return format!("not measured: {why}; by the ledger it has {bulky} of bulky files");
    };
    let mut parts: Vec<(&String, &u64)> = parts.iter().collect();
    parts.sort_by_key(|(_, bytes)| std::cmp::Reverse(**bytes));
    let largest = parts.iter().take(4);
    let described: Vec<String> = largest
        .map(|(part, bytes)| format!("{part} {}", text::bytes(**bytes)))
        .collect();
    described.join(", ")
}

fn sizes(taken: Taken) -> [String; 4] {
    [
        taken.total(),
        taken.artifact_bytes,
        taken.record_bytes,
        taken.bulky_bytes,
    ]
    .map(text::bytes)
}

fn print_owners_and_jobs(report: &DiskReport) -> std::io::Result<()> {
    if !report.owners.is_empty() {
        let mut table = Table::new(["owner"].into_iter().chain(SIZES));
        for row in &report.owners {
            table.row([row.owner.clone()].into_iter().chain(sizes(row.taken)));
        }
        outln!()?;
        table.print()?;
    }
    if !report.jobs.is_empty() {
        let mut table = Table::new(
            ["job", "name", "owner", "submitted"]
                .into_iter()
                .chain(SIZES),
        );
        for row in &report.jobs {
            let job = [
                row.job.to_string(),
                row.name.clone(),
                row.owner.clone(),
                show::time(row.submitted),
            ];
            table.row(job.into_iter().chain(sizes(row.taken)));
        }
        outln!()?;
        table.print()?;
    }
    Ok(())
}

fn print_bucket(bucket: &BucketUse) -> std::io::Result<()> {
    let still = match bucket.files_to_move {
        0 => String::new(),
        count => format!("; {} still to be moved", text::count(count, "file")),
    };
    outln!(
        "{} ({}) in {}{still}",
        text::count(bucket.files, "file"),
        text::bytes(bucket.bytes),
        show::plain(&bucket.place)
    )
}

fn print_backups(backups: &BackupsKept) -> std::io::Result<()> {
    let folder = show::plain(&backups.folder);
    let Some(newest) = backups.newest else {
        return outln!("no backup yet in {folder}");
    };
    outln!(
        "{} ({}) in {folder}; the newest is of {}",
        text::count(backups.count, "backup"),
        text::bytes(backups.bytes),
        show::time(newest)
    )
}

fn print_what_gc_frees(report: &DiskReport) -> anyhow::Result<()> {
    outln!(
        "`muster gc` would free {} that nothing needs",
        text::bytes(report.gc_bytes)
    )?;
    let owners = report.owners.iter();
    let artifacts: u64 = owners
        .map(|row| row.taken.artifact_bytes + row.taken.bulky_bytes)
        .sum();
    if artifacts > 0 {
        outln!(
            "dropping artifacts would free up to {} more",
            text::bytes(artifacts)
        )?;
        outln!("next: muster gc --older-than 30d --dry-run, or muster gc JOB --keep-best N")?;
    }
    Ok(())
}
