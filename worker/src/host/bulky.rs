//! Carries out the coordinator's requests about the bulky files on this worker: it uploads those
//! that somebody needs, and removes those that `gc` has dropped.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use muster_proto::Hash;

use super::{Event, Events};
use crate::Worker;
use crate::link::Transfer;

/// The state of the uploads of bulky files.
pub struct BulkyFiles {
    worker: Arc<Worker>,
    events: Events,
    uploading: BTreeSet<Hash>,
    /// The files that could not be uploaded, until the coordinator has been told.
    failed: Vec<Hash>,
}

impl BulkyFiles {
    /// Returns the state of a worker that uploads nothing yet.
    pub fn new(worker: Arc<Worker>, events: Events) -> BulkyFiles {
        BulkyFiles {
            worker,
            events,
            uploading: BTreeSet::new(),
            failed: Vec::new(),
        }
    }

    /// Starts a thread that removes the `dropped` files and uploads the `wanted` ones.
    pub fn upload_and_drop(&mut self, mut wanted: Vec<Hash>, dropped: Vec<Hash>) {
        wanted.retain(|hash| self.uploading.insert(*hash));
        if wanted.is_empty() && dropped.is_empty() {
            return;
        }
        let to_remove: Vec<PathBuf> = dropped
            .into_iter()
            .filter_map(|hash| self.move_aside(hash))
            .collect();
        let worker = self.worker.clone();
        let events = self.events.clone();
        std::thread::spawn(move || {
            for path in to_remove {
                fs::remove_file(path).ok();
            }
            let transfer = Transfer {
                worker: &worker,
                should_stop: &|| false,
            };
            for hash in wanted {
                let has_arrived = transfer
                    .upload(&[hash], |hash| worker.home.bulky(hash))
                    .is_ok();
                events.send(Event::BulkyUploadEnded { hash, has_arrived });
            }
        });
    }

    /// Renames a file unless it is pinned, and returns its new path. Renaming is quick, while
    /// removing a large file is not.
    fn move_aside(&self, hash: Hash) -> Option<PathBuf> {
        let home = &self.worker.home;
        let aside = home.folder.join(format!("slots/dropped-{hash}"));
        let rename = || fs::rename(home.bulky(hash), &aside);
        self.worker.cache.pins.unless_pinned(hash, rename)?.ok()?;
        Some(aside)
    }

    /// Records that an upload has ended.
    pub fn end_upload(&mut self, hash: Hash, has_arrived: bool) {
        self.uploading.remove(&hash);
        if !has_arrived {
            self.failed.push(hash);
        }
    }

    /// Returns the files whose upload has failed since the last call.
    pub fn take_failed(&mut self) -> Vec<Hash> {
        std::mem::take(&mut self.failed)
    }
}
