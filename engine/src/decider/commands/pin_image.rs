//! The command with which a worker learns, or settles, which image a job runs.

use muster_proto::image::Image;
use muster_proto::{Refusal, Token, WorkerName};

use crate::decider::request::Command;
use crate::decider::transaction::Transaction;

/// Returns the image that a leased attempt must run, if its job has pinned one or `found` is given.
pub struct PinImage {
    /// The worker that asks.
    pub worker: WorkerName,
    /// Its lease.
    pub token: Token,
    /// What the worker has found under the image's name.
    pub found: Option<Image>,
}

impl Command for PinImage {
    type Reply = Option<Image>;

    fn run(self, transaction: &mut Transaction) -> Result<Self::Reply, Refusal> {
        transaction
            .queue()
            .pin_image(&self.worker, self.token, self.found)
    }
}
