//! Who is asking, and about which job.
//!
//! A token travels only in the `Authorization` header, never in a cookie, so a browser does not add
//! it to another site's requests. Those are refused all the same.

use std::collections::HashMap;
use std::sync::Arc;

use axum::extract::{FromRequestParts, Path, Request, State};
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use muster_proto::access::{Caller, Role};
use muster_proto::{Code, Hash, JobId, Refusal};
use subtle::ConstantTimeEq;

use super::Shared;
use super::reply::{Refused, unreadable};
use crate::pool::Pool;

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

fn identify(pool: &Pool, given: &[u8], path: &str) -> Option<Caller> {
    let is = |token: &String| bool::from(given.ct_eq(token.as_bytes()));
    if is(&pool.token) || is(&pool.visit_token) {
        return Some(Caller::admin());
    }
    if path == "/metrics" && pool.settings.metrics_token.as_ref().is_some_and(is) {
        return Some(Caller {
            name: "metrics".to_owned(),
            role: Role::ReadOnly,
        });
    }
    pool.signals.callers.borrow().get(&Hash::of(given)).cloned()
}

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
    let Some(caller) = given.and_then(|given| identify(pool, given, request.uri().path())) else {
        let message = if given.is_some() {
            "the pool does not know this token, or it was revoked"
        } else {
            "the pool wants a token"
        };
        let remedy = "set MUSTER_TOKEN to one that `muster token create NAME` makes on the coordinator's machine";
        let body = match is_page {
            true => super::views::page().await.into_response(),
            false => Refused(Refusal::new(Code::NotAllowed, message, remedy)).into_response(),
        };
        return Ok((
            StatusCode::UNAUTHORIZED,
            [(header::WWW_AUTHENTICATE, "Bearer")],
            body,
        )
            .into_response());
    };
    if !only_reads {
        caller.must_be(Role::Member, "change anything")?;
        super::strict::refuse_query(request.uri())?;
    }
    pool.note_request();
    request.extensions_mut().insert(caller);
    Ok(next.run(request).await)
}

pub fn caller_of(parts: &Parts) -> &Caller {
    parts
        .extensions
        .get()
        .expect("`guard` stands before every route that asks")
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

/// The id that `name` stands for: `j3`, `3` or `last`.
pub async fn job_id(pool: &Pool, caller: &Caller, name: &str) -> Result<JobId, Refusal> {
    if name == "last" {
        let caller = caller.clone();
        return pool
            .decide(move |transaction| transaction.queue.last(&caller))
            .await;
    }
    name.parse().map_err(|why| {
        Refusal::bad_input(why, "`muster status` lists the jobs; `last` is your newest")
    })
}

/// The job in a route, and the unit if it has one.
pub struct Named {
    pub job: JobId,
    pub unit: String,
}

impl FromRequestParts<Arc<Pool>> for Named {
    type Rejection = Refused;

    async fn from_request_parts(parts: &mut Parts, pool: &Arc<Pool>) -> Result<Self, Refused> {
        let Path(mut names) = Path::<HashMap<String, String>>::from_request_parts(parts, pool)
            .await
            .map_err(unreadable)?;
        let [job, unit] = ["job", "unit"].map(|key| names.remove(key).unwrap_or_default());
        Ok(Named {
            job: job_id(pool, caller_of(parts), &job).await?,
            unit,
        })
    }
}

/// The job in a route, if the caller may change it.
pub struct Owned(pub JobId);

impl FromRequestParts<Arc<Pool>> for Owned {
    type Rejection = Refused;

    async fn from_request_parts(parts: &mut Parts, pool: &Arc<Pool>) -> Result<Self, Refused> {
        let Named { job, .. } = Named::from_request_parts(parts, pool).await?;
        Ok(must_own(pool, caller_of(parts).clone(), job)
            .await
            .map(|()| Owned(job))?)
    }
}

/// A job's owner never changes, so this need not be part of the change itself.
pub async fn must_own(pool: &Pool, caller: Caller, job: JobId) -> Result<(), Refusal> {
    pool.decide(move |transaction| caller.must_own(job, &transaction.load(job)?.owner))
        .await
}
