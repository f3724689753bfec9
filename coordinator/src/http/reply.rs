//! Writes the API's answers, so that every error is a JSON refusal and a long answer needs little memory.

use std::io::{self, BufWriter, Write};
use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use muster_engine::decider::Command;
use muster_proto::{Code, Refusal};
use tokio_util::io::{ReaderStream, SyncIoBridge};

use crate::pool::Pool;
use crate::storage::error;

/// How much of a long answer is in memory at a time.
pub const CHUNK_BYTES: usize = 128 << 10;

/// The pool, as a route receives it.
pub type Shared = State<Arc<Pool>>;

/// What most routes answer with.
pub type Reply<T> = Result<Json<T>, Refused>;

/// A refusal as an answer, with the HTTP status that fits its code.
pub struct Refused(pub Refusal);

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

/// Answers with the decider's reply to a command.
pub async fn ask<C: Command>(pool: &Pool, command: C) -> Reply<C::Reply> {
    Ok(Json(pool.decider.ask(command).await?))
}

/// Answers with whatever `write` writes. If that fails, the connection is broken off, so that a part is
/// never taken for the whole.
pub fn streamed(
    pool: Arc<Pool>,
    content_type: &'static str,
    write: impl FnOnce(&Pool, &mut dyn Write) -> error::Result<()> + Send + 'static,
) -> Response {
    let (reader, writer) = tokio::io::duplex(4 * CHUNK_BYTES);
    let mut out = BufWriter::with_capacity(CHUNK_BYTES, SyncIoBridge::new(writer));
    let writing = tokio::task::spawn_blocking(move || {
        write(&pool, &mut out).map_err(io::Error::other)?;
        out.flush()
    });
    let ending = stream::once(async { writing.await?.map(|()| Default::default()) });
    let body = Body::from_stream(ReaderStream::with_capacity(reader, CHUNK_BYTES).chain(ending));
    ([(header::CONTENT_TYPE, content_type)], body).into_response()
}
