//! The conversation with the coordinator: one request at a time, which names every lease that the
//! worker holds, brings its finished receipts, and claims.
//!
//! Out of contact the worker keeps its units running, and their receipts, for as long as it takes.
//! It stops a unit only when it is told to.
//!
//! A [`Session`] does no I/O and reads no clock but its [`Host`]'s, so that the simulation runs this
//! same code. [`drive`] carries its requests over a real link.

mod drive;
mod host;
mod leases;
mod term;

use std::io;
use std::time::{Duration, Instant};

use muster_proto::ids::PoolKey;
use muster_proto::ledger::Bookmark;
use muster_proto::wire::{Intent, Request, Sync, SyncReply};
use muster_proto::{Code, Refusal, Token, limits, text};

pub use drive::{Signal, drive};
pub use host::{Granted, Host, Instruction, Recovered};
pub use term::{Lifetime, Term};

use leases::Leases;

/// A receipt may wait this long for others to share its request, while leases wait for slots.
const GATHER: Duration = Duration::from_millis(25);
/// A stopping worker that has had no answer for this long leaves its receipts for its next start.
const STOP_WITHOUT_REPLY_AFTER: Duration = Duration::from_secs(3);

/// A request that a [`Session`] wants sent to the coordinator.
pub struct OutgoingRequest {
    /// The message.
    pub request: Request,
    /// The contents of the small blobs that are attached to the message.
    pub bytes: Vec<u8>,
    /// How long to wait for the reply before the request counts as failed.
    pub timeout: Duration,
}

/// The coordinator's reply to an [`OutgoingRequest`].
pub enum Reply {
    /// The reply to `Hello`, with the pool's key.
    Greeted(PoolKey),
    /// The reply to `Sync`, with grants, confirmations and orders to stop.
    Synced(Box<SyncReply>),
}

/// What the session remembers of the request that awaits its reply.
struct InFlight {
    at: Instant,
    intent: Intent,
    returned: Vec<Token>,
    machine_revision: u64,
}

/// The state machine that claims, renews and finishes a worker's leases. The caller sends its
/// requests, and passes it the replies and the host's events.
pub struct Session<H> {
    /// The machine on which the attempts run.
    pub host: H,
    /// If set, the session ends when it has had no coordinator and no work for this long.
    pub exit_when_alone: Option<Duration>,
    /// When the session ends by itself.
    pub term: Term,
    /// Since when it has held no lease.
    idle_since: Option<Instant>,
    /// Whether a multi-node unit waits for more workers like it.
    awaits_peers: bool,
    /// Whether its lifetime has made it hand its units back.
    is_time_up: bool,
    /// Why the session ends, if it was not told to stop.
    ends_because: Option<&'static str>,
    /// Whether it is ending without having been told to stop, so that the next such signal is the first.
    is_draining: bool,
    leases: Leases,
    /// The pool that it has greeted.
    pool: Option<PoolKey>,
    /// The revision of its machine that this pool has. Absent until the worker has joined.
    described_revision: Option<u64>,
    bookmark: Option<Bookmark>,
    seq: u64,
    lease_ms: u64,
    in_flight: Option<InFlight>,
    /// When the next request is to be sent.
    due: Instant,
    last_reply_at: Instant,
    failures: u32,
    intent: Intent,
    is_restarting: bool,
}

impl<H: Host> Session<H> {
    /// Creates a session that begins with the `recovered` leases.
    pub fn new(host: H, recovered: Recovered) -> Self {
        Session {
            lease_ms: recovered.lease_ms.unwrap_or(limits::LEASE_MS),
            leases: Leases::new(host.machine().slots, recovered),
            exit_when_alone: None,
            term: Term::default(),
            idle_since: None,
            awaits_peers: false,
            is_time_up: false,
            ends_because: None,
            is_draining: false,
            pool: None,
            described_revision: None,
            bookmark: None,
            seq: 0,
            in_flight: None,
            due: host.now(),
            last_reply_at: host.now(),
            failures: 0,
            intent: Intent::Claim,
            is_restarting: false,
            host,
        }
    }

