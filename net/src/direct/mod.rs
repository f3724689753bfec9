//! Moves large blobs at the signed addresses that the coordinator gives out.
//!
//! A transfer that breaks off goes on for as long as each try gets further. When one gets nowhere, the caller takes
//! the way through the coordinator, and no address is tried for a while. So a firewall costs a few seconds now and
//! then, and not for each file.

mod download_writer;
mod pause;
mod requests;

use std::fs::File;
use std::io::{self, Write};
use std::net::IpAddr;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use muster_proto::wire::{Download, Listener, Route, Upload, UploadStep};
use ureq::Agent;

pub use download_writer::DownloadWriter;
use pause::Pause;
use requests::Failure;
pub(crate) use requests::{agent_for, put_bytes};

/// How often the same pieces are sent, with none of them arriving, before their addresses are given up.
const TRIES_OF_A_STEP: u32 = 3;
/// The first and the longest pause while an upload is checked. They grow slowly, since a receipt waits.
const CHECK_PAUSES: (Duration, Duration) = (Duration::from_millis(5), Duration::from_millis(250));
/// A pool has a bucket and a listener at most.
const ROUTES_KEPT: usize = 2;

/// One process's direct transfers, and what it has learnt of whether they work.
#[derive(Default)]
pub struct Direct {
    /// The host at which a worker reaches NATS.
    nats_host: Option<String>,
    /// Whether it does so through a forwarded port.
    is_nats_forwarded: bool,
    /// The clients of the latest routes, with their open connections.
    agents: Mutex<Vec<(Route, Agent)>>,
    pause: Pause,
}

/// How far a direct upload has come.
pub enum Uploaded {
    /// The blob is checked and durable.
    Stored,
    /// It is not, and the coordinator has this many of its first bytes.
    UpTo(u64),
}

impl Direct {
    /// Returns the transfers of a worker that reaches NATS at `nats_host`.
    pub fn new(nats_host: Option<String>, is_nats_forwarded: bool) -> Direct {
        Direct {
            nats_host,
            is_nats_forwarded,
            ..Direct::default()
        }
    }

    /// Returns transfers that use `agent` for `route`.
    pub(crate) fn with_agent(route: Route, agent: Agent) -> Direct {
        Direct {
            agents: Mutex::new(vec![(route, agent)]),
            ..Direct::default()
        }
    }

    /// Whether the latest transfer got nowhere.
    pub fn is_failing(&self) -> bool {
        self.pause.is_failing()
    }

    /// Whether the pause after a failure has run out, and nobody has asked for an address since.
    pub fn is_due_again(&self) -> bool {
        self.pause.has_run_out()
    }

    /// Uploads a file, asking `next_step` what to do until it is stored or that gets nowhere.
    pub fn upload<E: From<io::Error>>(
        &self,
        file: &File,
        next_step: impl Fn(Upload) -> Result<UploadStep, E>,
        should_stop: &dyn Fn() -> bool,
    ) -> Result<Uploaded, E> {
        if !self.pause.begin_try() {
            return Ok(Uploaded::UpTo(0));
        }
        let mut upload = Upload {
            size: file.metadata()?.len(),
            has_broken_off: false,
        };
        let mut check_pause = CHECK_PAUSES.0;
        // The last pieces that were sent, how often, when, and why that has not been enough.
        let mut last_ranges = Vec::new();
        let mut tries = 0;
        let mut began = Instant::now();
        let mut why = String::new();
        loop {
            let (route, pieces) = match next_step(upload)? {
                UploadStep::Send { route, pieces } => (route, pieces),
                UploadStep::NoAddress => return Ok(Uploaded::UpTo(0)),
                UploadStep::BucketIsAway => {
                    self.fail(
                        &Route::default(),
                        Instant::now(),
                        "it does not answer the coordinator",
                    );
                    return Ok(Uploaded::UpTo(0));
                }
                UploadStep::Stored => {
                    self.pause.succeed();
                    return Ok(Uploaded::Stored);
                }
                UploadStep::Checking => {
                    std::thread::sleep(check_pause);
                    check_pause = check_pause.mul_f32(1.2).min(CHECK_PAUSES.1);
                    continue;
                }
            };
            let offset = pieces.first().map_or(0, |piece| piece.offset);
            let so_far = Uploaded::UpTo(if route.listener.is_some() { offset } else { 0 });
            let ranges = Vec::from_iter(pieces.iter().map(|it| (it.offset, it.length)));
            if ranges != last_ranges {
                (last_ranges, tries) = (ranges, 0);
            }
            if tries == TRIES_OF_A_STEP {
                self.fail(&route, began, &why);
                return Ok(so_far);
            }
            tries += 1;
            began = Instant::now();
            let sent = self
                .agent(&route, pieces.first().map_or("", |piece| &piece.url))
                .and_then(|agent| requests::put_all(&agent, file, &pieces, should_stop));
            match sent {
                Ok(()) => why = "what it takes does not reach the pool".to_owned(),
                Err(Failure::BrokeOff(cause)) => {
                    upload.has_broken_off = true;
                    why = cause;
                }
                Err(Failure::Stopped) => return Ok(so_far),
                Err(Failure::Disk(error)) => return Err(error.into()),
                Err(Failure::Unreachable(cause)) => {
                    self.fail(&route, began, &cause);
                    return Ok(so_far);
                }
            }
        }
    }

