//! The HTTP requests to signed addresses.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use muster_proto::Refusal;
use muster_proto::wire::{Download, Piece, Route};
use ureq::config::Config;
use ureq::http::{Response, StatusCode, Uri};
use ureq::typestate::WithBody;
use ureq::unversioned::resolver::{DefaultResolver, ResolvedSocketAddrs, Resolver};
use ureq::unversioned::transport::{DefaultConnector, NextTimeout};
use ureq::{Agent, Body, RequestBuilder, SendBody};

/// For looking up a host, and again for connecting to it. Behind a firewall, a transfer waits this long in vain.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// A connection on which nothing moves for this long counts as broken.
const STALL_TIMEOUT: Duration = Duration::from_secs(30);
/// The pieces of one blob that are on their way at once.
const PIECES_AT_ONCE: usize = 4;
/// How often an upload asks whether it is still wanted.
const STOP_POLL: Duration = Duration::from_millis(100);
/// What a download collects before it hashes and writes. It still fits the processor's cache.
const BUFFER_BYTES: usize = 256 << 10;

/// Why a request has not moved all of its bytes.
pub enum Failure {
    /// No connection could be made.
    Unreachable(String),
    /// The connection broke, or the server refused.
    BrokeOff(String),
    /// This machine's file cannot be read or written.
    Disk(io::Error),
    /// The transfer is no longer wanted.
    Stopped,
}

/// Looks up one address, whatever host a URL names.
#[derive(Debug)]
struct FixedAddress(Uri);

impl Resolver for FixedAddress {
    fn resolve(
        &self,
        _: &Uri,
        config: &Config,
        timeout: NextTimeout,
    ) -> Result<ResolvedSocketAddrs, ureq::Error> {
        DefaultResolver::default().resolve(&self.0, config, timeout)
    }
}

/// Returns a client for addresses like `url`. With a `listener`, as `HOST:PORT`, it connects only there.
pub fn agent_for(route: &Route, url: &str, listener: Option<String>) -> Result<Agent, Refusal> {
    let uri = crate::http::parse(url)?;
    let mut config = Agent::config_builder()
        .http_status_as_error(false)
        .max_redirects(0)
        .max_idle_connections_per_host(PIECES_AT_ONCE)
        .timeout_resolve(Some(CONNECT_TIMEOUT))
        .timeout_connect(Some(CONNECT_TIMEOUT))
        .timeout_per_read(Some(STALL_TIMEOUT))
        .timeout_per_write(Some(STALL_TIMEOUT));
    if listener.is_some() || crate::http::is_on_loopback(&uri) {
        config = config.proxy(None);
    }
    if uri.scheme_str() == Some("https") {
        config = config.tls_config(match &route.certificates {
            Some(pem) => crate::tls::trusting_pem(pem),
            None => crate::tls::for_https(None)?,
        });
    }
    let Some(listener) = listener else {
        return Ok(config.build().into());
    };
    let resolver = FixedAddress(crate::http::parse(&format!("https://{listener}/"))?);
    let connector = DefaultConnector::new();
    Ok(Agent::with_parts(config.build(), connector, resolver))
}

/// Reads one piece of a file, as the body of a request.
struct PieceReader<'a> {
    file: &'a File,
    offset: u64,
    end: u64,
    is_cancelled: &'a AtomicBool,
    has_begun: bool,
    /// Why the file could not be read, which the HTTP client would report as a fault of the connection.
    error: Option<io::Error>,
}

impl Read for PieceReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.has_begun = true;
        if self.is_cancelled.load(Ordering::Relaxed) {
            return Err(io::Error::other("it was cancelled"));
        }
        let length = (self.end - self.offset).min(buffer.len() as u64) as usize;
        if let Err(error) = self.file.read_exact_at(&mut buffer[..length], self.offset) {
            self.error = Some(error);
            return Err(io::Error::other("the file cannot be read"));
        }
        self.offset += length as u64;
        Ok(length)
    }
}

fn request_for(agent: &Agent, piece: &Piece) -> RequestBuilder<WithBody> {
    let mut request = agent.put(&piece.url).header("content-length", piece.length);
    for (name, value) in &piece.headers {
        request = request.header(name, value);
    }
    request
}

