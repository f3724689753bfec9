//! The way to and from workers. NATS and the local socket differ only in how a message travels.

mod local;
mod nats;
mod requests;
mod streams;
mod sync;

use std::sync::Arc;

use muster_proto::subjects::Subjects;
use tokio::sync::{mpsc, watch};

use crate::decider::Notice;
use crate::pool::Pool;

/// The requests that are being answered at once. Others wait their turn.
const IN_FLIGHT: usize = 2048;

pub enum Bus {
    /// A socket in the home, which must be the current folder.
    Local,
    Nats {
        client: async_nats::Client,
        /// Changes with each reconnection.
        connections: watch::Receiver<u64>,
        subjects: Subjects,
    },
}

impl Bus {
    pub(crate) async fn serve(self, pool: Arc<Pool>, notices: mpsc::Receiver<Notice>) -> anyhow::Result<()> {
        match self {
            Bus::Local => local::serve(pool, notices),
            Bus::Nats { client, connections, subjects } => {
                nats::serve(pool, notices, client, connections, subjects).await
            }
        }
    }
}

async fn hear_ping(pool: &Pool) {
    let hear = |turn: &mut crate::decider::Turn| {
        turn.hear_ping();
        Ok(())
    };
    // A store that refuses is a gap like any other: no lease time passes.
    pool.decide(hear).await.ok();
}
