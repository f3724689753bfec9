//! The routes that list jobs and show one.

use axum::Json;
use axum::extract::State;
use muster_engine::decider::commands::{
    GetGraph, GetOutlines, GetProgress, GetStatus, ListGroups, ListJobs,
};
use muster_proto::api::JobStatus;
use muster_proto::attention::GroupRow;
use muster_proto::plan::Outline;
use muster_proto::views::{Node, Progress};
use serde::Deserialize;

use super::access::JobPath;
use super::extract::{After, QueryOf, wait_deadline};
use super::reply::{Reply, Shared, ask};

/// How many of the newest jobs are listed by default.
const NEWEST_JOBS: u64 = 20;

/// The query of the list of jobs.
#[derive(Deserialize)]
pub struct ListQuery {
    /// How many of the newest jobs to list, beside all that are live.
    limit: Option<u64>,
}

/// Lists the newest jobs, and all that are live.
pub async fn list(
    State(pool): Shared,
    QueryOf(query): QueryOf<ListQuery>,
) -> Reply<Vec<JobStatus>> {
    let newest = query.limit.unwrap_or(NEWEST_JOBS);
    ask(&pool, ListJobs { newest }).await
}

/// The query of a job's status.
#[derive(Deserialize)]
pub struct StatusQuery {
    /// How long to wait for the job to come to rest.
    #[serde(default)]
    wait_ms: u64,
}

/// Answers with a job's status, once it is at rest or the wait is over.
pub async fn status(
    State(pool): Shared,
    JobPath { job, .. }: JobPath,
    QueryOf(query): QueryOf<StatusQuery>,
) -> Reply<JobStatus> {
    let deadline = wait_deadline(query.wait_ms);
    let mut job_stopped = pool.signals.job_stopped.subscribe();
    loop {
        let status = pool.decider.ask(GetStatus(job)).await?;
        if status.at_rest() || deadline <= tokio::time::Instant::now() {
            return Ok(Json(status));
        }
        tokio::time::timeout_at(deadline, job_stopped.changed())
            .await
            .ok();
    }
}

/// Answers with the outline of each of a job's units and matrices.
pub async fn outline(State(pool): Shared, JobPath { job, .. }: JobPath) -> Reply<Vec<Outline>> {
    ask(&pool, GetOutlines(job)).await
}

/// Answers with the graph of a job's units and matrices.
pub async fn graph(
    State(pool): Shared,
    JobPath { job, .. }: JobPath,
    QueryOf(query): QueryOf<After>,
) -> Reply<Vec<Node>> {
    let after = query.after as usize;
    ask(&pool, GetGraph { job, after }).await
}

/// Says how far a job's units have come.
pub async fn progress(State(pool): Shared, JobPath { job, .. }: JobPath) -> Reply<Progress> {
    ask(&pool, GetProgress(job)).await
}

/// Lists the groups of units, across all jobs.
pub async fn groups(State(pool): Shared) -> Reply<Vec<GroupRow>> {
    ask(&pool, ListGroups).await
}
