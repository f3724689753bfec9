//! The dashboard's page, what it draws, and Prometheus's metrics.

use std::collections::HashMap;

use axum::Json;
use axum::extract::State;
use axum::http::header;
use axum::response::{Html, IntoResponse, Response};
use muster_proto::ledger::{LeaseTimes, Verdict};
use muster_proto::receipt::{Metrics, Outcome};
use muster_proto::views::{AttemptRow, Attempts, Ending, Node, Progress};
use muster_proto::{Hash, JobId, Refusal, Timestamp, WorkerName};
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::Shared;
use super::access::Named;
use super::reply::{Asked, Refused, Reply};
use crate::decider::wall;
use crate::pool::Pool;
use crate::storage::error::Result;

/// The events that one answer covers, and that one read takes.
const EVENTS: usize = 20_000;
const PAGE: usize = 2_000;
/// An answer ends early past this many metrics, since one receipt may hold a thousand.
const METRICS: usize = 200_000;

pub async fn page() -> Html<String> {
    Html(crate::http::dashboard::page(None))
}

pub async fn metrics(State(pool): Shared) -> Result<Response, Refused> {
    let signals = pool.signals.clone();
    let registry = pool
        .decide(move |transaction| Ok(signals.meters.gather(&transaction.queue)))
        .await?;
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &registry)
        .map_err(|error| Refusal::unavailable(error.to_string(), "try again"))?;
    Ok((
        [(
            header::CONTENT_TYPE,
            "application/openmetrics-text; version=1.0.0; charset=utf-8",
        )],
        text,
    )
        .into_response())
}

#[derive(Deserialize)]
pub struct After {
    #[serde(default)]
    after: u64,
}

pub async fn graph(
    State(pool): Shared,
    Named { job, .. }: Named,
    Asked(After { after }): Asked<After>,
) -> Reply<Vec<Node>> {
    Ok(Json(
        pool.decide(move |transaction| Ok(transaction.load(job)?.graph(after as usize)))
            .await?,
    ))
}

pub async fn progress(State(pool): Shared, Named { job, .. }: Named) -> Reply<Progress> {
    Ok(Json(
        pool.decide(move |transaction| Ok(transaction.load(job)?.progress(wall())))
            .await?,
    ))
}

pub async fn attempts(
    State(pool): Shared,
    Named { job, .. }: Named,
    Asked(After { after }): Asked<After>,
) -> Reply<Attempts> {
    pool.decide(move |transaction| transaction.load(job).map(drop))
        .await?;
    Ok(Json(
        pool.blocking(move |pool| ended_after(pool, job, after))
            .await?,
    ))
}

/// What a row needs of any event that ends an attempt. Reading a whole `Event` takes several times as long.
#[derive(Deserialize)]
struct Line<R> {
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
struct Brief {
    unit: String,
    attempt: u32,
    worker: WorkerName,
    snapshot: Option<Hash>,
    outcome: Outcome,
    duration_ms: u64,
    #[serde(default)]
    gpus: Vec<Card>,
    #[serde(default)]
    metrics: Metrics,
}

#[derive(Deserialize)]
struct Card {
    uuid: String,
}

impl<R> Line<R> {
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

fn of_receipt(mut line: Line<Brief>) -> Option<AttemptRow> {
    let Brief {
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
                Some(b"lease_expired") => serde_json::from_slice::<Line<IgnoredAny>>(line)
                    .ok()
                    .and_then(|it| it.row(Ending::Lost, Metrics::new(), None)),
                Some(b"reused") => serde_json::from_slice::<Line<u64>>(line)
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
