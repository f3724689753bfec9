//! Answers one request of a worker.

use std::sync::Arc;

use bytes::Bytes;
use muster_engine::queue::{Job, UnitIndex};
use muster_proto::wire::{self, Hello, Pack, Request, unpack};
use muster_proto::{Code, Hash, Refusal, Token, WorkerName, limits};
use serde::Serialize;

use crate::decider::Transaction;
use crate::pool::Pool;
use crate::storage::live_logs::{Attempt, Stream};

fn ok(answer: impl Serialize, bytes: &[u8]) -> Vec<u8> {
    wire::encode(&Ok::<_, Refusal>(answer), bytes)
}

/// The message that answers any request with a refusal.
pub fn refused(refusal: Refusal) -> Vec<u8> {
    wire::encode(&Err::<(), _>(refusal), &[])
}

pub async fn answer(pool: Arc<Pool>, worker: WorkerName, frame: Bytes) -> Vec<u8> {
    dispatch(pool, worker, frame).await.unwrap_or_else(refused)
}

async fn dispatch(pool: Arc<Pool>, worker: WorkerName, frame: Bytes) -> Result<Vec<u8>, Refusal> {
    let (request, bytes) = wire::decode(&frame)?;
    let bytes = frame.slice_ref(bytes);
    Ok(match request {
        Request::Hello => ok(Hello { key: pool.key }, &[]),
        Request::Sync(sync) => ok(
            super::sync::answer(&pool, worker, *sync, &bytes).await?,
            &[],
        ),
        Request::Inputs { token } => {
            let needs = move |transaction: &mut Transaction| {
                leased(transaction, &worker, token)
                    .map(|(job, unit)| (job.recipe(unit), job.needed(unit).collect::<Vec<_>>()))
            };
            let (recipe, needed) = pool.decide(needs).await?;
            let (hash, bytes) = pool
                .blocking(move |pool| pool.publish_inputs(&pool.inputs(&recipe, &needed)?))
                .await?;
            ok(hash, &bytes)
        }
        Request::Log {
            token,
            setup,
            offset,
        } => ok(
            append(&pool, (worker, token), Stream::log(setup), offset, bytes).await?,
            &[],
        ),
        Request::Series { token, offset } => ok(
            append(&pool, (worker, token), Stream::Series, offset, bytes).await?,
            &[],
        ),
        Request::Missing { hashes } => {
            pool.uploads.begin(Some(&worker), hashes.iter().copied());
            ok(pool.blocking(|pool| pool.blobs.wanting(hashes)).await?, &[])
        }
        Request::Room => ok(pool.blocking(|pool| pool.blobs.room()).await?, &[]),
        Request::PutPack { pack } => ok(
            pool.blocking(move |pool| pool.blobs.put(&unpack(&pack, &bytes)?))
                .await?,
            &[],
        ),
        Request::PutPart { hash, offset } => ok(
            pool.blocking(move |pool| pool.blobs.put_part(&worker, hash, offset, &bytes))
                .await?,
            &[],
        ),
        Request::Seal { hash } => ok(
            pool.blocking(move |pool| pool.blobs.seal(&worker, hash))
                .await?,
            &[],
        ),
        Request::GetPack { hashes } => {
            let (pack, bytes) = pool.blocking(|pool| pack(pool, hashes)).await?;
            ok(pack, &bytes)
        }
        Request::GetPart {
            hash,
            offset,
            holder,
        } => match holder.is_none() || pool.summon(hash, holder).await? {
            true => {
                let (bytes, size) = pool
                    .blocking(move |pool| pool.blobs.part(hash, offset, limits::PART_BYTES))
                    .await?;
                ok(Some(size), &bytes)
            }
            false => ok(None::<u64>, &[]),
        },
    })
}

async fn append(
    pool: &Arc<Pool>,
    (worker, token): (WorkerName, Token),
    stream: Stream,
    offset: u64,
    bytes: Bytes,
) -> Result<(), Refusal> {
    let name = |(job, unit): (&Job, _)| Attempt {
        job: job.id,
        unit: job.unit_name(unit),
        number: job.current_attempt(unit),
    };
    let attempt = pool
        .decide(move |transaction| leased(transaction, &worker, token).map(name))
        .await?;
    pool.blocking(move |pool| Ok(pool.live_logs.write(&attempt, stream, offset, &bytes)?))
        .await
}

fn leased<'a>(
    transaction: &'a Transaction,
    worker: &WorkerName,
    token: Token,
) -> Result<(&'a Job, UnitIndex), Refusal> {
    let lost = || {
        Refusal::new(
            Code::ClaimLost,
            "this lease has been lost",
            "stop the attempt",
        )
    };
    let (job, unit) = transaction.queue.holder(worker, token).ok_or_else(lost)?;
    Ok((transaction.queue.job(job)?, unit))
}

fn pack(pool: &Pool, hashes: Vec<Hash>) -> crate::storage::error::Result<(Pack, Vec<u8>)> {
    let mut pack = Pack::new();
    let mut all = Vec::new();
    for hash in hashes.into_iter().take(limits::HASHES_PER_REQUEST) {
        let (bytes, size) = pool.blobs.part(hash, 0, limits::PART_BYTES - all.len())?;
        if size > bytes.len() as u64 {
            break;
        }
        pack.push((hash, size));
        all.extend(bytes);
    }
    Ok((pack, all))
}
