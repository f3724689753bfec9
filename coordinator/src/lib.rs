//! Runs the engine: it keeps the ledger and the blobs, answers workers on the bus and users over HTTP.
//!
//! One thread, the decider, owns the queue. Everything else hands it closures through [`Pool`] and
//! does its own I/O before or after, so that no upload, log or long listing holds up a heartbeat.

mod blobs;
pub mod broker;
mod bulky;
mod bus;
mod decider;
mod error;
mod evidence;
pub mod home;
mod http;
mod inputs;
mod live_logs;
mod pool;
mod reuse;
mod store;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use muster_proto::Refusal;
use muster_proto::api::Endpoint;
use muster_proto::ids::PoolKey;
use tokio::net::TcpListener;

pub use bus::Bus;
use home::Home;
use pool::Pool;

/// A coordinator that is serving. It stops when its runtime is dropped.
pub struct Coordinator {
    pool: Arc<Pool>,
    pub url: String,
}

impl Coordinator {
    pub async fn start(
        home: Home,
        bus: Bus,
        listen: SocketAddr,
        lease_ms: u64,
    ) -> anyhow::Result<Coordinator> {
        let listener = TcpListener::bind(listen).await.map_err(|error| {
            Refusal::bad_input(
                format!("cannot listen on {listen}: {error}"),
                "choose another address with --listen",
            )
        })?;
        let mut address = listener.local_addr()?;
        if address.ip().is_unspecified() {
            address.set_ip(std::net::Ipv4Addr::LOCALHOST.into());
        }
        let (pool, notices) = Pool::open(home, lease_ms, matches!(bus, Bus::Local))?;
        pool.mark_home().await?;
        bus.serve(pool.clone(), notices).await?;
        tokio::spawn(reuse::search(pool.clone()));
        tokio::spawn(http::serve(pool.clone(), listener));
        let coordinator = Coordinator { pool, url: format!("http://{address}") };
        coordinator.announce()?;
        Ok(coordinator)
    }

    /// Lets commands on its home find it.
    pub fn announce(&self) -> anyhow::Result<()> {
        let endpoint = Endpoint { url: self.url.clone(), pid: std::process::id() };
        self.pool.home.announce(&endpoint).context("cannot write to its home")
    }

    pub fn key(&self) -> PoolKey {
        self.pool.key
    }

    /// Waits for `muster stop`.
    pub async fn asked_to_stop(&self) {
        self.pool.stop.notified().await;
    }

    /// Whether nothing runs or can start, and no user has asked anything for `quiet`.
    pub async fn is_idle(&self, quiet: Duration) -> bool {
        self.pool.last_request().elapsed() >= quiet
            && self.pool.decide(|turn| Ok(turn.queue.is_idle())).await == Ok(true)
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
