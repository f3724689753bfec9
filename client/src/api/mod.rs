//! Calls to the coordinator's HTTP API. Each is safe to repeat, and is repeated for a while if the pool does not answer.

mod blobs;
pub mod channel;
mod connect;
mod downloads;
pub mod log;
mod queries;
pub mod response;

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use backon::{BlockingRetryable, ConstantBuilder};
use muster_net::direct::Direct;
use muster_proto::files::to_json;
use muster_proto::trace::TRACEPARENT;
use muster_proto::{Code, Refusal};
use serde::Serialize;
use serde::de::DeserializeOwned;
use ureq::{Agent, RequestBuilder};

use response::{ErrorBody, Response};

pub use blobs::Source;
pub use downloads::Destination;
pub use queries::job_route;

/// How long a request is repeated while the pool is unavailable.
const RETRY_PERIOD: Duration = Duration::from_secs(3);
/// The same for a command that waits for a job, and so should outlast a restart of the coordinator.
const RETRY_PERIOD_WHILE_WAITING: Duration = Duration::from_secs(600);
const RETRIES: ConstantBuilder = ConstantBuilder::new()
    .with_delay(Duration::from_millis(200))
    .without_max_times();
/// A pool that takes a request and says nothing for this long is taken to be unreachable.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(120);

/// The parameters in a URL's query. One whose value is `None` is left out.
pub type Query<'a> = [(&'a str, Option<String>)];

/// A client of one pool's HTTP API. Its calls block. A clone, for another thread, shares its connections.
#[derive(Clone)]
pub struct Client {
    agent: Agent,
    /// The transfers to and from the pool's bucket, which never see the token.
    direct: Arc<Direct>,
    address: RefCell<Address>,
    location: Location,
    retry_period: Cell<Duration>,
    response_timeout: Cell<Option<Duration>>,
    traceparent: RefCell<Option<String>>,
    /// True once the coordinator has refused to send many blobs in one answer, as an older one does.
    lacks_packs: Arc<AtomicBool>,
}

/// The URL of a coordinator, and the token that it takes.
#[derive(Clone)]
pub(crate) struct Address {
    pub url: String,
    pub token: String,
}

/// Where the coordinator was found.
#[derive(Clone, Copy, PartialEq)]
enum Location {
    /// At the URL that the user gave.
    Server,
    /// On this home, where `muster coordinator` runs. It may come back on another port.
    Home,
    /// On this home, as the local pool, which is started again if it has gone.
    LocalPool,
}

/// Why one try of a request failed.
enum Failure {
    /// The pool may yet answer.
    Transient(Refusal),
    /// Another try would fail in the same way.
    Permanent(Refusal),
}

impl Client {
    /// Whether this is a client of the local pool.
    pub fn is_local(&self) -> bool {
        self.location == Location::LocalPool
    }

    /// Returns the coordinator's URL.
    pub fn url(&self) -> String {
        self.address.borrow().url.clone()
    }

    /// Returns the token that is sent with each request.
    pub fn token(&self) -> String {
        self.address.borrow().token.clone()
    }

    /// Makes later requests part of a trace.
    pub fn join_trace(&self, traceparent: Option<String>) {
        self.traceparent.replace(traceparent);
    }

    /// Makes later requests outlast a restart of the coordinator, but not `deadline`. It is for commands that wait.
    pub fn retry_until(&self, deadline: Option<Instant>) {
        let time_left = match deadline {
            Some(deadline) => deadline.saturating_duration_since(Instant::now()),
            None => Duration::MAX,
        };
        self.retry_period
            .set(time_left.min(RETRY_PERIOD_WHILE_WAITING));
        let timeout = time_left.saturating_add(RETRY_PERIOD).min(RESPONSE_TIMEOUT);
        self.response_timeout.set(Some(timeout));
    }

    /// Lets later requests take any time. It is for one that reads every stored file before it answers.
    pub fn disable_timeout(&self) {
        self.response_timeout.set(None);
    }

    /// Sends a GET request, and returns the answer with its body unread. `path` is below `/api/v1`.
    pub fn fetch(&self, path: &str, query: &Query<'_>) -> Result<Response, Refusal> {
        let pairs = || {
            query
                .iter()
                .filter_map(|(key, value)| Some((*key, value.as_deref()?)))
        };
        self.call(path, |url| {
            self.prepare(self.agent.get(url))
                .query_pairs(pairs())
                .call()
        })
    }