    fn period(&self) -> Duration {
        Duration::from_millis((self.lease_ms / 4).min(5_000))
    }

    /// Starts what can start, and gives a request if one is due. Call it after every other method.
    pub fn step(&mut self) -> io::Result<Option<OutgoingRequest>> {
        self.leases.start_what_fits(&mut self.host)?;
        let now = self.host.now();
        self.end_if_due(now);
        if self.leases.return_stale(now) {
            self.due = now;
        }
        Ok((self.in_flight.is_none() && self.due <= now).then(|| self.next_request(now)))
    }

    /// Returns when [`Session::step`] next has something to do, apart from the reply to a request in
    /// flight.
    pub fn due(&self) -> Option<Instant> {
        let next_request = self.in_flight.is_none().then(|| {
            self.leases
                .next_return()
                .map_or(self.due, |due| due.min(self.due))
        });
        next_request.into_iter().chain(self.next_end()).min()
    }

    /// Makes the next request due now.
    pub fn wake(&mut self) {
        self.due = self.host.now();
    }

    /// Passes an event to the host, and brings the next request forward to report it.
    pub fn handle_event(&mut self, event: H::Event) {
        let finished = self.host.handle_event(event);
        finished
            .into_iter()
            .for_each(|token| self.leases.finish(&mut self.host, token));
        let may_wait = finished.is_some() && self.leases.has_plenty_waiting();
        self.due = self
            .due
            .min(self.host.now() + if may_wait { GATHER } else { Duration::ZERO });
    }

    /// Stops claiming, and hands back the running units. Returns whether the session had been told
    /// to stop before.
    pub fn begin_to_stop(&mut self) -> bool {
        let was_restarting = std::mem::take(&mut self.is_restarting);
        let is_first = std::mem::take(&mut self.is_draining) || was_restarting;
        if std::mem::replace(&mut self.intent, Intent::Finish) != Intent::Claim && !is_first {
            return true;
        }
        let running = text::count(self.leases.hand_back_all(&mut self.host), "unit");
        tracing::info!("stopping, and handing back {running}; a second signal stops at once");
        self.wake();
        false
    }

    /// Claims nothing more, and ends the session as soon as the next worker can take over what runs.
    /// A worker that is stopping goes on with that.
    pub fn begin_to_restart(&mut self) {
        if self.intent == Intent::Claim {
            tracing::info!("restarting");
            self.intent = Intent::Finish;
            self.is_restarting = true;
            self.leases.hand_over_all(&mut self.host);
            self.wake();
        }
    }

    /// Whether another worker is to take this one's place once the session has ended.
    pub fn is_restarting(&self) -> bool {
        self.is_restarting
    }

    fn can_restart(&self) -> bool {
        self.is_restarting && self.leases.can_hand_over_all(&self.host)
    }

    fn next_request(&mut self, now: Instant) -> OutgoingRequest {
        self.due = now + self.period();
        // A few quick tries fit into a lease. After those, the coordinator may just be slow. If the long
        // try is lost, another must still fit into the period that a lease gets after an outage.
        let is_quick = self.failures % 4 < 3 || self.intent != Intent::Claim;
        let timeout = if is_quick {
            self.period()
        } else {
            (self.period() * 3).min(Duration::from_millis(self.lease_ms / 2))
        };
        let machine_revision = self.host.machine_revision();
        let Some(pool) = self.pool else {
            self.in_flight = Some(InFlight {
                at: now,
                intent: self.intent,
                returned: Vec::new(),
                machine_revision,
            });
            return OutgoingRequest {
                request: Request::Hello,
                bytes: Vec::new(),
                timeout,
            };
        };
        self.seq += 1;
        let is_last =
            self.intent == Intent::Finish && self.leases.is_empty() && !self.is_restarting;
        let mut sync = Sync {
            head: self.bookmark.map(|it| it.head),
            restored: self.bookmark.and_then(|it| it.restored),
            machine: (self.described_revision != Some(machine_revision))
                .then(|| self.host.machine()),
            intent: if is_last { Intent::Leave } else { self.intent },
            time_left_ms: self.term.time_left_ms(now),
            ends_because: self.ends_because.map(str::to_owned),
            ..Sync::new(pool, self.host.identity(), self.seq)
        };
        self.host.describe(&mut sync);
        let (bytes, is_all) = self.leases.describe(&self.host, &mut sync);
        if !is_all {
            self.due = now;
        }
        self.in_flight = Some(InFlight {
            at: now,
            intent: sync.intent,
            returned: sync.returned.clone(),
            machine_revision,
        });
        OutgoingRequest {
            request: Request::Sync(Box::new(sync)),
            bytes,
            timeout,
        }
    }

