//! The pool's large blobs in an S3 bucket.
//!
//! An object is a blob only once the index, on the coordinator's disk, names it. It gets there only after its hash
//! has been checked. So whether the pool has a blob is known without the store, and no heartbeat waits for that.
//!
//! The objects of one home are in a folder with a random name, which no other pool uses, not even one that was
//! restored from this pool's backup. Any object there that the index does not name is garbage.

mod opening;
mod reader;
mod sweep;
mod uploads;

use std::collections::{BTreeSet, HashSet};
use std::fs;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, RwLock};

use muster_net::direct::Direct;
use muster_net::s3::{Object, S3};
use muster_proto::disk::{self, if_found};
use muster_proto::files::to_json;
use muster_proto::wire::Download;
use muster_proto::{Hash, Refusal, limits};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::storage::checks::Checks;
use crate::storage::error::{Error, Result};
use crate::storage::hash_folder::HashFolder;
pub use opening::BlobPlace;

/// A larger object is read back only by `verify`, since a request may be waiting.
const READ_BACK_BYTES: u64 = limits::GIB;

/// What the index says of a blob.
#[derive(Clone, Serialize, Deserialize)]
pub struct Entry {
    /// The name of its object in the pool's folder.
    name: String,
    /// Its size.
    pub size: u64,
    /// The object's `ETag` when its hash was checked.
    tag: Option<String>,
}

/// A pool's folder in a bucket, and the index of what is there.
pub struct Bucket {
    s3: S3,
    /// The name of the pool's folder.
    id: String,
    /// Whether the store refuses an object that lacks the hash in its signed address.
    checks_hashes: bool,
    /// Whether the blobs are being brought back to the coordinator's disk. No new one is put here then.
    pub is_being_emptied: bool,
    index: HashFolder,
    /// The folder with a file for each multipart upload.
    uploads: PathBuf,
    checks: Checks,
    /// Held for reading from the sight of an object until the index names it, and for writing while one is removed.
    naming: RwLock<()>,
    /// The blobs that are yet to be moved here, or away from here.
    to_move: Mutex<BTreeSet<Hash>>,
    /// The blobs whose objects `verify` has found to be missing or altered.
    failed_checks: Mutex<HashSet<Hash>>,
    /// The objects that the index no longer names, and whose size `gc` has counted already.
    dropped: Mutex<HashSet<String>>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn read_json<T: DeserializeOwned>(path: &std::path::Path) -> Result<Option<T>> {
    let Some(bytes) = if_found(fs::read(path))? else {
        return Ok(None);
    };
    serde_json::from_slice(&bytes)
        .map_err(|error| Error::Damaged(format!("{}: {error}", path.display())))
}

impl Bucket {
    fn path(&self, name: &str) -> String {
        format!("{}/{name}", self.id)
    }

    /// The pool's folder, as `s3://BUCKET/PREFIX/ID`.
    pub fn url(&self) -> String {
        format!("{}/{}", self.s3.place(), self.id)
    }

    /// Why the latest request to the store failed, if it did.
    pub fn trouble(&self) -> Option<Refusal> {
        self.s3.trouble()
    }

    /// Makes a cheap request, so that [`Bucket::trouble`] is up to date.
    pub fn probe(&self) {
        self.s3.list(&self.path(""), 1).ok();
    }

    /// Fails if the store does not answer, unless it has none of the pool's blobs.
    pub fn must_answer(&self) -> Result<()> {
        if !self.index.list()?.is_empty() {
            self.s3.list(&self.path(""), 1)?;
        }
        Ok(())
    }

    /// Returns transfers with which the coordinator itself uploads blobs.
    pub fn own_transfers(&self) -> Direct {
        self.s3.own_transfers()
    }

    /// The blobs that are yet to be moved.
    pub fn to_move(&self) -> MutexGuard<'_, BTreeSet<Hash>> {
        lock(&self.to_move)
    }

    /// Looks a blob up in the index.
    pub fn entry(&self, hash: Hash) -> Result<Option<Entry>> {
        read_json(&self.index.path(hash))
    }

    /// Every blob of the index.
    pub fn entries(&self) -> Result<Vec<(Hash, Entry)>> {
        let mut entries = Vec::new();
        for (hash, _) in self.index.list()? {
            entries.extend(self.entry(hash)?.map(|entry| (hash, entry)));
        }
        Ok(entries)
    }

    /// Signs an address from which a blob can be read.
    pub fn sign_download(&self, entry: &Entry) -> Download {
        self.s3.sign_download(&self.path(&entry.name), entry.size)
    }

    /// Notes whether a blob was whole when it was read. If it was not, the next upload of it is taken.
    pub fn note_check(&self, hash: Hash, is_whole: bool) {
        if is_whole {
            lock(&self.failed_checks).remove(&hash);
        } else {
            lock(&self.failed_checks).insert(hash);
        }
    }

    /// Whether a blob was missing or altered when it was last read whole.
    pub fn has_failed_check(&self, hash: Hash) -> bool {
        lock(&self.failed_checks).contains(&hash)
    }

    /// Describes the object with this name, if it exists.
    fn head(&self, name: &str) -> Result<Option<Object>> {
        Ok(self.s3.head(&self.path(name), self.checks_hashes)?)
    }

    /// Whether a blob's object is there and seems unchanged. It reads the object only if that has been written again.
    pub fn seems_intact(self: &Arc<Self>, hash: Hash, entry: &Entry) -> Result<bool> {
        if self.has_failed_check(hash) {
            return Ok(false);
        }
        let Some(object) = self.head(&entry.name)? else {
            // That answer has no body, so it may have come from a proxy whose store is away. A listing fails then.
            let listed = self.s3.list(&self.path(&entry.name), 1)?;
            return Ok(listed == [(String::new(), entry.size)]);
        };
        if object.size != entry.size {
            return Ok(false);
        }
        let was_put_whole = entry.name == hash.to_string();
        if let Some(recorded) = object.hash.filter(|_| was_put_whole) {
            return Ok(recorded == hash);
        }
        if object.tag == entry.tag || entry.size > READ_BACK_BYTES {
            return Ok(true);
        }
        // It may be a true copy that was made with the store's own tools. Its new tag is recorded then.
        let (found, _) = Hash::of_reader(self.read(hash, entry.clone(), 0, u64::MAX)?)?;
        Ok(found == hash && self.admit(hash, &entry.name, true)?)
    }

    /// Enters a blob into the index, if its object is there. Returns whether it has.
    ///
    /// Unless the object `was_read_back`, the store must say that it has the hash.
    fn admit(&self, hash: Hash, name: &str, was_read_back: bool) -> Result<bool> {
        let _not_removed = self.naming.read().unwrap_or_else(PoisonError::into_inner);
        let object = self.head(name)?;
        let Some(object) = object.filter(|it| was_read_back || it.hash == Some(hash)) else {
            return Ok(false);
        };
        let entry = Entry {
            name: name.to_owned(),
            size: object.size,
            tag: object.tag,
        };
        disk::write_durably(&self.index.prepare(hash)?, &to_json(&entry))?;
        self.note_check(hash, true);
        Ok(true)
    }

    /// Takes a blob out of the index. Its object stays until [`Bucket::remove_strays`] runs.
    pub fn forget(&self, hash: Hash) -> Result<()> {
        if let Some(entry) = self.entry(hash)? {
            self.index.remove(hash)?;
            lock(&self.dropped).insert(entry.name);
        }
        Ok(())
    }
}
