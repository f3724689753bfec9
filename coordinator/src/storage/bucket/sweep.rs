//! Removes from the bucket what is no blob: the objects that the index does not name, and abandoned uploads.

use std::collections::HashSet;
use std::fs;
use std::sync::PoisonError;
use std::time::Duration;

use muster_proto::Hash;
use muster_proto::disk::{self, if_found};

use super::uploads::Multipart;
use super::{Bucket, lock, read_json};
use crate::storage::drafts::idle_uploads;
use crate::storage::error::Result;

impl Bucket {
    /// Ends the multipart uploads that nobody has asked about for `idle`, except those of `spared`. Returns their bytes.
    pub fn abort_uploads(
        &self,
        idle: Duration,
        spared: &HashSet<Hash>,
        dry_run: bool,
    ) -> Result<u64> {
        let mut bytes = 0;
        for (record, _) in idle_uploads(&self.uploads, idle, spared)? {
            if self.checks.is_running(&record) {
                continue;
            }
            // A crash may have left half a record, of an upload that was given no address.
            if let Ok(Some(Multipart { name, id, .. })) = read_json(&record) {
                let parts = self.s3.parts(&self.path(&name), &id)?;
                bytes += parts.iter().flatten().map(|part| part.size).sum::<u64>();
                if !dry_run {
                    self.s3.abort_upload(&self.path(&name), &id)?;
                }
            }
            if !dry_run {
                if_found(fs::remove_file(record))?;
            }
        }
        Ok(bytes)
    }

    /// Removes the objects that are no blobs, except those of `spared`, which are being uploaded. Returns their
    /// bytes, without those of the blobs that were forgotten.
    pub fn remove_strays(&self, spared: &HashSet<Hash>, dry_run: bool) -> Result<u64> {
        let objects = self.s3.list(&self.path(""), usize::MAX)?;
        let mut being_checked = HashSet::new();
        for (record, _) in idle_uploads(&self.uploads, Duration::ZERO, &HashSet::new())? {
            let multipart = read_json::<Multipart>(&record).ok().flatten();
            being_checked.extend(multipart.map(|multipart| multipart.name));
        }
        let mut bytes = 0;
        for (name, size) in objects {
            // What muster has not named is left alone.
            let Some(Ok(hash)) = name.split('.').next().map(str::parse::<Hash>) else {
                continue;
            };
            let is_blob = self.entry(hash)?.is_some_and(|entry| entry.name == name);
            if is_blob || spared.contains(&hash) || being_checked.contains(&name) {
                continue;
            }
            if !lock(&self.dropped).contains(&name) {
                bytes += size;
            }
            if !dry_run {
                self.remove_unless_named(hash, &name)?;
            }
        }
        Ok(bytes)
    }

    /// Removes an object of a blob, unless the index names it.
    fn remove_unless_named(&self, hash: Hash, name: &str) -> Result<()> {
        let _not_named = self.naming.write().unwrap_or_else(PoisonError::into_inner);
        if self.entry(hash)?.is_none_or(|entry| entry.name != name) {
            // A power loss must not bring back an entry whose object is gone.
            if_found(disk::sync_parent(&self.index.path(hash)))?;
            self.s3.remove(&self.path(name))?;
        }
        lock(&self.dropped).remove(name);
        Ok(())
    }

    /// Removes everything that the pool has in the bucket.
    pub fn remove_all(&self) -> Result<()> {
        for (hash, _) in self.entries()? {
            self.forget(hash)?;
        }
        self.abort_uploads(Duration::ZERO, &HashSet::new(), false)?;
        self.remove_strays(&HashSet::new(), false).map(drop)
    }

    /// Removes a blob and its object now.
    pub fn remove(&self, hash: Hash) -> Result<()> {
        let Some(entry) = self.entry(hash)? else {
            return Ok(());
        };
        self.forget(hash)?;
        self.remove_unless_named(hash, &entry.name)
    }
}
