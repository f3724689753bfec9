//! The worker's way to the coordinator: one request and its answer, over NATS or the local socket.

mod local;
mod offers;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use muster_proto::subjects::Subjects;
use muster_proto::wire::{self, Request};
use muster_proto::{Code, Refusal, WorkerName};
use serde::de::DeserializeOwned;
use tokio::sync::{Notify, Semaphore, watch};

/// The parts of files that are on their way at once. Heartbeats queue behind them.
const PARTS_IN_FLIGHT: usize = 8;

pub enum Bus {
    /// The socket in the home, which must be the current folder.
    Local,
    Nats {
        client: async_nats::Client,
        /// Changes with each reconnection.
        connections: watch::Receiver<u64>,
        subjects: Subjects,
    },
}

enum Route {
    Local(local::Socket),
    Nats { client: async_nats::Client, connections: watch::Receiver<u64>, subject: async_nats::Subject },
}

pub struct Link {
    route: Route,
    pub(crate) parts: Semaphore,
}

fn unreachable(cause: impl std::fmt::Display) -> Refusal {
    Refusal::unavailable(
        format!("no coordinator answers ({cause})"),
        "check that it runs, on the same NATS and --pool",
    )
}

impl Link {
    /// `wake` is notified whenever the worker should sync.
    pub async fn open(
        bus: Bus,
        name: &WorkerName,
        types: &BTreeSet<String>,
        wake: Arc<Notify>,
    ) -> anyhow::Result<Link> {
        let route = match bus {
            Bus::Local => Route::Local(local::Socket::open(name.clone(), wake)),
            Bus::Nats { client, connections, subjects } => {
                offers::listen(&client, &connections, &subjects, (name, types), wake).await?;
                Route::Nats { client, connections, subject: subjects.request(name).into() }
            }
        };
        Ok(Link { route, parts: Semaphore::new(PARTS_IN_FLIGHT) })
    }

    /// Asks once. A request that fails as `TimedOut` or `Unavailable` may have been carried out.
    pub async fn ask<T: DeserializeOwned>(
        &self,
        request: &Request,
        bytes: &[u8],
        patience: Duration,
    ) -> Result<(T, Bytes), Refusal> {
        let silence = |_| Refusal { code: Code::TimedOut, ..unreachable("timed out") };
        let frame = tokio::time::timeout(patience, self.exchange(wire::encode(request, bytes)))
            .await
            .map_err(silence)??;
        let (answer, bytes) = wire::decode::<Result<T, Refusal>>(&frame)?;
        Ok((answer?, frame.slice_ref(bytes)))
    }

    async fn exchange(&self, frame: Vec<u8>) -> Result<Bytes, Refusal> {
        let (client, mut connections, subject) = match &self.route {
            Route::Local(socket) => return socket.exchange(frame).await,
            Route::Nats { client, connections, subject } => (client, connections.clone(), subject.clone()),
        };
        // The client would keep requests for as long as it is cut off, and send them all afterwards.
        if client.connection_state() != async_nats::connection::State::Connected {
            return Err(unreachable("not connected to NATS"));
        }
        connections.mark_unchanged();
        tokio::select! {
            answer = client.send_request(subject, async_nats::Request::new().timeout(None).payload(frame.into())) => {
                answer.map(|message| message.payload).map_err(unreachable)
            }
            Ok(()) = connections.changed() => Err(unreachable("the connection to NATS broke")),
        }
    }
}
