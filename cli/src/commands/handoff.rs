//! `muster handoff`: prints all that a new reviewer needs, as one JSON object.

use muster_client::log::Log;
use muster_client::{Client, response};
use muster_proto::api::{JobState, JobStatus, UnitState};
use muster_proto::attention::{GroupRow, GroupState};
use serde_json::{Value, json};

use super::word;
use crate::{Global, Outcome, Verdict, show};

const UNITS: usize = 10;
const LINES: usize = 20;
const EVENTS: usize = 50;

#[derive(clap::Args)]
pub struct Args {
    /// Only this job [default: the newest, and all that can still move]
    #[arg(value_parser = word)]
    job: Option<String>,
}

pub fn run(global: &Global, args: &Args) -> Outcome {
    let client = global.connect()?;
    let only = args
        .job
        .as_ref()
        .map(|job| client.status(job))
        .transpose()?;
    let id = only.as_ref().map(|status| status.job);
    let jobs: Vec<JobStatus> =
        only.map_or_else(|| client.get("/jobs", &[]), |status| Ok(vec![status]))?;
    let mut groups: Vec<GroupRow> = client.get("/groups", &[])?;
    groups.retain(|row| id.is_none_or(|id| row.jobs.contains(&id)));
    let calls: Vec<_> = response::ledger_entries(&client.events_for_attention(id)?).collect();
    let call = |it: &muster_proto::ledger::Entry| json!({"seq": it.seq, "at": it.at, "job": it.event.job(), "text": it.event.describe()});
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
        "attention": calls[calls.len().saturating_sub(EVENTS)..].iter().map(call).collect::<Vec<_>>(),
        "next": next,
    }))?;
    Ok(Verdict::Good)
}

fn next_commands(status: &JobStatus) -> Vec<String> {
    let job = status.job;
    let answers = status
        .reviews
        .iter()
        .map(|open| format!("muster answer {job} {} continue|abort", open.unit));
    let own = match status.state {
        _ if status.held.is_some() => Some(format!("muster resume {job}")),
        JobState::Failed | JobState::Blocked => Some(format!("muster retry {job}")),
        _ => None,
    };
    answers.chain(own).collect()
}

/// Its status, with some of the units that run or went wrong, and the end of their logs.
fn describe(client: &Client, status: &JobStatus) -> anyhow::Result<Value> {
    let job = status.job;
    let mut described = json!(status);
    for state in [UnitState::Running, UnitState::Failed, UnitState::Blocked] {
        let rows = if status.counts[state] > 0 {
            client.units_in(job, state, Some(UNITS))?
        } else {
            Vec::new()
        };
        let with_log = |row: muster_proto::api::UnitRow| {
            let mut value = json!(row);
            value["log_tail"] = json!(
                crate::show::log::last_lines(Log::current(client, job, &row.id), LINES)
                    .unwrap_or_default()
            );
            value
        };
        described[state.as_str()] = rows.into_iter().map(with_log).collect();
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
