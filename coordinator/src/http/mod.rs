//! The HTTP API. Every route but `/healthz` wants the pool's token.

mod blobs;
mod jobs;
mod ledger;
mod logs;
mod reply;
mod units;
mod workers;

use std::sync::Arc;

use axum::Router;
use axum::extract::{DefaultBodyLimit, Request, State};
use axum::http::{StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::serve::ListenerExt;
use muster_proto::{Code, Refusal};
use subtle::ConstantTimeEq;
use tokio::net::TcpListener;

use crate::pool::Pool;
use reply::Refused;

/// A body that is read whole. A single blob is streamed, and has no limit.
const BODY_BYTES: usize = 32 << 20;

type Shared = State<Arc<Pool>>;

pub async fn serve(pool: Arc<Pool>, listener: TcpListener) {
    let api = Router::new()
        .route("/pool", get(workers::pool))
        .route("/stop", post(workers::stop))
        .route("/workers", get(workers::list))
        .route("/workers/{name}/drain", post(workers::drain))
        .route("/workers/{name}/undrain", post(workers::undrain))
        .route("/jobs", get(jobs::list).post(jobs::submit))
        .route("/jobs/{job}", get(jobs::status))
        .route("/jobs/{job}/outline", get(jobs::outline))
        .route("/jobs/{job}/add", post(jobs::add))
        .route("/jobs/{job}/retry", post(jobs::retry))
        .route("/jobs/{job}/cancel", post(jobs::cancel))
        .route("/jobs/{job}/hold", post(jobs::hold))
        .route("/jobs/{job}/resume", post(jobs::resume))
        .route("/jobs/{job}/units", get(units::list))
        .route("/jobs/{job}/receipts", get(units::receipts))
        .route("/jobs/{job}/units/{unit}/why", get(units::why))
        .route("/jobs/{job}/units/{unit}/receipt", get(units::receipt))
        .route("/jobs/{job}/units/{unit}/recipe", get(units::recipe))
        .route("/jobs/{job}/units/{unit}/log", get(logs::part))
        .route("/blobs", post(blobs::put_pack))
        .route("/blobs/missing", post(blobs::missing))
        .route("/blobs/{hash}", get(blobs::get).put(blobs::put))
        .route("/events", get(ledger::events))
        .route("/ledger", get(ledger::export))
        .route("/audit", get(ledger::audit))
        .route("/gc", post(ledger::collect));
    let app = Router::new()
        .nest("/api/v1", api)
        .fallback(async || Refused(Refusal::not_found("there is no such route", "the API is under /api/v1")))
        .layer(DefaultBodyLimit::max(BODY_BYTES))
        .layer(middleware::from_fn_with_state(pool.clone(), authorise))
        .route("/healthz", get(async || "ok\n"))
        .with_state(pool);
    let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
    if let Err(error) = axum::serve(listener, app).await {
        tracing::error!("the HTTP API has stopped: {error}");
    }
}

async fn authorise(State(pool): Shared, request: Request, next: Next) -> Response {
    let given = request
        .headers()
        .get(header::AUTHORIZATION)
        .and_then(|value| value.as_bytes().strip_prefix(b"Bearer "));
    if !given.is_some_and(|given| given.ct_eq(pool.token.as_bytes()).into()) {
        let message = if given.is_some() { "this is not the pool's token" } else { "the pool wants a token" };
        let remedy = "set MUSTER_TOKEN to what the file `pool/token` in the coordinator's home holds";
        let refused = Refused(Refusal::new(Code::NotAllowed, message, remedy));
        return (StatusCode::UNAUTHORIZED, [(header::WWW_AUTHENTICATE, "Bearer")], refused).into_response();
    }
    pool.note_request();
    next.run(request).await
}
