//! Runs the API on a runtime of its own, so that no user's request holds up a heartbeat.

use std::sync::Arc;

use axum::Router;
use tokio::net::TcpListener;
use tokio::runtime::Handle;
use tokio_rustls::TlsAcceptor;

use super::connections::{Connections, MOST_CONNECTIONS};
use super::routes::app;
use super::transfers;
use crate::pool::{Pool, runtimes};

/// The threads on which the listener for transfers hashes and waits for the disk. None waits for a worker.
const TRANSFER_THREADS: usize = 32;

/// The API, on a runtime of its own.
pub struct Server {
    runtime: Handle,
    connections: Connections,
    app: Router,
}

impl Server {
    /// Starts the runtime. It has a thread for each connection, so that a slow client holds up no other.
    pub fn start(pool: Arc<Pool>) -> std::io::Result<Server> {
        let runtime = runtimes::start("http", MOST_CONNECTIONS)?;
        Ok(Server {
            runtime,
            connections: Connections::within_file_limit(),
            app: app(pool),
        })
    }

    /// Serves the connections of `listener` from now on, over TLS if there is an acceptor.
    pub fn listen(&self, listener: TcpListener, tls: Option<TlsAcceptor>) -> std::io::Result<()> {
        let connections = self.connections.clone();
        serve(&self.runtime, connections, listener, tls, self.app.clone())
    }

    /// Serves workers' large blobs on `listener`. They have a runtime of their own, so that the API stays quick.
    pub fn listen_for_transfers(
        &self,
        pool: Arc<Pool>,
        listener: TcpListener,
        tls: TlsAcceptor,
    ) -> std::io::Result<()> {
        let runtime = runtimes::start("direct", TRANSFER_THREADS)?;
        let connections = self.connections.quarter();
        serve(
            &runtime,
            connections,
            listener,
            Some(tls),
            transfers::app(pool),
        )
    }
}

fn serve(
    runtime: &Handle,
    connections: Connections,
    listener: TcpListener,
    tls: Option<TlsAcceptor>,
    app: Router,
) -> std::io::Result<()> {
    // A socket belongs to the runtime in which it was made, so it is made again in this one.
    let _entered = runtime.enter();
    let listener = TcpListener::from_std(listener.into_std()?)?;
    runtime.spawn(connections.serve(listener, tls, app));
    Ok(())
}
