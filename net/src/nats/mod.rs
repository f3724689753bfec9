//! Opens a coordinator's or a worker's connections to NATS, which then reconnect by themselves.

mod security;
mod server;

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use async_nats::{Client, ConnectError, ConnectOptions, Event};
use backon::{ConstantBuilder, Retryable};
use muster_proto::{Code, Refusal};
use tokio::sync::watch;

pub use security::{ClientCertificate, Security};
pub use server::Server;

/// A connection is made anew after three pings without an answer. With the client's default, a silent partition
/// would go unnoticed for three minutes.
const PING_INTERVAL: Duration = Duration::from_secs(5);
/// On a slow network, a ping waits behind the parts of files that were sent before it.
const PING_INTERVAL_AMONG_TRANSFERS: Duration = Duration::from_secs(30);
const RETRIES: ConstantBuilder = ConstantBuilder::new()
    .with_delay(Duration::from_millis(100))
    .without_max_times();
/// A server that starts at the same time as this process is not worth a warning.
const FIRST_WARNING: Duration = Duration::from_secs(1);
const WARNING_INTERVAL: Duration = Duration::from_secs(60);

/// All that is needed to connect to NATS.
pub struct Connector<'a> {
    /// The server to connect to.
    pub server: &'a Server,
    /// The credentials and the TLS settings.
    pub security: Security,
    /// The prefix of the subjects on which this process gets replies.
    pub inbox: String,
    /// How long to keep trying while the server cannot be reached. `None` is for ever.
    pub timeout: Option<Duration>,
}

/// An open connection to NATS.
pub struct Connection {
    /// The client, which reconnects by itself.
    pub client: Client,
    /// How often it has connected. This changes with each reconnection.
    pub connections: watch::Receiver<u64>,
}

/// Why one try to connect failed.
enum Failure {
    /// The server may yet come up.
    Unreachable(ConnectError),
    /// Another try would fail in the same way.
    Permanent(Refusal),
}

impl Connector<'_> {
    /// Opens the connection for heartbeats and other small messages.
    pub async fn connect(&self) -> Result<Connection, Refusal> {
        self.open(PING_INTERVAL).await
    }

    /// Opens the second connection, which carries files and logs so that they cannot delay a heartbeat.
    pub async fn connect_for_transfers(&self) -> Result<Connection, Refusal> {
        self.open(PING_INTERVAL_AMONG_TRANSFERS).await
    }

    async fn open(&self, ping_interval: Duration) -> Result<Connection, Refusal> {
        let requires_login = self.security.requires_login(self.server);
        if requires_login && !self.security.has_login(self.server) {
            return Err(self.refuse_open_server("has no credentials"));
        }
        let connections = watch::Sender::new(0);
        let client = self.keep_trying(ping_interval, &connections).await?;
        if requires_login && !client.server_info().auth_required {
            return Err(self.refuse_open_server("checks no credentials"));
        }
        Ok(Connection {
            client,
            connections: connections.subscribe(),
        })
    }

    async fn keep_trying(
        &self,
        ping_interval: Duration,
        connections: &watch::Sender<u64>,
    ) -> Result<Client, Refusal> {
        let hosts = self.server.hosts();
        let started = Instant::now();
        let has_time = || {
            self.timeout
                .is_none_or(|timeout| started.elapsed() <= timeout)
        };
        let mut next_warning = FIRST_WARNING;
        let connected = (|| self.try_once(ping_interval, connections))
            .retry(RETRIES)
            .when(|failure| matches!(failure, Failure::Unreachable(_)) && has_time())
            .notify(|failure, _| {
                if let Failure::Unreachable(error) = failure
                    && started.elapsed() > next_warning
                {
                    next_warning += WARNING_INTERVAL;
                    tracing::warn!("cannot reach NATS at {hosts} ({error}); trying again");
                }
            })
            .await;
        connected.map_err(|failure| match failure {
            Failure::Permanent(refusal) => refusal,
            Failure::Unreachable(error) => Refusal::unavailable(
                format!("cannot reach NATS at {hosts}: {error}"),
                "start it with `nats-server -js`",
            ),
        })
    }

    async fn try_once(
        &self,
        ping_interval: Duration,
        connections: &watch::Sender<u64>,
    ) -> Result<Client, Failure> {
        let options = self
            .security
            .options(self.server)
            .map_err(Failure::Permanent)?;
        let connected = reconnect_for_ever(options, connections.clone())
            .ping_interval(ping_interval)
            .custom_inbox_prefix(&self.inbox)
            .connect(&self.server.addresses[..])
            .await;
        connected.map_err(|error| match self.server.explain_rejection(&error) {
            Some(refusal) => Failure::Permanent(refusal),
            None => Failure::Unreachable(error),
        })
    }

    fn refuse_open_server(&self, why: &str) -> Refusal {
        let hosts = self.server.hosts();
        Refusal::new(
            Code::NotAllowed,
            format!(
                "{hosts} is not on loopback and {why}, so anyone there could run code on the workers"
            ),
            "give it users and write nats://USER:PASSWORD@HOST, or pass --insecure",
        )
    }
}

/// Has the client reconnect whenever its connection breaks, count its connections, and log each trouble once.
fn reconnect_for_ever(options: ConnectOptions, connections: watch::Sender<u64>) -> ConnectOptions {
    let last_warning = Mutex::new(None);
    let on_event = move |event| {
        let mut last_warning = last_warning.lock().unwrap_or_else(PoisonError::into_inner);
        if matches!(event, Event::Connected) {
            connections.send_modify(|count| *count += 1);
            *last_warning = None;
        } else if let Some(warning) = warning_about(event)
            && last_warning.as_ref() != Some(&warning)
        {
            tracing::warn!("{warning}");
            *last_warning = Some(warning);
        }
        std::future::ready(())
    };
    options
        .max_reconnects(None)
        .reconnect_delay_callback(|tries| Duration::from_millis((50 * tries as u64).min(500)))
        .event_callback(on_event)
}

fn warning_about(event: Event) -> Option<String> {
    match event {
        Event::Disconnected => Some("the connection to NATS broke; reconnecting".to_owned()),
        // The client tidies up after a restart. A worker may delete no consumer, and its own expire.
        Event::ServerError(error) if error.to_string().contains(".CONSUMER.DELETE.") => None,
        // A denied permission looks like a timeout everywhere else.
        Event::ServerError(error) => Some(format!("NATS says: {error}")),
        Event::ClientError(error) if error.to_string().contains("uthoriz") => Some(
            "NATS no longer takes these credentials; if they have expired or were revoked, stop this process"
                .to_owned(),
        ),
        Event::SlowConsumer(_) => {
            Some("messages from NATS were dropped; their senders will repeat them".to_owned())
        }
        _ => None,
    }
}
