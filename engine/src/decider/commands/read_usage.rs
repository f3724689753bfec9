//! The commands that ask how the pool is used.

use muster_proto::Refusal;
use muster_proto::api::Activity;

use crate::decider::request::Command;
use crate::decider::transaction::Transaction;
use crate::usage::LiveUse;

/// Asks who has each GPU, and what waits.
pub struct GetActivity;

impl Command for GetActivity {
    type Reply = Activity;

    fn run(self, transaction: &mut Transaction) -> Result<Self::Reply, Refusal> {
        Ok(transaction.queue().activity())
    }
}

/// Returns the number of the ledger's newest event, and what is measured of the attempts that run after it.
pub struct GetLiveUse;

impl Command for GetLiveUse {
    type Reply = (u64, LiveUse);

    fn run(self, transaction: &mut Transaction) -> Result<Self::Reply, Refusal> {
        let queue = transaction.queue();
        Ok((queue.state().seq, queue.live_use()))
    }
}
