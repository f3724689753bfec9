//! The routes that say who has used the pool, and who uses it now.

use axum::Json;
use axum::extract::State;
use muster_engine::decider::commands::GetActivity;
use muster_proto::api::{Activity, UsageGrouping, UsageReport};
use muster_proto::{Refusal, Timestamp, text};
use serde::Deserialize;

use super::extract::QueryOf;
use super::reply::{Reply, Shared, ask};

/// The query of a usage report.
#[derive(Deserialize)]
pub struct UsageQuery {
    /// A span before now, or a time.
    since: Option<String>,
    by: Option<UsageGrouping>,
}

/// Reports what has been used: by default in the last week, by owner.
pub async fn report(
    State(pool): Shared,
    QueryOf(query): QueryOf<UsageQuery>,
) -> Reply<UsageReport> {
    let since = window_start(query.since.as_deref().unwrap_or("7d"))?;
    let by = query.by.unwrap_or(UsageGrouping::Owner);
    Ok(Json(pool.usage(since, by).await?))
}

fn window_start(since: &str) -> Result<Timestamp, Refusal> {
    let now = Timestamp::now();
    let start = match text::parse_duration(since) {
        Ok(millis) => Timestamp::from_millisecond((now.as_millisecond() - millis as i64).max(0)),
        Err(_) => since.parse(),
    };
    let problem = match start {
        Ok(start) if start <= now => return Ok(start),
        Ok(_) => "is in the future, by the coordinator's clock",
        Err(_) => "is neither a span nor a time",
    };
    Err(Refusal::bad_input(
        format!("`{}` {problem}", text::clip(since, 100)),
        "give a span such as 12h or 7d, or a past time such as 2025-03-01T00:00:00Z",
    ))
}

/// Lists every GPU with its holders, and the queue.
pub async fn activity(State(pool): Shared) -> Reply<Activity> {
    ask(&pool, GetActivity).await
}
