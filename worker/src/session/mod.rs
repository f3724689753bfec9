//! The conversation with the coordinator: one request at a time, which names every lease that the
//! worker holds, brings its finished receipts, and claims.
//!
//! Out of contact the worker keeps its units running, and their receipts, for as long as it takes.
//! It stops a unit only when it is told to.

mod exchange;
mod leases;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::LocalBoxFuture;
use muster_proto::ids::PoolKey;
use muster_proto::ledger::Bookmark;
use muster_proto::wire::{Intent, Stop};
use muster_proto::{Code, Hash, Refusal, limits, text};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{Notify, mpsc};
use tokio::time::Instant;

use crate::Worker;
use crate::outbox::Finished;
use exchange::Answer;
use leases::Leases;

/// A receipt may wait this long for others to share its request, while leases wait for slots.
const GATHER: Duration = Duration::from_millis(25);
/// A stopping worker that has had no answer for this long leaves its receipts for its next start.
const LEAVE_UNHEARD: Duration = Duration::from_secs(3);

pub enum Event {
    Finished(Box<Finished>),
    /// A running attempt has something to report.
    News,
    /// An upload of a bulky file has ended, and whether it arrived.
    Supplied(Hash, bool),
}

/// For threads that may block.
#[derive(Clone)]
pub struct Events(mpsc::Sender<Event>);

impl Events {
    pub fn send(&self, event: Event) {
        // The session ends only with the process.
        self.0.blocking_send(event).ok();
    }
}

struct Session {
    worker: Arc<Worker>,
    leases: Leases,
    /// The pool that it has greeted.
    pool: Option<PoolKey>,
    has_joined: bool,
    bookmark: Option<Bookmark>,
    bookmark_saved: Option<Bookmark>,
    /// When it last wrote to its home that it is in contact.
    noted: Instant,
    seq: u64,
    lease_ms: u64,
    /// When the next request is to be sent.
    due: Instant,
    answered: Instant,
    failures: u32,
    intent: Intent,
}

pub async fn run(worker: Arc<Worker>, wake: Arc<Notify>) -> anyhow::Result<()> {
    let (sender, mut events) = mpsc::channel(1024);
    let (mut term, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let now = Instant::now();
    let mut session = Session {
        leases: Leases::recover(worker.clone(), Events(sender))?,
        worker,
        pool: None,
        has_joined: false,
        bookmark: None,
        bookmark_saved: None,
        noted: now,
        seq: 0,
        lease_ms: limits::LEASE_MS,
        due: now,
        answered: now,
        failures: 0,
        intent: Intent::Claim,
    };
    let mut asking: Option<LocalBoxFuture<'_, Result<Answer, Refusal>>> = None;
    loop {
        session.leases.start_what_fits()?;
        if session.leases.return_stale() {
            session.due = Instant::now();
        }
        if asking.is_none() && session.due <= Instant::now() {
            asking = Some(Box::pin(session.ask()));
        }
        let due = session.leases.next_return().map_or(session.due, |due| due.min(session.due));
        tokio::select! {
            biased;
            Some(event) = events.recv() => session.take(event),
            Some(answer) = async { Some(asking.as_mut()?.await) } => {
                asking = None;
                if session.hear(answer)? {
                    break;
                }
            }
            () = wake.notified() => session.due = Instant::now(),
            () = async { tokio::select! { _ = term.recv() => {}, _ = interrupt.recv() => {} } } => {
                if session.intent != Intent::Claim {
                    tracing::warn!("stopping at once; running units lose their leases");
                    break;
                }
                session.begin_to_stop();
            }
            () = tokio::time::sleep_until(due), if asking.is_none() => {}
        }
    }
    session.leases.save_all();
    session.pool.zip(session.bookmark).map_or(Ok(()), |(pool, it)| session.worker.home.remember(pool, it))?;
    Ok(())
}

impl Session {
    fn period(&self) -> Duration {
        Duration::from_millis((self.lease_ms / 4).min(5_000))
    }

    fn take(&mut self, event: Event) {
        let mut due = Instant::now();
        match event {
            Event::Finished(finished) => {
                self.leases.finish(*finished);
                if self.leases.has_plenty_waiting() {
                    due += GATHER;
                }
            }
            Event::News => {}
            Event::Supplied(hash, has_arrived) => self.leases.supplied(hash, has_arrived),
        }
        self.due = self.due.min(due);
    }

    fn begin_to_stop(&mut self) {
        let running = self.leases.stop_all(Stop::HandBack);
        tracing::info!(
            "stopping, and handing back {}; a second signal stops at once",
            text::count(running, "unit")
        );
        (self.intent, self.due) = (Intent::Finish, Instant::now());
    }

    /// Takes in an answer or a failure. Returns whether the worker is to exit.
    fn hear(&mut self, answer: Result<Answer, Refusal>) -> Result<bool, Refusal> {
        let refusal = match answer {
            Ok(answer) => {
                if std::mem::take(&mut self.failures) > 1 {
                    tracing::info!("in contact with the coordinator");
                }
                self.answered = Instant::now();
                return Ok(self.accept(answer));
            }
            Err(refusal) => refusal,
        };
        self.failures += 1;
        self.leases.save_all();
        let is_idle = !self.leases.is_running_any();
        match refusal.code {
            Code::NotFound => (self.pool, self.has_joined) = (None, false),
            Code::Unavailable | Code::TimedOut | Code::EvidenceAltered => {}
            // Running units are worth waiting for somebody to mend the cause.
            _ if is_idle => return Err(refusal),
            _ => {}
        }
        if self.failures == 2 || self.failures.is_multiple_of(300) {
            tracing::warn!("{refusal}; trying again");
        }
        // Spread out, so that workers do not all come back at one instant.
        let pause = Duration::from_millis(25 << self.failures.min(5)).min(self.period() / 2);
        self.due =
            Instant::now() + pause.mul_f64(0.5 + f64::from(getrandom::u32().unwrap_or(0) % 100) / 200.0);
        let patience = if self.intent == Intent::Claim {
            self.worker.config.exit_when_alone
        } else {
            Some(LEAVE_UNHEARD)
        };
        Ok(is_idle && patience.is_some_and(|patience| self.answered.elapsed() > patience))
    }
}
