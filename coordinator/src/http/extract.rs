//! Reads the query and the body of a request, and refuses those that cannot be read.

use std::time::Duration;

use axum::body::Bytes;
use axum::extract::rejection::BytesRejection;
use axum::extract::{FromRequest, FromRequestParts, Query, Request};
use axum::http::StatusCode;
use axum::http::request::Parts;
use muster_proto::access::Caller;
use muster_proto::{Hash, Refusal, text};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::reply::Refused;
use super::strict;

/// The limit on a body that is read whole. A single blob is streamed, and has no limit.
pub const BODY_BYTES: usize = 32 << 20;
/// The longest that a request may wait for news.
const LONGEST_WAIT: Duration = Duration::from_secs(60);

/// Returns the refusal for a request that cannot be read.
pub fn unreadable(cause: impl std::fmt::Display) -> Refused {
    Refused(Refusal::bad_input(
        format!("the request cannot be read: {cause}"),
        "see docs/http.md",
    ))
}

/// Returns the refusal for a body that did not arrive, or is too large.
pub fn unreadable_body(rejection: BytesRejection) -> Refused {
    if rejection.status() != StatusCode::PAYLOAD_TOO_LARGE {
        return unreadable(rejection);
    }
    Refused(Refusal::bad_input(
        format!(
            "the request is larger than {}",
            text::bytes(BODY_BYTES as u64)
        ),
        "upload a large plan or file as a blob of its own, and name its hash",
    ))
}

/// Returns whom the request's token stands for.
pub fn caller_of(parts: &Parts) -> &Caller {
    parts
        .extensions
        .get()
        .expect("the check of tokens stands before every route that asks")
}

/// Returns when a request that may wait `wait_ms` for news is answered without.
pub fn wait_deadline(wait_ms: u64) -> Instant {
    Instant::now() + Duration::from_millis(wait_ms).min(LONGEST_WAIT)
}

/// A query string, parsed as `T`.
pub struct QueryOf<T>(pub T);

impl<S: Sync, T: DeserializeOwned> FromRequestParts<S> for QueryOf<T> {
    type Rejection = Refused;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Refused> {
        let Query(query) = Query::try_from_uri(&parts.uri).map_err(unreadable)?;
        Ok(QueryOf(query))
    }
}

/// The query of a route that gives only what its client does not have yet.
#[derive(Deserialize)]
pub struct After {
    /// How far the client has come.
    #[serde(default)]
    pub after: u64,
}

/// The JSON body of a request that changes something. No body stands for `{}`, and one with an unknown
/// field is refused.
pub struct ChangeRequest<T> {
    /// The parsed body.
    pub body: T,
    /// Its `Idempotency-Key`, bound to its caller, route and body so that it cannot answer for another request.
    pub key: Option<Hash>,
}

impl<S: Send + Sync, T: Serialize + DeserializeOwned> FromRequest<S> for ChangeRequest<T> {
    type Rejection = Refused;

    async fn from_request(request: Request, state: &S) -> Result<Self, Refused> {
        let (parts, body) = request.into_parts();
        let scope = [parts.uri.path(), &caller_of(&parts).name].join("\0");
        let given_key = parts.headers.get("idempotency-key").cloned();
        let request = Request::from_parts(parts, body);
        let bytes = Bytes::from_request(request, state)
            .await
            .map_err(unreadable_body)?;
        let json: &[u8] = if bytes.is_empty() { b"{}" } else { &bytes };
        let body = serde_json::from_slice(json).map_err(unreadable)?;
        strict::refuse_ignored(&serde_json::from_slice(json).map_err(unreadable)?, &body)?;
        let key =
            given_key.map(|key| Hash::of(&[key.as_bytes(), scope.as_bytes(), &bytes].join(&0)));
        Ok(ChangeRequest { body, key })
    }
}
