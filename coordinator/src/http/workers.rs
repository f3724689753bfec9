//! The routes that describe and stop the pool, and that list, drain and forget its workers.

use axum::extract::{Path, State};
use axum::{Extension, Json};
use muster_engine::decider::commands::{
    ForgetWorker, GetEarlierReply, GetForgettableWorker, ListWorkers, Once, SetDrain,
};
use muster_proto::access::Caller;
use muster_proto::api::{Drain, Forget, Forgotten, PoolInfo, WorkerRow};
use muster_proto::{Code, Refusal, WorkerName, text};

use super::access::Admin;
use super::extract::ChangeRequest;
use super::reply::{Reply, Shared, ask};
use super::strict::NoBody;
use crate::evidence::{self, OnlyCopies};
use crate::pool::Pool;

/// Describes the pool, and says whom the caller's token stands for.
pub async fn pool(State(pool): Shared, Extension(caller): Extension<Caller>) -> Json<PoolInfo> {
    let version = env!("CARGO_PKG_VERSION").to_owned();
    Json(PoolInfo {
        version,
        key: pool.key,
        head: pool.head(),
        local: pool.is_local,
        pid: std::process::id(),
        restored: *pool.signals.restored.borrow(),
        caller,
        features: muster_proto::features::of_coordinator(),
    })
}

/// Stops the local pool.
pub async fn stop(State(pool): Shared, _: Admin, _: ChangeRequest<NoBody>) -> Reply<()> {
    if !pool.is_local {
        let remedy = format!(
            "end its `muster coordinator` (process {}) with Ctrl-C or `kill`",
            std::process::id()
        );
        return Err(Refusal::new(
            Code::NotAllowed,
            "this is a cluster's coordinator, not the local pool",
            remedy,
        )
        .into());
    }
    pool.stop.notify_one();
    Ok(Json(()))
}

/// Lists every worker that has joined, and has not been forgotten.
pub async fn list(State(pool): Shared) -> Reply<Vec<WorkerRow>> {
    ask(&pool, ListWorkers).await
}

/// Keeps a worker from taking new units.
pub async fn drain(
    State(pool): Shared,
    _: Admin,
    Path(worker): Path<String>,
    ChangeRequest { body, key }: ChangeRequest<Drain>,
) -> Reply<Option<WorkerRow>> {
    let change = SetDrain {
        worker,
        drain: Some(body.now),
    };
    ask(&pool, Once { key, change }).await
}

/// Lets a worker take units again.
pub async fn undrain(
    State(pool): Shared,
    _: Admin,
    Path(worker): Path<String>,
    ChangeRequest { key, .. }: ChangeRequest<NoBody>,
) -> Reply<Option<WorkerRow>> {
    let change = SetDrain {
        worker,
        drain: None,
    };
    ask(&pool, Once { key, change }).await
}

/// Removes a worker that is gone from the list of workers.
pub async fn forget(
    State(pool): Shared,
    _: Admin,
    Path(name): Path<String>,
    ChangeRequest { body, key }: ChangeRequest<Forget>,
) -> Reply<Forgotten> {
    if let Some(key) = key
        && let Some(earlier) = pool.decider.ask(GetEarlierReply::new(key)).await?
    {
        return Ok(Json(earlier));
    }
    let worker = pool.decider.ask(GetForgettableWorker(name)).await?;
    let holder = worker.clone();
    let inspect = move |pool: &Pool| {
        let broker = pool.settings.broker.as_ref();
        let is_invited = broker.is_some_and(|broker| broker.invited().contains(&holder));
        Ok((evidence::only_copies(pool, &holder)?, is_invited))
    };
    let (copies, is_invited) = pool.blocking(inspect).await?;
    if copies.files > 0 && !body.force {
        return Err(would_lose(&worker, &copies).into());
    }
    let note = is_invited.then(|| {
        format!("its invite still admits it; `muster invite {worker} --revoke` ends that")
    });
    let change = ForgetWorker(Forgotten {
        worker,
        bulky_files: copies.files,
        notes: note.into_iter().collect(),
    });
    ask(&pool, Once { key, change }).await
}

/// Counts the bulky files that would be lost with a worker.
pub async fn only_copies(
    State(pool): Shared,
    _: Admin,
    Path(name): Path<String>,
) -> Reply<serde_json::Value> {
    let worker: WorkerName = name
        .parse()
        .map_err(|error: String| Refusal::bad_input(error, "`muster workers` lists the names"))?;
    let OnlyCopies { files, bytes, jobs } = pool
        .blocking(move |pool| evidence::only_copies(pool, &worker))
        .await?;
    Ok(Json(
        serde_json::json!({"files": files, "bytes": bytes, "jobs": jobs}),
    ))
}

fn would_lose(worker: &WorkerName, copies: &OnlyCopies) -> Refusal {
    Refusal::wrong_state(
        format!(
            "{worker} has the only copy of {} ({}) of {}",
            text::count(copies.files, "bulky file"),
            text::bytes(copies.bytes),
            text::some_of(copies.jobs.iter().map(ToString::to_string), 8)
        ),
        "start it again and run `muster get JOB`, which brings them to the pool; or give them up with --force",
    )
}
