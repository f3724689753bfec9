//! Sends OpenTelemetry spans to a collector: for each job, its attempts, and the wait before each.
//!
//! They are made from the ledger, after each commit, so no collector can slow a commit. A
//! file holds the number of the last event that was delivered, so none is lost to a crash.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use backon::{ExponentialBuilder, Retryable};
use muster_proto::JobId;
use muster_proto::api::{JobState, JobStatus};
use muster_proto::ledger::{Entry, Event, LeaseTimes, Verdict};
use muster_proto::trace::{Collector, Span, Trace};

use crate::pool::Pool;
use crate::storage::error::Result;

/// The file in the home that holds the number of the last event that was delivered.
const CURSOR: &str = "traced";
/// The events of one delivery.
const PAGE: usize = 500;
/// Further behind than this, the oldest events get no spans.
const BACKLOG: u64 = 1_000_000;
/// Events are gathered for this long, so that a busy pool makes few requests.
const GATHER: Duration = Duration::from_millis(500);
/// A page is given up in the end, in case it is that page which the collector refuses.
const RETRIES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_secs(1))
    .with_max_delay(Duration::from_secs(32))
    .with_max_times(20);

/// Starts sending spans, if the coordinator has a collector.
pub fn start(pool: &Arc<Pool>) {
    let path = pool.home.folder.join(CURSOR);
    let head = pool.head().seq;
    let Some(collector) = pool.settings.collector.clone() else {
        // What happens without a collector is not sent to a later one.
        std::fs::remove_file(path).ok();
        return;
    };
    let stored = std::fs::read_to_string(&path)
        .ok()
        .and_then(|text| text.parse().ok());
    let cursor = stored.unwrap_or(head).min(head);
    std::fs::write(path, cursor.to_string()).ok();
    tokio::spawn(follow(pool.clone(), collector, cursor));
}

async fn follow(pool: Arc<Pool>, collector: Arc<dyn Collector>, mut cursor: u64) {
    let mut head = pool.signals.head.subscribe();
    let mut is_failing = false;
    while head.wait_for(|head| head.seq > cursor).await.is_ok() {
        let after = cursor.max(pool.head().seq.saturating_sub(BACKLOG));
        let Ok((spans, reached)) = pool.blocking(move |pool| page(pool, after)).await else {
            tokio::time::sleep(GATHER).await;
            continue;
        };
        let say_once = |why: &String, _| {
            if !std::mem::replace(&mut is_failing, true) {
                tracing::info!(
                    "the collector of traces does not take spans ({why}); they wait for it"
                );
            }
        };
        let try_once = || deliver(collector.clone(), spans.clone());
        is_failing = try_once.retry(RETRIES).notify(say_once).await.is_err();
        cursor = reached;
        tokio::fs::write(pool.home.folder.join(CURSOR), cursor.to_string())
            .await
            .ok();
        if pool.head().seq < cursor + PAGE as u64 {
            tokio::time::sleep(GATHER).await;
        }
    }
}

async fn deliver(collector: Arc<dyn Collector>, spans: Vec<Span>) -> Result<(), String> {
    if spans.is_empty() {
        return Ok(());
    }
    let delivery = tokio::task::spawn_blocking(move || collector.deliver(spans));
    delivery.await.map_err(|error| error.to_string())?
}

/// The spans of some events after `after`, and the last of those events.
fn page(pool: &Pool, after: u64) -> Result<(Vec<Span>, u64)> {
    let lines = pool.store.read(|reader| reader.lines(None, after, PAGE))?;
    let mut spans = Vec::new();
    let mut jobs = HashMap::<JobId, Option<JobStatus>>::new();
    for entry in lines
        .iter()
        .filter_map(|(_, line)| serde_json::from_slice::<Entry>(line).ok())
    {
        let Some(id) = entry.event.job() else {
            continue;
        };
        let known = jobs.entry(id).or_default();
        if known.is_none() {
            *known = pool.store.read(|reader| reader.status(id))?;
        }
        if let Some(
            job @ JobStatus {
                trace: Some(trace @ Trace { sampled: true, .. }),
                ..
            },
        ) = &*known
        {
            let of_job = |span: Span| span.with("muster.job", id.to_string());
            spans.extend(spans_of(job, trace, entry).into_iter().map(of_job));
        }
    }
    Ok((spans, lines.last().map_or(after, |(seq, _)| *seq)))
}

fn spans_of(job: &JobStatus, trace: &Trace, Entry { at, event, .. }: Entry) -> Vec<Span> {
    let end = SystemTime::UNIX_EPOCH + Duration::from_millis(at.as_millisecond() as u64);
    let root = trace.job(job.job);
    let before = |millis| end - Duration::from_millis(millis);
    let (unit, attempt, worker, verdict, reason, times) = match event {
        Event::JobSettled {
            state,
            round,
            moved_ms,
            ..
        } => {
            let mut span = trace.span(root, &format!("round {round}"), before(moved_ms), end);
            if round == 1 {
                span.id = root;
                span.parent = trace.parent;
                span.name = "job".to_owned();
            }
            span.error = (state == JobState::Failed).then(|| "some of its units failed".to_owned());
            let span = span
                .with("muster.name", &*job.name)
                .with("muster.owner", &*job.owner);
            return vec![span.with("muster.state", state.as_str())];
        }
        Event::Receipt {
            verdict,
            reason,
            times,
            receipt,
            ..
        } => (
            receipt.unit,
            receipt.attempt,
            receipt.worker,
            verdict,
            reason,
            times,
        ),
        Event::LeaseExpired {
            unit,
            attempt,
            worker,
            verdict,
            reason,
            times,
            ..
        } => (unit, attempt, worker, verdict, Some(reason), times),
        _ => return Vec::new(),
    };
    let LeaseTimes {
        waited_ms,
        leased_ms,
    } = times.unwrap_or_default();
    let id = trace.attempt(job.job, &unit, attempt);
    let ready = before(leased_ms + waited_ms);
    let is_fault = !matches!(
        verdict,
        Verdict::Done | Verdict::Skipped | Verdict::Void | Verdict::HandedBack
    );
    let whole = Span {
        id,
        error: reason.filter(|_| is_fault),
        ..trace.span(root, "attempt", ready, end)
    };
    let whole = whole
        .with("muster.attempt", attempt)
        .with("muster.worker", worker.as_str());
    let waiting = trace.span(id, "waiting", ready, before(leased_ms));
    [whole, waiting]
        .map(|span| span.with("muster.unit", &*unit))
        .into()
}
