//! The state of one GPU (a card), and the thread that polls the driver for its readings.

use std::io;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use muster_proto::machine::Gpu;
use muster_proto::wire::GpuStatus;
use nvml_wrapper::error::NvmlError;
use tokio::sync::Notify;

use super::HANGS_AFTER;
use super::nvml::{self, Address, Extras, Reading};
use super::usage::CardUsage;
use crate::mutex::lock;

/// An idle card is read only to notice outsiders and faults.
const WHILE_IDLE: Duration = Duration::from_secs(2);
/// Frameworks keep the memory that they have once taken, so rare readings still see their peak.
const WHILE_BUSY: Duration = Duration::from_secs(1);
/// Other cells will be packed by this attempt's peak, so a short one should not be missed.
const WHILE_MEASURING: Duration = Duration::from_millis(250);
/// An attempt that has no steady peak after this long is read like any other.
const MEASURING_FOR: Duration = Duration::from_secs(60);
/// The first pause after an attempt has started, so that a very short attempt is seen at all.
const AT_FIRST: Duration = Duration::from_millis(100);
/// A smaller change of outsiders' memory waits for the next heartbeat.
const NOTABLE_MIB: u64 = 256;

/// One GPU of the worker, with the state that its reading thread updates.
pub struct Card {
    pub gpu: Gpu,
    state: Mutex<CardState>,
    /// Signals that a reading is wanted, or that one has arrived.
    changed: Condvar,
}

/// What is known of a card, and how its readings are going.
#[derive(Default)]
pub struct CardState {
    pub usage: CardUsage,
    /// When the newest attempt on the card started.
    pub newest_start: Option<Instant>,
    /// Absent for a card that is not read: NVML does not know it, or the worker no longer has it.
    address: Option<Address>,
    has_thread: bool,
    is_reading_wanted: bool,
    /// When the call into the driver that is under way began.
    calling_since: Option<Instant>,
    /// When the newest finished reading began.
    read_at: Option<Instant>,
    /// Why readings fail, and since when.
    failure: Option<(NvmlError, Instant)>,
    /// What the coordinator was last told.
    reported_status: GpuStatus,
    reported_mib: u64,
}

impl CardState {
    /// For how long the driver has not answered about the card, if it does not.
    pub fn unresponsive_for(&self) -> Option<Duration> {
        match &self.failure {
            Some((_, since)) => Some(since.elapsed()),
            None => self
                .calling_since
                .map(|since| since.elapsed())
                .filter(|time| *time >= HANGS_AFTER),
        }
    }

    /// Whether the driver has said that the card is gone, as opposed to saying nothing.
    pub fn is_lost(&self) -> bool {
        matches!(
            self.failure,
            Some((NvmlError::GpuLost | NvmlError::ResetRequired, _))
        )
    }

    /// Returns whether the card can be given to units, and how.
    pub fn status(&self) -> GpuStatus {
        let unusable = match &self.failure {
            Some((error, _)) => format!("does not answer: {error}"),
            None if self.unresponsive_for().is_some() => {
                "does not answer: a call into the driver has not returned".to_owned()
            }
            None if self.address.is_some() && self.read_at.is_none() => {
                "has not been read yet".to_owned()
            }
            None => return self.usage.status(),
        };
        GpuStatus {
            unusable: Some(unusable),
            ..GpuStatus::default()
        }
    }

    /// Gives the status for the coordinator, and remembers it so that changes can be noticed.
    pub fn report(&mut self, uuid: &str) -> GpuStatus {
        let status = self.status();
        match &status.unusable {
            unchanged if *unchanged == self.reported_status.unusable => {}
            Some(why) => tracing::warn!("the GPU {uuid} is given to no unit, because it {why}"),
            None => tracing::info!("the GPU {uuid} can be used"),
        }
        self.reported_status = status;
        self.reported_mib = self.usage.external_mib;
        self.reported_status.clone()
    }

    fn differs_from_report(&self) -> bool {
        let status = self.status();
        let reported = &self.reported_status;
        status.unusable != reported.unusable
            || status.is_exclusive != reported.is_exclusive
            || status.background_mib.abs_diff(reported.background_mib) >= NOTABLE_MIB
            || self.usage.external_mib.abs_diff(self.reported_mib) >= NOTABLE_MIB
    }

