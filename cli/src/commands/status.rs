//! `muster status`: shows the jobs, or one job.

use muster_client::Client;
use muster_proto::api::{JobState, JobStatus, RunningUnit};
use muster_proto::attention::GroupRow;
use muster_proto::{Timestamp, text};
use serde::Serialize;
use serde_json::json;

use super::{disk, parse_job, print_result, workers};
use crate::show::{self, Table, job};
use crate::{CommandResult, Global};

#[derive(clap::Args)]
pub struct Args {
    /// A job's id or name, or `last`
    #[arg(value_parser = parse_job)]
    job: Option<String>,
    /// How many of the newest jobs to list, beside all that can still move
    #[arg(long, default_value_t = 20, value_name = "N")]
    limit: u64,
    /// Sum up the groups: of the pool, or of JOB
    #[arg(long)]
    groups: bool,
}

/// The JSON of `status JOB`.
#[derive(Serialize)]
struct JobReport {
    #[serde(flatten)]
    status: JobStatus,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    running: Vec<RunningUnit>,
}

pub fn run(global: &Global, args: &Args) -> CommandResult {
    let client = global.connect()?;
    let named = super::job_names::find_if_named(&client, args.job.as_deref())?;
    if args.groups {
        let mut groups: Vec<GroupRow> = client.get("/groups", &[])?;
        if let Some(status) = named {
            groups.retain(|group| group.jobs.contains(&status.job));
        }
        return print_result(global, &json!({"groups": groups}), || print_groups(&groups));
    }
    if let Some(status) = named {
        let running = show::running::fetch(&client, &status)?;
        let report = JobReport { status, running };
        return print_result(global, &report, || print_job(&client, &report));
    }
    let jobs: Vec<JobStatus> = client.get("/jobs", &[("limit", Some(args.limit.to_string()))])?;
    let workers = client.workers()?;
    let warnings = disk::warnings(&client)?;
    let report = json!({"jobs": jobs, "workers": workers, "warnings": warnings});
    print_result(global, &report, || {
        print_jobs(&jobs)?;
        outln!()?;
        workers::print(&workers)?;
        let running = jobs
            .iter()
            .filter(|status| status.state == JobState::Running);
        let notes =
            running.filter_map(|status| Some(format!("{}: {}", status.job, status.notes.last()?)));
        show::notes(notes.take(5));
        disk::print_warnings(&warnings);
        Ok(())
    })
}

pub fn print_jobs(jobs: &[JobStatus]) -> std::io::Result<()> {
    if jobs.is_empty() {
        return outln!("no job yet; `muster run PLAN` submits one");
    }
    let is_shared = jobs
        .iter()
        .any(|job| job.owner != muster_proto::access::ADMIN);
    let mut table = Table::new(["job", "name", "owner", "state", "units", "submitted"]);
    for job in jobs {
        let seconds = (Timestamp::now().as_second() - job.submitted.as_second()).max(1);
        let owner = if is_shared {
            job.owner.clone()
        } else {
            String::new()
        };
        let mut state = job.state.to_string();
        if job.held.is_some() {
            state += " (held)";
        }
        table.row([
            job.job.to_string(),
            job.name.clone(),
            owner,
            state,
            job::counts_and_time_left(job),
            format!("{} ago", text::duration(seconds as u64 * 1000)),
        ]);
    }
    table.print()
}

fn print_job(client: &Client, JobReport { status, running }: &JobReport) -> anyhow::Result<()> {
    outln!("{}", job::summary_line(status))?;
    if !running.is_empty() && status.study.is_none() {
        outln!()?;
        show::running::print_table(status, running)?;
    }
    job::print_details(client, status, true)?;
    show::notes(&status.notes);
    Ok(())
}

fn print_groups(groups: &[GroupRow]) -> anyhow::Result<()> {
    if groups.is_empty() {
        return Ok(outln!("no unit has a `group`")?);
    }
    let mut table = Table::new(["group", "state", "units", "jobs"]);
    for row in groups {
        table.row([
            row.group.clone(),
            row.state.to_string(),
            row.counts.to_string(),
            text::some_of(row.jobs.iter().map(ToString::to_string), 8),
        ]);
    }
    Ok(table.print()?)
}
