//! Runs the engine: it keeps the ledger and the blobs, answers workers on the bus and users over HTTP.
//!
//! One thread, the decider, owns the queue. Everything else hands it closures through [`Pool`] and
//! does its own I/O before or after, so that no upload, log or long listing holds up a heartbeat.

#![warn(missing_docs)]

pub mod backup;
mod blobs;
pub mod broker;
mod bulky;
mod bus;
pub mod dashboard;
mod decider;
mod error;
mod evidence;
mod history;
pub mod home;
mod http;
mod inputs;
mod live_logs;
mod meters;
mod notify;
mod pool;
mod reuse;
mod runtimes;
mod shells;
mod steering;
mod store;
pub mod tls;
mod tracer;
mod uploads;

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use muster_proto::Refusal;
use muster_proto::api::Endpoint;
use muster_proto::ids::PoolKey;
use muster_proto::trace::Collector;
use tokio::net::TcpListener;

pub use bus::Bus;
use home::Home;
use pool::Pool;
pub use store::is_in_store;

/// What a coordinator is started with.
pub struct Settings {
    /// The address of the HTTP API.
    pub listen: SocketAddr,
    /// The name by which other machines reach this one.
    pub host: String,
    /// The API's certificate. Without one, it serves plain HTTP.
    pub tls: Option<tls::Files>,
    /// How long a lease lasts without a heartbeat.
    pub lease_ms: u64,
    /// The coordinator's own nats-server, if it runs one.
    pub broker: Option<Arc<broker::Broker>>,
    /// It opens `/metrics` and nothing else.
    pub metrics_token: Option<String>,
    /// Where spans are sent, if traces are exported.
    pub collector: Option<Arc<dyn Collector>>,
}

impl Default for Settings {
    fn default() -> Self {
        Settings {
            listen: (Ipv4Addr::LOCALHOST, 0).into(),
            host: Ipv4Addr::LOCALHOST.to_string(),
            tls: None,
            lease_ms: muster_proto::limits::LEASE_MS,
            broker: None,
            metrics_token: None,
            collector: None,
        }
    }
}

/// A coordinator that is serving. It stops when it is closed, and its threads end with the process.
pub struct Coordinator {
    pool: Arc<Pool>,
    /// Where clients reach it.
    pub endpoint: Endpoint,
}

fn with_port(host: &str, port: u16) -> String {
    if host.contains(':') {
        format!("[{host}]:{port}")
    } else {
        format!("{host}:{port}")
    }
}

/// Where to connect to what listens on `address`, with `host` standing for "any".
fn reachable(address: SocketAddr, host: &str) -> String {
    if address.ip().is_unspecified() {
        with_port(host, address.port())
    } else {
        address.to_string()
    }
}

impl Coordinator {
    /// Opens the store, and begins to answer workers and users.
    pub async fn start(home: Home, bus: Bus, settings: Settings) -> anyhow::Result<Coordinator> {
        let acceptor = settings.tls.as_ref().map(tls::acceptor).transpose()?;
        let listen = settings.listen;
        let mut listener = TcpListener::bind(listen).await.map_err(|error| {
            Refusal::bad_input(
                format!("cannot listen on {listen}: {error}"),
                "choose another address with --listen",
            )
        })?;
        let (pool, notices) = Pool::open(home, settings, matches!(bus, Bus::Local))?;
        pool.mark_home().await?;
        bus.serve(pool.clone(), notices).await?;
        tokio::spawn(reuse::search(pool.clone()));
        tokio::spawn(steering::advance_due_jobs(pool.clone()));
        tokio::spawn(notify::follow(pool.clone()));
        tokio::spawn(evidence::tidy(pool.clone()));
        tracer::start(&pool);
        let server = http::Server::start(pool.clone())?;
        let mut public = None;
        if let Some(acceptor) = acceptor {
            public = Some(format!(
                "https://{}",
                reachable(listener.local_addr()?, &pool.settings.host)
            ));
            // The certificate need not name this machine as its own commands know it.
            let secure = std::mem::replace(
                &mut listener,
                TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?,
            );
            server.listen(secure, Some(acceptor))?;
        }
        let url = format!("http://{}", reachable(listener.local_addr()?, "127.0.0.1"));
        server.listen(listener, None)?;
        let coordinator = Coordinator {
            pool,
            endpoint: Endpoint {
                url,
                public,
                pid: std::process::id(),
            },
        };
        coordinator.announce()?;
        Ok(coordinator)
    }

    /// Lets commands on its home find it.
    pub fn announce(&self) -> anyhow::Result<()> {
        self.pool
            .home
            .announce(&self.endpoint)
            .context("cannot write to its home")
    }

    /// The pool's public key.
    pub fn key(&self) -> PoolKey {
        self.pool.key
    }

    /// Waits for `muster stop`.
    pub async fn asked_to_stop(&self) {
        self.pool.stop.notified().await;
    }

    /// Waits until it has given way to another coordinator of its pool, and says why. Its store is closed by then.
    pub async fn fenced(&self) -> Refusal {
        let mut fenced = self.pool.fenced.subscribe();
        loop {
            if let Some(refusal) = fenced.borrow_and_update().clone() {
                return refusal;
            }
            // The pool holds the sender, so this cannot fail.
            fenced.changed().await.ok();
        }
    }

    /// Whether nothing runs or can start, and no user has asked anything for `quiet`.
    pub async fn is_idle(&self, quiet: Duration) -> bool {
        self.pool.last_request().elapsed() >= quiet
            && self
                .pool
                .decide(|transaction| Ok(transaction.queue.is_idle()))
                .await
                == Ok(true)
    }

    /// Commands on its home no longer find it. It goes on serving.
    pub fn withdraw(&self) {
        self.pool.home.withdraw();
    }

    /// Closes the store, so that the next start need not repair it.
    pub async fn close(self) {
        self.withdraw();
        self.pool.close().await;
    }
}