    /// Handles the reply to the request in flight, or its failure. Returns whether the worker is to
    /// exit.
    pub fn handle_reply(&mut self, reply: Result<Reply, Refusal>) -> Result<bool, Refusal> {
        let Some(sent) = self.in_flight.take() else {
            return Ok(false);
        };
        let reply = match reply {
            Ok(reply) => reply,
            Err(refusal) => return self.handle_failure(refusal),
        };
        if std::mem::take(&mut self.failures) > 1 {
            tracing::info!("in contact with the coordinator");
        }
        self.last_reply_at = self.host.now();
        match (reply, self.pool) {
            (Reply::Greeted(pool), _) => {
                self.pool = Some(pool);
                self.bookmark = self.host.bookmark(pool);
                self.due = self.last_reply_at;
            }
            (Reply::Synced(reply), Some(pool)) => self.accept(pool, *reply, &sent),
            (Reply::Synced(_), None) => {}
        }
        Ok(sent.intent == Intent::Leave || (sent.intent == Intent::Finish && self.can_restart()))
    }

    fn accept(&mut self, pool: PoolKey, mut reply: SyncReply, sent: &InFlight) {
        let is_first = self
            .described_revision
            .replace(sent.machine_revision)
            .is_none();
        self.host.observe_reply(pool, &mut reply, is_first);
        self.bookmark = reply.bookmark();
        self.lease_ms = reply.lease_ms;
        self.awaits_peers = reply.awaits_peers;
        let has_more_to_receive = reply.more;
        let is_staying = self.intent == Intent::Claim;
        let has_more_to_send =
            self.leases
                .accept(&mut self.host, reply, sent.at, &sent.returned, is_staying);
        let is_urgent =
            has_more_to_receive || has_more_to_send || (!is_staying && self.leases.is_empty());
        self.due = self.due.min(
            self.last_reply_at
                + if is_urgent {
                    Duration::ZERO
                } else {
                    self.period()
                },
        );
    }

    /// Schedules a retry after a failed request. Returns whether the worker is to exit.
    fn handle_failure(&mut self, refusal: Refusal) -> Result<bool, Refusal> {
        self.failures += 1;
        self.host.save_receipts();
        if self.can_restart() {
            return Ok(true);
        }
        let is_idle = !self.leases.is_running_any(&self.host);
        match refusal.code {
            Code::NotFound => {
                self.pool = None;
                self.described_revision = None;
            }
            Code::Unavailable | Code::TimedOut | Code::EvidenceAltered => {}
            // Running units are worth waiting for somebody to mend the cause.
            _ if is_idle => return Err(refusal),
            _ => {}
        }
        if self.failures == 2 || self.failures.is_multiple_of(300) {
            tracing::warn!("{refusal}; trying again");
        }
        // Spread out, so that workers do not all come back at one instant. A timeout has been pause enough.
        let now = self.host.now();
        let pause = Duration::from_millis(25 << self.failures.min(5)).min(self.period() / 2);
        let share = if refusal.code == Code::TimedOut {
            0.0
        } else {
            0.5 + self.host.random() / 2.0
        };
        self.due = now + pause.mul_f64(share);
        let timeout = if self.intent == Intent::Claim {
            self.exit_when_alone
        } else if self.must_deliver(now) {
            None
        } else {
            Some(STOP_WITHOUT_REPLY_AFTER)
        };
        Ok(is_idle && timeout.is_some_and(|timeout| now - self.last_reply_at > timeout))
    }
}
