//! Mutexes for the worker's threads: locking that ignores poisoning, and a mutex for each key.

use std::collections::HashSet;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use muster_proto::Hash;

/// Locks a mutex, and ignores poisoning. No lock here guards anything that a panic could leave half
/// changed.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A set of locks, one for each hash, so that only one thread at a time works on a key.
#[derive(Default)]
pub struct KeyedMutex {
    taken: Mutex<HashSet<Hash>>,
    freed: Condvar,
}

/// The lock on one key of a [`KeyedMutex`]. Dropping it releases the key.
pub struct KeyedMutexGuard<'a>(&'a KeyedMutex, Hash);

impl KeyedMutex {
    /// Waits for the lock on `key`, unless `should_stop` says so first.
    pub fn lock(&self, key: Hash, should_stop: impl Fn() -> bool) -> Option<KeyedMutexGuard<'_>> {
        let mut taken = lock(&self.taken);
        while !taken.insert(key) {
            if should_stop() {
                return None;
            }
            taken = self
                .freed
                .wait_timeout(taken, Duration::from_millis(100))
                .unwrap_or_else(PoisonError::into_inner)
                .0;
        }
        Some(KeyedMutexGuard(self, key))
    }
}

impl Drop for KeyedMutexGuard<'_> {
    fn drop(&mut self) {
        lock(&self.0.taken).remove(&self.1);
        self.0.freed.notify_all();
    }
}
