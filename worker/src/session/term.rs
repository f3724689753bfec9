//! How a session ends without being told to stop: when it has been idle, when its lifetime is over, or by draining.
//!
//! Such a worker is often sent TERM soon afterwards, by whatever lent it the machine. That TERM counts as the first,
//! so it does not cut short the upload of a checkpoint.

use std::time::{Duration, Instant};

use muster_proto::machine::working_ms;
use muster_proto::wire::Intent;
use muster_proto::{limits, text};

use super::{Host, Session};

/// The limits on how long a worker stays.
#[derive(Clone, Copy, Debug, Default)]
pub struct Term {
    /// It exits when it has held no lease for this long.
    pub idle_exit: Option<Duration>,
    /// When its machine is taken away.
    pub lifetime: Option<Lifetime>,
}

/// The end of a worker's time.
#[derive(Clone, Copy, Debug)]
pub struct Lifetime {
    /// When it hands its units back.
    pub hands_back_at: Instant,
    /// When it should be gone.
    pub ends_at: Instant,
}

impl Lifetime {
    /// Returns a lifetime of `length_ms`, of which `left_ms` are left at `now`.
    pub fn new(length_ms: u64, left_ms: u64, now: Instant) -> Lifetime {
        let margin_ms = length_ms - working_ms(length_ms);
        Lifetime {
            hands_back_at: now + Duration::from_millis(left_ms.saturating_sub(margin_ms)),
            ends_at: now + Duration::from_millis(left_ms),
        }
    }
}

impl Term {
    /// Whether the worker is temporary, so that nothing may be left on its disk.
    pub fn is_limited(&self) -> bool {
        self.idle_exit.is_some() || self.lifetime.is_some()
    }

    pub(super) fn time_left_ms(&self, now: Instant) -> Option<u64> {
        let left = self.lifetime?.hands_back_at.saturating_duration_since(now);
        Some(left.as_millis() as u64)
    }
}

impl<H: Host> Session<H> {
    /// Claims nothing more, and hands back the units that have a checkpoint. The session ends when the others have.
    pub fn begin_to_drain(&mut self) {
        if self.stop_claiming("it was drained by the signal USR1") {
            tracing::info!(
                "draining: units with a checkpoint are handed back, and the others may finish"
            );
            self.leases.hand_back_resumable(&mut self.host);
        }
    }

    /// Returns false if the session was already on its way out.
    fn stop_claiming(&mut self, why: &'static str) -> bool {
        let was_staying = std::mem::take(&mut self.is_restarting) || self.intent == Intent::Claim;
        self.intent = Intent::Finish;
        self.is_draining |= was_staying;
        if was_staying {
            self.ends_because = Some(why);
        }
        self.wake();
        was_staying
    }

    fn idle_exit_at(&self) -> Option<Instant> {
        let since = self.idle_since.filter(|_| self.intent == Intent::Claim)?;
        let for_peers_ms = if self.awaits_peers {
            limits::PEER_WAIT_MS
        } else {
            0
        };
        since
            .checked_add(self.term.idle_exit?)?
            .checked_add(Duration::from_millis(for_peers_ms))
    }

    fn hand_back_at(&self) -> Option<Instant> {
        let lifetime = self.term.lifetime.filter(|_| !self.is_time_up)?;
        Some(lifetime.hands_back_at)
    }

    /// Returns when [`Session::end_if_due`] next has something to do.
    pub(super) fn next_end(&self) -> Option<Instant> {
        self.idle_exit_at()
            .into_iter()
            .chain(self.hand_back_at())
            .min()
    }

    /// Begins to end the session if it has been idle for too long, or its time is up.
    pub(super) fn end_if_due(&mut self, now: Instant) {
        self.idle_since = self
            .leases
            .is_empty()
            .then(|| self.idle_since.unwrap_or(now));
        if self.hand_back_at().is_some_and(|due| due <= now) {
            self.is_time_up = true;
            self.stop_claiming("its --lifetime was over");
            let running = text::count(self.leases.hand_back_all(&mut self.host), "unit");
            tracing::info!("its --lifetime is nearly over; stopping, and handing back {running}");
        } else if self.idle_exit_at().is_some_and(|due| due <= now) {
            tracing::info!("it has had nothing to do for its --idle-exit; stopping");
            self.stop_claiming("it had nothing to do for its --idle-exit");
        }
    }

    /// Whether it holds receipts that no later start would deliver, and still has time to.
    pub(super) fn must_deliver(&self, now: Instant) -> bool {
        self.term.is_limited()
            && !self.leases.is_empty()
            && self.term.lifetime.is_none_or(|it| now < it.ends_at)
    }
}
