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
    /// That socket for the local pool's own worker, and this NATS server for its hosts.
    LocalAnd(Box<Bus>),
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

/// How many notices wait for each of two buses. Further ones are dropped, which is harmless since offers are repeated.
const WAITING_NOTICES: usize = 1024;

impl Bus {
    pub(crate) fn is_local(&self) -> bool {
        matches!(self, Bus::Local | Bus::LocalAnd(_))
    }

    pub(crate) async fn serve(
        self,
        pool: Arc<Pool>,
        notices: mpsc::Receiver<Notice>,
    ) -> anyhow::Result<()> {
        match self {
            Bus::Local => {
                local::start_pings(pool.clone());
                local::serve(pool, notices)
            }
            // Lease time follows the pings through NATS, so that hosts lose nothing while that is away.
            Bus::LocalAnd(nats) => {
                let (for_socket, for_nats) = duplicate(notices);
                Box::pin(nats.serve(pool.clone(), for_nats)).await?;
                local::serve(pool, for_socket)
            }
            Bus::Nats {
                client,
                connections,
                transfers,
                subjects,
            } => nats::serve(pool, notices, client, connections, transfers, subjects).await,
        }
    }
}

fn duplicate(
    mut notices: mpsc::Receiver<Notice>,
) -> (mpsc::Receiver<Notice>, mpsc::Receiver<Notice>) {
    let (to_first, first) = mpsc::channel(WAITING_NOTICES);
    let (to_second, second) = mpsc::channel(WAITING_NOTICES);
    tokio::spawn(async move {
        while let Some(notice) = notices.recv().await {
            to_first.try_send(notice.clone()).ok();
            to_second.try_send(notice).ok();
        }
    });
    (first, second)
}
