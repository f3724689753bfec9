//! Starting a study, looking at it, and driving it by hand.

use std::sync::Arc;

use axum::extract::State;
use axum::http::HeaderMap;
use axum::{Extension, Json};
use muster_engine::{driver, study};
use muster_proto::access::Caller;
use muster_proto::api::{ChangeReply, Retry};
use muster_proto::ledger::Event;
use muster_proto::study::by_hand::{self, EVENT_HASH, Request};
use muster_proto::study::{Start, View};
use muster_proto::{Hash, JobId, Refusal};

use super::access::{Named, Owned};
use super::reply::{Change, Reply};
use super::{Shared, jobs};
use crate::pool::Pool;
use crate::storage::error::Result;

pub async fn start(
    State(pool): Shared,
    Extension(caller): Extension<Caller>,
    headers: HeaderMap,
    Change { mut body, key }: Change<Start>,
) -> Reply<ChangeReply> {
    let from = (key, body.shell.take(), body.folder.take());
    jobs::begin(&pool, caller, &headers, from, move |storage, now| {
        study::start(storage, now, &body)
    })
    .await
}

pub async fn view(State(pool): Shared, Named { job, .. }: Named) -> Reply<View> {
    Ok(Json(pool.consult(job, study::view).await?))
}

/// The hash of the first of a job's events that names `state`.
fn event_naming(pool: &Pool, job: JobId, state: Hash) -> Result<Option<Hash>> {
    let mut found = None;
    pool.store.walk(Some(job), 0, |entry| {
        found = found.or(
            matches!(entry.event, Event::Steered { steering, .. } if steering.state == state)
                .then_some(entry.seq),
        );
        Ok(())
    })?;
    let line = found
        .map(|seq| pool.store.read(|reader| reader.lines(None, seq - 1, 1)))
        .transpose()?;
    Ok(line
        .and_then(|mut lines| lines.pop())
        .map(|(_, line)| Hash::of(&line)))
}

pub async fn verb(
    State(pool): Shared,
    Owned(job): Owned,
    Change { mut body, key }: Change<Request>,
) -> Reply<by_hand::Reply> {
    let mut reply = pool
        .steer(job, (key, body.shell.take()), move |job, storage, now| {
            study::handle_request(job, storage, now, &body)
        })
        .await?;
    if let Some(state) = reply.line[EVENT_HASH]
        .as_str()
        .and_then(|state| state.parse().ok())
    {
        reply = reply.with(
            EVENT_HASH,
            pool.blocking(move |pool| event_naming(pool, job, state))
                .await?,
        );
    }
    Ok(Json(reply))
}

/// Gives nothing if the retry is one of units, which the queue deals with.
pub async fn retry(
    pool: &Arc<Pool>,
    job: JobId,
    key: Option<Hash>,
    retry: &Retry,
) -> Result<Option<ChangeReply>, Refusal> {
    let is_driven = pool
        .decide(move |transaction| Ok(transaction.load(job)?.driver.is_some()))
        .await?;
    if !is_driven && retry.roles.is_none() {
        return Ok(None);
    }
    let retry = retry.clone();
    pool.steer(job, (key, retry.shell.clone()), move |job, storage, now| {
        let update = driver::retry(job, storage, now, &retry)?;
        let changed = update.as_ref().map(|update| ChangeReply {
            job: job.id,
            units: update.plans.len() as u64,
            notes: update.notes.clone(),
        });
        Ok((changed, update))
    })
    .await
}
