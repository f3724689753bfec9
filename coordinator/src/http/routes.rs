//! Every route of the API, with the function that answers it. docs/http.md describes them.

use std::sync::Arc;

use axum::extract::DefaultBodyLimit;
use axum::response::Html;
use axum::routing::{get, post};
use axum::{Router, middleware};
use muster_proto::Refusal;

use super::extract::BODY_BYTES;
use super::reply::Refused;
use super::{
    access, admin, attempts, blobs, campaigns, channels, dashboard, data_sets, disk, job_changes,
    jobs, ledger, logs, monitoring, quotas, running, search, secrets, series, slurm, studies,
    submissions, units, usage, workers,
};
use crate::pool::Pool;

/// Returns all routes, behind the check of tokens.
pub fn app(pool: Arc<Pool>) -> Router {
    Router::new()
        .nest("/api/v1", api())
        .route("/", get(async || Html(dashboard::page(None))))
        .route("/metrics", get(monitoring::metrics))
        .fallback(async || {
            Refused(Refusal::not_found(
                "there is no such route",
                "the API is under /api/v1",
            ))
        })
        .layer(DefaultBodyLimit::max(BODY_BYTES))
        .layer(middleware::from_fn_with_state(pool.clone(), access::guard))
        .route("/healthz", get(monitoring::health))
        .with_state(pool)
}

fn api() -> Router<Arc<Pool>> {
    Router::new()
        .route("/pool", get(workers::pool))
        .route("/stop", post(workers::stop))
        .route("/workers", get(workers::list))
        .route("/workers/{name}/drain", post(workers::drain))
        .route("/workers/{name}/undrain", post(workers::undrain))
        .route("/workers/{name}/forget", post(workers::forget))
        .route("/workers/{name}/only-copies", get(workers::only_copies))
        .route("/jobs", get(jobs::list).post(submissions::submit))
        .route("/jobs/{job}", get(jobs::status))
        .route("/jobs/{job}/outline", get(jobs::outline))
        .route("/jobs/{job}/graph", get(jobs::graph))
        .route("/jobs/{job}/progress", get(jobs::progress))
        .route("/jobs/{job}/running", get(running::list))
        .route("/jobs/{job}/attempts", get(attempts::list))
        .route("/jobs/{job}/add", post(submissions::add))
        .route("/jobs/{job}/extend", post(job_changes::extend))
        .route("/jobs/{job}/retry", post(job_changes::retry))
        .route("/jobs/{job}/cancel", post(job_changes::cancel))
        .route("/jobs/{job}/hold", post(job_changes::hold))
        .route("/jobs/{job}/resume", post(job_changes::resume))
        .route("/jobs/{job}/units", get(units::list))
        .route("/jobs/{job}/receipts", get(units::receipts))
        .route("/jobs/{job}/units/{unit}/why", get(units::why))
        .route("/jobs/{job}/units/{unit}/receipt", get(units::receipt))
        .route("/jobs/{job}/units/{unit}/recipe", get(units::recipe))
        .route("/jobs/{job}/units/{unit}/outline", get(units::outline))
        .route("/jobs/{job}/units/{unit}/log", get(logs::part))
        .route("/jobs/{job}/units/{unit}/series", get(series::of_attempt))
        .route("/jobs/{job}/units/{unit}/answer", post(job_changes::answer))
        .route("/jobs/{job}/units/{unit}/channel", post(channels::call))
        .route(
            "/jobs/{job}/units/{unit}/channel/{node}",
            post(channels::call),
        )
        .route("/search/jobs", get(search::jobs))
        .route("/search/files", get(search::files))
        .route("/usage", get(usage::report))
        .route("/activity", get(usage::activity))
        .route("/quotas", get(quotas::list).post(quotas::set))
        .route("/quotas/remove", post(quotas::remove))
        .route("/data", get(data_sets::list).post(data_sets::add))
        .route("/data/{name}/remove", post(data_sets::remove))
        .route("/slurm", get(slurm::list).post(slurm::add))
        .route("/slurm/{name}/remove", post(slurm::remove))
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
        .route("/blobs/read", post(blobs::get_pack))
        .route("/blobs/{hash}", get(blobs::get).put(blobs::put))
        .route("/blobs/{hash}/upload", post(blobs::next_step))
        .route("/events", get(ledger::events))
        .route("/ledger", get(ledger::export))
        .route("/audit", get(ledger::audit))
        .route("/chain", get(ledger::check))
        .route("/gc", post(ledger::collect))
        .route("/disk", get(disk::report))
        .route("/warnings", get(disk::warnings))
        .route("/tokens", get(admin::tokens).post(admin::create_token))
        .route("/tokens/{name}/revoke", post(admin::revoke_token))
        .route("/secrets", get(secrets::list).post(secrets::set))
        .route("/secrets/{name}/remove", post(secrets::remove))
        .route("/visit", get(admin::visit_token))
        .route("/invites", get(admin::invites).post(admin::invite))
        .route("/invites/revoke", post(admin::revoke_invite))
        .route("/backup", get(admin::backup))
}