/// Sends a piece that is in memory, and returns the answer.
pub fn put_bytes(
    agent: &Agent,
    piece: &Piece,
    bytes: &[u8],
) -> Result<Response<Body>, ureq::Error> {
    request_for(agent, piece).send(bytes)
}

fn put(
    agent: &Agent,
    file: &File,
    piece: &Piece,
    is_cancelled: &AtomicBool,
) -> Result<(), Failure> {
    let mut body = PieceReader {
        file,
        offset: piece.offset,
        end: piece.offset.saturating_add(piece.length),
        is_cancelled,
        has_begun: false,
        error: None,
    };
    let answer = request_for(agent, piece).send(SendBody::from_reader(&mut body));
    match (answer, body.error) {
        (_, Some(error)) => Err(Failure::Disk(error)),
        (Ok(answer), _) if answer.status().is_success() => Ok(()),
        (Ok(answer), _) => Err(unexpected(answer.status())),
        (Err(error), _) if body.has_begun => Err(Failure::BrokeOff(error.to_string())),
        (Err(error), _) => Err(Failure::Unreachable(error.to_string())),
    }
}

fn unexpected(status: StatusCode) -> Failure {
    Failure::BrokeOff(format!("it answered {status}"))
}

/// Sends pieces of a file, several at once. After one has failed, no other is begun.
pub fn put_all(
    agent: &Agent,
    file: &File,
    pieces: &[Piece],
    should_stop: &dyn Fn() -> bool,
) -> Result<(), Failure> {
    let next = AtomicUsize::new(0);
    let is_cancelled = AtomicBool::new(false);
    let (to_caller, failures) = mpsc::channel();
    let send_some = |to_caller: mpsc::Sender<Failure>| {
        while let Some(piece) = pieces.get(next.fetch_add(1, Ordering::Relaxed)) {
            if let Err(failure) = put(agent, file, piece, &is_cancelled) {
                next.store(pieces.len(), Ordering::Relaxed);
                to_caller.send(failure).ok();
            }
        }
    };
    std::thread::scope(|scope| {
        for to_caller in std::iter::repeat_n(to_caller, pieces.len().min(PIECES_AT_ONCE)) {
            scope.spawn(|| send_some(to_caller));
        }
        let mut outcome = Ok(());
        loop {
            match failures.recv_timeout(STOP_POLL) {
                Ok(failure) => outcome = outcome.and(Err(failure)),
                Err(RecvTimeoutError::Disconnected) => return outcome,
                Err(RecvTimeoutError::Timeout) if should_stop() => {
                    is_cancelled.store(true, Ordering::Relaxed);
                    return Err(Failure::Stopped);
                }
                Err(RecvTimeoutError::Timeout) => {}
            }
        }
    })
}

/// Writes a blob from `offset` on to `out`.
pub fn get(
    agent: &Agent,
    download: &Download,
    offset: u64,
    out: &mut impl Write,
    should_stop: &dyn Fn() -> bool,
) -> Result<(), Failure> {
    let mut left = download.size.saturating_sub(offset);
    if left == 0 {
        return Ok(());
    }
    let answer = agent
        .get(&download.url)
        .header("range", format!("bytes={offset}-"))
        .call()
        .map_err(|error| Failure::Unreachable(error.to_string()))?;
    if !answer.status().is_success() || answer.body().content_length() != Some(left) {
        return Err(unexpected(answer.status()));
    }
    let mut body = answer.into_body().into_reader();
    let mut buffer = vec![0; BUFFER_BYTES];
    while left > 0 {
        if should_stop() {
            return Err(Failure::Stopped);
        }
        let chunk = &mut buffer[..left.min(BUFFER_BYTES as u64) as usize];
        body.read_exact(chunk)
            .map_err(|error| Failure::BrokeOff(error.to_string()))?;
        out.write_all(chunk).map_err(Failure::Disk)?;
        left -= chunk.len() as u64;
    }
    // Reading the end lets the connection be used again.
    io::copy(&mut body, &mut io::sink()).ok();
    Ok(())
}
