//! The routes for the allocators that get workers from Slurm. They are for admins, since flags may hold credentials.

use axum::extract::{Path, State};
use axum::{Extension, Json};
use muster_proto::access::Caller;
use muster_proto::slurm::{AllocatorRow, Settings};

use super::access::Admin;
use super::extract::ChangeRequest;
use super::reply::{Reply, Shared};
use super::strict::NoBody;
use crate::decider::stopping;
use crate::tasks::slurm;

/// Lists the allocators.
pub async fn list(State(pool): Shared, _: Admin) -> Reply<Vec<AllocatorRow>> {
    Ok(Json(slurm::list(&pool).await?))
}

/// Adds an allocator, or changes one.
pub async fn add(
    State(pool): Shared,
    _: Admin,
    Extension(caller): Extension<Caller>,
    ChangeRequest { body, .. }: ChangeRequest<Settings>,
) -> Reply<AllocatorRow> {
    // A task of its own: were the user to hang up, the file and the memory must still agree.
    let adding = tokio::spawn(async move { slurm::add(&pool, body, caller.name).await });
    Ok(Json(adding.await.map_err(|_| stopping())??))
}

/// Removes an allocator, and cancels its jobs.
pub async fn remove(
    State(pool): Shared,
    _: Admin,
    Path(name): Path<String>,
    _: ChangeRequest<NoBody>,
) -> Reply<AllocatorRow> {
    let removing = tokio::spawn(async move { slurm::remove(&pool, &name).await });
    Ok(Json(removing.await.map_err(|_| stopping())??))
}
