//! The listener at which workers put and get large blobs. A request needs no token, since its address is signed.

use std::io::{self, Read, Seek, SeekFrom};
use std::sync::Arc;

use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing;
use futures_util::{StreamExt, stream};
use muster_proto::{Code, Refusal};

use super::extract::unreadable;
use super::reply::{Refused, Shared};
use crate::network::tickets::Ticket;
use crate::pool::Pool;
use crate::storage::blobs::Blob;
use crate::storage::error::missing;

/// What is read from a file, or written to one, at a time. A connection has about two such blocks in memory.
const BLOCK_BYTES: usize = 512 << 10;

/// Returns the listener's one route.
pub fn app(pool: Arc<Pool>) -> Router {
    Router::new()
        .route("/{ticket}", routing::get(get).put(put))
        .with_state(pool)
}

fn ticket(pool: &Pool, signed: &str) -> Option<Ticket> {
    pool.tickets.get()?.check(signed)
}

fn not_signed() -> Refused {
    Refused(Refusal::new(
        Code::NotAllowed,
        "this address has expired, or was not signed for this request",
        "ask the coordinator for another",
    ))
}

/// Writes the body into a worker's draft. What has arrived is kept, even if the rest does not.
async fn put(State(pool): Shared, Path(signed): Path<String>, body: Body) -> Result<(), Refused> {
    let Some(Ticket::Put {
        worker,
        hash,
        mut offset,
        end,
    }) = ticket(&pool, &signed)
    else {
        return Err(not_signed());
    };
    let mut body = body.into_data_stream();
    let mut next_block = async || {
        let mut block = Vec::with_capacity(2 * BLOCK_BYTES);
        while block.len() < BLOCK_BYTES
            && let Some(bytes) = body.next().await
        {
            block.extend_from_slice(&bytes.map_err(unreadable)?);
        }
        Ok::<_, Refused>(block)
    };
    let mut block = next_block().await?;
    while !block.is_empty() {
        let length = block.len() as u64;
        if length > end - offset {
            return Err(not_signed());
        }
        let worker = worker.clone();
        let write = move |pool: &Pool| pool.blobs.put_part(&worker, hash, offset, &block, true);
        // One block is hashed and written while the next is received.
        let (written, next) = tokio::join!(pool.blocking(write), next_block());
        written?;
        block = next?;
        offset += length;
    }
    Ok(())
}

/// Answers with a blob, from the offset that the header `Range: bytes=OFFSET-` gives.
async fn get(
    State(pool): Shared,
    Path(signed): Path<String>,
    headers: HeaderMap,
) -> Result<Response, Refused> {
    let Some(Ticket::Get(hash)) = ticket(&pool, &signed) else {
        return Err(not_signed());
    };
    let offset = range_start(&headers).ok_or_else(|| unreadable("it needs a range with no end"))?;
    let open = move |pool: &Pool| {
        let Some(Blob::File(mut file)) = pool.blobs.open_blob(hash)? else {
            return Err(missing(hash));
        };
        file.seek(SeekFrom::Start(offset))?;
        Ok((file.metadata()?.len(), file))
    };
    let (size, file) = pool.blocking(open).await?;
    if offset >= size {
        return Ok(StatusCode::RANGE_NOT_SATISFIABLE.into_response());
    }
    let file = Arc::new(file);
    let blocks = stream::iter((offset..size).step_by(BLOCK_BYTES)).then(move |_| {
        let file = file.clone();
        async { tokio::task::spawn_blocking(move || read_block(&file)).await? }
    });
    let headers = [
        (header::CONTENT_LENGTH, (size - offset).to_string()),
        (
            header::CONTENT_RANGE,
            format!("bytes {offset}-{}/{size}", size - 1),
        ),
    ];
    Ok((
        StatusCode::PARTIAL_CONTENT,
        headers,
        Body::from_stream(blocks),
    )
        .into_response())
}

fn range_start(headers: &HeaderMap) -> Option<u64> {
    let range = headers.get(header::RANGE)?.to_str().ok()?;
    range
        .strip_prefix("bytes=")?
        .strip_suffix('-')?
        .parse()
        .ok()
}

fn read_block(file: &std::fs::File) -> io::Result<Bytes> {
    let mut block = Vec::with_capacity(BLOCK_BYTES);
    file.take(BLOCK_BYTES as u64).read_to_end(&mut block)?;
    Ok(block.into())
}
