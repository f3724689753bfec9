//! The hidden command through which the Python package talks to a pool, with one process for many requests.
//!
//! Each line of standard input is a [`Request`], and is answered by one line: `{"ok": …}`, or a refusal. The
//! process keeps nothing between requests but its connection, so Python may end it at any time. The package and
//! the binary come in one wheel, so these messages are no format that a release must keep.

mod calls;
mod watch;

use std::io::BufRead;
use std::path::PathBuf;
use std::process::ExitCode;

use muster_client::Client;
use muster_client::log::Log;
use muster_proto::api::{Cancel, ChangeReply, Recipe};
use muster_proto::{Code, JobId, Refusal};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::show::log::last_lines;
use crate::{CommandResult, Global, as_refusal};

/// The name of the command.
pub const COMMAND: &str = "__bridge";

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Request {
    /// Says whether the pool is the local one.
    Connect {},
    /// Takes a snapshot of a folder, and uploads it.
    Snapshot { folder: PathBuf },
    /// Submits calls, as a new job or as more units of one.
    Add(calls::Batch),
    /// Cancels those of the units that have not ended.
    Cancel { job: JobId, units: Vec<String> },
    /// Waits for events after the one numbered `after`, and lists the units that they changed.
    Watch { job: JobId, after: u64 },
    /// Saves the artifacts in one `folder` of a unit's `$MUSTER_OUT` into `to`.
    Fetch {
        job: JobId,
        unit: String,
        folder: String,
        to: PathBuf,
    },
    /// Lists units, with the values that are not finite, which `muster units` leaves out.
    Units { job: JobId, unit: Option<String> },
    /// Gives a unit's command.
    Command { job: JobId, unit: String },
    /// Gives a unit's curves.
    Series {
        job: JobId,
        unit: String,
        points: u32,
    },
    /// Gives the last lines of a unit's log.
    LogTail {
        job: JobId,
        unit: String,
        lines: usize,
    },
}

pub fn run(global: &Global) -> CommandResult {
    let client = global.connect()?;
    // A pool that is not there at the start is refused at once. Later requests outlast a restart.
    client.pool_info()?;
    client.retry_until(None);
    for line in std::io::stdin().lock().lines() {
        let reply = match answer(&client, &line?) {
            Ok(value) => json!({"ok": value}),
            Err(error) => json!({"error": as_refusal(error), "goes_on": true}),
        };
        outln!("{reply}")?;
    }
    Ok(ExitCode::SUCCESS)
}

fn answer(client: &Client, line: &str) -> anyhow::Result<Value> {
    let request = serde_json::from_str(line).map_err(|error| {
        Refusal::bad_input(
            format!("the request of the Python package was not understood: {error}"),
            "use the package and the `muster` command of one release",
        )
    })?;
    Ok(match request {
        Request::Connect {} => json!({"local": client.is_local()}),
        Request::Snapshot { folder } => calls::upload_snapshot(client, &folder)?,
        Request::Add(batch) => json!(batch.submit(client)?),
        Request::Cancel { job, units } => json!(cancel(client, job, units)?),
        Request::Watch { job, after } => json!(watch::next_changes(client, job, after)?),
        Request::Fetch {
            job,
            unit,
            folder,
            to,
        } => json!(calls::save_artifacts(client, job, &unit, &folder, &to)?),
        Request::Units { job, unit } => {
            client.get(&format!("/jobs/{job}/units"), &[("unit", unit)])?
        }
        Request::Command { job, unit } => {
            let recipe: Recipe = client.get(&format!("/jobs/{job}/units/{unit}/recipe"), &[])?;
            json!(recipe.spec.run.to_string())
        }
        Request::Series { job, unit, points } => client.get(
            &format!("/jobs/{job}/units/{unit}/series"),
            &[("points", Some(points.to_string()))],
        )?,
        Request::LogTail { job, unit, lines } => {
            json!(last_lines(Log::current(client, job, &unit), lines)?)
        }
    })
}

/// Returns how many of the units had not ended.
fn cancel(client: &Client, job: JobId, units: Vec<String>) -> Result<u64, Refusal> {
    let mut cancelled = 0;
    for unit in units {
        let request = Cancel { unit: Some(unit) };
        match client.post::<ChangeReply>(&format!("/jobs/{job}/cancel"), &request) {
            Ok(reply) => cancelled += reply.units,
            Err(refusal) if refusal.code == Code::WrongState => {}
            Err(refusal) => return Err(refusal),
        }
    }
    Ok(cancelled)
}
