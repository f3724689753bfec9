//! Content-addressed storage. Small blobs live in the store, and others in files or in the pool's bucket.
//!
//! A file gets its name only after its bytes have been checked and synced, so a blob that is there
//! is whole and durable. Small blobs are only read here, since the decider makes every write to the store.

use std::collections::{BTreeMap, HashSet};
use std::fs::File;
use std::io::{self, Cursor, Read, Seek, SeekFrom};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use muster_proto::disk::if_found;
use muster_proto::files::Tree;
use muster_proto::ids::Hashing;
use muster_proto::plan::Plan;
use muster_proto::{Hash, Refusal, WorkerName, limits};

use crate::storage::bucket::{Bucket, Entry};
use crate::storage::checks::Checks;
use crate::storage::drafts::Drafts;
use crate::storage::error::{Error, Result, altered, if_whole, missing};
use crate::storage::hash_folder::HashFolder;
use crate::storage::store::Store;

/// An upload that has not grown for this long was given up.
const ABANDONED: Duration = Duration::from_secs(24 * 3600);

/// For how long one request asks the bucket whether it still has the blobs that an uploader offers.
const ASKING_THE_BUCKET: Duration = Duration::from_secs(2);

/// A blob that has been found.
pub enum Blob {
    /// One from the store.
    Small(Vec<u8>),
    /// One that has a file of its own.
    File(File),
    /// One in the bucket, which has not been asked for it yet.
    Object(Arc<Bucket>, Entry),
}

/// The bytes of a blob, wherever they are.
pub type BlobReader = Box<dyn Read + Send>;

impl Blob {
    /// Its size.
    pub fn size(&self) -> io::Result<u64> {
        Ok(match self {
            Blob::Small(bytes) => bytes.len() as u64,
            Blob::File(file) => file.metadata()?.len(),
            Blob::Object(_, entry) => entry.size,
        })
    }

    /// Opens up to `most` of its bytes, from `offset` on.
    pub fn read(self, hash: Hash, offset: u64, most: u64) -> Result<BlobReader> {
        let offset = offset.min(self.size()?);
        Ok(match self {
            Blob::Small(bytes) => {
                let mut cursor = Cursor::new(bytes);
                cursor.set_position(offset);
                Box::new(cursor.take(most))
            }
            Blob::File(mut file) => {
                file.seek(SeekFrom::Start(offset))?;
                Box::new(file.take(most))
            }
            Blob::Object(bucket, entry) => Box::new(bucket.read(hash, entry, offset, most)?),
        })
    }
}

/// The pool's blobs, and the drafts of those that are being uploaded.
pub struct Blobs {
    store: Arc<Store>,
    pub(super) files: HashFolder,
    /// The bucket, if the pool has one.
    pub bucket: Option<Arc<Bucket>>,
    drafts: Arc<Drafts>,
    checks: Checks,
}

impl Blobs {
    /// Opens the blobs in the coordinator's `folder`.
    pub fn open(folder: &Path, store: Arc<Store>, bucket: Option<Arc<Bucket>>) -> Result<Blobs> {
        let blobs = Blobs {
            store,
            files: HashFolder::open(folder.join("blobs"))?,
            bucket,
            drafts: Arc::new(Drafts::open(folder.join("uploads"))?),
            checks: Checks::default(),
        };
        blobs.remove_drafts(ABANDONED, &HashSet::new(), false)?;
        Ok(blobs)
    }

    /// The bucket, if new large blobs are to be kept there.
    pub fn bucket_for_uploads(&self) -> Option<&Arc<Bucket>> {
        self.bucket.as_ref().filter(|it| !it.is_being_emptied)
    }

    /// Opens a blob, if it is stored. It reads only the coordinator's disk.
    pub fn open_blob(&self, hash: Hash) -> Result<Option<Blob>> {
        if let Some(bytes) = self.store.read(|reader| reader.blob(hash))? {
            return Ok(Some(Blob::Small(bytes)));
        }
        self.open_large(hash)
    }

    fn open_large(&self, hash: Hash) -> Result<Option<Blob>> {
        let as_file = || Ok(if_found(File::open(self.files.path(hash)))?.map(Blob::File));
        match (as_file()?, &self.bucket) {
            (None, Some(bucket)) => match bucket.entry(hash)? {
                Some(entry) => Ok(Some(Blob::Object(bucket.clone(), entry))),
                // It may have been brought back from the bucket just now.
                None => as_file(),
            },
            (file, _) => Ok(file),
        }
    }

    /// Returns a reader of a blob, and its size.
    pub fn find(&self, hash: Hash) -> Result<Option<(BlobReader, u64)>> {
        if_whole(self.read(hash, 0, u64::MAX))
    }

    /// Returns a reader of up to `most` bytes of a blob from `offset` on, and the blob's size.
    fn read(&self, hash: Hash, offset: u64, most: u64) -> Result<(BlobReader, u64)> {
        let open = || {
            let blob = self.open_blob(hash)?.ok_or_else(|| missing(hash))?;
            let size = blob.size()?;
            Ok((blob.read(hash, offset, most)?, size))
        };
        match open() {
            // Its object may have been brought back to the folder since the index was read.
            Err(Error::BadBlob(_)) if self.bucket.is_some() => open(),
            opened => opened,
        }
    }

