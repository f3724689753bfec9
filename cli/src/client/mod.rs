//! Calls to the HTTP API. Each is safe to repeat, and is repeated for a while if the pool does not answer.

mod blobs;
pub mod local;

use std::cell::{Cell, RefCell};
use std::io::{BufRead, BufReader, Read};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use muster_proto::api::{JobStatus, PoolInfo, REACHED_HEADER};
use muster_proto::files::to_json;
use muster_proto::trace::TRACEPARENT;
use muster_proto::{Code, JobId, Refusal};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use ureq::http::Response;
use ureq::tls::TlsConfig;
use ureq::{Agent, Body};

pub use blobs::Source;

use crate::Global;

const PATIENCE: Duration = Duration::from_secs(3);
/// A pool that takes a request and says nothing for this long is taken to be unreachable.
const SILENCE: Duration = Duration::from_secs(120);

pub type Query<'a> = [(&'a str, Option<String>)];

#[derive(Clone, Copy, PartialEq)]
enum Reach {
    Server,
    /// A coordinator on this home. It may come back on another port.
    Home,
    /// The local pool, which is started again if it has gone.
    Local,
}

pub struct Client {
    agent: Agent,
    /// The address and the token.
    target: RefCell<(String, String)>,
    reach: Reach,
    patience: Cell<Duration>,
    silence: Cell<Option<Duration>>,
    traceparent: RefCell<Option<String>>,
}

#[derive(Deserialize)]
struct Refused {
    error: Refusal,
}

fn given_token() -> Option<String> {
    std::env::var("MUSTER_TOKEN")
        .ok()
        .map(|token| token.trim().to_owned())
        .filter(|token| !token.is_empty())
}

fn broken(error: impl std::fmt::Display) -> Refusal {
    Refusal::unavailable(
        format!("the pool's answer cannot be read: {error}"),
        "try again, and see the coordinator's log",
    )
}

impl Client {
    /// Talks to `--server`, else to the coordinator on this home, else starts the local pool.
    pub fn connect(global: &Global) -> Result<Client, Refusal> {
        // A local pool may exit between being found and being asked.
        let has_gone = |refusal: &Refusal| {
            refusal.code == Code::Unavailable
                && crate::home().is_ok_and(|home| local::running(&home).is_none())
        };
        match Self::existing(global) {
            Ok(Some(client)) => Ok(client),
            Err(refusal) if !has_gone(&refusal) => Err(refusal),
            _ => {
                let (root, was_cluster) = crate::home()
                    .map(|root| (root.clone(), muster_coordinator::home::is_a_clusters(&root)))?;
                let client = Self::on_home(local::start(&root)?)?;
                if was_cluster && client.is_local() {
                    tell!(
                        "note: this home's coordinator is not running, so its pool goes on as a local pool, on this machine alone"
                    );
                }
                local::await_worker(&client);
                Ok(client)
            }
        }
    }

    /// The same, but starts nothing.
    pub fn existing(global: &Global) -> Result<Option<Client>, Refusal> {
        let Some(server) = global.server.as_deref().filter(|server| !server.is_empty()) else {
            return local::running(&crate::home()?)
                .map(Self::on_home)
                .transpose();
        };
        let url = match server.split_once("://") {
            None => format!("http://{server}"),
            Some(("http" | "https", _)) => server.to_owned(),
            Some(_) => {
                let remedy = "give the coordinator's --listen address, as in http://127.0.0.1:7420";
                return Err(Refusal::bad_input(
                    format!("`{server}` is not an http:// or https:// address"),
                    remedy,
                ));
            }
        };
        let token = given_token().unwrap_or_default();
        let authority = std::env::var_os("MUSTER_CA")
            .filter(|path| !path.is_empty())
            .map(PathBuf::from);
        let tls = url
            .starts_with("https")
            .then(|| crate::tls::for_https(authority.as_deref()))
            .transpose()
            .map_err(|it| Refusal {
                remedy: format!("{} in MUSTER_CA", it.remedy),
                ..it
            })?;
        Ok(Some(Self::new(
            (url.trim_end_matches('/').to_owned(), token),
            Reach::Server,
            tls,
        )))
    }

