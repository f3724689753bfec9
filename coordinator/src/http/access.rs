//! Checks each request's token, and whether its caller may change the job that it names.
//!
//! A token travels only in the `Authorization` header, never in a cookie, so a browser does not add
//! it to another site's requests. Those are refused all the same.

use std::collections::HashMap;
use std::sync::Arc;

use axum::extract::{FromRequestParts, Path, Request, State};
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{Html, IntoResponse, Response};
use muster_engine::decider::commands::{GetLastJob, GetOwner};
use muster_proto::access::{Caller, Role};
use muster_proto::{Code, Hash, JobId, Refusal, text};
use serde::Deserialize;
use subtle::ConstantTimeEq;

use super::extract::{QueryOf, caller_of, unreadable};
use super::reply::{Refused, Shared};
use super::{dashboard, strict};
use crate::decider::wall_clock;
use crate::pool::{Pool, SharedName};

/// Whether a browser has sent the request for another site's page.
fn is_foreign(headers: &HeaderMap) -> bool {
    let text = |name: &str| {
        headers
            .get(name)
            .map(|value| value.to_str().unwrap_or_default())
    };
    // A browser's own word holds also behind a proxy that changes `Host`.
    match (text("sec-fetch-site"), text("origin")) {
        (Some(site), _) => !matches!(site, "same-origin" | "none"),
        (None, Some(origin)) => origin
            .split_once("://")
            .map(|(_, host)| host)
            .is_none_or(|it| Some(it) != text("host")),
        (None, None) => false,
    }
}

/// Returns whom a token stands for, or says why it is not accepted.
fn identify(pool: &Pool, given: Option<&[u8]>, path: &str) -> Result<Caller, String> {
    let given = given.ok_or("the pool wants a token")?;
    let is = |token: &String| bool::from(given.ct_eq(token.as_bytes()));
    if is(&pool.token) || is(&pool.visit_token) {
        return Ok(Caller::admin());
    }
    if path == "/metrics" && pool.settings.metrics_token.as_ref().is_some_and(is) {
        return Ok(Caller {
            name: "metrics".to_owned(),
            role: Role::ReadOnly,
        });
    }
    let token = pool.signals.tokens.borrow().get(&Hash::of(given)).cloned();
    let token = token.ok_or("the pool does not know this token, or it was revoked")?;
    match token.expires {
        Some(at) if token.has_expired(wall_clock()) => Err(format!(
            "the token `{}` expired at {}",
            token.name,
            text::utc(at)
        )),
        _ => Ok(Caller {
            name: token.name,
            role: token.role,
        }),
    }
}

/// Answers a request whose token is not accepted. A browser gets the page, which asks for one.
fn unauthorized(message: String, is_page: bool) -> Response {
    let remedy = "ask an admin for a token, and set MUSTER_TOKEN to it; an admin makes one with `muster token create NAME`";
    let body = if is_page {
        Html(dashboard::page(None)).into_response()
    } else {
        Refused(Refusal::new(Code::NotAllowed, message, remedy)).into_response()
    };
    let headers = [(header::WWW_AUTHENTICATE, "Bearer")];
    (StatusCode::UNAUTHORIZED, headers, body).into_response()
}

/// Stands before every route that needs a token.
pub async fn guard(State(pool): Shared, request: Request, next: Next) -> Response {
    let mut response = admit(&pool, request, next).await.into_response();
    for (name, value) in [
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::X_FRAME_OPTIONS, "DENY"),
        (header::CACHE_CONTROL, "no-store"),
    ] {
        response
            .headers_mut()
            .insert(name, HeaderValue::from_static(value));
    }
    response
}

