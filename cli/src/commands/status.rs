//! `muster status`: shows the jobs, or one job.

use muster_client::Client;
use muster_proto::api::{JobStatus, UnitState};
use muster_proto::attention::GroupRow;
use muster_proto::{Timestamp, text};
use serde_json::json;

use super::{answer, word, workers};
use crate::show::{self, Table, job};
use crate::{Global, Outcome};

#[derive(clap::Args)]
pub struct Args {
    /// A job's id, or `last`
    #[arg(value_parser = word)]
    job: Option<String>,
    /// How many of the newest jobs to list, beside all that can still move
    #[arg(long, default_value_t = 20, value_name = "N")]
    limit: u64,
    /// Sum up the groups: of the pool, or of JOB
    #[arg(long)]
    groups: bool,
}

pub fn run(global: &Global, args: &Args) -> Outcome {
    let client = global.connect()?;
    if args.groups {
        return groups(global, &client, args.job.as_deref());
    }
    if let Some(name) = &args.job {
        let status = client.status(name)?;
        return answer(global, &status, || one(&client, &status));
    }
    let jobs: Vec<JobStatus> = client.get("/jobs", &[("limit", Some(args.limit.to_string()))])?;
    let rows = client.workers()?;
    answer(global, &json!({"jobs": jobs, "workers": rows}), || {
        let mut table = Table::new(["job", "name", "owner", "state", "units", "submitted"]);
        let is_shared = jobs
            .iter()
            .any(|job| job.owner != muster_proto::access::ADMIN);
        for job in &jobs {
            let age = text::duration(
                (Timestamp::now().as_second() - job.submitted.as_second()).max(1) as u64 * 1000,
            );
            let state = format!(
                "{}{}",
                job.state,
                if job.held.is_some() { " (held)" } else { "" }
            );
            table.row([
                job.job.to_string(),
                job.name.clone(),
                if is_shared {
                    job.owner.clone()
                } else {
                    String::new()
                },
                state,
                job.counts.to_string(),
                format!("{age} ago"),
            ]);
        }
        if jobs.is_empty() {
            say!("no job yet; `muster run PLAN` submits one")?
        } else {
            table.print()?
        }
        say!()?;
        workers::print(&rows)?;
        let running = jobs
            .iter()
            .filter(|it| it.state == muster_proto::api::JobState::Running);
        show::notes(
            running
                .filter_map(|it| Some(format!("{}: {}", it.job, it.notes.last()?)))
                .take(5)
                .collect::<Vec<_>>(),
        );
        Ok(())
    })
}

fn one(client: &Client, status: &JobStatus) -> anyhow::Result<()> {
    say!("{}", job::headline(status))?;
    if status.counts.running > 0 && status.study.is_none() {
        let mut table = Table::new(["running", "worker", "attempt", "parameters"]);
        for row in client.units_in(status.job, UnitState::Running, Some(10))? {
            let worker = row
                .worker
                .map(|worker| worker.to_string())
                .unwrap_or_default();
            table.row([
                row.id,
                worker,
                row.attempts.to_string(),
                show::pairs(&row.params),
            ]);
        }
        say!()?;
        table.print()?;
    }
    job::trouble(client, status, true)?;
    show::notes(&status.notes);
    Ok(())
}

fn groups(global: &Global, client: &Client, job: Option<&str>) -> Outcome {
    let job = job
        .map(|name| client.status(name))
        .transpose()?
        .map(|status| status.job);
    let mut rows: Vec<GroupRow> = client.get("/groups", &[])?;
    rows.retain(|row| job.is_none_or(|job| row.jobs.contains(&job)));
    answer(global, &json!({"groups": rows}), || {
        let mut table = Table::new(["group", "state", "units", "jobs"]);
        for row in &rows {
            table.row([
                row.group.clone(),
                row.state.to_string(),
                row.counts.to_string(),
                text::some_of(row.jobs.iter().map(ToString::to_string), 8),
            ]);
        }
        Ok(if rows.is_empty() {
            say!("no unit has a `group`")
        } else {
            table.print()
        }?)
    })
}
