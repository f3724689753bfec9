//! The routes that follow, export and check the ledger, and the route of `gc`.

use axum::extract::State;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use muster_proto::Refusal;
use muster_proto::access::{Caller, Role};
use muster_proto::api::{Audit, GcReport, GcRequest, REACHED_HEADER};
use muster_proto::ledger::Entry;
use muster_proto::views::ChainCheck;
use serde::{Deserialize, Serialize};

use super::access::{job_id, must_own};
use super::extract::{ChangeRequest, QueryOf, wait_deadline};
use super::reply::{Refused, Reply, Shared, streamed};
use crate::evidence;
use crate::pool::Pool;
use crate::pool::SharedName;

const JSON_LINES: &str = "application/jsonl";
/// The events of one answer.
const PAGE: usize = 2_000;

/// The query of a page of events.
#[derive(Deserialize)]
pub struct EventsQuery {
    /// Only the events of this job.
    job: Option<String>,
    #[serde(default)]
    after: u64,
    /// Only the events that need a person.
    #[serde(default)]
    attention: bool,
    /// How long to wait if the ledger has nothing after `after`.
    #[serde(default)]
    wait_ms: u64,
}

/// Answers with the next page of events, one on each line.
pub async fn events(
    State(pool): Shared,
    Extension(caller): Extension<Caller>,
    QueryOf(query): QueryOf<EventsQuery>,
) -> Result<Response, Refused> {
    let EventsQuery {
        job,
        after,
        attention,
        wait_ms,
    } = query;
    let job = match job {
        Some(name) => Some(job_id(&pool, &caller, name, SharedName::Newest).await?),
        None => None,
    };
    let mut head = pool.signals.head.subscribe();
    tokio::time::timeout_at(
        wait_deadline(wait_ms),
        head.wait_for(|head| head.seq > after),
    )
    .await
    .ok();
    let read = move |pool: &Pool| {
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

/// Answers with the whole ledger and its signed checkpoint.
pub async fn export(State(pool): Shared) -> Response {
    streamed(pool, JSON_LINES, |pool, out| {
        for lines in pool.store.export()?.1 {
            for line in lines? {
                out.write_all(&line)?;
                out.write_all(b"\n")?;
            }
        }
        Ok(())
    })
}

/// Checks the ledger's hash chain.
pub async fn check(State(pool): Shared) -> Reply<ChainCheck> {
    Ok(Json(pool.blocking(evidence::check_chain).await?))
}

/// Checks every file that the ledger names.
pub async fn audit(State(pool): Shared) -> Reply<Audit> {
    Ok(Json(evidence::audit_pool(&pool).await?))
}

/// A [`GcRequest`] whose job may also be given by its name.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct GcBody {
    job: Option<String>,
    units: Vec<String>,
    dry_run: bool,
    older_than_ms: Option<u64>,
    owner: Option<String>,
}

/// Drops artifacts, and frees what nothing needs.
pub async fn collect(
    State(pool): Shared,
    Extension(caller): Extension<Caller>,
    ChangeRequest { body, .. }: ChangeRequest<GcBody>,
) -> Reply<GcReport> {
    let job = match body.job {
        Some(name) => Some(job_id(&pool, &caller, name, SharedName::Refused).await?),
        None => None,
    };
    let mut body = GcRequest {
        job,
        units: body.units,
        dry_run: body.dry_run,
        older_than_ms: body.older_than_ms,
        owner: body.owner,
    };
    match (body.job, body.older_than_ms) {
        (None, Some(_)) if body.units.is_empty() => limit_to_own_jobs(&mut body, caller)?,
        (Some(job), None) if body.owner.is_none() => must_own(&pool, caller, job).await?,
        (None, None) if body.owner.is_none() => {
            caller.must_be(Role::Admin, "sweep the whole pool")?
        }
        _ => {
            let message = "`older_than_ms` goes with neither `job` nor `units`, and `owner` only with `older_than_ms`";
            return Err(Refusal::bad_input(message, "correct it; nothing was removed").into());
        }
    }
    // A task of its own: were the user to hang up, its lock must not go while blobs are being removed.
    let collected = tokio::spawn(async move { evidence::collect_garbage(&pool, body).await }).await;
    Ok(Json(collected.map_err(|error| {
        Refusal::unavailable(error.to_string(), "try again")
    })??))
}

/// Keeps a member's `gc --older-than` to that member's jobs.
fn limit_to_own_jobs(request: &mut GcRequest, caller: Caller) -> Result<(), Refusal> {
    if caller.role != Role::Admin
        && *request.owner.get_or_insert(caller.name.clone()) != caller.name
    {
        return caller.must_be(Role::Admin, "drop the artifacts of another's jobs");
    }
    Ok(())
}
