//! The routes that describe and stop the pool, and that list and drain its workers.

use axum::extract::{Path, State};
use axum::{Extension, Json};
use muster_engine::decider::commands::{ListWorkers, Once, SetDrain};
use muster_proto::access::Caller;
use muster_proto::api::{Drain, PoolInfo, WorkerRow};
use muster_proto::{Code, Refusal};

use super::access::Admin;
use super::extract::ChangeRequest;
use super::reply::{Reply, Shared, ask};
use super::strict::NoBody;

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

/// Lists every worker that has ever joined.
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
