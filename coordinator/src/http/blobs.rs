//! Blobs to and from users.

use std::io;

use axum::Json;
use axum::body::{Body, Bytes};
use axum::extract::rejection::BytesRejection;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use futures_util::TryStreamExt;
use muster_proto::wire::{self, Pack};
use muster_proto::{Code, Hash, Refusal, WorkerName};
use serde::Deserialize;
use tokio_util::io::{StreamReader, SyncIoBridge};

use super::Shared;
use super::reply::{Asked, Change, Refused, Reply, streamed};

fn parse(hash: &str) -> Result<Hash, Refusal> {
    hash.parse().map_err(|why| Refusal::bad_input(why, "take it from a receipt"))
}

pub async fn missing(State(pool): Shared, Change { body, .. }: Change<Vec<Hash>>) -> Reply<Vec<Hash>> {
    Ok(Json(pool.blocking(|pool| pool.blobs.wanting(body)).await?))
}

/// Many blobs in one commit. The body is a message of the wire format, whose JSON is a [`Pack`].
pub async fn put_pack(State(pool): Shared, body: Result<Bytes, BytesRejection>) -> Reply<()> {
    let body = body.map_err(super::reply::unread)?;
    let put = move |pool: &crate::pool::Pool| {
        let (pack, bytes) = wire::decode::<Pack>(&body)?;
        pool.blobs.put(&wire::unpack(&pack, bytes)?)
    };
    Ok(Json(pool.blocking(put).await?))
}

pub async fn put(State(pool): Shared, Path(hash): Path<String>, body: Body) -> Reply<()> {
    let hash = parse(&hash)?;
    let source = SyncIoBridge::new(StreamReader::new(body.into_data_stream().map_err(io::Error::other)));
    Ok(Json(
        pool.blocking(move |pool| pool.blobs.put_stream(hash, io::BufReader::with_capacity(1 << 17, source)))
            .await?,
    ))
}

#[derive(Deserialize)]
pub struct Whence {
    /// The worker that has it, if it is bulky.
    holder: Option<WorkerName>,
}

/// Answers 202 while a bulky file is being fetched from its worker.
pub async fn get(
    State(pool): Shared,
    Path(hash): Path<String>,
    Asked(whence): Asked<Whence>,
) -> Result<Response, Refused> {
    let hash = parse(&hash)?;
    // A worker waits for a holder that is away. For a user the file is just not to be had.
    let absent = |refusal: Refusal| match refusal.code {
        Code::WrongState => Refusal { code: Code::EvidenceMissing, ..refusal },
        _ => refusal,
    };
    if !pool.summon(hash, whence.holder).await.map_err(absent)? {
        return Ok(StatusCode::ACCEPTED.into_response());
    }
    Ok(streamed(pool, "application/octet-stream", move |pool, out| {
        let (mut source, _) = pool.blobs.find(hash)?.ok_or_else(|| crate::error::missing(hash))?;
        Ok(io::copy(&mut source, out).map(drop)?)
    }))
}
