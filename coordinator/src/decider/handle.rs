//! The handle through which the coordinator's tasks send a command to the decider's thread and wait for its reply.

use muster_engine::decider::{Command, Request};
use muster_proto::Refusal;
use tokio::sync::{mpsc, oneshot};

/// Sends commands to the decider's thread.
pub struct DeciderHandle(pub(super) mpsc::Sender<Request>);

/// Returns the refusal for a request that the coordinator can no longer finish.
pub fn stopping() -> Refusal {
    Refusal::unavailable("the coordinator is stopping", "try again")
}

impl DeciderHandle {
    /// Sends a command, and waits for its reply. That comes only once all that it could see is durable.
    pub async fn ask<C: Command>(&self, command: C) -> Result<C::Reply, Refusal> {
        let (sender, reply) = oneshot::channel();
        let request = Request::new(command, |reply| drop(sender.send(reply)));
        self.0.send(request).await.map_err(|_| stopping())?;
        reply.await.map_err(|_| stopping())?
    }

    /// Does the same on a thread that may block.
    pub fn ask_blocking<C: Command>(&self, command: C) -> Result<C::Reply, Refusal> {
        futures_executor::block_on(self.ask(command))
    }
}
