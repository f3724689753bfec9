//! `muster attach`: returns to a shell that was detached, or whose connection was dropped.

use std::cmp::Reverse;

use muster_client::Client;
use muster_proto::api::{Recipe, UnitState};
use muster_proto::{JobId, Refusal, features};

use super::{parse_id, parse_job};
use crate::console::attachment::Attachment;
use crate::console::ports::Ports;
use crate::console::{catch_signals, refuse_json};
use crate::submission::check_features;
use crate::{CommandResult, Global};

/// How many of a job's running units, and of its pending ones, are searched for an interactive one.
const UNITS_SEARCHED: usize = 20;

#[derive(clap::Args)]
#[command(after_help = "Whoever was attached before is detached. Enter ~ d detaches.")]
pub struct Args {
    /// A job's id or name, or `last` [default: your newest shell]
    #[arg(value_parser = parse_job)]
    job: Option<String>,
    /// An interactive unit of that job [default: its first]
    #[arg(value_parser = parse_id)]
    unit: Option<String>,
    #[command(flatten)]
    ports: Ports,
}

pub fn run(global: &Global, args: &Args) -> CommandResult {
    refuse_json(global)?;
    let client = global.connect()?;
    check_features(&client, [features::INTERACTIVE])?;
    let (job, unit) = match &args.job {
        Some(name) => find_in_job(&client, name, args.unit.as_deref())?,
        None => find_own_newest(&client)?,
    };
    let attachment = Attachment {
        client: &client,
        job,
        unit: &unit,
        ports: &args.ports,
        is_submitter: false,
    };
    attachment.run(catch_signals()?)
}

fn find_in_job(
    client: &Client,
    name: &str,
    unit: Option<&str>,
) -> Result<(JobId, String), Refusal> {
    let job = client.status(name)?.job;
    let unit = match unit {
        Some(unit) => unit.to_owned(),
        None => find_shell(client, job)?.ok_or_else(|| {
            Refusal::wrong_state(
                format!("{job} has no shell that runs or waits"),
                "`muster shell` opens one, and `muster exec` runs a command in any running unit",
            )
        })?,
    };
    Ok((job, unit))
}

fn find_own_newest(client: &Client) -> Result<(JobId, String), Refusal> {
    let caller = client.pool_info()?.caller;
    let mut jobs = client.live_jobs()?;
    jobs.retain(|status| status.owner == caller.name);
    jobs.sort_by_key(|status| Reverse(status.job));
    for status in jobs {
        if let Some(unit) = find_shell(client, status.job)? {
            return Ok((status.job, unit));
        }
    }
    Err(Refusal::not_found(
        "you have no shell that runs or waits",
        "`muster shell` opens one",
    ))
}

/// Returns the name of a job's first interactive unit that has not ended.
fn find_shell(client: &Client, job: JobId) -> Result<Option<String>, Refusal> {
    for state in [UnitState::Running, UnitState::Pending] {
        for row in client.units_in(job, state, Some(UNITS_SEARCHED))? {
            // The steps of a study are listed as units, and have no recipe.
            let recipe = client.get::<Recipe>(&format!("/jobs/{job}/units/{}/recipe", row.id), &[]);
            if recipe.is_ok_and(|recipe| recipe.spec.interactive) {
                return Ok(Some(row.id));
            }
        }
    }
    Ok(None)
}
