//! Links the worker's data sets into an attempt. They are not copied. The receipt holds a
//! fingerprint of each: a hash of its files' names and sizes.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Instant;

use muster_proto::Hash;
use muster_proto::ids::Hashing;

use super::{Attempt, AttemptError};
use crate::mutex::lock;

/// How long a fingerprint is cached, as a multiple of the time that it took to compute. So a large
/// data set is not listed for every attempt, while a small one is always current.
const CACHE_TIME_FACTOR: u32 = 20;

/// A cache of each data set's fingerprint, with the time at which the entry expires.
#[derive(Default)]
pub struct DataSets(Mutex<HashMap<String, (Hash, Instant)>>);

impl Attempt<'_> {
    /// Links the data sets that the unit names into `$MUSTER_DATA`, and records their fingerprints.
    pub(super) fn link_data(&mut self) -> Result<(), AttemptError> {
        for name in &self.grant.spec.ask.data {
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
