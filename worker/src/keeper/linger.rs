//! How a keeper's command goes on without a worker, until the next worker takes it over or the time
//! for that has passed. [`super::handover`] has the files by which that worker finds the keeper.

use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::time::{Duration, Instant};

use super::Ended;
use super::handover::Handover;

/// A command that has run this long is worth a record for a later worker.
const RECORD_AFTER: Duration = Duration::from_millis(200);

/// Whether a command has a worker, and how a later worker could take it over.
pub(super) struct Linger<'a> {
    /// Absent if no later worker may take the command over.
    handover: Option<&'a Handover>,
    /// How long the command goes on without a worker.
    period: Duration,
    /// When the record for a later worker is to be written. Absent once that has been tried.
    record_at: Option<Instant>,
    /// The socket to which a later worker connects, once there is a record.
    listener: Option<UnixListener>,
    is_worker_gone: bool,
    /// When the command is to be stopped, unless a worker connects first.
    abandon_at: Option<Instant>,
}

impl<'a> Linger<'a> {
    /// Returns the state of a command that was `started` by a worker which is still there.
    pub fn new(handover: Option<&'a Handover>, started: Instant) -> Self {
        Linger {
            handover,
            period: Duration::from_millis(handover.map_or(0, |handover| handover.linger_ms)),
            record_at: handover.map(|_| started + RECORD_AFTER),
            listener: None,
            is_worker_gone: false,
            abandon_at: None,
        }
    }

    /// Whether the worker's socket has closed, and no later worker has connected.
    pub fn is_worker_gone(&self) -> bool {
        self.is_worker_gone
    }

    /// Returns the socket that becomes readable when a later worker connects.
    pub fn listener(&self) -> Option<BorrowedFd<'_>> {
        self.listener.as_ref().map(AsFd::as_fd)
    }

    /// Sets how long the command goes on without a worker. The worker may be about to exit, so the
    /// record is written now.
    pub fn set_period(&mut self, period: Duration) {
        self.period = period;
        self.write_record();
    }

    /// Starts the wait for a later worker. A command that `is_frozen` does not wait, because only
    /// the worker that froze it knows which review it waits for.
    pub fn lose_worker(&mut self, is_frozen: bool) {
        self.is_worker_gone = true;
        self.write_record();
        let can_be_taken_over = self.listener.is_some() && !is_frozen;
        let wait = if can_be_taken_over {
            self.period
        } else {
            Duration::ZERO
        };
        self.abandon_at = Some(Instant::now() + wait);
    }

    /// Accepts a later worker, and returns the socket to it.
    pub fn accept_worker(&mut self) -> Option<UnixStream> {
        let (socket, _) = self.listener.as_ref()?.accept().ok()?;
        self.is_worker_gone = false;
        self.abandon_at = None;
        Some(socket)
    }

    /// Returns when the record is to be written or the command abandoned, whichever comes first.
    pub fn next_deadline(&self) -> Option<Instant> {
        [self.record_at, self.abandon_at]
            .into_iter()
            .flatten()
            .min()
    }

    /// Writes the record if the command has run long enough.
    pub fn write_record_if_due(&mut self, now: Instant) {
        if self.record_at.is_some_and(|due| due <= now) {
            self.write_record();
        }
    }

    /// Returns true once when the wait for a later worker has ended in vain.
    pub fn take_expiry(&mut self, now: Instant) -> bool {
        self.abandon_at.take_if(|due| *due <= now).is_some()
    }

    /// Writes the record for a later worker, unless that has been tried. If it fails, as on a full
    /// disk, the command goes on but cannot be taken over.
    fn write_record(&mut self) {
        if self.record_at.take().is_some()
            && let Some(handover) = self.handover
        {
            self.listener = handover.begin().ok();
        }
    }

    /// Writes how the command ended, if there is a record of its start. Returns whether it did.
    pub fn record_end(&self, ended: &Ended) -> bool {
        match self.handover {
            Some(handover) if self.listener.is_some() => handover.end(ended).is_ok(),
            _ => false,
        }
    }
}
