//! Pins, which keep the blobs and environments that attempts are using from being removed.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use muster_proto::Hash;

use crate::mutex::lock;

/// Reference counts of the blobs that must stay on this worker's disk for now.
#[derive(Clone, Default)]
pub struct Pins(Arc<Mutex<HashMap<Hash, u32>>>);

/// A guard that keeps some blobs on the disk until it is dropped.
pub struct Pin {
    pins: Pins,
    pub hashes: Vec<Hash>,
}

impl Pins {
    /// Keeps these blobs on the disk until the result is dropped.
    pub fn pin(&self, hashes: Vec<Hash>) -> Pin {
        let mut pinned = lock(&self.0);
        for &hash in &hashes {
            *pinned.entry(hash).or_default() += 1;
        }
        Pin {
            pins: self.clone(),
            hashes,
        }
    }

    /// Calls `remove` unless the blob is pinned. It cannot become so meanwhile.
    pub fn unless_pinned<T>(&self, hash: Hash, remove: impl FnOnce() -> T) -> Option<T> {
        let pinned = lock(&self.0);
        if pinned.contains_key(&hash) {
            return None;
        }
        Some(remove())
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
