//! The routes that start a study, show it, and take the steps of one that is driven by hand.

use axum::Json;
use axum::extract::State;
use muster_engine::study;
use muster_proto::api::ChangeReply;
use muster_proto::ledger::Event;
use muster_proto::study::by_hand::{self, EVENT_HASH, Request};
use muster_proto::study::{Start, View};
use muster_proto::{Hash, JobId};

use super::access::{JobPath, OwnedJob};
use super::extract::ChangeRequest;
use super::reply::{Reply, Shared};
use super::submissions::{Submitter, start_driven_job};
use crate::drivers::{self, MoveOrigin};
use crate::pool::Pool;
use crate::storage::error::Result;

/// Starts a study.
pub async fn start(
    State(pool): Shared,
    submitter: Submitter,
    ChangeRequest { mut body, key }: ChangeRequest<Start>,
) -> Reply<ChangeReply> {
    let origin = MoveOrigin {
        key,
        shell: body.shell.take(),
    };
    let folder = body.folder.take();
    start_driven_job(&pool, submitter, origin, folder, move |storage, now| {
        study::start(storage, now, &body)
    })
    .await
}

/// Shows a study's state.
pub async fn view(State(pool): Shared, JobPath { job, .. }: JobPath) -> Reply<View> {
    Ok(Json(drivers::read_job(&pool, job, study::view).await?))
}

/// Carries out one verb of `muster engine`.
pub async fn verb(
    State(pool): Shared,
    OwnedJob(job): OwnedJob,
    ChangeRequest { mut body, key }: ChangeRequest<Request>,
) -> Reply<by_hand::Reply> {
    let origin = MoveOrigin {
        key,
        shell: body.shell.take(),
    };
    let names_the_state = body.stand_in.is_some();
    let mut reply = drivers::make_move(&pool, job, origin, move |job, storage, now| {
        study::handle_request(job, storage, now, &body)
    })
    .await?;
    // The study knows only the hash of its state. The reply must name the event that recorded it.
    // AutoResearch's agents search the ledger for the hash, and only the state's is written there.
    if !names_the_state
        && let Some(state) = reply.line[EVENT_HASH]
            .as_str()
            .and_then(|state| state.parse().ok())
    {
        let event = pool
            .blocking(move |pool| event_naming(pool, job, state))
            .await?;
        reply = reply.with(EVENT_HASH, event);
    }
    Ok(Json(reply))
}

/// Returns the hash of the first of a job's events that names `state`.
fn event_naming(pool: &Pool, job: JobId, state: Hash) -> Result<Option<Hash>> {
    let mut first = None;
    pool.store.walk(Some(job), 0, |entry| {
        if matches!(entry.event, Event::Steered { steering, .. } if steering.state == state) {
            first.get_or_insert(entry.seq);
        }
        Ok(())
    })?;
    let Some(seq) = first else { return Ok(None) };
    Ok(Some(Hash::of(&pool.store.read(|reader| reader.line(seq))?)))
}
