//! The routes for monitoring: Prometheus's metrics and the health check.

use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use muster_engine::decider::commands::{CheckHealth, GetCensus};
use muster_proto::Refusal;

use super::reply::{Refused, Shared};

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// Answers with the pool's metrics, in the OpenMetrics format.
pub async fn metrics(State(pool): Shared) -> Result<Response, Refused> {
    let census = pool.decider.ask(GetCensus).await?;
    let warnings = pool.warnings().await?;
    let registry = pool.signals.meters.gather(&census, &warnings);
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &registry)
        .map_err(|error| Refusal::unavailable(error.to_string(), "try again"))?;
    Ok(([(header::CONTENT_TYPE, OPEN_METRICS)], text).into_response())
}

/// Says whether the decider answers and the store works. It tells a stranger nothing else.
pub async fn health(State(pool): Shared) -> (StatusCode, &'static str) {
    match pool.decider.ask(CheckHealth).await {
        Ok(()) => (StatusCode::OK, "ok\n"),
        Err(_) => (StatusCode::SERVICE_UNAVAILABLE, "unavailable\n"),
    }
}
