//! The routes by which users upload and download stored files.

use std::io::{self, Read, Write};

use axum::body::{Body, Bytes};
use axum::extract::rejection::BytesRejection;
use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use futures_util::TryStreamExt;
use muster_proto::access::Caller;
use muster_proto::api::ADDRESS_HEADER;
use muster_proto::wire::{self, Pack, Upload, UploadStep};
use muster_proto::{Code, Hash, Refusal, WorkerName, limits};
use serde::Deserialize;
use tokio::fs::File;
use tokio_util::io::{ReaderStream, StreamReader, SyncIoBridge};

use super::extract::{ChangeRequest, QueryOf, unreadable_body};
use super::reply::{CHUNK_BYTES, Refused, Reply, Shared, streamed};
use crate::pool::{Availability, Pool};
use crate::storage::blobs::Blob;
use crate::storage::error;

/// The largest blob that is sent in a pack.
const PACKED_BLOB_BYTES: u64 = limits::MIB;
/// The most that a pack holds, and so the memory that its request takes.
const PACK_BYTES: u64 = 4 * limits::MIB;
const OCTETS: &str = "application/octet-stream";

fn parse(hash: &str) -> Result<Hash, Refusal> {
    hash.parse()
        .map_err(|why| Refusal::bad_input(why, "take it from a receipt"))
}

/// Says which of these blobs the user must upload.
pub async fn missing(
    State(pool): Shared,
    ChangeRequest { body, .. }: ChangeRequest<Vec<Hash>>,
) -> Reply<Vec<Hash>> {
    pool.uploads.begin(None, body.iter().copied());
    Ok(Json(pool.blocking(|pool| pool.wanted_blobs(body)).await?))
}

/// Stores many blobs at once. The body is a message of the wire format, whose JSON is a [`Pack`].
pub async fn put_pack(State(pool): Shared, body: Result<Bytes, BytesRejection>) -> Reply<()> {
    let body = body.map_err(unreadable_body)?;
    let put = move |pool: &Pool| {
        let (pack, bytes) = wire::decode::<Pack>(&body)?;
        pool.uploads.begin(None, pack.iter().map(|(hash, _)| *hash));
        pool.store_blobs(&wire::unpack(&pack, bytes)?)
    };
    Ok(Json(pool.blocking(put).await?))
}

/// Answers with a [`Pack`] of these blobs, from the first on. It ends before one that is missing or large, or does not fit.
pub async fn get_pack(
    State(pool): Shared,
    ChangeRequest { body, .. }: ChangeRequest<Vec<Hash>>,
) -> Result<Response, Refused> {
    let read = move |pool: &Pool| {
        let mut pack = Pack::new();
        let mut bytes = Vec::new();
        for hash in body.into_iter().take(limits::HASHES_PER_REQUEST) {
            let room = PACKED_BLOB_BYTES.min(PACK_BYTES - bytes.len() as u64);
            let mut reader = match pool.blobs.open_blob(hash)? {
                Some(blob) if blob.size()? <= room => blob.read(hash, 0, room)?,
                _ => break,
            };
            pack.push((hash, reader.read_to_end(&mut bytes)? as u64));
        }
        Ok(wire::encode(&pack, &bytes))
    };
    let frame = pool.blocking(read).await?;
    Ok(([(header::CONTENT_TYPE, OCTETS)], frame).into_response())
}

/// Stores one blob of any size.
pub async fn put(
    State(pool): Shared,
    Path(hash): Path<String>,
    headers: HeaderMap,
    body: Body,
) -> Reply<()> {
    let hash = parse(&hash)?;
    pool.uploads.begin(None, [hash]);
    let length = headers.get(header::CONTENT_LENGTH);
    let stated_size = length
        .and_then(|it| it.to_str().ok()?.parse().ok())
        .unwrap_or(0);
    let source = SyncIoBridge::new(StreamReader::new(
        body.into_data_stream().map_err(io::Error::other),
    ));
    Ok(Json(
        pool.blocking(move |pool| {
            if stated_size > limits::LARGE_BLOB_BYTES {
                pool.blobs.must_have_room(stated_size)?;
            }
            pool.blobs
                .put_stream(hash, io::BufReader::with_capacity(CHUNK_BYTES, source))
        })
        .await?,
    ))
}

/// Says what the user does next to upload a large blob straight to the pool's bucket.
pub async fn next_step(
    State(pool): Shared,
    Extension(caller): Extension<Caller>,
    Path(hash): Path<String>,
    ChangeRequest { body, .. }: ChangeRequest<Upload>,
) -> Reply<UploadStep> {
    let hash = parse(&hash)?;
    let step = move |pool: &Pool| pool.step_of_user(&caller.name, hash, body);
    Ok(Json(pool.blocking(step).await?))
}

/// The query of a download.
#[derive(Deserialize)]
pub struct HolderQuery {
    /// The worker that has it, if it is bulky.
    holder: Option<WorkerName>,
    /// Whether a blob in the bucket is to be answered with its signed address.
    #[serde(default)]
    direct: bool,
}

/// Answers with a blob, or with 202 while a bulky file is being fetched from its worker.
pub async fn get(
    State(pool): Shared,
    Path(hash): Path<String>,
    QueryOf(query): QueryOf<HolderQuery>,
) -> Result<Response, Refused> {
    let hash = parse(&hash)?;
    match pool.fetch_blob(hash, query.holder).await? {
        Availability::Stored => {}
        Availability::Requested => return Ok(StatusCode::ACCEPTED.into_response()),
        // A worker would wait for the holder. For a user the file is just not to be had.
        Availability::HolderAway { message, remedy } => {
            return Err(Refusal::new(Code::EvidenceMissing, message, remedy).into());
        }
    }
    let open = move |pool: &Pool| {
        pool.blobs
            .open_blob(hash)?
            .ok_or_else(|| error::missing(hash))
    };
    let body = match pool.blocking(open).await? {
        Blob::Small(bytes) => Body::from(bytes),
        Blob::File(file) => Body::from_stream(ReaderStream::with_capacity(
            File::from_std(file),
            CHUNK_BYTES,
        )),
        Blob::Object(bucket, entry) if query.direct => {
            let address = Json(bucket.sign_download(&entry));
            return Ok(([(ADDRESS_HEADER, "true")], address).into_response());
        }
        object @ Blob::Object(..) => {
            let open = move |_: &Pool| object.read(hash, 0, u64::MAX);
            let mut reader = pool.blocking(open).await?;
            let copy =
                move |_: &Pool, out: &mut dyn Write| Ok(io::copy(&mut reader, out).map(drop)?);
            return Ok(streamed(pool, OCTETS, copy));
        }
    };
    Ok(([(header::CONTENT_TYPE, OCTETS)], body).into_response())
}