    /// Whether a blob is stored.
    pub fn has(&self, hash: Hash) -> Result<bool> {
        Ok(self.open_blob(hash)?.is_some())
    }

    /// Whether a blob is in the bucket alone, so that reading it may wait for the network.
    pub fn is_in_bucket(&self, hash: Hash) -> Result<bool> {
        Ok(self.bucket.is_some() && matches!(self.open_large(hash)?, Some(Blob::Object(..))))
    }

    /// Returns those of `hashes` that are not stored.
    pub fn lacking(&self, hashes: impl IntoIterator<Item = Hash>) -> Result<Vec<Hash>> {
        let mut lacking = Vec::new();
        for hash in hashes {
            if !self.has(hash)? {
                lacking.push(hash);
            }
        }
        Ok(lacking)
    }

    /// Returns the hash and the size that a stored blob's bytes have now.
    pub fn rehash(&self, hash: Hash) -> Result<Option<(Hash, u64)>> {
        let reader = self.find(hash)?.map(|(reader, _)| reader);
        let found = reader.map(Hash::of_reader).transpose()?;
        if let Some(bucket) = &self.bucket {
            bucket.note_check(hash, found.is_some_and(|(found, _)| found == hash));
        }
        Ok(found)
    }

    /// Whether a blob is stored and unaltered. Of one in the bucket, the store's word is taken.
    pub fn is_intact(&self, hash: Hash) -> Result<bool> {
        match self.open_blob(hash)? {
            None => Ok(false),
            Some(Blob::Object(bucket, entry)) => bucket.seems_intact(hash, &entry),
            Some(blob) => Ok(Hash::of_reader(blob.read(hash, 0, u64::MAX)?)?.0 == hash),
        }
    }

    /// Returns those of `hashes` whose stored copies have gone bad. It looks at no more than a request has time for.
    pub fn find_altered(&self, hashes: &[Hash]) -> Result<Vec<Hash>> {
        let started = Instant::now();
        let mut budget = limits::GIB;
        let mut altered = Vec::new();
        for &hash in hashes {
            let is_altered = match self.open_blob(hash)? {
                Some(Blob::Object(bucket, _)) if bucket.has_failed_check(hash) => true,
                Some(Blob::Object(bucket, entry)) => {
                    started.elapsed() < ASKING_THE_BUCKET
                        && bucket.trouble().is_none()
                        && matches!(bucket.seems_intact(hash, &entry), Ok(false))
                }
                Some(blob) if blob.size()? <= budget => {
                    budget -= blob.size()?;
                    !self.is_intact(hash)?
                }
                _ => false,
            };
            if is_altered {
                altered.push(hash);
            }
        }
        Ok(altered)
    }

    /// Up to `most` bytes from `offset` on, and the blob's size.
    pub fn part(&self, hash: Hash, offset: u64, most: usize) -> Result<(Vec<u8>, u64)> {
        let (mut reader, size) = self.read(hash, offset, most as u64)?;
        let mut bytes = Vec::with_capacity(most.min(size as usize));
        reader.read_to_end(&mut bytes)?;
        Ok((bytes, size))
    }

    /// The whole of a list or a plan, checked against its hash.
    pub fn document(&self, hash: Hash) -> Result<Vec<u8>> {
        let most = limits::LIST_BYTES.max(limits::RESOLVED_PLAN_BYTES);
        let (mut reader, size) = self.find(hash)?.ok_or_else(|| missing(hash))?;
        if size > most {
            let message = format!("{hash:.12} is too large for a list");
            return Err(Error::BadBlob(Refusal::bad_input(message, "split the job")));
        }
        let mut bytes = Vec::with_capacity(size as usize);
        reader.read_to_end(&mut bytes)?;
        if Hash::of(&bytes) != hash {
            return Err(altered(hash));
        }
        Ok(bytes)
    }

    /// Reads a blob as a list of files.
    pub fn tree(&self, hash: Hash) -> Result<Tree> {
        Tree::decode(&self.document(hash)?).map_err(|why| {
            Error::BadBlob(Refusal::bad_input(why, "take the snapshot with `muster`"))
        })
    }

    /// Reads a blob as a resolved plan.
    pub fn plan(&self, hash: Hash) -> Result<Arc<Plan>> {
        let plan = Plan::decode_packed(&self.document(hash)?).map_err(Error::BadBlob)?;
        Ok(Arc::new(plan))
    }

    /// Stores a blob as a file, and checks its hash on the way.
    pub fn put_stream(&self, hash: Hash, mut source: impl Read) -> Result<()> {
        let mut draft = tempfile::NamedTempFile::new_in(&self.drafts.folder)?;
        let mut hashing = Hashing::new(&mut draft);
        io::copy(&mut source, &mut hashing)?;
        if hashing.finish().0 != hash {
            return Err(altered(hash));
        }
        self.files.publish(hash, draft.as_file(), draft.path())?;
        if let Some(bucket) = self.bucket_for_uploads() {
            bucket.to_move().insert(hash);
        }
        Ok(())
    }

