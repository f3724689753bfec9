//! The pool and its workers.

use axum::extract::{Path, State};
use axum::{Extension, Json};
use muster_proto::access::Caller;
use muster_proto::api::{Drain, PoolInfo, WorkerRow};
use muster_proto::{Code, Hash, Refusal};

use super::Shared;
use super::access::Admin;
use super::reply::{Change, Reply};
use super::strict::NoBody;
use crate::decider::Transaction;
use crate::pool::Pool;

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

pub async fn stop(State(pool): Shared, _: Admin, _: Change<NoBody>) -> Reply<()> {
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

pub async fn list(State(pool): Shared) -> Reply<Vec<WorkerRow>> {
    Ok(Json(
        pool.decide(|transaction| Ok(transaction.queue.workers()))
            .await?,
    ))
}

async fn set_drain(
    pool: &Pool,
    name: String,
    key: Option<Hash>,
    drain: Option<bool>,
) -> Reply<Option<WorkerRow>> {
    let change = move |transaction: &mut Transaction| {
        transaction.queue.drain(&name, drain)?;
        Ok(transaction
            .queue
            .workers()
            .into_iter()
            .find(|row| row.name.as_str() == name))
    };
    Ok(Json(
        pool.decide(move |transaction| transaction.once(key, change))
            .await?,
    ))
}

pub async fn drain(
    State(pool): Shared,
    _: Admin,
    Path(name): Path<String>,
    change: Change<Drain>,
) -> Reply<Option<WorkerRow>> {
    set_drain(&pool, name, change.key, Some(change.body.now)).await
}

pub async fn undrain(
    State(pool): Shared,
    _: Admin,
    Path(name): Path<String>,
    change: Change<NoBody>,
) -> Reply<Option<WorkerRow>> {
    set_drain(&pool, name, change.key, None).await
}
