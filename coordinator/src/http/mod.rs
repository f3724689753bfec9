//! The HTTP API. Every route but `/healthz` wants a token.

mod access;
mod admin;
mod blobs;
mod campaigns;
mod connections;
pub mod dashboard;
mod jobs;
mod ledger;
mod logs;
mod reply;
mod series;
mod strict;
mod studies;
mod units;
mod views;
mod workers;

use std::sync::Arc;

use axum::Router;
use axum::extract::{DefaultBodyLimit, State};
use axum::middleware;
use axum::routing::{get, post};
use muster_proto::Refusal;
use tokio::net::TcpListener;
use tokio::runtime::Handle;
use tokio_rustls::TlsAcceptor;

use crate::pool::Pool;
use connections::{Connections, MOST_CONNECTIONS};
use reply::Refused;

/// A body that is read whole. A single blob is streamed, and has no limit.
const BODY_BYTES: usize = 32 << 20;

type Shared = State<Arc<Pool>>;

fn api() -> Router<Arc<Pool>> {
    Router::new()
        .route("/pool", get(workers::pool))
        .route("/stop", post(workers::stop))
        .route("/workers", get(workers::list))
        .route("/workers/{name}/drain", post(workers::drain))
        .route("/workers/{name}/undrain", post(workers::undrain))
        .route("/jobs", get(jobs::list).post(jobs::submit))
        .route("/jobs/{job}", get(jobs::status))
        .route("/jobs/{job}/outline", get(jobs::outline))
        .route("/jobs/{job}/graph", get(views::graph))
        .route("/jobs/{job}/progress", get(views::progress))
        .route("/jobs/{job}/attempts", get(views::attempts))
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
        .route("/jobs/{job}/units/{unit}/series", get(series::of_attempt))
        .route("/jobs/{job}/units/{unit}/answer", post(jobs::answer))
        .route("/groups", get(jobs::groups))
        .route("/studies", post(studies::start))
        .route("/jobs/{job}/study", get(studies::view).post(studies::verb))
        .route("/campaigns", post(campaigns::start))
        .route(
            "/jobs/{job}/campaign",
            get(campaigns::view).post(campaigns::request),
        )
        .route("/blobs", post(blobs::put_pack))
        .route("/blobs/missing", post(blobs::missing))
        .route("/blobs/{hash}", get(blobs::get).put(blobs::put))
        .route("/events", get(ledger::events))
        .route("/ledger", get(ledger::export))
        .route("/audit", get(ledger::audit))
        .route("/chain", get(ledger::check))
        .route("/gc", post(ledger::collect))
        .route("/tokens", get(admin::tokens).post(admin::create_token))
        .route("/tokens/{name}/revoke", post(admin::revoke_token))
        .route("/visit", get(admin::visit_token))
        .route("/invites", post(admin::invite))
        .route("/invites/revoke", post(admin::revoke_invite))
        .route("/backup", get(admin::backup))
}

/// The API, on a runtime of its own.
pub struct Server {
    runtime: Handle,
    connections: Connections,
    app: Router,
}

impl Server {
    /// Starts the runtime. It has a thread for each connection, so that a slow client holds up no other.
    pub fn start(pool: Arc<Pool>) -> std::io::Result<Server> {
        let runtime = crate::pool::runtimes::start("http", MOST_CONNECTIONS)?;
        Ok(Server {
            runtime,
            connections: Connections::within_file_limit(),
            app: app(pool),
        })
    }

    /// Serves the connections of `listener` from now on, over TLS if there is an acceptor.
    pub fn listen(&self, listener: TcpListener, tls: Option<TlsAcceptor>) -> std::io::Result<()> {
        // A socket belongs to the runtime in which it was made, so it is made again in this one.
        let _entered = self.runtime.enter();
        let listener = TcpListener::from_std(listener.into_std()?)?;
        self.runtime.spawn(
            self.connections
                .clone()
                .serve(listener, tls, self.app.clone()),
        );
        Ok(())
    }
}

fn app(pool: Arc<Pool>) -> Router {
    Router::new()
        .nest("/api/v1", api())
        .route("/", get(views::page))
        .route("/metrics", get(views::metrics))
        .fallback(async || {
            Refused(Refusal::not_found(
                "there is no such route",
                "the API is under /api/v1",
            ))
        })
        .layer(DefaultBodyLimit::max(BODY_BYTES))
        .layer(middleware::from_fn_with_state(pool.clone(), access::guard))
        .route("/healthz", get(health))
        .with_state(pool)
}

/// Whether the decider answers and the store works. It tells a stranger nothing else.
async fn health(State(pool): Shared) -> (axum::http::StatusCode, &'static str) {
    match pool.decide(|_| Ok(())).await {
        Ok(()) => (axum::http::StatusCode::OK, "ok\n"),
        Err(_) => (axum::http::StatusCode::SERVICE_UNAVAILABLE, "unavailable\n"),
    }
}
