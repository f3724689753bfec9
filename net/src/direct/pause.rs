//! Decides for how long no signed address is tried after one could not be used.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

const SHORTEST: Duration = Duration::from_secs(1);
const LONGEST: Duration = Duration::from_secs(600);
/// A pause is at least this many times as long as the failed try, so that such tries take little of the time.
const TIMES_THE_TRY: u32 = 20;

#[derive(Default)]
struct State {
    /// The length of the latest pause. It is zero after a success.
    length: Duration,
    until: Option<Instant>,
}

/// The pause after a failure, which doubles with each further one.
#[derive(Default)]
pub struct Pause(Mutex<State>);

impl Pause {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn is_failing(&self) -> bool {
        !self.lock().length.is_zero()
    }

    pub fn has_run_out(&self) -> bool {
        let until = self.lock().until;
        until.is_some_and(|until| until <= Instant::now())
    }

    /// Returns whether a try may be made now.
    pub fn begin_try(&self) -> bool {
        let mut state = self.lock();
        state.until.take_if(|until| *until <= Instant::now());
        state.until.is_none()
    }

    pub fn succeed(&self) {
        *self.lock() = State::default();
    }

    /// Begins a pause after a try that failed in the time `took`. Returns whether it is the first of a series.
    pub fn fail(&self, took: Duration) -> bool {
        let mut state = self.lock();
        let is_first = state.length.is_zero();
        // Tries that ran side by side count as one.
        if state.until.is_none() {
            state.length = (state.length * 2)
                .max(took * TIMES_THE_TRY)
                .clamp(SHORTEST, LONGEST);
            state.until = Some(Instant::now() + state.length);
        }
        is_first
    }
}