    /// Sends a GET request, and parses the answer as JSON.
    pub fn get<T: DeserializeOwned>(&self, path: &str, query: &Query<'_>) -> Result<T, Refusal> {
        response::json(self.fetch(path, query)?)
    }

    /// Posts `body` as JSON, and parses the answer as JSON. The pool carries it out once, however often it is repeated.
    pub fn post<T: DeserializeOwned>(
        &self,
        path: &str,
        body: &impl Serialize,
    ) -> Result<T, Refusal> {
        self.post_bytes(path, &to_json(body))
    }

    fn post_bytes<T: DeserializeOwned>(&self, path: &str, body: &[u8]) -> Result<T, Refusal> {
        let mut key = [0; 16];
        getrandom::fill(&mut key).map_err(response::unreadable)?;
        response::json(self.call(path, |url| {
            self.prepare(self.agent.post(url))
                .header("idempotency-key", hex::encode(key))
                .send(body)
        })?)
    }

    /// Adds the token, the trace and the timeouts to a request.
    fn prepare<B>(&self, request: RequestBuilder<B>) -> RequestBuilder<B> {
        let mut request = request.header("authorization", format!("Bearer {}", self.token()));
        if let Some(traceparent) = &*self.traceparent.borrow() {
            request = request.header(TRACEPARENT, traceparent);
        }
        let response_timeout = self.response_timeout.get();
        // A body may take any time, for as long as it keeps moving.
        let stall_timeout = response_timeout.map(|_| RESPONSE_TIMEOUT);
        request
            .config()
            .timeout_recv_response(response_timeout)
            .timeout_per_read(stall_timeout)
            .timeout_per_write(stall_timeout)
            .build()
    }

    /// Calls `send` with the whole URL of `path`, and repeats that while the pool is unavailable.
    fn call(
        &self,
        path: &str,
        send: impl Fn(String) -> Result<Response, ureq::Error>,
    ) -> Result<Response, Refusal> {
        let started = Instant::now();
        let mut is_retry = false;
        let try_once = || {
            if is_retry {
                self.refresh_address().map_err(Failure::Permanent)?;
            }
            is_retry = true;
            match send(format!("{}/api/v1{path}", self.url())) {
                Ok(response) if response.status().is_success() => Ok(response),
                Ok(response) => Err(self.failure_in(response)),
                Err(error) => Err(self.failure_to_send(&error)),
            }
        };
        try_once
            .retry(RETRIES)
            .when(|failure| {
                matches!(failure, Failure::Transient(_))
                    && started.elapsed() < self.retry_period.get()
            })
            .call()
            .map_err(|(Failure::Transient(refusal) | Failure::Permanent(refusal))| refusal)
    }

    fn failure_in(&self, response: Response) -> Failure {
        let status = response.status();
        match response::json(response) {
            Ok(ErrorBody { error }) if error.code == Code::Unavailable => Failure::Transient(error),
            Ok(ErrorBody { error }) => Failure::Permanent(error),
            Err(_) => Failure::Permanent(Refusal::bad_input(
                format!("{} answered {status}", self.url()),
                "check that it is a muster coordinator",
            )),
        }
    }

    fn failure_to_send(&self, error: &ureq::Error) -> Failure {
        let url = self.url();
        if matches!(error, ureq::Error::BadUri(_) | ureq::Error::Http(_)) {
            return Failure::Permanent(Refusal::bad_input(
                format!("cannot ask {url}: {error}"),
                "check --server and MUSTER_TOKEN",
            ));
        }
        if error.to_string().contains("certificate") {
            return Failure::Permanent(Refusal::new(
                Code::NotAllowed,
                format!("{url} is not trusted ({error})"),
                "set MUSTER_CA to its authority's certificate, or to a copy of its `pool/tls-cert.pem`, and use the host that it names",
            ));
        }
        let remedy = if self.location == Location::Server {
            "check that its coordinator runs, and whether it speaks http:// or https://"
        } else {
            "check that its coordinator runs"
        };
        Failure::Transient(Refusal::unavailable(
            format!("no pool answers at {url} ({error})"),
            remedy,
        ))
    }
}
