//! The commands of the coordinator's own tasks: its pings, small blobs, `gc`, `reuse` and `notify`.

use muster_proto::api::Recipe;
use muster_proto::{Hash, JobId, Refusal};

use super::read_units::UnitRecipe;
use crate::decider::request::Command;
use crate::decider::transaction::Transaction;

/// Records that the coordinator's ping to itself has come back. Only this makes lease time pass.
pub struct RecordPing;

impl Command for RecordPing {
    type Reply = ();

    fn run(self, transaction: &mut Transaction) -> Result<Self::Reply, Refusal> {
        let time = transaction.time;
        let memory = &mut *transaction.memory;
        memory
            .clock
            .record_ping(&mut memory.queue, time.monotonic, time.wall);
        Ok(())
    }
}

/// Stores small blobs, each under a hash that has been checked.
pub struct StoreBlobs(pub Vec<(Hash, Vec<u8>)>);

impl Command for StoreBlobs {
    type Reply = ();

    fn run(self, transaction: &mut Transaction) -> Result<Self::Reply, Refusal> {
        transaction.commit.blobs.extend(self.0);
        Ok(())
    }
}

/// Removes small blobs from the store.
pub struct RemoveBlobs(pub Vec<Hash>);

impl Command for RemoveBlobs {
    type Reply = ();

    fn run(self, transaction: &mut Transaction) -> Result<Self::Reply, Refusal> {
        transaction.commit.removed_blobs.extend(self.0);
        Ok(())
    }
}

/// Has the store give its free pages back to the disk, unless a unit is running. Compacting stops all
/// other use of the store, and so would hold up that unit's heartbeats.
pub struct CompactStore;

impl Command for CompactStore {
    type Reply = ();

    fn run(self, transaction: &mut Transaction) -> Result<Self::Reply, Refusal> {
        let workers = transaction.queue().workers();
        transaction.commit.compacts |= workers.iter().all(|worker| worker.running == 0);
        Ok(())
    }
}

/// Records that the artifacts of some units are dropped, unless other units still need them.
pub struct DropArtifacts {
    /// The job.
    pub job: JobId,
    /// The names of the units.
    pub units: Vec<String>,
    /// Whether only to say what would be dropped.
    pub dry_run: bool,
}

impl Command for DropArtifacts {
    type Reply = DroppedArtifacts;

    fn run(self, transaction: &mut Transaction) -> Result<Self::Reply, Refusal> {
        transaction.load_dependants(self.job)?;
        let queue = transaction.queue();
        let (receipts, still_needed) = queue.droppable(self.job, &self.units)?;
        if !self.dry_run {
            queue.drop_artifacts(self.job, &receipts);
        }
        Ok(DroppedArtifacts {
            receipts,
            still_needed,
        })
    }
}

/// The reply to [`DropArtifacts`].
#[derive(Default)]
pub struct DroppedArtifacts {
    /// The events of the receipts whose artifacts are dropped.
    pub receipts: Vec<u64>,
    /// How many of the units are spared.
    pub still_needed: u64,
}

/// Lists units that wait for the search for a receipt to reuse.
pub struct ListReuseSearches {
    /// How many to list at most.
    pub most: usize,
}

impl Command for ListReuseSearches {
    type Reply = Vec<UnitRecipe>;

    fn run(self, transaction: &mut Transaction) -> Result<Self::Reply, Refusal> {
        let waiting = transaction
            .memory
            .queue
            .awaiting_reuse_search()
            .take(self.most);
        Ok(waiting
            .map(|(job, unit)| UnitRecipe::of(job, unit))
            .collect())
    }
}

/// Adds to the index in which that search looks.
pub struct IndexFingerprints {
    /// Fingerprints, each with the event that made a unit with it done.
    pub fingerprints: Vec<(Hash, u64)>,
    /// The last event that was searched for them.
    pub up_to: u64,
}

impl Command for IndexFingerprints {
    type Reply = ();

    fn run(self, transaction: &mut Transaction) -> Result<Self::Reply, Refusal> {
        transaction.commit.fingerprints.extend(self.fingerprints);
        transaction.commit.fingerprinted_up_to = Some(self.up_to);
        Ok(())
    }
}

/// Records the results of searches for receipts to reuse.
pub struct RecordReuseSearches(pub Vec<ReuseSearch>);

impl Command for RecordReuseSearches {
    type Reply = ();

    fn run(self, transaction: &mut Transaction) -> Result<Self::Reply, Refusal> {
        for search in self.0 {
            let found = search
                .found
                .map(|found| (found.event, found.attempt, found.origin));
            transaction.queue().reuse(&search.recipe, found);
        }
        Ok(())
    }
}

/// The search for a receipt that can stand in for one unit.
pub struct ReuseSearch {
    /// The unit, as it was when the search began.
    pub recipe: Recipe,
    /// The result.
    pub found: Option<ReusableReceipt>,
}

/// An earlier receipt whose files are all stored and unaltered.
pub struct ReusableReceipt {
    /// The event that holds it.
    pub event: u64,
    /// The number of its attempt.
    pub attempt: u32,
    /// Its job and unit, such as `j3/train.0`.
    pub origin: String,
}

/// Records that an event no longer waits for its job's `notify`.
pub struct RecordNotified {
    /// The job.
    pub job: JobId,
    /// The number of the event.
    pub event: u64,
    /// Why the `notify` was given up, if it was.
    pub failure: Option<String>,
}

impl Command for RecordNotified {
    type Reply = ();

    fn run(self, transaction: &mut Transaction) -> Result<Self::Reply, Refusal> {
        if let Some(why) = self.failure {
            transaction
                .queue_with(self.job)?
                .note_undelivered(self.job, &why);
        }
        transaction.commit.sent_notifications.push(self.event);
        Ok(())
    }
}
