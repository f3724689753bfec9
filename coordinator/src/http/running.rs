//! The route that lists a job's running units with their newest metrics.

use axum::Json;
use axum::extract::State;
use muster_engine::decider::commands::{AttemptId, ListRunning};
use muster_proto::api::RunningUnit;
use muster_proto::{JobId, limits, series};

use super::access::JobPath;
use super::reply::{Reply, Shared};
use crate::pool::Pool;
use crate::storage::error::Result;
use crate::storage::live_logs::Stream;

/// Answers with the job's first running units.
pub async fn list(State(pool): Shared, JobPath { job, .. }: JobPath) -> Reply<Vec<RunningUnit>> {
    let units = pool.decider.ask(ListRunning(job)).await?;
    let add_metrics = move |pool: &Pool| {
        units
            .into_iter()
            .map(|unit| with_newest_metrics(pool, job, unit))
            .collect()
    };
    Ok(Json(pool.blocking(add_metrics).await?))
}

/// Reads the end of what the unit's worker has streamed of its series.
fn with_newest_metrics(pool: &Pool, job: JobId, mut unit: RunningUnit) -> Result<RunningUnit> {
    let attempt = AttemptId {
        job,
        unit: unit.unit.clone(),
        number: unit.attempt,
        node: 0,
    };
    let end = pool.live_logs.end(&attempt, Stream::Series)?;
    let mut offset = end.saturating_sub(limits::NEWEST_METRICS_BYTES);
    let mut tail = Vec::new();
    // A read stops at the end of a segment.
    while offset < end {
        let (at, bytes) =
            pool.live_logs
                .read(&attempt, Stream::Series, offset, (end - offset) as usize)?;
        if bytes.is_empty() {
            break;
        }
        offset = at + bytes.len() as u64;
        tail.extend(bytes);
    }
    for (name, curve) in series::read(&tail[..])? {
        if let Some(newest) = curve.last() {
            unit.step = unit.step.max(Some(newest.step));
            unit.metrics.insert(name, newest.value);
        }
    }
    // The order in which they appear depends on where the tail happens to begin.
    unit.metrics.sort_keys();
    Ok(unit)
}
