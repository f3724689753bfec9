//! Submitting jobs, watching them and changing them.

use std::sync::Arc;

use axum::extract::State;
use axum::http::HeaderMap;
use axum::{Extension, Json};
use muster_engine::JobStorage;
use muster_engine::queue::{JobUpdate, Origin, Queue, Source};
use muster_proto::access::{Caller, Role};
use muster_proto::api::{
    Cancel, ChangeReply, Counts, JobState, JobStatus, Resume, Retry, Submission,
};
use muster_proto::attention::{GroupRow, GroupState, Notify, Response};
use muster_proto::plan::{Outline, Plan};
use muster_proto::trace::{TRACEPARENT, Trace, TraceId};
use muster_proto::wire::ShellEnv;
use muster_proto::{Code, Hash, JobId, Refusal, Timestamp, limits, text};
use serde::Deserialize;

use super::Shared;
use super::access::{Named, Owned};
use super::reply::{Asked, Change, Reply, patience};
use super::strict::NoBody;
use crate::decider::{Transaction, wall};
use crate::drivers::PoolStorage;
use crate::pool::Pool;
use crate::storage::error::{Result, missing};

#[derive(Deserialize)]
pub struct Listing {
    /// How many of the newest jobs at rest to list, beside all that are live.
    limit: Option<u64>,
}

/// A job at rest need not be replayed to be shown.
fn status_of(pool: &Pool, transaction: &Transaction, id: JobId) -> Result<JobStatus, Refusal> {
    transaction
        .queue
        .status(id)
        .or_else(|absent| pool.store.read(|reader| reader.status(id))?.ok_or(absent))
}

pub async fn list(
    State(pool): Shared,
    Asked(Listing { limit }): Asked<Listing>,
) -> Reply<Vec<JobStatus>> {
    let shared = pool.clone();
    let list = move |transaction: &mut Transaction| {
        let state = transaction.queue.state();
        let first = state.pool.jobs.saturating_sub(limit.unwrap_or(20)) + 1;
        let older = state
            .jobs
            .values()
            .filter(|job| job.id.0 < first && job.is_live())
            .map(|job| job.id);
        let all = older
            .chain((first..=state.pool.jobs).map(JobId))
            .map(|id| status_of(&shared, transaction, id));
        // A forced restore may have left out a job whose plan was lost.
        all.filter(|status| !status.as_ref().is_err_and(|it| it.code == Code::NotFound))
            .collect()
    };
    Ok(Json(pool.decide(list).await?))
}

#[derive(Deserialize)]
pub struct Waiting {
    /// How long to wait for the job to come to rest.
    #[serde(default)]
    wait_ms: u64,
}

pub async fn status(
    State(pool): Shared,
    Named { job: id, .. }: Named,
    Asked(waiting): Asked<Waiting>,
) -> Reply<JobStatus> {
    let deadline = patience(waiting.wait_ms);
    let mut rest = pool.signals.rest.subscribe();
    loop {
        let shared = pool.clone();
        let status = pool
            .decide(move |transaction| status_of(&shared, transaction, id))
            .await?;
        if status.at_rest() || deadline <= tokio::time::Instant::now() {
            return Ok(Json(status));
        }
        tokio::time::timeout_at(deadline, rest.changed()).await.ok();
    }
}

pub async fn outline(State(pool): Shared, Named { job, .. }: Named) -> Reply<Vec<Outline>> {
    Ok(Json(
        pool.decide(move |transaction| Ok(transaction.load(job)?.outlines()))
            .await?,
    ))
}

fn check_snapshot(pool: &Pool, snapshot: Option<Hash>) -> Result<()> {
    let Some(hash) = snapshot else { return Ok(()) };
    let files = pool.blobs.tree(hash)?.files;
    if files
        .iter()
        .fold(0_u64, |sum, file| sum.saturating_add(file.size))
        > limits::SNAPSHOT_BYTES
    {
        let message = format!(
            "the snapshot is larger than {}",
            text::bytes(limits::SNAPSHOT_BYTES)
        );
        return Err(
            Refusal::bad_input(message, "leave its large files out with .musterignore").into(),
        );
    }
    pool.blobs
        .lacking(files.iter().map(|file| file.sha256))?
        .first()
        .map_or(Ok(()), |&hash| Err(missing(hash).into()))
}