    /// How many bytes of large blobs the disk can still take.
    pub fn room(&self) -> Result<u64> {
        Ok(self.drafts.room()?)
    }

    /// Fails if any blob is in a bucket that does not answer.
    pub fn must_reach_bucket(&self) -> Result<()> {
        match &self.bucket {
            Some(bucket) => bucket.must_answer(),
            None => Ok(()),
        }
    }

    /// Refuses a large blob for which the disk has no room.
    pub fn must_have_room(&self, bytes: u64) -> Result<()> {
        if self.room()? < bytes {
            return Err(Refusal::unavailable(
                "the coordinator's disk is nearly full",
                "make room, as with `muster gc`",
            )
            .into());
        }
        Ok(())
    }

    /// Writes one part of a worker's upload into its draft. With `is_in_order`, it has sent all bytes before it.
    pub fn put_part(
        &self,
        worker: &WorkerName,
        hash: Hash,
        offset: u64,
        bytes: &[u8],
        is_in_order: bool,
    ) -> Result<()> {
        self.must_have_room(bytes.len() as u64)?;
        let draft = self.drafts.path(worker, hash);
        // A part that was delayed must not wait for a draft that is being checked, or begin a new one.
        if self.checks.is_running(&draft) || self.open_large(hash)?.is_some() {
            return Ok(());
        }
        Ok(self.drafts.write(&draft, offset, bytes, is_in_order)?)
    }

    /// How many of a blob's first bytes a worker has uploaded.
    pub fn arrived(&self, worker: &WorkerName, hash: Hash) -> u64 {
        self.drafts.arrived(&self.drafts.path(worker, hash))
    }

    /// Whether a worker's draft is being checked. If that has failed, this says so once.
    pub fn is_sealing(&self, worker: &WorkerName, hash: Hash) -> Result<bool> {
        self.checks.poll(&self.drafts.path(worker, hash))
    }

    /// Whether a blob that was sent in parts is durable yet. Checking and syncing a large one may take longer than
    /// a request may, so it goes on between calls.
    pub fn seal(&self, worker: &WorkerName, hash: Hash) -> Result<bool> {
        if self.is_sealing(worker, hash)? {
            return Ok(false);
        }
        if self.open_large(hash)?.is_some() {
            self.remove_draft(worker, hash)?;
            return Ok(true);
        }
        let draft = self.drafts.path(worker, hash);
        let (drafts, files) = (self.drafts.clone(), self.files.clone());
        let bucket = self.bucket_for_uploads().cloned();
        self.checks.start(&draft.clone(), move || {
            drafts.publish(&draft, hash, &files)?;
            if let Some(bucket) = bucket {
                bucket.to_move().insert(hash);
            }
            Ok(())
        });
        Ok(false)
    }

    /// Removes a worker's draft of a blob that has been stored in another way.
    pub fn remove_draft(&self, worker: &WorkerName, hash: Hash) -> Result<()> {
        Ok(self.drafts.remove(&self.drafts.path(worker, hash))?)
    }

    /// Every blob, with its size.
    pub fn list(&self) -> Result<Vec<(Hash, u64)>> {
        let mut large = BTreeMap::from_iter(self.files.list()?);
        if let Some(bucket) = &self.bucket {
            let entries = bucket.entries()?.into_iter();
            large.extend(entries.map(|(hash, entry)| (hash, entry.size)));
            // One may have been brought back from the bucket between the two listings.
            if bucket.is_being_emptied {
                large.extend(self.files.list()?);
            }
        }
        let mut blobs = self.store.read(|reader| reader.blobs())?;
        blobs.extend(large);
        Ok(blobs)
    }

    /// Removes those of `hashes` that are not in the store. It does not wait for the bucket, whose objects are
    /// removed later.
    pub fn remove_files(&self, hashes: &[Hash]) -> Result<()> {
        for &hash in hashes {
            self.files.remove(hash)?;
            if let Some(bucket) = &self.bucket {
                bucket.forget(hash)?;
            }
        }
        self.remove_drafts(ABANDONED, &HashSet::new(), false)?;
        Ok(())
    }

    /// Removes the uploads that were given up long ago.
    pub fn sweep_uploads(&self) -> Result<()> {
        self.remove_drafts(ABANDONED, &HashSet::new(), false)?;
        if let Some(bucket) = &self.bucket {
            bucket.abort_uploads(ABANDONED, &HashSet::new(), false)?;
        }
        Ok(())
    }

    /// Removes the drafts that have not grown for `idle`, except those of `spared`, and returns their bytes.
    pub fn remove_drafts(
        &self,
        idle: Duration,
        spared: &HashSet<Hash>,
        dry_run: bool,
    ) -> io::Result<u64> {
        self.drafts.remove_idle(idle, spared, dry_run)
    }
}