async fn admit(pool: &Pool, mut request: Request, next: Next) -> Result<Response, Refused> {
    let only_reads = matches!(*request.method(), Method::GET | Method::HEAD);
    // A link from elsewhere may lead to the page, which holds no data.
    let is_page = only_reads && request.uri().path() == "/";
    if !is_page && is_foreign(request.headers()) {
        let remedy = "use the pool's own dashboard, or call the API from outside a browser";
        return Err(Refusal::new(
            Code::NotAllowed,
            "this request comes from another site's page",
            remedy,
        )
        .into());
    }
    let given = request
        .headers()
        .get(header::AUTHORIZATION)
        .and_then(|it| it.as_bytes().strip_prefix(b"Bearer "));
    let caller = match identify(pool, given, request.uri().path()) {
        Ok(caller) => caller,
        Err(message) => return Ok(unauthorized(message, is_page)),
    };
    if !only_reads {
        // That route is a POST only because its list of hashes is too long for a URL.
        if request.uri().path() != "/api/v1/blobs/read" {
            caller.must_be(Role::Member, "change anything")?;
        }
        strict::refuse_query(request.uri())?;
    }
    pool.note_request();
    request.extensions_mut().insert(caller);
    Ok(next.run(request).await)
}

/// Refuses any caller but an admin.
pub struct Admin;

impl<S: Sync> FromRequestParts<S> for Admin {
    type Rejection = Refused;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Refused> {
        Ok(caller_of(parts)
            .must_be(Role::Admin, "manage the pool")
            .map(|()| Admin)?)
    }
}

/// The id that `name` stands for: `j3`, `3`, `last`, or else a job's name.
pub async fn job_id(
    pool: &Arc<Pool>,
    caller: &Caller,
    name: String,
    shared: SharedName,
) -> Result<JobId, Refusal> {
    if name == "last" {
        return pool.decider.ask(GetLastJob(caller.clone())).await;
    }
    match name.parse() {
        Ok(id) => Ok(id),
        Err(_) => {
            pool.blocking(move |pool| pool.job_named(&name, shared))
                .await
        }
    }
}

/// The query with which a client that reads a job says that it is about to change it.
#[derive(Deserialize)]
struct UniqueQuery {
    #[serde(default)]
    unique: bool,
}

/// The job in a route, and the unit if it has one.
pub struct JobPath {
    /// The job.
    pub job: JobId,
    /// The name of the unit, or nothing.
    pub unit: String,
}

impl FromRequestParts<Arc<Pool>> for JobPath {
    type Rejection = Refused;

    async fn from_request_parts(parts: &mut Parts, pool: &Arc<Pool>) -> Result<Self, Refused> {
        let Path(mut names) = Path::<HashMap<String, String>>::from_request_parts(parts, pool)
            .await
            .map_err(unreadable)?;
        let job = names.remove("job").unwrap_or_default();
        let unit = names.remove("unit").unwrap_or_default();
        let QueryOf(UniqueQuery { unique }) = QueryOf::from_request_parts(parts, pool).await?;
        let shared = if parts.method.is_safe() && !unique {
            SharedName::Newest
        } else {
            SharedName::Refused
        };
        Ok(JobPath {
            job: job_id(pool, caller_of(parts), job, shared).await?,
            unit,
        })
    }
}

/// The job in a route, if the caller may change it.
pub struct OwnedJob(pub JobId);

impl FromRequestParts<Arc<Pool>> for OwnedJob {
    type Rejection = Refused;

    async fn from_request_parts(parts: &mut Parts, pool: &Arc<Pool>) -> Result<Self, Refused> {
        let JobPath { job, .. } = JobPath::from_request_parts(parts, pool).await?;
        Ok(must_own(pool, caller_of(parts).clone(), job)
            .await
            .map(|()| OwnedJob(job))?)
    }
}

/// Refuses a caller who may not change the job. A job's owner never changes, so this need not be part of the change itself.
pub async fn must_own(pool: &Pool, caller: Caller, job: JobId) -> Result<(), Refusal> {
    caller.must_own(job, &pool.decider.ask(GetOwner(job)).await?)
}