    fn new(target: (String, String), reach: Reach, tls: Option<TlsConfig>) -> Client {
        // A proxy from the environment must never see the token.
        let config = Agent::config_builder()
            .http_status_as_error(false)
            .proxy(None)
            .max_redirects(0);
        let agent = config
            .tls_config(tls.unwrap_or_default())
            .timeout_connect(Some(Duration::from_secs(5)))
            .build()
            .into();
        Client {
            agent,
            target: RefCell::new(target),
            reach,
            patience: Cell::new(PATIENCE),
            silence: Cell::new(Some(SILENCE)),
            traceparent: RefCell::new(None),
        }
    }

    fn on_home(target: (String, String)) -> Result<Client, Refusal> {
        let mut client = Self::new(target, Reach::Home, None);
        if client.get::<PoolInfo>("/pool", &[])?.local {
            client.reach = Reach::Local;
        }
        match given_token() {
            Some(_) if client.is_local() => {
                tell!(
                    "note: MUSTER_TOKEN is not used: this is the local pool, since MUSTER_SERVER is not set"
                );
            }
            Some(token) => client.target.get_mut().1 = token,
            None => {}
        }
        Ok(client)
    }

    pub fn is_local(&self) -> bool {
        self.reach == Reach::Local
    }

    pub fn url(&self) -> String {
        self.target.borrow().0.clone()
    }

    pub fn token(&self) -> String {
        self.target.borrow().1.clone()
    }

    pub fn join_trace(&self, traceparent: Option<String>) {
        self.traceparent.replace(traceparent);
    }

    /// For a command that waits: it outlasts a restart of the coordinator, but not its own deadline.
    pub fn wait_until(&self, deadline: Option<Instant>) {
        let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        self.patience
            .set(left.unwrap_or(Duration::MAX).min(Duration::from_secs(600)));
        self.silence.set(Some(
            left.map_or(SILENCE, |left| SILENCE.min(left + PATIENCE)),
        ));
    }

    /// For a request that reads every stored file before it answers.
    pub fn allow_any_time(&self) {
        self.silence.set(None);
    }

    fn prepare<B>(&self, request: ureq::RequestBuilder<B>) -> ureq::RequestBuilder<B> {
        let request = request.header(
            "authorization",
            format!("Bearer {}", self.target.borrow().1),
        );
        let request = self
            .traceparent
            .borrow()
            .iter()
            .fold(request, |it, context| it.header(TRACEPARENT, context));
        let silence = self.silence.get();
        // A body may take any time, for as long as it keeps moving.
        let stall = silence.map(|_| SILENCE);
        request
            .config()
            .timeout_recv_response(silence)
            .timeout_per_read(stall)
            .timeout_per_write(stall)
            .build()
    }

    fn call(
        &self,
        path: &str,
        send: impl Fn(String) -> Result<Response<Body>, ureq::Error>,
    ) -> Result<Response<Body>, Refusal> {
        let started = Instant::now();
        loop {
            let url = self.url();
            let refusal = match send(format!("{url}/api/v1{path}")) {
                Ok(response) if response.status().is_success() => return Ok(response),
                Ok(response) => {
                    let status = response.status();
                    let foreign = || {
                        Refusal::bad_input(
                            format!("{url} answered {status}"),
                            "check that it is a muster coordinator",
                        )
                    };
                    parse::<Refused>(response).map_or_else(|_| foreign(), |refused| refused.error)
                }
                Err(error @ (ureq::Error::BadUri(_) | ureq::Error::Http(_))) => Refusal::bad_input(
                    format!("cannot ask {url}: {error}"),
                    "check --server and MUSTER_TOKEN",
                ),
                Err(error) if error.to_string().contains("certificate") => Refusal::new(
                    Code::NotAllowed,
                    format!("{url} is not trusted ({error})"),
                    "set MUSTER_CA to its authority's certificate, or to a copy of its `pool/tls-cert.pem`, and use the host that it names",
                ),
                Err(error) => Refusal::unavailable(
                    format!("no pool answers at {url} ({error})"),
                    if self.reach == Reach::Server {
                        "check that its coordinator runs, and whether it speaks http:// or https://"
                    } else {
                        "check that its coordinator runs"
                    },
                ),
            };
            if refusal.code != Code::Unavailable || started.elapsed() >= self.patience.get() {
                return Err(refusal);
            }
            std::thread::sleep(Duration::from_millis(200));
            self.find_again()?;
        }
    }

