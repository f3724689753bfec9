//! Blobs to and from users.

use std::io::{self, Read};

use axum::Json;
use axum::body::{Body, Bytes};
use axum::extract::rejection::BytesRejection;
use axum::extract::{Path, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use futures_util::TryStreamExt;
use muster_proto::wire::{self, Pack};
use muster_proto::{Code, Hash, Refusal, WorkerName};
use serde::Deserialize;
use tokio_util::io::{StreamReader, SyncIoBridge};

use super::Shared;
use super::reply::{Asked, Change, Refused, Reply};
use crate::storage::blobs::Source;

/// How much of a blob a download reads from the disk at a time.
const CHUNK_BYTES: u64 = 128 << 10;

fn parse(hash: &str) -> Result<Hash, Refusal> {
    hash.parse()
        .map_err(|why| Refusal::bad_input(why, "take it from a receipt"))
}

pub async fn missing(
    State(pool): Shared,
    Change { body, .. }: Change<Vec<Hash>>,
) -> Reply<Vec<Hash>> {
    pool.uploads.begin(None, body.iter().copied());
    Ok(Json(pool.blocking(|pool| pool.blobs.wanting(body)).await?))
}

/// Many blobs in one commit. The body is a message of the wire format, whose JSON is a [`Pack`].
pub async fn put_pack(State(pool): Shared, body: Result<Bytes, BytesRejection>) -> Reply<()> {
    let body = body.map_err(super::reply::unread)?;
    let put = move |pool: &crate::pool::Pool| {
        let (pack, bytes) = wire::decode::<Pack>(&body)?;
        pool.uploads.begin(None, pack.iter().map(|(hash, _)| *hash));
        pool.blobs.put(&wire::unpack(&pack, bytes)?)
    };
    Ok(Json(pool.blocking(put).await?))
}

pub async fn put(State(pool): Shared, Path(hash): Path<String>, body: Body) -> Reply<()> {
    let hash = parse(&hash)?;
    pool.uploads.begin(None, [hash]);
    let source = SyncIoBridge::new(StreamReader::new(
        body.into_data_stream().map_err(io::Error::other),
    ));
    Ok(Json(
        pool.blocking(move |pool| {
            pool.blobs
                .put_stream(hash, io::BufReader::with_capacity(1 << 17, source))
        })
        .await?,
    ))
}

#[derive(Deserialize)]
pub struct HolderQuery {
    /// The worker that has it, if it is bulky.
    holder: Option<WorkerName>,
}

/// Answers 202 while a bulky file is being fetched from its worker.
pub async fn get(
    State(pool): Shared,
    Path(hash): Path<String>,
    Asked(whence): Asked<HolderQuery>,
) -> Result<Response, Refused> {
    let hash = parse(&hash)?;
    // A worker waits for a holder that is away. For a user the file is just not to be had.
    let absent = |refusal: Refusal| match refusal.code {
        Code::WrongState => Refusal {
            code: Code::EvidenceMissing,
            ..refusal
        },
        _ => refusal,
    };
    if !pool.summon(hash, whence.holder).await.map_err(absent)? {
        return Ok(StatusCode::ACCEPTED.into_response());
    }
    let found = pool.blocking(move |pool| pool.blobs.find(hash)).await?;
    let (source, _) = found.ok_or_else(|| crate::storage::error::missing(hash))?;
    let body = Body::from_stream(futures_util::stream::try_unfold(source, next_chunk));
    Ok(([(header::CONTENT_TYPE, "application/octet-stream")], body).into_response())
}

/// Takes a thread only while it reads, and none while the client is slow.
async fn next_chunk(mut source: Box<dyn Source>) -> io::Result<Option<(Vec<u8>, Box<dyn Source>)>> {
    let read = move || {
        let mut chunk = Vec::with_capacity(CHUNK_BYTES as usize);
        source.by_ref().take(CHUNK_BYTES).read_to_end(&mut chunk)?;
        Ok(if chunk.is_empty() {
            None
        } else {
            Some((chunk, source))
        })
    };
    tokio::task::spawn_blocking(read).await?
}