/// The plan of a submission, once all that it names is known to be stored.
async fn stored_plan(
    pool: &Arc<Pool>,
    submission: &Submission,
) -> Result<(Hash, Arc<Plan>), Refusal> {
    let hash = submission.plan;
    let snapshot = submission.snapshot;
    pool.blocking(move |pool| {
        check_snapshot(pool, snapshot)?;
        let plan = pool.blobs.plan(hash)?;
        plan.units
            .iter()
            .filter_map(|block| block.inputs)
            .try_for_each(|inputs| pool.stored_inputs(inputs).map(drop))?;
        Ok((hash, plan))
    })
    .await
}

/// Makes a change once for its key. In a local pool, the job's units then see `shell`.
async fn change(
    pool: &Pool,
    key: Option<Hash>,
    shell: Option<ShellEnv>,
    change: impl FnOnce(&mut Transaction) -> Result<ChangeReply, Refusal> + Send + 'static,
) -> Reply<ChangeReply> {
    let shell = shell.filter(|_| pool.is_local);
    let with_shell = move |transaction: &mut Transaction| {
        let mut changed = change(transaction)?;
        if let Some(shell) = shell {
            // The shell decides which GPUs the job may have, and so whether any worker can run it.
            let outdated = transaction
                .queue
                .placement_notes(transaction.queue.job(changed.job)?);
            transaction.keep_shell(changed.job, shell);
            changed.notes.retain(|note| !outdated.contains(note));
            changed.notes.splice(
                ..0,
                transaction
                    .queue
                    .placement_notes(transaction.queue.job(changed.job)?),
            );
        }
        Ok(changed)
    };
    Ok(Json(
        pool.decide(move |transaction| transaction.once(key, with_shell))
            .await?,
    ))
}

/// A change to a job that may have come to rest.
fn on(
    id: JobId,
    change: impl FnOnce(&mut Queue, JobId) -> Result<ChangeReply, Refusal>,
) -> impl FnOnce(&mut Transaction) -> Result<ChangeReply, Refusal> {
    move |transaction| {
        transaction.load(id)?;
        change(&mut transaction.queue, id)
    }
}

/// The trace of the request, or else a new one.
fn trace_of(pool: &Pool, headers: &HeaderMap) -> Option<Trace> {
    headers
        .get(TRACEPARENT)
        .and_then(|value| Trace::from_traceparent(value.to_str().ok()?))
        .or_else(|| {
            let id = TraceId(crate::storage::home::random().ok()?);
            Some(Trace {
                id,
                parent: None,
                sampled: pool
                    .settings
                    .collector
                    .as_ref()
                    .is_none_or(|it| it.samples(id)),
            })
        })
}

/// Refuses a plan that the caller may not submit.
fn origin(
    pool: &Pool,
    caller: Caller,
    headers: &HeaderMap,
    folder: Option<String>,
    plan: &Plan,
) -> Result<Origin, Refusal> {
    if let Some(Notify::Run(_)) = plan.notify {
        let what =
            "have the coordinator run a command, as `notify` would; a webhook needs no admin";
        caller.must_be(Role::Admin, what)?;
    }
    Ok(Origin {
        folder,
        git: None,
        owner: Some(caller.name),
        trace: trace_of(pool, headers),
    })
}

pub async fn submit(
    State(pool): Shared,
    Extension(caller): Extension<Caller>,
    headers: HeaderMap,
    Change { body, key }: Change<Submission>,
) -> Reply<ChangeReply> {
    let _pinned = pool.pins.read().await;
    let plan = stored_plan(&pool, &body).await?;
    let origin = Origin {
        git: body.git,
        ..origin(&pool, caller, &headers, body.folder, &plan.1)?
    };
    change(&pool, key, body.shell, move |transaction| {
        transaction.queue.submit(plan, body.snapshot, origin)
    })
    .await
}

