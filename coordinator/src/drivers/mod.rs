//! Works out the moves of studies and campaigns, away from the decider, and has it make them.
//!
//! A move is a function of the job and of stored files. Its files are stored first, and it is made only
//! if the job's state is still the one from which it was worked out. After a crash the job is due again.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use muster_engine::queue::{Job, JobUpdate};
use muster_engine::{JobStorage, driver};
use muster_proto::receipt::Receipt;
use muster_proto::wire::ShellEnv;
use muster_proto::{Code, Hash, JobId, Refusal, Timestamp};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::decider::{Transaction, wall};
use crate::pool::Pool;
use crate::storage::error::{Error, Result, missing};

/// The pool's blobs and receipts, as a study or a campaign reads them and adds to them.
pub struct PoolStorage<'a> {
    pool: &'a Pool,
    job: Option<JobId>,
    drafts: HashMap<Hash, Vec<u8>>,
}

impl JobStorage for PoolStorage<'_> {
    fn get(&self, hash: Hash) -> Result<Vec<u8>, Refusal> {
        Ok(self
            .drafts
            .get(&hash)
            .cloned()
            .map_or_else(|| self.pool.blobs.document(hash), Ok)?)
    }

    fn put(&mut self, bytes: Vec<u8>) -> Hash {
        let hash = Hash::of(&bytes);
        self.drafts.insert(hash, bytes);
        hash
    }

    fn receipt(&self, event: u64) -> Result<Receipt, Refusal> {
        Ok(self.pool.store.read(|reader| reader.receipt(event))?)
    }

    fn audit(&self) -> Result<Vec<String>, Refusal> {
        let chain = self
            .pool
            .check_chain()?
            .fault
            .map(|fault| format!("the ledger does not verify: {fault}"));
        let bad = crate::evidence::audit(self.pool, self.job)?.first_bad;
        let file = bad.map(|it| {
            format!(
                "{} {}",
                it.what,
                if it.missing {
                    "is missing"
                } else {
                    "was altered"
                }
            )
        });
        Ok(chain.into_iter().chain(file).collect())
    }
}

impl PoolStorage<'_> {
    pub fn new(pool: &Pool, job: Option<JobId>) -> PoolStorage<'_> {
        PoolStorage {
            pool,
            job,
            drafts: HashMap::new(),
        }
    }

    /// Stores what was put, and makes sure of all else that the move names.
    pub fn store(self, next: &JobUpdate) -> Result<()> {
        let kept = <dyn JobStorage>::tree(&self, next.keeps)?
            .files
            .into_iter()
            .map(|file| file.sha256);
        if let Some(&hash) = self
            .pool
            .blobs
            .lacking(kept.filter(|hash| !self.drafts.contains_key(hash)))?
            .first()
        {
            return Err(missing(hash).into());
        }
        let new = self.pool.blobs.lacking(self.drafts.keys().copied())?;
        self.pool.blobs.put(
            &new.into_iter()
                .map(|hash| (hash, &self.drafts[&hash][..]))
                .collect::<Vec<_>>(),
        )
    }
}

impl Pool {
    /// Makes the move that `think` gives, at most once for `key`, and returns its answer.
    pub async fn steer<T: Serialize + DeserializeOwned + Send + 'static>(
        self: &Arc<Self>,
        id: JobId,
        (key, shell): (Option<Hash>, Option<ShellEnv>),
        think: impl FnOnce(
            &Job,
            &mut dyn JobStorage,
            Timestamp,
        ) -> Result<(T, Option<JobUpdate>), Refusal>
        + Send
        + 'static,
    ) -> Result<T, Refusal> {
        let _held = (
            self.job_locks[id.0 as usize % self.job_locks.len()]
                .lock()
                .await,
            self.long_pins.read().await,
        );
        let job = self
            .decide(move |transaction| transaction.load(id).cloned())
            .await?;
        let from = job
            .steering
            .as_ref()
            .map_or(Hash::ZERO, |steering| steering.state);
        let work = move |pool: &Pool| {
            if let Some(Some(answer)) = key
                .map(|key| pool.store.read(|reader| reader.outcome(key)))
                .transpose()?
            {
                return Ok((
                    serde_json::from_slice(&answer)
                        .map_err(|error| Error::Damaged(error.to_string()))?,
                    None,
                ));
            }
            let mut storage = PoolStorage::new(pool, Some(id));
            let (answer, next) = think(&job, &mut storage, wall())?;
            next.as_ref().map(|next| storage.store(next)).transpose()?;
            Ok((answer, next))
        };
        let (answer, next) = self.blocking(work).await?;
        let Some(next) = next else { return Ok(answer) };
        let shell = shell.filter(|_| self.is_local);
        let make = move |transaction: &mut Transaction| {
            transaction.load(id)?;
            if !transaction.queue.steer(id, from, next)? {
                return Err(Refusal::unavailable(
                    format!("{id} has moved on meanwhile"),
                    "try again",
                ));
            }
            shell
                .into_iter()
                .for_each(|shell| transaction.keep_shell(id, shell));
            Ok(answer)
        };
        self.decide(move |transaction| transaction.once(key, make))
            .await
    }

    /// Answers from a job's stored state, and changes nothing.
    pub async fn consult<T: Send + 'static>(
        self: &Arc<Self>,
        id: JobId,
        read: impl FnOnce(&Job, &mut dyn JobStorage) -> Result<T, Refusal> + Send + 'static,
    ) -> Result<T, Refusal> {
        let job = self
            .decide(move |transaction| transaction.load(id).cloned())
            .await?;
        self.blocking(move |pool| Ok(read(&job, &mut PoolStorage::new(pool, Some(id)))?))
            .await
    }
}

/// A fault that will not pass blocks the job with its reason.
async fn advance(pool: &Arc<Pool>, id: JobId) -> Result<(), Refusal> {
    let step = |why: Option<Refusal>| {
        move |job: &Job, storage: &mut dyn JobStorage, now| {
            let next = match why {
                None => driver::next_move(job, storage, now)?,
                Some(why) => driver::blocking_move(job, storage, now, &why)?,
            };
            Ok(((), next))
        }
    };
    match pool.steer(id, (None, None), step(None)).await {
        Err(why) if why.code != Code::Unavailable => {
            pool.steer(id, (None, None), step(Some(why))).await
        }
        result => result,
    }
}

/// Advances each study and campaign that is due, for as long as the coordinator runs.
pub async fn advance_due_jobs(pool: Arc<Pool>) {
    loop {
        pool.signals.due.notified().await;
        let due = pool
            .decide(|transaction| {
                Ok(transaction
                    .queue
                    .due()
                    .map(|job| job.id)
                    .collect::<Vec<_>>())
            })
            .await;
        for id in due.unwrap_or_default() {
            if let Err(why) = advance(&pool, id).await {
                tracing::warn!("{id} could not be moved on, and will be tried again: {why}");
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        }
    }
}