    /// Appends to `out` what it lacks of the blob at the address that `locate` gives. Returns whether it is whole now.
    pub fn download<E: From<io::Error>>(
        &self,
        out: &mut DownloadWriter<impl Write>,
        locate: impl Fn() -> Result<Option<Download>, E>,
        should_stop: &dyn Fn() -> bool,
    ) -> Result<bool, E> {
        if !self.pause.begin_try() {
            return Ok(false);
        }
        while let Some(download) = locate()? {
            let began = Instant::now();
            let offset = out.size();
            let fetched = self
                .agent(&download.route, &download.url)
                .and_then(|agent| requests::get(&agent, &download, offset, out, should_stop));
            match fetched {
                Ok(()) => {
                    self.pause.succeed();
                    return Ok(true);
                }
                Err(Failure::Stopped) => break,
                Err(Failure::Disk(error)) => return Err(error.into()),
                Err(Failure::BrokeOff(_)) if out.size() > offset => {}
                Err(Failure::BrokeOff(why) | Failure::Unreachable(why)) => {
                    self.fail(&download.route, began, &why);
                    break;
                }
            }
        }
        Ok(false)
    }

    fn fail(&self, route: &Route, began: Instant, why: &str) {
        if self.pause.fail(began.elapsed()) {
            match self.listener_address(route) {
                Some(address) => tracing::info!(
                    "large files go over NATS for now, since {address} cannot be used ({why}); \
                     for more speed, give the coordinator a --transfer-listen that this machine can reach"
                ),
                None => tracing::warn!(
                    "large files stay with the coordinator or pass through it for now, since the bucket cannot be used ({why})"
                ),
            }
        }
    }

    /// Returns `HOST:PORT` of a route that leads to the coordinator.
    fn listener_address(&self, route: &Route) -> Option<String> {
        let listener = route.listener.as_ref()?;
        let host = listener.host.as_ref().or(self.nats_host.as_ref());
        let host = host.map_or("localhost", |host| host.trim_matches(['[', ']']));
        Some(if host.contains(':') {
            format!("[{host}]:{}", listener.port)
        } else {
            format!("{host}:{}", listener.port)
        })
    }

    /// Whether a listener's address leads only to this end of a tunnel, where its port is some other program's.
    fn is_behind_tunnel(&self, listener: &Listener) -> bool {
        let is_loopback = |host: &str| host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback());
        self.is_nats_forwarded
            && listener.is_port_random
            && listener.host.as_deref().is_none_or(is_loopback)
    }

    fn agent(&self, route: &Route, url: &str) -> Result<Agent, Failure> {
        if route.listener.iter().any(|it| self.is_behind_tunnel(it)) {
            let why = "only the port of NATS is forwarded to this worker";
            return Err(Failure::Unreachable(why.to_owned()));
        }
        let mut agents = self.agents.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, agent)) = agents.iter().find(|(known, _)| known == route) {
            return Ok(agent.clone());
        }
        let agent = agent_for(route, url, self.listener_address(route))
            .map_err(|refusal| Failure::Unreachable(refusal.message))?;
        agents.insert(0, (route.clone(), agent.clone()));
        agents.truncate(ROUTES_KEPT);
        Ok(agent)
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;
    use std::io::Read;
    use std::net::TcpListener;

    use muster_proto::wire::Piece;

    use super::*;

    /// Uploads to a server that takes everything, with a coordinator that asks for the bytes at each list of offsets.
    fn is_stored_after(steps: &[&[u64]]) -> io::Result<bool> {
        let server = TcpListener::bind("127.0.0.1:0")?;
        let url = format!("http://{}/", server.local_addr()?);
        std::thread::spawn(move || {
            for mut connection in server.incoming().flatten() {
                // The body is one zero byte.
                let mut byte = [1];
                while connection.read_exact(&mut byte).is_ok() && byte != [0] {}
                let answer = "HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: 0\r\n\r\n";
                connection.write_all(answer.as_bytes()).ok();
            }
        });
        let piece = |&offset: &u64| Piece {
            offset,
            length: 1,
            url: url.clone(),
            headers: Vec::new(),
        };
        let steps = RefCell::new(steps.iter());
        let next_step = |_| {
            io::Result::Ok(match steps.borrow_mut().next() {
                Some(offsets) => UploadStep::Send {
                    route: Route::default(),
                    pieces: offsets.iter().map(piece).collect(),
                },
                None => UploadStep::Stored,
            })
        };
        let file = File::open("/dev/zero")?;
        let uploaded = Direct::default().upload(&file, next_step, &|| false)?;
        Ok(matches!(uploaded, Uploaded::Stored))
    }

    #[test]
    fn an_upload_is_given_up_only_after_three_tries_in_which_no_piece_arrived() -> io::Result<()> {
        assert!(is_stored_after(&[&[0, 1, 2], &[0, 1], &[0], &[0], &[0]])?);
        assert!(!is_stored_after(&[&[0], &[0], &[0], &[0]])?);
        Ok(())
    }
}
