//! Lets one slot do a piece of work, such as a download, while the others that need it wait.

use std::collections::HashSet;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use muster_proto::Hash;

/// No lock here guards anything that a panic could leave half changed.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[derive(Default)]
pub struct Turns {
    taken: Mutex<HashSet<Hash>>,
    freed: Condvar,
}

pub struct Turn<'a>(&'a Turns, Hash);

impl Turns {
    /// Waits for the turn at `key`, unless `gives_up` says so first.
    pub fn take(&self, key: Hash, gives_up: impl Fn() -> bool) -> Option<Turn<'_>> {
        let mut taken = lock(&self.taken);
        while !taken.insert(key) {
            if gives_up() {
                return None;
            }
            taken = self
                .freed
                .wait_timeout(taken, Duration::from_millis(100))
                .unwrap_or_else(PoisonError::into_inner)
                .0;
        }
        Some(Turn(self, key))
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        lock(&self.0.taken).remove(&self.1);
        self.0.freed.notify_all();
    }
}
