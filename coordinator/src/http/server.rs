//! Runs the API on a runtime of its own, so that no user's request holds up a heartbeat.

use std::sync::Arc;

use axum::Router;
use tokio::net::TcpListener;
use tokio::runtime::Handle;
use tokio_rustls::TlsAcceptor;

use super::connections::{Connections, MOST_CONNECTIONS};
use super::routes::app;
use crate::pool::{Pool, runtimes};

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
        // A socket belongs to the runtime in which it was made, so it is made again in this one.
        let _entered = self.runtime.enter();
        let listener = TcpListener::from_std(listener.into_std()?)?;
        self.runtime.spawn(
            self.connections
                .clone()
                .serve(listener, tls, self.app.clone()),
        );
        Ok(())
    }
}
