//! The ledger, and the blobs that it vouches for.

use axum::extract::State;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use muster_proto::access::{Caller, Role};
use muster_proto::api::{Audit, GcReport, GcRequest, REACHED_HEADER};
use muster_proto::ledger::Entry;
use muster_proto::views::ChainCheck;
use serde::Deserialize;

use super::Shared;
use super::access::{job_id, must_own};
use super::reply::{Asked, Change, Refused, Reply, patience, streamed};

const JSON_LINES: &str = "application/jsonl";
/// The events of one answer.
const PAGE: usize = 2_000;

#[derive(Deserialize)]
pub struct Following {
    job: Option<String>,
    #[serde(default)]
    after: u64,
    #[serde(default)]
    attention: bool,
    /// How long to wait if the ledger has nothing after `after`.
    #[serde(default)]
    wait_ms: u64,
}

pub async fn events(
    State(pool): Shared,
    Extension(caller): Extension<Caller>,
    Asked(asked): Asked<Following>,
) -> Result<Response, Refused> {
    let Following {
        job,
        after,
        attention,
        wait_ms,
    } = asked;
    let job = match job {
        Some(name) => Some(job_id(&pool, &caller, &name).await?),
        None => None,
    };
    let mut head = pool.signals.head.subscribe();
    tokio::time::timeout_at(patience(wait_ms), head.wait_for(|head| head.seq > after))
        .await
        .ok();
    let read = move |pool: &crate::pool::Pool| {
        pool.store
            .read(|it| Ok((it.lines(job, after, PAGE)?, it.checkpoint()?.0)))
    };
    let (lines, head) = pool.blocking(read).await?;
    let reached = lines.get(PAGE - 1).map_or(head.seq, |(seq, _)| *seq);
    let is_wanted = |line: &Vec<u8>| {
        !attention
            || serde_json::from_slice::<Entry>(line).is_ok_and(|it| it.event.needs_attention())
    };
    let body: Vec<u8> = lines
        .into_iter()
        .map(|(_, line)| line)
        .filter(is_wanted)
        .flat_map(|line| line.into_iter().chain([b'\n']))
        .collect();
    Ok((
        [
            (header::CONTENT_TYPE.as_str(), JSON_LINES.to_owned()),
            (REACHED_HEADER, reached.to_string()),
        ],
        body,
    )
        .into_response())
}

pub async fn export(State(pool): Shared) -> Response {
    streamed(pool, JSON_LINES, |pool, out| {
        for lines in pool.store.export()?.1 {
            lines?
                .iter()
                .try_for_each(|line| out.write_all(line).and_then(|()| out.write_all(b"\n")))?;
        }
        Ok(())
    })
}

pub async fn check(State(pool): Shared) -> Reply<ChainCheck> {
    Ok(Json(pool.blocking(|pool| pool.check_chain()).await?))
}

pub async fn audit(State(pool): Shared) -> Reply<Audit> {
    Ok(Json(pool.audit().await?))
}

pub async fn collect(
    State(pool): Shared,
    Extension(caller): Extension<Caller>,
    Change { body, .. }: Change<GcRequest>,
) -> Reply<GcReport> {
    match body.job {
        Some(job) => must_own(&pool, caller, job).await?,
        None => caller.must_be(Role::Admin, "sweep the whole pool")?,
    }
    // A task of its own: were the user to hang up, its lock must not go while blobs are being removed.
    let collected = tokio::spawn(async move { pool.collect(body).await }).await;
    Ok(Json(collected.map_err(|error| {
        muster_proto::Refusal::unavailable(error.to_string(), "try again")
    })??))
}
