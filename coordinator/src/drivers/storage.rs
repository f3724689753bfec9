//! The pool's blobs and receipts, as a driver reads them and adds to them.

use std::collections::HashMap;

use muster_engine::JobStorage;
use muster_engine::queue::JobUpdate;
use muster_proto::receipt::Receipt;
use muster_proto::{Hash, JobId, Refusal};

use crate::evidence;
use crate::pool::Pool;
use crate::storage::error::{Result, missing};

/// The storage for one move. What the driver writes stays in memory until the move is complete.
pub struct PoolStorage<'a> {
    pool: &'a Pool,
    /// The job, unless this is its first move.
    job: Option<JobId>,
    drafts: HashMap<Hash, Vec<u8>>,
}

impl JobStorage for PoolStorage<'_> {
    fn get(&self, hash: Hash) -> Result<Vec<u8>, Refusal> {
        match self.drafts.get(&hash) {
            Some(bytes) => Ok(bytes.clone()),
            None => Ok(self.pool.blobs.document(hash)?),
        }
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
        let mut problems = Vec::new();
        if let Some(fault) = evidence::check_chain(self.pool)?.fault {
            problems.push(format!("the ledger does not verify: {fault}"));
        }
        if let Some(file) = evidence::audit_blobs(self.pool, self.job)?.first_bad {
            let fault = if file.missing {
                "is missing"
            } else {
                "was altered"
            };
            problems.push(format!("{} {fault}", file.what));
        }
        Ok(problems)
    }
}

impl PoolStorage<'_> {
    /// Begins a move of `job`.
    pub fn new(pool: &Pool, job: Option<JobId>) -> PoolStorage<'_> {
        PoolStorage {
            pool,
            job,
            drafts: HashMap::new(),
        }
    }

    /// Stores what the driver has written, and makes sure of all else that the move names.
    pub fn store(self, update: &JobUpdate) -> Result<()> {
        let blobs = &self.pool.blobs;
        let kept = <dyn JobStorage>::tree(&self, update.keeps)?.files;
        let older = kept
            .iter()
            .map(|file| file.sha256)
            .filter(|hash| !self.drafts.contains_key(hash));
        if let Some(&hash) = blobs.lacking(older)?.first() {
            return Err(missing(hash));
        }
        let new = blobs.lacking(self.drafts.keys().copied())?;
        let new: Vec<_> = new
            .into_iter()
            .map(|hash| (hash, &self.drafts[&hash][..]))
            .collect();
        self.pool.store_blobs(&new)
    }
}
