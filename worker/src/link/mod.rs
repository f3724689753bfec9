//! The worker's way to the coordinator: one request and its answer, over NATS or the local socket.
//!
//! It has two connections. Heartbeats have one to themselves, so that they never queue behind a file or a log.

mod calls;
mod epoch;
mod error;
mod large_blobs;
mod local;
mod offers;
mod transfer;
mod window;

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_nats::HeaderMap;
use backon::ConstantBuilder;
use bytes::Bytes;
use muster_proto::subjects::Subjects;
use muster_proto::wire::{self, Request};
use muster_proto::{Refusal, WorkerName};
use serde::de::DeserializeOwned;
use tokio::sync::{Notify, watch};

use crate::mutex::lock;
pub(crate) use calls::{CallTargets, serve_calls};
use epoch::NewestEpoch;
pub use error::LinkError;
pub(crate) use transfer::Transfer;
use window::Window;

/// The transport over which a worker reaches the coordinator.
#[allow(clippy::large_enum_variant, reason = "a process makes one")]
pub enum Bus {
    /// The socket in the home, which must be the current folder.
    Local,
    /// A connection to a NATS server.
    Nats {
        /// The NATS client.
        client: async_nats::Client,
        /// Changes with each reconnection.
        connections: watch::Receiver<u64>,
        /// A second such pair, for everything but heartbeats. Without it, one connection carries both.
        transfers: Option<(async_nats::Client, watch::Receiver<u64>)>,
        /// The names of the pool's subjects.
        subjects: Subjects,
        /// Holds a refusal while the server that answers has another TLS key than the worker's invite names.
        wrong_key: watch::Receiver<Option<Refusal>>,
    },
}

/// One of the two connections of a [`Link`].
enum Connection {
    Local(local::LocalSocket),
    Nats {
        client: async_nats::Client,
        connections: watch::Receiver<u64>,
        subject: async_nats::Subject,
    },
}

/// A worker's connection to the coordinator, which carries requests and their answers.
pub struct Link {
    heartbeats: Connection,
    transfers: Connection,
    epoch: Mutex<NewestEpoch>,
    /// Notified when another coordinator answers. What the last one was asked will never be answered.
    new_coordinator: Notify,
    /// Limits the parts of files that are on their way at once.
    pub(crate) window: Window,
    /// Holds a refusal while the server that answers has another TLS key than the worker's invite names.
    pub(crate) wrong_key: watch::Receiver<Option<Refusal>>,
}

/// Returns the policy of trying again for ever, with the same pause each time.
const fn retry_every(pause: Duration) -> ConstantBuilder {
    ConstantBuilder::new().with_delay(pause).without_max_times()
}

impl Link {
    /// Opens both connections. `wake` is notified whenever the worker should sync.
    pub async fn open(
        bus: Bus,
        name: &WorkerName,
        types: &BTreeSet<String>,
        wake: Arc<Notify>,
    ) -> anyhow::Result<Link> {
        let wrong_key = match &bus {
            Bus::Local => watch::channel(None).1,
            Bus::Nats { wrong_key, .. } => wrong_key.clone(),
        };
        let heartbeats;
        let transfers;
        match bus {
            Bus::Local => {
                heartbeats = Connection::Local(local::LocalSocket::open(name.clone(), wake));
                // Both sockets are sent every wake-up, and one is enough.
                transfers =
                    Connection::Local(local::LocalSocket::open(name.clone(), Arc::default()));
            }
            Bus::Nats {
                client,
                connections,
                transfers: second,
                subjects,
                ..
            } => {
                offers::listen(&client, &connections, &subjects, name, types, wake).await?;
                let connection = |(client, connections)| Connection::Nats {
                    client,
                    connections,
                    subject: subjects.request(name).into(),
                };
                let first = (client, connections);
                transfers = connection(second.unwrap_or_else(|| first.clone()));
                heartbeats = connection(first);
            }
        }
        Ok(Link {
            heartbeats,
            transfers,
            epoch: Mutex::default(),
            new_coordinator: Notify::new(),
            window: Window::new(),
            wrong_key,
        })
    }

    /// Sends a request once, and returns its answer with the attached bytes.
    pub async fn ask<T: DeserializeOwned>(
        &self,
        request: &Request,
        bytes: &[u8],
        timeout: Duration,
    ) -> Result<(T, Bytes), LinkError> {
        let is_heartbeat = matches!(request, Request::Hello | Request::Sync(_));
        let connection = if is_heartbeat {
            &self.heartbeats
        } else {
            &self.transfers
        };
        let exchange =
            connection.exchange(wire::encode(request, bytes), lock(&self.epoch).headers());
        let outcome = tokio::select! {
            outcome = tokio::time::timeout(timeout, exchange) => outcome,
            () = self.new_coordinator.notified() => return Err(LinkError::unreachable("it was restarted")),
        };
        let Ok(answered) = outcome else {
            if is_heartbeat {
                lock(&self.epoch).hear_nothing();
            }
            return Err(LinkError::TimedOut);
        };
        let (frame, headers) = answered.map_err(|error| match self.wrong_key.borrow().clone() {
            Some(refusal) => LinkError::WrongKey(refusal),
            None => error,
        })?;
        if is_heartbeat && lock(&self.epoch).hear(headers.as_ref()) {
            self.new_coordinator.notify_waiters();
        }
        let (answer, bytes) =
            wire::decode::<Result<T, Refusal>>(&frame).map_err(LinkError::Refused)?;
        Ok((answer.map_err(LinkError::Refused)?, frame.slice_ref(bytes)))
    }
}

impl Connection {
    /// Sends a message, and gives the answer with its headers. Only NATS carries headers.
    async fn exchange(
        &self,
        frame: Vec<u8>,
        headers: Option<HeaderMap>,
    ) -> Result<(Bytes, Option<HeaderMap>), LinkError> {
        let (client, mut connections, subject) = match self {
            Connection::Local(socket) => return Ok((socket.exchange(frame).await?, None)),
            Connection::Nats {
                client,
                connections,
                subject,
            } => (client, connections.clone(), subject.clone()),
        };
        // The client would keep requests for as long as it is cut off, and send them all afterwards.
        if client.connection_state() != async_nats::connection::State::Connected {
            return Err(LinkError::unreachable("not connected to NATS"));
        }
        connections.mark_unchanged();
        let mut request = async_nats::Request::new()
            .timeout(None)
            .payload(frame.into());
        request.headers = headers;
        let answer = tokio::select! {
            answer = client.send_request(subject, request) => answer.map_err(LinkError::unreachable)?,
            Ok(()) = connections.changed() => return Err(LinkError::unreachable("the connection to NATS broke")),
        };
        Ok((answer.payload, answer.headers))
    }
}
