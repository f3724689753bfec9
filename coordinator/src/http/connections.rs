//! Accepts the API's connections, limits their number, and closes those that stall.
//!
//! A connection that makes progress may last for any time, as a large download does. One that waits for its
//! client has a time limit in every state: in the TLS handshake, before a request, in a request's body, and
//! in the answer.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::serve::Listener;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use rustix::process::{Resource, getrlimit};
use tokio::io::{AsyncRead, AsyncWrite, BufReader};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio_io_timeout::TimeoutWriter;
use tokio_rustls::TlsAcceptor;
use tower_http::timeout::RequestBodyTimeout;

/// The most connections that are served at once, since each may take a thread. Further ones wait their turn.
pub const MOST_CONNECTIONS: usize = 1024;
/// Open files that the API leaves to the store, the bus and workers' transfers.
const RESERVED_FILES: u64 = 64;
/// A connection takes its socket, and perhaps the file that it sends or receives.
const FILES_PER_CONNECTION: u64 = 2;
/// With fewer, one browser would keep every command waiting.
const FEWEST_CONNECTIONS: usize = 8;

/// TLS by itself would make a system call for every few kilobytes of an upload.
const TLS_READ_BYTES: usize = 128 << 10;

/// For a handshake, and for the headers of each request. It is longer than the command line keeps an idle connection.
const IDLE: Duration = Duration::from_secs(20);
/// The same while over half of the connections are taken, so that silent ones soon make way.
const IDLE_WHEN_CROWDED: Duration = Duration::from_secs(2);
/// For the next bytes of a request's body. A client has no reason to pause there.
const STALLED_REQUEST: Duration = Duration::from_secs(60);
/// For the client to take more of an answer. It may be writing to a pager or to a slow pipe.
const STALLED_ANSWER: Duration = Duration::from_secs(300);

/// The room for connections, which all of the API's listeners share.
#[derive(Clone)]
pub struct Connections {
    free: Arc<Semaphore>,
    limit: usize,
    /// The part of that room which one listener may take.
    share: Arc<Semaphore>,
}

impl Connections {
    /// Makes room for as many connections as the process's limit on open files allows.
    pub fn within_file_limit() -> Connections {
        let files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let affordable = files.saturating_sub(RESERVED_FILES) / FILES_PER_CONNECTION;
        let limit = affordable.clamp(FEWEST_CONNECTIONS as u64, MOST_CONNECTIONS as u64) as usize;
        Connections {
            free: Arc::new(Semaphore::new(limit)),
            limit,
            share: Arc::new(Semaphore::new(Semaphore::MAX_PERMITS)),
        }
    }

    /// Returns the same room for a listener that may take only a quarter of it.
    pub fn quarter(&self) -> Connections {
        Connections {
            share: Arc::new(Semaphore::new(self.limit / 4)),
            ..self.clone()
        }
    }

    /// Serves `app` on every connection of `listener`, over TLS if there is an acceptor.
    pub async fn serve(self, mut listener: TcpListener, tls: Option<TlsAcceptor>, app: Router) {
        loop {
            // Unlike tokio's, this `accept` waits out errors such as a lack of files.
            let (stream, _) = Listener::accept(&mut listener).await;
            let Ok(share) = self.share.clone().acquire_owned().await else {
                return;
            };
            let Ok(permit) = self.free.clone().acquire_owned().await else {
                return;
            };
            let is_crowded = self.free.available_permits() < self.limit / 2;
            let idle = if is_crowded { IDLE_WHEN_CROWDED } else { IDLE };
            stream.set_nodelay(true).ok();
            let tls = tls.clone();
            let app = app.clone();
            tokio::spawn(async move {
                match tls {
                    None => answer_requests(stream, app, idle).await,
                    Some(tls) => {
                        let stream = BufReader::with_capacity(TLS_READ_BYTES, stream);
                        if let Ok(Ok(stream)) = tokio::time::timeout(idle, tls.accept(stream)).await
                        {
                            answer_requests(stream, app, idle).await;
                        }
                    }
                }
                drop((permit, share));
            });
        }
    }
}

async fn answer_requests(
    stream: impl AsyncRead + AsyncWrite + Send + 'static,
    app: Router,
    idle: Duration,
) {
    let mut stream = TimeoutWriter::new(stream);
    stream.set_timeout(Some(STALLED_ANSWER));
    let service = TowerToHyperService::new(RequestBodyTimeout::new(app, STALLED_REQUEST));
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(idle)
        .serve_connection(TokioIo::new(Box::pin(stream)), service);
    if let Err(error) = connection.await {
        tracing::debug!("a connection to the API has ended: {error}");
    }
}
