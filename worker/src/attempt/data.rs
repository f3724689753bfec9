//! Links data sets into an attempt. They are not copied for it.
//!
//! One that the pool stores is fetched into the worker's shared copy, and the receipt holds the hash that the job has
//! pinned. For a folder that the worker declares, the receipt holds a fingerprint: a hash of its files' names and sizes.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Instant;

use muster_proto::ids::Hashing;
use muster_proto::wire::Grant;
use muster_proto::{Code, Hash};

use super::{Attempt, AttemptError};
use crate::Worker;
use crate::link::Transfer;
use crate::mutex::lock;
use crate::storage::pins::Pin;

/// How long a fingerprint is cached, as a multiple of the time that it took to compute. So a large
/// data set is not listed for every attempt, while a small one is always current.
const CACHE_TIME_FACTOR: u32 = 20;

/// A cache of each data set's fingerprint, with the time at which the entry expires.
#[derive(Default)]
pub struct DataSets(Mutex<HashMap<String, (Hash, Instant)>>);

/// Returns a pin that keeps the copies of a unit's stored data sets on the disk.
pub fn pin_copies(worker: &Worker, grant: &Grant) -> Pin {
    let trees = grant.spec.ask.stored_data.values();
    worker.data_copies.pin(trees.copied().collect())
}

impl Attempt<'_> {
    /// Returns the folders of the worker's copies of the unit's stored data sets.
    pub(super) fn stored_data_folders(&self) -> Vec<PathBuf> {
        let trees = self.grant.spec.ask.stored_data.values();
        let copies = &self.worker.data_copies;
        trees.map(|&tree| copies.files_of(tree)).collect()
    }

    /// Fetches the unit's stored data sets, links them into `$MUSTER_DATA`, and records their hashes.
    pub(super) fn link_stored_data(&mut self, transfer: &Transfer<'_>) -> Result<(), AttemptError> {
        let copies = &transfer.worker.data_copies;
        for (name, &tree) in &self.grant.spec.ask.stored_data {
            self.receipt.data.insert(name.clone(), tree);
            copies.fetch(transfer, tree).map_err(|error| match error {
                AttemptError::Refused(refusal) if refusal.code == Code::EvidenceMissing => {
                    AttemptError::Unit(format!(
                        "the pool no longer has the content {tree:.12} of the data set `{name}`: add the same \
                         files again, or take the present ones with `muster retry --set data={name}`"
                    ))
                }
                other => other,
            })?;
            fs::create_dir_all(self.exchange("data"))?;
            std::os::unix::fs::symlink(copies.files_of(tree), self.exchange("data").join(name))?;
        }
        Ok(())
    }

    /// Links the folders that the worker declares into `$MUSTER_DATA`, and records their fingerprints.
    pub(super) fn link_declared_data(&mut self) -> Result<(), AttemptError> {
        for name in self.grant.spec.ask.declared_data() {
            let unusable = |why: String| {
                AttemptError::Machine(format!("the data set `{name}` cannot be read: {why}"))
            };
            let path = self
                .worker
                .config
                .data
                .get(name)
                .ok_or_else(|| unusable("it is not declared".to_owned()))?;
            fs::create_dir_all(self.exchange("data"))?;
            std::os::unix::fs::symlink(path, self.exchange("data").join(name))?;
            let mut known = lock(&self.worker.data_sets.0);
            let started = Instant::now();
            if known.get(name).is_none_or(|(_, until)| *until <= started) {
                let hash = fingerprint(path)
                    .map_err(|error| unusable(format!("{}: {error}", path.display())))?;
                known.insert(
                    name.clone(),
                    (hash, started + started.elapsed() * CACHE_TIME_FACTOR),
                );
            }
            self.receipt.data.insert(name.clone(), known[name].0);
        }
        Ok(())
    }
}

/// Hashes the names and sizes of the files below `root`. Links are followed, since data sets are
/// often made of them, but no folder is entered twice.
fn fingerprint(root: &Path) -> io::Result<Hash> {
    root.metadata()?;
    let mut hashing = Hashing::new(io::sink());
    let mut pending = vec![root.to_owned()];
    let mut entered = HashSet::new();
    while let Some(path) = pending.pop() {
        let Ok(found) = path.metadata() else { continue };
        if !found.is_dir() {
            hashing.write_all(
                path.strip_prefix(root)
                    .unwrap_or(&path)
                    .as_os_str()
                    .as_bytes(),
            )?;
            write!(hashing, "\0{}\0", found.len())?;
        } else if entered.insert((found.dev(), found.ino())) {
            let mut entries: Vec<PathBuf> = match fs::read_dir(&path) {
                Ok(entries) => entries.flatten().map(|entry| entry.path()).collect(),
                Err(error) if path == root => return Err(error),
                // Such as `lost+found`, which no unit can read either.
                Err(_) => continue,
            };
            entries.sort_by(|a, b| b.cmp(a));
            pending.extend(entries);
        }
    }
    Ok(hashing.finish().0)
}
