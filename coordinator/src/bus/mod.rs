//! The bus carries messages between the coordinator and its workers, over NATS or over the local pool's Unix
//! socket. Requests are handled in the same way on both.

mod epoch;
mod local;
mod nats;
mod receipt_files;
mod requests;
mod streams;
mod sync;
mod transfers;

use std::sync::Arc;

use muster_engine::decider::Notice;
use muster_proto::subjects::Subjects;
use tokio::sync::{mpsc, watch};

use crate::pool::Pool;

/// The way by which workers reach the coordinator.
#[allow(clippy::large_enum_variant, reason = "a process makes one")]
pub enum Bus {
    /// A socket in the home, which must be the current folder.
    Local,
    /// A NATS server.
    Nats {
        /// The connection for heartbeats and offers.
        client: async_nats::Client,
        /// Changes with each reconnection.
        connections: watch::Receiver<u64>,
        /// A second connection, for the answers that carry files.
        transfers: async_nats::Client,
        /// The pool's names on NATS.
        subjects: Subjects,
    },
}

impl Bus {
    pub(crate) async fn serve(
        self,
        pool: Arc<Pool>,
        notices: mpsc::Receiver<Notice>,
    ) -> anyhow::Result<()> {
        match self {
            Bus::Local => local::serve(pool, notices),
            Bus::Nats {
                client,
                connections,
                transfers,
                subjects,
            } => nats::serve(pool, notices, client, connections, transfers, subjects).await,
        }
    }
}
