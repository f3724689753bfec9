//! The commands with which the coordinator learns what its allocators should do.

use muster_proto::Refusal;

use crate::allocator::{Outlook, Prospect, SeenWorker};
use crate::decider::request::Command;
use crate::decider::transaction::Transaction;

/// Returns how many more workers of this kind the ready units would keep busy.
pub struct CountWantedWorkers(pub Prospect);

impl Command for CountWantedWorkers {
    type Reply = u32;

    fn run(self, transaction: &mut Transaction) -> Result<Self::Reply, Refusal> {
        Ok(transaction.queue().workers_wanted(&self.0))
    }
}

/// Lists the workers that end by themselves.
pub struct ListTemporaryWorkers;

impl Command for ListTemporaryWorkers {
    type Reply = Vec<SeenWorker>;

    fn run(self, transaction: &mut Transaction) -> Result<Self::Reply, Refusal> {
        Ok(transaction.queue().temporary_workers())
    }
}

/// Tells the queue which allocators the pool has now.
pub struct SetAllocators(pub Vec<Outlook>);

impl Command for SetAllocators {
    type Reply = ();

    fn run(self, transaction: &mut Transaction) -> Result<Self::Reply, Refusal> {
        transaction.queue().set_allocators(self.0);
        Ok(())
    }
}
