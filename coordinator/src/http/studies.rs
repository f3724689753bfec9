//! Starting a study, looking at it, and driving it by hand.

use std::sync::Arc;

use axum::extract::State;
use axum::http::HeaderMap;
use axum::{Extension, Json};
use muster_engine::{campaign, study};
use muster_proto::access::Caller;
use muster_proto::api::{Changed, Retry};
use muster_proto::campaign::{Order, view};
use muster_proto::ledger::Event;
use muster_proto::study::by_hand::{self, EVENT_HASH, Request};
use muster_proto::study::{Start, View};
use muster_proto::{Hash, JobId, Refusal};

use super::access::{Named, Owned};
use super::reply::{Change, Reply};
use super::{Shared, jobs};
use crate::error::Result;
use crate::pool::Pool;

pub async fn start(
    State(pool): Shared,
    Extension(caller): Extension<Caller>,
    headers: HeaderMap,
    Change { mut body, key }: Change<Start>,
) -> Reply<Changed> {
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
) -> Result<Option<Changed>, Refusal> {
    let is_steered = pool
        .decide(move |transaction| Ok(transaction.load(job)?.steering.is_some()))
        .await?;
    let roles = retry.roles;
    if retry.snapshot.is_some() || retry.set.is_some() || !(is_steered || roles.is_some()) {
        return Ok(None);
    }
    pool.steer(job, (key, retry.shell.clone()), move |job, storage, now| {
        let status = job.status();
        if job.search.is_some() && roles.is_none() {
            let is_blocked = status.campaign.is_some_and(|it| it.blocked.is_some())
                || job
                    .steering
                    .as_ref()
                    .is_some_and(|it| it.campaign.is_none());
            let again = is_blocked && status.state != muster_proto::api::JobState::Cancelled;
            let next = again
                .then(|| {
                    campaign::handle_request(job, storage, now, &view::Request::Order(Order::Retry))
                })
                .transpose()?
                .and_then(|(_, next)| next);
            return Ok((
                next.as_ref().map(|next| Changed {
                    job: job.id,
                    units: next.plans.len() as u64,
                    notes: Vec::new(),
                }),
                next,
            ));
        }
        let is_blocked = status
            .study
            .is_some_and(|it| it.reason.is_some() && !it.closed)
            && status.state != muster_proto::api::JobState::Cancelled;
        let next = (is_blocked || roles.is_some())
            .then(|| study::retry(job, storage, now, roles))
            .transpose()?;
        Ok((
            next.as_ref().map(|next| Changed {
                job: job.id,
                units: next.plans.len() as u64,
                notes: next.notes.clone(),
            }),
            next,
        ))
    })
    .await
}