    fn find_again(&self) -> Result<(), Refusal> {
        let found = match self.reach {
            Reach::Server => None,
            Reach::Home => local::running(&crate::home()?)
                .map(|(url, own)| (url, given_token().unwrap_or(own))),
            Reach::Local => Some(local::restart(&crate::home()?)?),
        };
        found
            .into_iter()
            .for_each(|target| *self.target.borrow_mut() = target);
        Ok(())
    }

    pub fn fetch(&self, path: &str, query: &Query<'_>) -> Result<Response<Body>, Refusal> {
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

    pub fn get<T: DeserializeOwned>(&self, path: &str, query: &Query<'_>) -> Result<T, Refusal> {
        parse(self.fetch(path, query)?)
    }

    pub fn post<T: DeserializeOwned>(
        &self,
        path: &str,
        body: &impl Serialize,
    ) -> Result<T, Refusal> {
        self.post_bytes(path, &to_json(body))
    }

    fn post_bytes<T: DeserializeOwned>(&self, path: &str, body: &[u8]) -> Result<T, Refusal> {
        let mut key = [0; 16];
        getrandom::fill(&mut key).map_err(broken)?;
        parse(self.call(path, |url| {
            self.prepare(self.agent.post(url))
                .header("idempotency-key", hex::encode(key))
                .send(body)
        })?)
    }

    /// The ledger's lines after event `after`, up to its head.
    pub fn events(
        &self,
        job: Option<JobId>,
        mut after: u64,
        attention: bool,
    ) -> Result<Vec<u8>, Refusal> {
        let head = self.get::<PoolInfo>("/pool", &[])?.head.seq;
        let mut lines = Vec::new();
        while after < head {
            let query = [
                ("job", job.map(|job| job.to_string())),
                ("after", Some(after.to_string())),
                ("attention", Some(attention.to_string())),
            ];
            let response = self.fetch("/events", &query)?;
            after = header::<u64>(&response, REACHED_HEADER)?.max(after + 1);
            lines.extend(bytes(response)?);
        }
        Ok(lines)
    }

    pub fn status(&self, job: impl std::fmt::Display) -> Result<JobStatus, Refusal> {
        self.get(&format!("/jobs/{job}"), &[])
    }
}

/// Those of the ledger's lines whose kind this release knows.
pub fn entries(lines: &[u8]) -> impl Iterator<Item = muster_proto::ledger::Entry> {
    lines
        .split(|byte| *byte == b'\n')
        .filter_map(|line| serde_json::from_slice(line).ok())
}

pub fn reader(response: Response<Body>) -> impl BufRead {
    BufReader::with_capacity(1 << 16, response.into_body().into_reader())
}

/// The whole body of an answer.
pub fn bytes(response: Response<Body>) -> Result<Vec<u8>, Refusal> {
    let mut bytes = Vec::new();
    reader(response).read_to_end(&mut bytes).map_err(broken)?;
    Ok(bytes)
}

fn parse<T: DeserializeOwned>(response: Response<Body>) -> Result<T, Refusal> {
    serde_json::from_slice(&bytes(response)?).map_err(broken)
}

pub fn header<T: std::str::FromStr>(response: &Response<Body>, name: &str) -> Result<T, Refusal> {
    let value = response
        .headers()
        .get(name)
        .and_then(|value| value.to_str().ok()?.parse().ok());
    value.ok_or_else(|| broken(format!("it lacks the header {name}")))
}
