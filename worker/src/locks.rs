//! Synchronisation between slots: a mutex for each key, and pins that keep blobs in use from being
//! removed.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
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
    /// Waits for the lock on `key`, unless `gives_up` says so first.
    pub fn lock(&self, key: Hash, gives_up: impl Fn() -> bool) -> Option<KeyedMutexGuard<'_>> {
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
        Some(KeyedMutexGuard(self, key))
    }
}

impl Drop for KeyedMutexGuard<'_> {
    fn drop(&mut self) {
        lock(&self.0.taken).remove(&self.1);
        self.0.freed.notify_all();
    }
}

/// Reference counts of the blobs that must stay on this worker's disk for now.
#[derive(Clone, Default)]
pub struct Pins(Arc<Mutex<HashMap<Hash, u32>>>);

/// A guard that keeps some blobs on the disk until it is dropped.
pub struct Pin {
    pins: Pins,
    pub hashes: Vec<Hash>,
}

impl Pins {
    pub fn pin(&self, hashes: Vec<Hash>) -> Pin {
        let mut pinned = lock(&self.0);
        hashes
            .iter()
            .for_each(|&hash| *pinned.entry(hash).or_default() += 1);
        Pin {
            pins: self.clone(),
            hashes,
        }
    }

    /// Calls `remove` unless the blob is pinned. It cannot become so meanwhile.
    pub fn unless_pinned<T>(&self, hash: Hash, remove: impl FnOnce() -> T) -> Option<T> {
        let pinned = lock(&self.0);
        (!pinned.contains_key(&hash)).then(remove)
    }
}

impl Drop for Pin {
    fn drop(&mut self) {
        let mut pinned = lock(&self.pins.0);
        for hash in &self.hashes {
            if let Some(count) = pinned.remove(hash).filter(|&count| count > 1) {
                pinned.insert(*hash, count - 1);
            }
        }
    }
}
