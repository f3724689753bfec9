//! Runs the engine: it keeps the ledger and the blobs, answers workers on the bus and users over HTTP.
//!
//! One thread, the decider, owns the queue and makes every write to the store. Everything else sends it
//! commands. Each folder uses only those that stand before it here:
//!
//! 1. `storage`: the home, the store and the blobs.
//! 2. `network`: addresses, TLS, and the coordinator's own nats-server.
//! 3. `decider`: that thread.
//! 4. `pool`: what all tasks share.
//! 5. `evidence`: `verify`, `gc` and `disk`.
//! 6. `backup`, `drivers` and `tasks`: backups, the moves of studies and campaigns, and what follows the ledger.
//! 7. `bus` and `http`: the requests of workers, and those of users.

#![warn(missing_docs)]

pub mod backup;
mod bus;
mod decider;
mod drivers;
mod evidence;
mod http;
mod network;
mod pool;
mod storage;
mod tasks;

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use muster_engine::decider::commands::IsIdle;
use muster_proto::Refusal;
use muster_proto::api::Endpoint;
use muster_proto::ids::PoolKey;
use tokio::net::TcpListener;

pub use bus::Bus;
pub use http::dashboard;
pub use network::{broker, tls};
pub use pool::{BackupSchedule, Settings};
pub use storage::home;
pub use storage::store::is_in_store;

use home::Home;
use network::addresses::reachable;
use pool::Pool;
use tasks::{disk_watch, invites, notify, reuse, tracer};

/// A coordinator that is serving. It stops when it is closed, and its threads end with the process.
pub struct Coordinator {
    pool: Arc<Pool>,
    /// Where clients reach it.
    pub endpoint: Endpoint,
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
        let (pool, notices) = Pool::open(home, settings, bus.is_local())?;
        pool.mark_home().await?;
        invites::start_expiry(&pool).await;
        bus.serve(pool.clone(), notices).await?;
        tokio::spawn(reuse::search(pool.clone()));
        drivers::start(pool.clone())?;
        tokio::spawn(notify::follow(pool.clone()));
        tokio::spawn(evidence::tidy(pool.clone()));
        tracer::start(&pool);
        tasks::slurm::start(&pool).await?;
        disk_watch::start(&pool).await;
        backup::start_schedule(&pool)?;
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
            && self.pool.decider.ask(IsIdle).await == Ok(true)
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
