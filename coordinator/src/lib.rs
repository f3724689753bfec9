//! Runs the engine: it keeps the ledger and the blobs, answers workers on the bus and users over HTTP.
//!
//! One thread, the decider, owns the queue and makes every write to the store. Everything else sends it
//! commands. Each folder uses only those that stand before it here:
//!
//! 1. `storage`: the home, the store, the blobs and their bucket.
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

use std::net::{Ipv4Addr, SocketAddr};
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
pub use storage::bucket::BlobPlace;
pub use storage::home;
pub use storage::store::is_in_store;

use home::Home;
use network::addresses::reachable;
use network::tickets::Tickets;
use pool::Pool;
use tasks::{disk_watch, invites, notify, reuse, tracer};

/// A coordinator that is serving. It stops when it is closed, and its threads end with the process.
pub struct Coordinator {
    pool: Arc<Pool>,
    /// Where clients reach it.
    pub endpoint: Endpoint,
}

async fn bind(address: SocketAddr, flag: &str) -> Result<TcpListener, Refusal> {
    TcpListener::bind(address).await.map_err(|error| {
        Refusal::bad_input(
            format!("cannot listen on {address}: {error}"),
            format!("choose another address with {flag}"),
        )
    })
}

/// Begins to take and give workers' large blobs on `listener`.
fn serve_transfers(
    pool: &Arc<Pool>,
    server: &http::Server,
    listener: TcpListener,
) -> anyhow::Result<()> {
    let address = listener.local_addr()?;
    // A worker knows best by which name it reaches the machine of the pool's own nats-server.
    let has_own_nats = pool.settings.broker.is_some();
    let host = (!has_own_nats).then(|| pool.settings.host.clone());
    let is_port_random = pool.settings.transfer_listen != Some(address);
    let (tickets, acceptor) = Tickets::new(address, is_port_random, host)?;
    server.listen_for_transfers(pool.clone(), listener, acceptor)?;
    pool.tickets.get_or_init(|| tickets);
    tracing::info!("workers put and get large files at {address}, over TLS");
    Ok(())
}

impl Coordinator {
    /// Opens the store, and begins to answer workers and users.
    pub async fn start(home: Home, bus: Bus, settings: Settings) -> anyhow::Result<Coordinator> {
        let acceptor = settings.tls.as_ref().map(tls::acceptor).transpose()?;
        let mut listener = bind(settings.listen, "--listen").await?;
        let for_transfers = match settings.transfer_listen {
            Some(address) => Some(bind(address, "--transfer-listen").await?),
            None => None,
        };
        let (pool, notices) = Pool::open(home, settings, bus.is_local())?;
        pool.mark_home().await?;
        invites::start_expiry(&pool).await;
        let server = http::Server::start(pool.clone())?;
        if let Some(listener) = for_transfers {
            serve_transfers(&pool, &server, listener)?;
        }
        bus.serve(pool.clone(), notices).await?;
        tokio::spawn(reuse::search(pool.clone()));
        drivers::start(pool.clone())?;
        tokio::spawn(notify::follow(pool.clone()));
        tokio::spawn(evidence::tidy(pool.clone()));
        tracer::start(&pool);
        tasks::slurm::start(&pool).await?;
        disk_watch::start(&pool).await;
        backup::start_schedule(&pool)?;
        tasks::mover::start(&pool)?;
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
