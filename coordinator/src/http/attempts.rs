//! The list of a job's ended attempts, which the dashboard draws. It is read straight from the ledger.

use std::collections::HashMap;

use axum::Json;
use axum::extract::State;
use muster_engine::decider::commands::GetStatus;
use muster_proto::ledger::{LeaseTimes, Verdict};
use muster_proto::receipt::{Metrics, Outcome};
use muster_proto::views::{AttemptRow, Attempts, Ending};
use muster_proto::{Hash, JobId, Timestamp, WorkerName};
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::access::JobPath;
use super::extract::{After, QueryOf};
use super::reply::{Reply, Shared};
use crate::pool::Pool;
use crate::storage::error::Result;

/// The events that one answer covers.
const EVENTS: usize = 20_000;
/// The events that one read takes.
const PAGE: usize = 2_000;
/// An answer ends early past this many metrics, since one receipt may hold a thousand.
const METRICS: usize = 200_000;

/// Lists the attempts that have ended after an event.
pub async fn list(
    State(pool): Shared,
    JobPath { job, .. }: JobPath,
    QueryOf(After { after }): QueryOf<After>,
) -> Reply<Attempts> {
    // This refuses a job that does not exist.
    pool.decider.ask(GetStatus(job)).await?;
    Ok(Json(
        pool.blocking(move |pool| ended_after(pool, job, after))
            .await?,
    ))
}

/// What a row needs of any event that ends an attempt. Reading a whole `Event` takes several times as long.
#[derive(Deserialize)]
struct EventFields<R> {
    at: Timestamp,
    verdict: Option<Verdict>,
    times: Option<LeaseTimes>,
    receipt: Option<R>,
    unit: Option<String>,
    attempt: Option<u32>,
    worker: Option<WorkerName>,
    #[serde(default)]
    gpus: Vec<String>,
}

#[derive(Deserialize)]
struct ReceiptFields {
    unit: String,
    attempt: u32,
    worker: WorkerName,
    snapshot: Option<Hash>,
    outcome: Outcome,
    duration_ms: u64,
    #[serde(default)]
    gpus: Vec<GpuFields>,
    #[serde(default)]
    metrics: Metrics,
}

#[derive(Deserialize)]
struct GpuFields {
    uuid: String,
}

impl<R> EventFields<R> {
    fn row(self, ending: Ending, metrics: Metrics, code: Option<Hash>) -> Option<AttemptRow> {
        let LeaseTimes {
            waited_ms,
            leased_ms,
        } = self.times.unwrap_or_default();
        let start = self.at.as_millisecond() - leased_ms as i64;
        Some(AttemptRow(
            self.unit?,
            self.attempt?,
            self.worker,
            self.gpus,
            start,
            leased_ms,
            waited_ms,
            ending,
            metrics,
            code.map(|hash| format!("{hash:.8}")),
        ))
    }
}

fn of_receipt(mut line: EventFields<ReceiptFields>) -> Option<AttemptRow> {
    let ReceiptFields {
        unit,
        attempt,
        worker,
        snapshot,
        outcome,
        duration_ms,
        gpus,
        metrics,
    } = line.receipt.take()?;
    let ending = match (line.verdict?, outcome) {
        (Verdict::Done, _) => Ending::Done,
        (Verdict::Skipped, _) => Ending::Skipped,
        (Verdict::Void, _) => Ending::Cancelled,
        (_, Outcome::HandedBack | Outcome::Stopped) => Ending::HandedBack,
        _ => Ending::Failed,
    };
    line.unit = Some(unit);
    line.attempt = Some(attempt);
    line.worker = Some(worker);
    line.gpus = gpus.into_iter().map(|card| card.uuid).collect();
    line.times.get_or_insert(LeaseTimes {
        waited_ms: 0,
        leased_ms: duration_ms,
    });
    line.row(ending, metrics, snapshot)
}

/// `kind` is the third field, after a number and a time, so no text of a user can come before it.
fn kind(line: &[u8]) -> Option<&[u8]> {
    line.split(|byte| *byte == b',')
        .nth(2)?
        .strip_prefix(b"\"kind\":\"")?
        .strip_suffix(b"\"")
}

fn ended_after(pool: &Pool, job: JobId, after: u64) -> Result<Attempts> {
    let mut found = Attempts {
        reached: after,
        more: true,
        ..Attempts::default()
    };
    let mut metrics = 0;
    let mut reused = HashMap::new();
    for _ in 0..EVENTS / PAGE {
        let lines = pool
            .store
            .read(|reader| reader.lines(Some(job), found.reached, PAGE))?;
        for (seq, line) in &lines {
            let row = match kind(line) {
                Some(b"receipt") => serde_json::from_slice(line).ok().and_then(of_receipt),
                Some(b"lease_expired") => serde_json::from_slice::<EventFields<IgnoredAny>>(line)
                    .ok()
                    .and_then(|it| it.row(Ending::Lost, Metrics::new(), None)),
                Some(b"reused") => serde_json::from_slice::<EventFields<u64>>(line)
                    .ok()
                    .and_then(|it| {
                        reused.insert(found.attempts.len(), it.receipt?);
                        it.row(Ending::Reused, Metrics::new(), None)
                    }),
                _ => None,
            };
            metrics += row.as_ref().map_or(0, |row| row.8.len());
            found.attempts.extend(row);
            found.reached = *seq;
        }
        found.more = lines.len() == PAGE;
        if !found.more || metrics > METRICS {
            break;
        }
    }
    for (at, seq) in reused {
        if let Some(row) = found.attempts.get_mut(at) {
            row.8 = pool.store.read(|reader| reader.receipt(seq))?.metrics;
        }
    }
    Ok(found)
}
