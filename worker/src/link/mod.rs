//! The worker's way to the coordinator: one request and its answer, over NATS or the local socket.
//!
//! It has two connections. Heartbeats have one to themselves, so that they never queue behind a file or a log.

mod local;
mod offers;
mod window;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use muster_proto::subjects::Subjects;
use muster_proto::wire::{self, Request};
use muster_proto::{Code, Refusal, WorkerName};
use serde::de::DeserializeOwned;
use tokio::sync::{Notify, watch};

use window::Window;

#[allow(clippy::large_enum_variant, reason = "a process makes one")]
pub enum Bus {
    /// The socket in the home, which must be the current folder.
    Local,
    Nats {
        client: async_nats::Client,
        /// Changes with each reconnection.
        connections: watch::Receiver<u64>,
        /// A second such pair, for everything but heartbeats. Without it, one connection carries both.
        transfers: Option<(async_nats::Client, watch::Receiver<u64>)>,
        subjects: Subjects,
    },
}

#[allow(clippy::large_enum_variant, reason = "a process makes two")]
enum Route {
    Local(local::Socket),
    Nats { client: async_nats::Client, connections: watch::Receiver<u64>, subject: async_nats::Subject },
}

pub struct Link {
    heartbeats: Route,
    transfers: Route,
    pub(crate) window: Window,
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
        let heartbeats;
        let transfers;
        match bus {
            Bus::Local => {
                heartbeats = Route::Local(local::Socket::open(name.clone(), wake));
                // Both sockets are sent every wake-up, and one is enough.
                transfers = Route::Local(local::Socket::open(name.clone(), Arc::default()));
            }
            Bus::Nats { client, connections, transfers: second, subjects } => {
                offers::listen(&client, &connections, &subjects, (name, types), wake).await?;
                let route = |(client, connections)| Route::Nats {
                    client,
                    connections,
                    subject: subjects.request(name).into(),
                };
                let first = (client, connections);
                transfers = route(second.unwrap_or_else(|| first.clone()));
                heartbeats = route(first);
            }
        }
        Ok(Link { heartbeats, transfers, window: Window::new() })
    }

    /// Asks once. A request that fails as `TimedOut` or `Unavailable` may have been carried out.
    pub async fn ask<T: DeserializeOwned>(
        &self,
        request: &Request,
        bytes: &[u8],
        patience: Duration,
    ) -> Result<(T, Bytes), Refusal> {
        let is_heartbeat = matches!(request, Request::Hello | Request::Sync(_));
        let route = if is_heartbeat { &self.heartbeats } else { &self.transfers };
        let silence = |_| Refusal { code: Code::TimedOut, ..unreachable("timed out") };
        let frame = tokio::time::timeout(patience, route.exchange(wire::encode(request, bytes)))
            .await
            .map_err(silence)??;
        let (answer, bytes) = wire::decode::<Result<T, Refusal>>(&frame)?;
        Ok((answer?, frame.slice_ref(bytes)))
    }
}

impl Route {
    async fn exchange(&self, frame: Vec<u8>) -> Result<Bytes, Refusal> {
        let (client, mut connections, subject) = match self {
            Route::Local(socket) => return socket.exchange(frame).await,
            Route::Nats { client, connections, subject } => (client, connections.clone(), subject.clone()),
        };
        // The client would keep requests for as long as it is cut off, and send them all afterwards.
        if client.connection_state() != async_nats::connection::State::Connected {
            return Err(unreachable("not connected to NATS"));
        }
        connections.mark_unchanged();
        let request = async_nats::Request::new().timeout(None).payload(frame.into());
        tokio::select! {
            answer = client.send_request(subject, request) => answer.map(|message| message.payload).map_err(unreachable),
            Ok(()) = connections.changed() => Err(unreachable("the connection to NATS broke")),
        }
    }
}