    /// The time between two readings. It grows with the age of the newest attempt.
    fn reading_interval(&self) -> Duration {
        let Some(start) = self
            .newest_start
            .filter(|_| !self.usage.is_idle() && self.failure.is_none())
        else {
            return WHILE_IDLE;
        };
        let age = start.elapsed();
        let longest = if self.usage.is_measuring() && age < MEASURING_FOR {
            WHILE_MEASURING
        } else {
            WHILE_BUSY
        };
        (age / 3).clamp(AT_FIRST, longest)
    }

    /// Records the result of a reading. Returns whether the coordinator should be told now.
    fn record(&mut self, result: Result<Reading, NvmlError>, began: Instant) -> bool {
        self.calling_since = None;
        self.read_at = Some(began);
        let failing_since = self.failure.take().map_or(began, |(_, since)| since);
        let mut has_new_peak = false;
        match result {
            Ok(reading) => has_new_peak = self.usage.record(reading, Instant::now()),
            Err(error) => self.failure = Some((error, failing_since)),
        }
        has_new_peak || self.differs_from_report()
    }
}

impl Card {
    /// Returns a card that is not read yet. [`Card::watch`] starts that.
    pub fn new(gpu: Gpu) -> Arc<Card> {
        Arc::new(Card {
            gpu,
            state: Mutex::default(),
            changed: Condvar::new(),
        })
    }

    /// Locks the card's state. No call into the driver is made under this lock.
    pub fn state(&self) -> MutexGuard<'_, CardState> {
        lock(&self.state)
    }

    /// Has the card read at `address` from now on, or no longer. `wake` is told of notable readings.
    pub fn watch(self: &Arc<Self>, address: Option<Address>, wake: &Arc<Notify>) -> io::Result<()> {
        let mut state = self.state();
        state.address = address;
        if state.address.is_some() && !state.has_thread {
            let card = self.clone();
            let wake = wake.clone();
            std::thread::Builder::new()
                .name("gpu".to_owned())
                .spawn(move || card.keep_reading(&wake))?;
            state.has_thread = true;
        }
        Ok(())
    }

    /// Has the card's thread look again at when its next reading is due.
    pub fn reschedule(&self) {
        self.changed.notify_all();
    }

    /// Asks for a reading now, without waiting for it.
    pub fn request_reading(&self) {
        self.state().is_reading_wanted = true;
        self.changed.notify_all();
    }

    /// Waits for a reading that began after `since`. Returns false if none came, or if it failed.
    pub fn await_reading(&self, since: Instant, deadline: Instant) -> bool {
        let mut state = self.state();
        while state.read_at.is_none_or(|began| began < since) {
            let left = deadline.saturating_duration_since(Instant::now());
            if left.is_zero() || state.address.is_none() || state.unresponsive_for().is_some() {
                return false;
            }
            state = self.wait(state, left.min(AT_FIRST));
        }
        state.failure.is_none()
    }

    fn wait<'a>(
        &self,
        state: MutexGuard<'a, CardState>,
        time: Duration,
    ) -> MutexGuard<'a, CardState> {
        self.changed
            .wait_timeout(state, time)
            .unwrap_or_else(PoisonError::into_inner)
            .0
    }

    /// Reads the card whenever a reading is due or wanted, until the card has no address.
    fn keep_reading(&self, wake: &Notify) {
        let mut extras_read_at: Option<Instant> = None;
        let mut state = self.state();
        while let Some(address) = state.address.clone() {
            let left = state.read_at.map_or(Duration::ZERO, |at| {
                state.reading_interval().saturating_sub(at.elapsed())
            });
            if !left.is_zero() && !state.is_reading_wanted {
                state = self.wait(state, left);
                continue;
            }
            let began = Instant::now();
            let is_wanted = std::mem::take(&mut state.is_reading_wanted);
            // Energy is divided among the attempts of the moment, and each start and end wants a reading.
            let extras = Extras {
                energy_and_mode: is_wanted
                    || extras_read_at.is_none_or(|at| began - at >= WHILE_IDLE),
                active_processes: state.usage.wants_active_processes(),
            };
            if extras.energy_and_mode {
                extras_read_at = Some(began);
            }
            state.calling_since = Some(began);
            drop(state);

            let result = nvml::read(&address, extras, || {
                self.state().calling_since = Some(Instant::now())
            });
            state = self.state();
            if state.record(result, began) {
                wake.notify_one();
            }
            self.changed.notify_all();
            // A slow driver must not be kept busy all the time.
            if !state.is_reading_wanted {
                state = self.wait(state, began.elapsed().min(WHILE_BUSY));
            }
        }
        state.has_thread = false;
    }
}
