//! Dispatches a worker's request to its handler and encodes the reply, for both NATS and the local socket.

use std::sync::Arc;

use bytes::Bytes;
use muster_engine::decider::commands::{GetLeasedAttempt, GetLeasedRecipe, PinImage};
use muster_proto::wire::{self, Hello, Pack, Request, unpack};
use muster_proto::{Hash, Refusal, WorkerName, limits};
use serde::Serialize;

use super::sync;
use crate::pool::{Availability, Pool};
use crate::storage::error::Result;
use crate::storage::live_logs::Stream;

/// The heartbeats, or the requests of one local socket, that are being answered at once. Others wait their turn.
pub const IN_FLIGHT: usize = 2048;

/// A reply, as it is sent.
type Frame = Vec<u8>;

/// Returns the reply to a request.
pub async fn answer(pool: Arc<Pool>, worker: WorkerName, frame: Bytes) -> Frame {
    dispatch(&pool, worker, frame).await.unwrap_or_else(refused)
}

/// Returns the reply that refuses a request of any kind.
pub fn refused(refusal: Refusal) -> Frame {
    wire::encode(&Err::<(), _>(refusal), &[])
}

fn reply(value: impl Serialize) -> Frame {
    reply_with_bytes(value, &[])
}

fn reply_with_bytes(value: impl Serialize, bytes: &[u8]) -> Frame {
    wire::encode(&Ok::<_, Refusal>(value), bytes)
}

/// Replies with the result of work that may wait for the disk.
async fn reply_from_disk<T: Serialize + Send + 'static>(
    pool: &Arc<Pool>,
    work: impl FnOnce(&Pool) -> Result<T> + Send + 'static,
) -> Result<Frame, Refusal> {
    pool.blocking(work).await.map(reply)
}

async fn dispatch(pool: &Arc<Pool>, worker: WorkerName, frame: Bytes) -> Result<Frame, Refusal> {
    let (request, bytes) = wire::decode(&frame)?;
    let bytes = frame.slice_ref(bytes);
    match request {
        Request::Hello => Ok(reply(Hello { key: pool.key })),
        Request::Sync(request) => sync::answer(pool, worker, *request, &bytes)
            .await
            .map(reply),
        Request::Inputs { token } => list_inputs(pool, GetLeasedRecipe { worker, token }).await,
        Request::Image { token, found } => {
            let pin = PinImage {
                worker,
                token,
                found,
            };
            pool.decider.ask(pin).await.map(reply)
        }
        Request::Log {
            token,
            setup,
            offset,
        } => {
            append(
                pool,
                GetLeasedAttempt { worker, token },
                Stream::log(setup),
                offset,
                bytes,
            )
            .await
        }
        Request::Series { token, offset } => {
            append(
                pool,
                GetLeasedAttempt { worker, token },
                Stream::Series,
                offset,
                bytes,
            )
            .await
        }
        Request::Missing { hashes } => {
            pool.uploads.begin(Some(&worker), hashes.iter().copied());
            reply_from_disk(pool, |pool| pool.wanted_blobs(hashes)).await
        }
        Request::Room => reply_from_disk(pool, |pool| pool.blobs.room()).await,
        Request::DirectRoom => reply_from_disk(pool, Pool::direct_room).await,
        Request::Upload { hash, upload } => {
            reply_from_disk(pool, move |pool| pool.step_of_worker(worker, hash, upload)).await
        }
        Request::Locate { hash } => {
            reply_from_disk(pool, move |pool| pool.locate_for_worker(hash)).await
        }
        Request::PutPack { pack } => {
            reply_from_disk(pool, move |pool| pool.store_blobs(&unpack(&pack, &bytes)?)).await
        }
        Request::PutPart { hash, offset } => {
            reply_from_disk(pool, move |pool| {
                pool.blobs.put_part(&worker, hash, offset, &bytes, false)
            })
            .await
        }
        Request::Seal { hash } => {
            reply_from_disk(pool, move |pool| pool.blobs.seal(&worker, hash)).await
        }
        Request::GetPack { hashes } => pool.blocking(|pool| read_pack(pool, hashes)).await,
        Request::GetPart {
            hash,
            offset,
            holder,
        } => read_part(pool, hash, offset, holder).await,
        Request::Calls { relay, after } => {
            let (calls, frames) = pool.relay.take(&worker, relay, after).await;
            Ok(reply_with_bytes(calls, &frames))
        }
        Request::Answer { relay, call } => {
            pool.relay.answer(&worker, relay, call, bytes);
            Ok(reply(()))
        }
    }
}

async fn list_inputs(pool: &Arc<Pool>, lease: GetLeasedRecipe) -> Result<Frame, Refusal> {
    let unit = pool.decider.ask(lease).await?;
    let publish = move |pool: &Pool| pool.publish_inputs(&pool.inputs(&unit.recipe, &unit.needed)?);
    let (hash, bytes) = pool.blocking(publish).await?;
    Ok(reply_with_bytes(hash, &bytes))
}

/// Adds a part to the log or the metrics of a running attempt.
async fn append(
    pool: &Arc<Pool>,
    lease: GetLeasedAttempt,
    stream: Stream,
    offset: u64,
    bytes: Bytes,
) -> Result<Frame, Refusal> {
    let attempt = pool.decider.ask(lease).await?;
    reply_from_disk(pool, move |pool| {
        Ok(pool.live_logs.write(&attempt, stream, offset, &bytes)?)
    })
    .await
}

/// Replies with as many of the first blobs as fit into one message.
fn read_pack(pool: &Pool, hashes: Vec<Hash>) -> Result<Frame> {
    let mut pack = Pack::new();
    let mut contents = Vec::new();
    for hash in hashes.into_iter().take(limits::HASHES_PER_REQUEST) {
        let (bytes, size) = pool
            .blobs
            .part(hash, 0, limits::PART_BYTES - contents.len())?;
        if size > bytes.len() as u64 {
            break;
        }
        pack.push((hash, size));
        contents.extend(bytes);
    }
    Ok(reply_with_bytes(pack, &contents))
}

/// Replies with a part of a blob and the blob's size, or with no size while it is on its way from `holder`.
async fn read_part(
    pool: &Arc<Pool>,
    hash: Hash,
    offset: u64,
    holder: Option<WorkerName>,
) -> Result<Frame, Refusal> {
    if holder.is_some() {
        match pool.fetch_blob(hash, holder).await? {
            Availability::Stored => {}
            Availability::Requested => return Ok(reply(None::<u64>)),
            Availability::HolderAway { message, remedy } => {
                return Err(Refusal::wrong_state(message, remedy));
            }
        }
    }
    let read = move |pool: &Pool| pool.blobs.part(hash, offset, limits::PART_BYTES);
    let (bytes, size) = pool.blocking(read).await?;
    Ok(reply_with_bytes(Some(size), &bytes))
}
