//! Follows a job's events, so that Python learns which units have changed without listing them all.

use indexmap::IndexSet;
use muster_client::{Client, response};
use muster_proto::api::{REACHED_HEADER, UnitRow};
use muster_proto::ledger::Event;
use muster_proto::{JobId, Refusal};
use serde::Serialize;

/// How long one request waits for an event. A bridge whose Python has died ends after this long.
const WAIT_MS: u32 = 5_000;

/// What has happened to a job since an event.
#[derive(Serialize)]
pub struct Changes {
    /// The event after which to go on.
    reached: u64,
    /// The units that may have changed, as they are now.
    units: Vec<UnitRow>,
    /// Why the job does not move, if it does not.
    notes: Vec<String>,
}

/// Waits for the events after `after`. The answer may have no changes.
pub fn next_changes(client: &Client, job: JobId, after: u64) -> Result<Changes, Refusal> {
    let query = [
        ("job", Some(job.to_string())),
        ("after", Some(after.to_string())),
        ("wait_ms", Some(WAIT_MS.to_string())),
    ];
    let page = client.fetch("/events", &query)?;
    let mut reached = response::header(&page, REACHED_HEADER)?;
    // An answer that a restart of the coordinator has cut short is asked for again.
    let lines = response::bytes(page).unwrap_or_else(|_| {
        reached = after;
        Vec::new()
    });
    let mut selections = IndexSet::new();
    let mut notes = Vec::new();
    for entry in response::ledger_entries(&lines) {
        match entry.event {
            Event::Receipt { receipt, .. } => selections.extend([Some(receipt.unit)]),
            Event::Cancelled { unit, .. } => selections.extend([unit]),
            Event::Leased { unit, .. }
            | Event::LeaseReturned { unit, .. }
            | Event::LeaseExpired { unit, .. }
            | Event::Reused { unit, .. } => selections.extend([Some(unit)]),
            Event::Held { reason, .. } => notes.push(format!(
                "{job} is held: {reason}. `muster resume {job}` lets it go on"
            )),
            _ => {}
        }
    }
    let mut units = Vec::new();
    for unit in selections {
        let route = format!("/jobs/{job}/units");
        units.extend(client.get::<Vec<UnitRow>>(&route, &[("unit", unit)])?);
    }
    Ok(Changes {
        reached,
        units,
        notes,
    })
}
