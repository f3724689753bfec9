//! Computes one move of a study or a campaign from a copy of its job, on a thread that may block, and sends the
//! move to the decider.

use std::sync::Arc;

use muster_engine::decider::commands::{CopyJob, GetEarlierReply, MakeMove, Once};
use muster_engine::queue::{Job, JobUpdate};
use muster_engine::{JobStorage, campaign};
use muster_proto::plan::Plan;
use muster_proto::steering::DriverPhase;
use muster_proto::wire::ShellEnv;
use muster_proto::{Hash, JobId, Refusal, Timestamp, disk};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::storage::PoolStorage;
use crate::decider::wall_clock;
use crate::pool::Pool;
use crate::storage::home;

/// What a user's request brings to the move that it asks for. A move that is merely due has neither.
#[derive(Default)]
pub struct MoveOrigin {
    /// The idempotency key of the request.
    pub key: Option<Hash>,
    /// The environment of the user's shell.
    pub shell: Option<ShellEnv>,
}

/// Works out the plan and the first move of a new job, and stores their files. The caller keeps `gc`
/// away until it has submitted them.
pub async fn first_move(
    pool: &Arc<Pool>,
    start: impl FnOnce(&mut dyn JobStorage, Timestamp) -> Result<(Plan, JobUpdate), Refusal>
    + Send
    + 'static,
) -> Result<(Plan, JobUpdate), Refusal> {
    pool.blocking(move |pool| {
        let mut storage = PoolStorage::new(pool, None);
        let (plan, update) = start(&mut storage, wall_clock())?;
        storage.store(&update)?;
        Ok((plan, update))
    })
    .await
}

/// Makes the move that `work_out` gives, if it gives one, and returns its reply.
pub async fn make_move<T: Serialize + DeserializeOwned + Send + 'static>(
    pool: &Arc<Pool>,
    id: JobId,
    MoveOrigin { key, shell }: MoveOrigin,
    work_out: impl FnOnce(
        &Job,
        &mut dyn JobStorage,
        Timestamp,
    ) -> Result<(T, Option<JobUpdate>), Refusal>
    + Send
    + 'static,
) -> Result<T, Refusal> {
    let _job_lock = pool.job_locks.lock(id).await;
    let _no_gc = pool.long_gc_lock.read().await;
    // The job has moved on since the first request, so a repeat would be worked out differently.
    if let Some(key) = key
        && let Some(reply) = pool.decider.ask(GetEarlierReply::new(key)).await?
    {
        return Ok(reply);
    }
    let job = pool.decider.ask(CopyJob(id)).await?;
    let from = job
        .steering
        .as_ref()
        .map_or(Hash::ZERO, |status| status.state);
    let work = move |pool: &Pool| {
        let mut storage = PoolStorage::new(pool, Some(id));
        let (reply, update) = work_out(&job, &mut storage, wall_clock())?;
        if let Some(update) = &update {
            storage.store(update)?;
        }
        Ok((reply, update))
    };
    let (reply, update) = pool.blocking(work).await?;
    let Some(update) = update else {
        return Ok(reply);
    };
    let ends_a_campaign =
        update.steering.campaign.is_some() && update.steering.course == DriverPhase::Ended;
    let change = MakeMove {
        job: id,
        from,
        update,
        shell,
        reply,
    };
    let reply = pool.decider.ask(Once { key, change }).await?;
    if ends_a_campaign && let Err(error) = write_report(pool, id).await {
        tracing::warn!("the report of the campaign {id} cannot be written: {error}");
    }
    Ok(reply)
}

/// Leaves the report of a campaign that has ended in the pool's home. It is only a copy, since
/// `muster campaign report` makes the same from the ledger.
async fn write_report(pool: &Arc<Pool>, id: JobId) -> Result<(), Refusal> {
    let view = read_job(pool, id, campaign::view).await?;
    pool.blocking(move |pool| {
        let folder = pool.home.folder.join(home::REPORTS);
        disk::private_folder(&folder)?;
        let text = campaign::report::markdown(&view);
        Ok(disk::write_durably(
            &folder.join(format!("{id}.md")),
            text.as_bytes(),
        )?)
    })
    .await
}

/// Answers from a job and its stored files, and changes nothing.
pub async fn read_job<T: Send + 'static>(
    pool: &Arc<Pool>,
    id: JobId,
    read: impl FnOnce(&Job, &mut dyn JobStorage) -> Result<T, Refusal> + Send + 'static,
) -> Result<T, Refusal> {
    let job = pool.decider.ask(CopyJob(id)).await?;
    pool.blocking(move |pool| Ok(read(&job, &mut PoolStorage::new(pool, Some(id)))?))
        .await
}
