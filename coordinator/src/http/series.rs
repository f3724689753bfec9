//! The route that serves the curves of an attempt's metrics, while it runs and afterwards.

use std::io::{Cursor, Read};

use axum::Json;
use axum::extract::State;
use muster_engine::decider::commands::{AttemptOutput, FindOutput};
use muster_proto::limits;
use muster_proto::receipt::Metric;
use muster_proto::series::{self, Sample};
use muster_proto::views::Series;
use serde::Deserialize;

use super::access::JobPath;
use super::extract::QueryOf;
use super::reply::{Reply, Shared};
use crate::pool::Pool;
use crate::storage::error::{Result, missing};
use crate::storage::live_logs::Stream;

/// The query of an attempt's curves.
#[derive(Deserialize)]
pub struct SeriesQuery {
    attempt: Option<u32>,
    /// About how many points of each metric to give.
    points: Option<usize>,
    /// The one metric to give, if not all.
    metric: Option<String>,
}

/// Answers with the curve of each metric.
pub async fn of_attempt(
    State(pool): Shared,
    JobPath { job, unit }: JobPath,
    QueryOf(query): QueryOf<SeriesQuery>,
) -> Reply<Series> {
    let output = pool
        .decider
        .ask(FindOutput {
            job,
            unit,
            attempt: query.attempt,
            node: 0,
        })
        .await?;
    let most = query.points.unwrap_or(1_000).max(4);
    Ok(Json(
        pool.blocking(move |pool| read(source(pool, &output)?, query.metric, most))
            .await?,
    ))
}

fn source(pool: &Pool, output: &AttemptOutput) -> Result<Box<dyn Read>> {
    if let Some(seq) = output.receipt {
        let Some(hash) = pool.store.read(|reader| reader.receipt(seq))?.series else {
            return Ok(Box::new(std::io::empty()));
        };
        return Ok(Box::new(
            pool.blobs.find(hash)?.ok_or_else(|| missing(hash))?.0,
        ));
    }
    let mut all = Vec::new();
    let mut offset = 0;
    loop {
        let (at, bytes) = pool.live_logs.read(
            &output.attempt,
            Stream::Series,
            offset,
            limits::LOG_SEGMENT_BYTES as usize,
        )?;
        if bytes.is_empty() {
            return Ok(Box::new(Cursor::new(all)));
        }
        offset = at + bytes.len() as u64;
        all.extend(bytes);
    }
}

fn read(source: impl Read, metric: Option<String>, most: usize) -> Result<Series> {
    let shown = |(name, curve): (String, Vec<Sample>)| {
        let points: Vec<_> = curve
            .iter()
            .map(|sample| (sample.step, sample.value))
            .collect();
        (
            name,
            if points.len() > most {
                thin(&points, most)
            } else {
                points
            },
        )
    };
    let mut curves = series::read(source)?;
    curves.retain(|name, _| metric.as_ref().is_none_or(|wanted| wanted == name));
    Ok(curves.into_iter().map(shown).collect())
}

/// Keeps both ends, and the lowest and the highest of each stretch, so that no spike is lost.
fn thin(points: &[(u64, Metric)], most: usize) -> Vec<(u64, Metric)> {
    let size = points.len().div_ceil(most / 2);
    let by_value = |a: &usize, b: &usize| points[*a].1.0.total_cmp(&points[*b].1.0);
    let stretches = (0..points.len())
        .step_by(size)
        .map(|start| start..points.len().min(start + size));
    let extremes = stretches
        .flat_map(|range| [range.clone().min_by(by_value), range.max_by(by_value)])
        .flatten();
    let kept: std::collections::BTreeSet<usize> = extremes.chain([0, points.len() - 1]).collect();
    kept.into_iter().map(|at| points[at]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn thinning_keeps_the_ends_and_a_spike() {
        let points: Vec<_> = (0..10_000)
            .map(|step| (step, Metric(if step == 7_777 { 9.0 } else { 1.0 })))
            .collect();
        let steps: Vec<u64> = thin(&points, 100)
            .into_iter()
            .map(|(step, _)| step)
            .collect();
        assert!(steps.len() <= 102 && [0, 7_777, 9_999].iter().all(|step| steps.contains(step)));
    }
}
