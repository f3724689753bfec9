//! Reading requests and writing answers, so that every error is a JSON refusal.

use std::io::{self, BufWriter, Write};
use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::body::{Body, Bytes};
use axum::extract::rejection::BytesRejection;
use axum::extract::{FromRequest, FromRequestParts, Query, Request};
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use muster_proto::{Code, Hash, Refusal};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::mpsc;
use tokio::time::Instant;

use crate::pool::Pool;

pub struct Refused(pub Refusal);

pub type Reply<T> = Result<Json<T>, Refused>;

impl From<Refusal> for Refused {
    fn from(refusal: Refusal) -> Self {
        Refused(refusal)
    }
}

impl IntoResponse for Refused {
    fn into_response(self) -> Response {
        let status = match self.0.code {
            Code::BadInput | Code::Other => StatusCode::BAD_REQUEST,
            Code::NotFound => StatusCode::NOT_FOUND,
            Code::NotAllowed => StatusCode::FORBIDDEN,
            Code::ClaimLost | Code::WrongState | Code::QueueRewritten => StatusCode::CONFLICT,
            Code::EvidenceMissing | Code::EvidenceAltered => StatusCode::UNPROCESSABLE_ENTITY,
            Code::Unavailable | Code::TimedOut => StatusCode::SERVICE_UNAVAILABLE,
        };
        (status, Json(serde_json::json!({ "error": self.0 }))).into_response()
    }
}

pub fn unreadable(what: impl std::fmt::Display) -> Refused {
    Refused(Refusal::bad_input(
        format!("the request cannot be read: {what}"),
        "see docs/http.md",
    ))
}

/// A query string.
pub struct Asked<T>(pub T);

impl<S: Sync, T: DeserializeOwned> FromRequestParts<S> for Asked<T> {
    type Rejection = Refused;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Refused> {
        Query::try_from_uri(&parts.uri)
            .map(|Query(query)| Asked(query))
            .map_err(unreadable)
    }
}

/// A JSON body, where none stands for `{}`. One with an unknown field is refused.
pub struct Change<T> {
    pub body: T,
    /// Its `Idempotency-Key`, bound to its caller, route and body so that it cannot answer for another request.
    pub key: Option<Hash>,
}

pub fn unread(rejection: BytesRejection) -> Refused {
    if rejection.status() != axum::http::StatusCode::PAYLOAD_TOO_LARGE {
        return unreadable(rejection);
    }
    let message = format!(
        "the request is larger than {}",
        muster_proto::text::bytes(super::BODY_BYTES as u64)
    );
    Refused(Refusal::bad_input(
        message,
        "upload a large plan or file as a blob of its own, and name its hash",
    ))
}

impl<S: Send + Sync, T: Serialize + DeserializeOwned> FromRequest<S> for Change<T> {
    type Rejection = Refused;

    async fn from_request(request: Request, state: &S) -> Result<Self, Refused> {
        let (parts, body) = request.into_parts();
        let scope = [parts.uri.path(), &super::access::caller_of(&parts).name].join("\0");
        let key = parts
            .headers
            .get("idempotency-key")
            .map(|key| [key.as_bytes(), scope.as_bytes()].join(&0));
        let request = Request::from_parts(parts, body);
        let bytes = Bytes::from_request(request, state).await.map_err(unread)?;
        let json: &[u8] = if bytes.is_empty() { b"{}" } else { &bytes };
        let body = serde_json::from_slice(json).map_err(unreadable)?;
        super::strict::refuse_ignored(&serde_json::from_slice(json).map_err(unreadable)?, &body)?;
        Ok(Change {
            body,
            key: key.map(|key| Hash::of(&[&key[..], &bytes].join(&0))),
        })
    }
}

/// When a request that may wait for news is answered without.
pub fn patience(wait_ms: u64) -> Instant {
    Instant::now() + Duration::from_millis(wait_ms.min(60_000))
}

struct Pipe(mpsc::Sender<io::Result<Bytes>>);

impl Write for Pipe {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0
            .blocking_send(Ok(Bytes::copy_from_slice(bytes)))
            .map_err(|_| io::ErrorKind::BrokenPipe)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// An answer of any length in bounded memory. If `write` fails, the connection is broken off, so
/// that a part is never taken for the whole.
pub fn streamed(
    pool: Arc<Pool>,
    content_type: &'static str,
    write: impl FnOnce(&Pool, &mut dyn Write) -> crate::storage::error::Result<()> + Send + 'static,
) -> Response {
    let (sender, mut receiver) = mpsc::channel(4);
    tokio::task::spawn_blocking(move || {
        let mut out = BufWriter::with_capacity(128 << 10, Pipe(sender.clone()));
        if let Err(error) = write(&pool, &mut out).and_then(|()| Ok(out.flush()?)) {
            sender
                .blocking_send(Err(io::Error::other(error.to_string())))
                .ok();
        }
    });
    let body = Body::from_stream(futures_util::stream::poll_fn(move |context| {
        receiver.poll_recv(context)
    }));
    ([(header::CONTENT_TYPE, content_type)], body).into_response()
}
