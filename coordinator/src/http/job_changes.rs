//! The routes that change a job which exists: retry, extend, cancel, hold, resume, and the answer to a review.

use std::sync::Arc;

use axum::extract::State;
use axum::{Extension, Json};
use muster_engine::decider::commands::{
    AnswerReview, CancelUnits, ExtendJob, HasDriver, HoldJob, Once, ResumeJob, RetryUnits,
};
use muster_engine::driver;
use muster_proto::access::Caller;
use muster_proto::api::{Cancel, ChangeReply, Extend, Extended, Resume, Retry};
use muster_proto::attention::Response;
use muster_proto::{Hash, JobId, Refusal};

use super::access::{JobPath, OwnedJob};
use super::extract::ChangeRequest;
use super::reply::{Reply, Shared, ask};
use super::strict::NoBody;
use super::submissions::{change_job, check_snapshot};
use crate::drivers::{self, MoveOrigin};
use crate::pool::Pool;

/// Lets a blocked driver go on, or else runs units again.
pub async fn retry(
    State(pool): Shared,
    OwnedJob(job): OwnedJob,
    ChangeRequest { mut body, key }: ChangeRequest<Retry>,
) -> Reply<ChangeReply> {
    if let Some(reply) = retry_driver(&pool, job, key, &body).await? {
        return Ok(Json(reply));
    }
    let _no_gc = pool.gc_lock.read().await;
    let snapshot = body.snapshot;
    pool.blocking(move |pool| check_snapshot(pool, snapshot))
        .await?;
    change_job(
        &pool,
        key,
        body.shell.take(),
        RetryUnits { job, retry: body },
    )
    .await
}

/// Gives nothing if the retry is one of units, which the queue deals with.
async fn retry_driver(
    pool: &Arc<Pool>,
    job: JobId,
    key: Option<Hash>,
    retry: &Retry,
) -> Result<Option<ChangeReply>, Refusal> {
    let is_for_a_driver =
        retry.roles.is_some() || !retry.budget.is_unlimited() || retry.message.is_some();
    if !is_for_a_driver && !pool.decider.ask(HasDriver(job)).await? {
        return Ok(None);
    }
    let mut retry = retry.clone();
    let origin = MoveOrigin {
        key,
        shell: retry.shell.take(),
    };
    drivers::make_move(pool, job, origin, move |job, storage, now| {
        let update = driver::retry(job, storage, now, &retry)?;
        let reply = update.as_ref().map(|update| ChangeReply {
            job: job.id,
            units: update.plans.len() as u64,
            notes: update.notes.clone(),
        });
        Ok((reply, update))
    })
    .await
}

/// Adds the cells that are new to a job's matrices.
pub async fn extend(
    State(pool): Shared,
    OwnedJob(job): OwnedJob,
    ChangeRequest { body, key }: ChangeRequest<Extend>,
) -> Reply<Extended> {
    let change = ExtendJob { job, request: body };
    ask(&pool, Once { key, change }).await
}

/// Cancels a job, or one of its units.
pub async fn cancel(
    State(pool): Shared,
    OwnedJob(job): OwnedJob,
    ChangeRequest { body, key }: ChangeRequest<Cancel>,
) -> Reply<ChangeReply> {
    change_job(
        &pool,
        key,
        None,
        CancelUnits {
            job,
            unit: body.unit,
        },
    )
    .await
}

/// Keeps a job's pending units from starting.
pub async fn hold(
    State(pool): Shared,
    OwnedJob(job): OwnedJob,
    ChangeRequest { key, .. }: ChangeRequest<NoBody>,
) -> Reply<ChangeReply> {
    change_job(&pool, key, None, HoldJob(job)).await
}

/// Lets a held job go on. It takes the caller's shell only if it has lost its own, as in a restore.
pub async fn resume(
    State(pool): Shared,
    OwnedJob(job): OwnedJob,
    ChangeRequest { body, key }: ChangeRequest<Option<Resume>>,
) -> Reply<ChangeReply> {
    let stored = pool
        .blocking(move |pool| pool.store.read(|reader| reader.shell(job)))
        .await?;
    let shell = body
        .and_then(|body| body.shell)
        .filter(|_| stored.is_none());
    change_job(&pool, key, shell, ResumeJob(job)).await
}

/// Answers a unit's request for a review.
pub async fn answer(
    State(pool): Shared,
    Extension(caller): Extension<Caller>,
    OwnedJob(job): OwnedJob,
    JobPath { unit, .. }: JobPath,
    ChangeRequest { body, key }: ChangeRequest<Response>,
) -> Reply<ChangeReply> {
    let command = AnswerReview {
        job,
        unit,
        response: body,
        reviewer: caller.name,
    };
    change_job(&pool, key, None, command).await
}
