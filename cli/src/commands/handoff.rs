//! `muster handoff`: prints one JSON object for a person or an agent who takes over. It has the status of jobs, the
//! events that need attention, and the commands for which the jobs wait.

use std::process::ExitCode;

use muster_client::log::Log;
use muster_client::{Client, response};
use muster_proto::api::{JobState, JobStatus, UnitState};
use muster_proto::attention::{GroupRow, GroupState};
use muster_proto::{JobId, Refusal};
use serde_json::{Value, json};

use super::parse_job;
use crate::show::log::last_lines;
use crate::{CommandResult, Global, show};

const UNITS_SHOWN: usize = 10;
const LINES_SHOWN: usize = 20;
const EVENTS_SHOWN: usize = 50;

#[derive(clap::Args)]
pub struct Args {
    /// Only this job [default: the newest, and all that can still move]
    #[arg(value_parser = parse_job)]
    job: Option<String>,
}

pub fn run(global: &Global, args: &Args) -> CommandResult {
    let client = global.connect()?;
    let named = super::job_names::find_if_named(&client, args.job.as_deref())?;
    let id = named.as_ref().map(|status| status.job);
    let jobs: Vec<JobStatus> = match named {
        Some(status) => vec![status],
        None => client.get("/jobs", &[])?,
    };
    let mut groups: Vec<GroupRow> = client.get("/groups", &[])?;
    groups.retain(|row| id.is_none_or(|id| row.jobs.contains(&id)));
    let attention = newest_attention_events(&client, id)?;
    let ready = groups
        .iter()
        .filter(|row| row.state == GroupState::Ready)
        .filter_map(|row| row.jobs.last());
    let next: indexmap::IndexSet<String> = jobs
        .iter()
        .flat_map(next_commands)
        .chain(ready.map(|job| format!("muster results {job}")))
        .collect();
    show::json(&json!({
        "generated_at": muster_proto::Timestamp::now(),
        "head": client.get::<Value>("/pool", &[])?["head"],
        "jobs": jobs.iter().map(|status| describe(&client, status)).collect::<anyhow::Result<Vec<_>>>()?,
        "groups": groups,
        "workers": client.get::<Value>("/workers", &[])?,
        "attention": attention,
        "next": next,
    }))?;
    Ok(ExitCode::SUCCESS)
}

fn newest_attention_events(client: &Client, job: Option<JobId>) -> Result<Vec<Value>, Refusal> {
    let entries: Vec<_> = response::ledger_entries(&client.events_for_attention(job)?).collect();
    let newest = &entries[entries.len().saturating_sub(EVENTS_SHOWN)..];
    let described = newest.iter().map(|entry| {
        json!({"seq": entry.seq, "at": entry.at, "job": entry.event.job(), "text": entry.event.describe()})
    });
    Ok(described.collect())
}

/// Returns the commands for which a job waits.
fn next_commands(status: &JobStatus) -> Vec<String> {
    let job = status.job;
    let mut commands = Vec::new();
    for open in &status.reviews {
        commands.push(format!("muster answer {job} {} continue|abort", open.unit));
    }
    if status.held.is_some() {
        commands.push(format!("muster resume {job}"));
    } else if matches!(status.state, JobState::Failed | JobState::Blocked) {
        commands.push(match &status.study {
            Some(study) => study.budget.retry_command(job, study.spent),
            None => format!("muster retry {job}"),
        });
    }
    commands
}

/// Returns a job's status, with some of the units that run or went wrong, and the end of their logs.
fn describe(client: &Client, status: &JobStatus) -> anyhow::Result<Value> {
    let job = status.job;
    let mut described = json!(status);
    for state in [UnitState::Running, UnitState::Failed, UnitState::Blocked] {
        let mut units = Vec::new();
        if status.counts[state] > 0 {
            for row in client.units_in(job, state, Some(UNITS_SHOWN))? {
                let tail = last_lines(Log::current(client, job, &row.id), LINES_SHOWN);
                let mut unit = json!(row);
                unit["log_tail"] = json!(tail.unwrap_or_default());
                units.push(unit);
            }
        }
        described[state.as_str()] = units.into();
    }
    if status.campaign.is_some() {
        described["campaign"]["next"] =
            client.get::<Value>(&format!("/jobs/{job}/campaign"), &[])?["next"].take();
    }
    if status.study.is_some() {
        described["study"] = client.get(&format!("/jobs/{job}/study"), &[])?;
    }
    Ok(described)
}
