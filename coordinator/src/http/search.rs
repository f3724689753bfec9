//! The routes that search the whole pool: for jobs, and for the attempts that made a file.

use axum::Json;
use axum::extract::State;
use muster_engine::decider::commands::GetStatuses;
use muster_proto::api::{FileMakers, JobStatus};
use muster_proto::{Hash, JobId, Timestamp};
use serde::Deserialize;

use super::extract::QueryOf;
use super::reply::{Reply, Shared};
use crate::evidence;
use crate::pool::{CatalogueEntry, Pool};

/// How many jobs are listed by default.
const JOBS_LISTED: usize = 50;
/// The statuses that the decider is asked for at a time. A heartbeat may have to wait for that.
const STATUSES_AT_ONCE: usize = 200;

/// The query of a search for jobs. A job must meet every condition that is given.
#[derive(Deserialize)]
pub struct JobQuery {
    /// Words that its name has, in any case and order, or else its id.
    #[serde(default)]
    text: String,
    owner: Option<String>,
    since: Option<Timestamp>,
    limit: Option<usize>,
}

impl JobQuery {
    fn matches(&self, entry: &CatalogueEntry) -> bool {
        let name = entry.name.to_lowercase();
        let text = self.text.to_lowercase();
        let has_text = text.split_whitespace().all(|word| name.contains(word))
            || text == entry.job.to_string();
        has_text
            && self.owner.as_ref().is_none_or(|it| *it == entry.owner)
            && self.since.is_none_or(|since| since <= entry.submitted)
    }
}

/// Lists the jobs that meet the query, newest first.
pub async fn jobs(State(pool): Shared, QueryOf(query): QueryOf<JobQuery>) -> Reply<Vec<JobStatus>> {
    let search = move |pool: &Pool| {
        pool.search_jobs(|entries| {
            let found = entries.iter().rev().filter(|entry| query.matches(entry));
            let listed = found.take(query.limit.unwrap_or(JOBS_LISTED));
            listed.map(|entry| entry.job).collect::<Vec<JobId>>()
        })
    };
    let mut statuses = Vec::new();
    for jobs in pool.blocking(search).await?.chunks(STATUSES_AT_ONCE) {
        statuses.extend(pool.decider.ask(GetStatuses(jobs.to_vec())).await?);
    }
    Ok(Json(statuses))
}

/// The query of a search for a file.
#[derive(Deserialize)]
pub struct FileQuery {
    sha256: Hash,
}

/// Lists the attempts that made a file with this content.
pub async fn files(State(pool): Shared, QueryOf(query): QueryOf<FileQuery>) -> Reply<FileMakers> {
    let search = move |pool: &Pool| evidence::find_makers(pool, query.sha256);
    Ok(Json(pool.blocking(search).await?))
}