/// Starts a study or a campaign. `think` gives its plan and its first move.
pub async fn begin(
    pool: &Arc<Pool>,
    caller: Caller,
    headers: &HeaderMap,
    (key, shell, folder): (Option<Hash>, Option<ShellEnv>, Option<String>),
    think: impl FnOnce(&mut dyn JobStorage, Timestamp) -> Result<(Plan, JobUpdate), Refusal>
    + Send
    + 'static,
) -> Reply<ChangeReply> {
    let _pinned = pool.long_pins.read().await;
    let work = move |pool: &Pool| {
        let mut storage = PoolStorage::new(pool, None);
        let (plan, first) = think(&mut storage, wall())?;
        storage.store(&first).map(|()| (plan, first))
    };
    let (plan, first) = pool.blocking(work).await?;
    let origin = origin(pool, caller, headers, folder, &plan)?;
    change(pool, key, shell, move |transaction| {
        transaction.queue.begin(plan, origin, first)
    })
    .await
}

pub async fn add(
    State(pool): Shared,
    Owned(job): Owned,
    Change { body, key }: Change<Submission>,
) -> Reply<ChangeReply> {
    let _pinned = pool.pins.read().await;
    let plan = stored_plan(&pool, &body).await?;
    let source = Source {
        folder: body.folder,
        git: body.git,
    };
    change(
        &pool,
        key,
        body.shell,
        on(job, move |queue, id| {
            queue.add(id, plan, body.snapshot, source)
        }),
    )
    .await
}

pub async fn retry(
    State(pool): Shared,
    Owned(job): Owned,
    Change { mut body, key }: Change<Retry>,
) -> Reply<ChangeReply> {
    if let Some(changed) = super::studies::retry(&pool, job, key, &body).await? {
        return Ok(Json(changed));
    }
    let _pinned = pool.pins.read().await;
    let snapshot = body.snapshot;
    pool.blocking(move |pool| check_snapshot(pool, snapshot))
        .await?;
    change(
        &pool,
        key,
        body.shell.take(),
        on(job, move |queue, id| queue.retry(id, body)),
    )
    .await
}

pub async fn cancel(
    State(pool): Shared,
    Owned(job): Owned,
    Change { body, key }: Change<Cancel>,
) -> Reply<ChangeReply> {
    change(
        &pool,
        key,
        None,
        on(job, move |queue, id| queue.cancel(id, body.unit)),
    )
    .await
}

pub async fn hold(
    State(pool): Shared,
    Owned(job): Owned,
    Change { key, .. }: Change<NoBody>,
) -> Reply<ChangeReply> {
    change(&pool, key, None, on(job, move |queue, id| queue.hold(id))).await
}

pub async fn resume(
    State(pool): Shared,
    Owned(job): Owned,
    Change { body, key }: Change<Option<Resume>>,
) -> Reply<ChangeReply> {
    let has_shell = pool
        .blocking(move |pool| pool.store.read(|reader| reader.shell(job)))
        .await?
        .is_some();
    let shell = body.and_then(|body| body.shell).filter(|_| !has_shell);
    change(
        &pool,
        key,
        shell,
        on(job, move |queue, id| queue.resume(id)),
    )
    .await
}

pub async fn answer(
    State(pool): Shared,
    Extension(caller): Extension<Caller>,
    Owned(job): Owned,
    Named { unit, .. }: Named,
    Change { body, key }: Change<Response>,
) -> Reply<ChangeReply> {
    change(
        &pool,
        key,
        None,
        on(job, move |queue, id| {
            queue.answer(id, &unit, body, caller.name)
        }),
    )
    .await
}

pub async fn groups(State(pool): Shared) -> Reply<Vec<GroupRow>> {
    let shared = pool.clone();
    let list = move |transaction: &mut Transaction| {
        let row = |(group, jobs): (&String, &std::collections::BTreeMap<JobId, bool>)| {
            let mut counts = Counts::default();
            let mut moves = false;
            for status in jobs
                .keys()
                .filter_map(|&id| status_of(&shared, transaction, id).ok())
            {
                let own = status.groups.get(group).copied().unwrap_or_default();
                moves |= status.state == JobState::Running && own.pending + own.running > 0;
                counts += own;
            }
            let state = match counts.are_all_done() {
                true => GroupState::Ready,
                false if moves && counts.failed + counts.blocked == 0 => GroupState::Active,
                false => GroupState::Blocked,
            };
            GroupRow {
                group: group.clone(),
                state,
                counts,
                jobs: jobs.keys().copied().collect(),
            }
        };
        Ok(transaction
            .queue
            .state()
            .pool
            .groups
            .iter()
            .map(row)
            .collect())
    };
    Ok(Json(pool.decide(list).await?))
}
