//! The routes that say what takes the space on the pool's disks, and what its operator should attend to.

use axum::Json;
use axum::extract::State;
use muster_proto::api::{DiskReport, Warning};

use super::reply::{Reply, Shared};
use crate::backup;
use crate::evidence;

/// Measures the homes of the coordinator and of the workers, and each job's files.
pub async fn report(State(pool): Shared) -> Reply<DiskReport> {
    let mut report = evidence::measure_disks(&pool).await?;
    report.backups = pool.blocking(|pool| Ok(backup::kept(pool))).await?;
    Ok(Json(report))
}

/// Lists the warnings that hold now.
pub async fn warnings(State(pool): Shared) -> Reply<Vec<Warning>> {
    Ok(Json(pool.warnings().await?))
}
