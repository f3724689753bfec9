//! Content-addressed storage. Small blobs live in the store and large ones in files.
//!
//! A file gets its name only after its bytes have been checked and synced, so a blob that is there
//! is whole and durable. Small blobs are only read here, since the decider makes every write to the store.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::{self, Cursor, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::JoinHandle;
use std::time::Duration;

use muster_proto::disk::{self, if_found};
use muster_proto::files::Tree;
use muster_proto::ids::Hashing;
use muster_proto::plan::Plan;
use muster_proto::{Hash, Refusal, WorkerName, limits};

use crate::storage::error::{Error, Result, altered, missing};
use crate::storage::store::Store;

/// An upload that has not grown for this long was given up.
const ABANDONED: Duration = Duration::from_secs(24 * 3600);

/// Large uploads leave this much of the disk free, or a tenth of a small disk, so that the store and other jobs go on.
const RESERVE_BYTES: u64 = 256 * limits::MIB;

/// A blob that has been found.
pub enum Blob {
    /// One from the store.
    Small(Vec<u8>),
    /// One that has a file of its own.
    File(File),
}

/// The bytes of a blob, wherever they are.
pub trait BlobReader: Read + Seek + Send {}
impl<T: Read + Seek + Send> BlobReader for T {}

/// The pool's blobs, and the drafts of those that are being uploaded.
pub struct Blobs {
    store: Arc<Store>,
    files: PathBuf,
    uploads: PathBuf,
    /// The threads that check uploaded drafts, by the path of the draft.
    sealing: Mutex<HashMap<PathBuf, JoinHandle<Result<()>>>>,
}

impl Blobs {
    /// Opens the blobs in the coordinator's `folder`.
    pub fn open(folder: &Path, store: Arc<Store>) -> Result<Blobs> {
        let files = folder.join("blobs");
        let uploads = folder.join("uploads");
        fs::create_dir_all(&files)?;
        fs::create_dir_all(&uploads)?;
        let blobs = Blobs {
            store,
            files,
            uploads,
            sealing: Mutex::default(),
        };
        blobs.sweep_uploads()?;
        Ok(blobs)
    }

    fn path(&self, hash: Hash) -> PathBuf {
        self.files.join(format!("{hash:.2}")).join(hash.to_string())
    }

    /// Opens a blob, if it is stored.
    pub fn open_blob(&self, hash: Hash) -> Result<Option<Blob>> {
        if let Some(bytes) = self.store.read(|reader| reader.blob(hash))? {
            return Ok(Some(Blob::Small(bytes)));
        }
        Ok(if_found(File::open(self.path(hash)))?.map(Blob::File))
    }

    /// Returns a reader of a blob, and its size.
    pub fn find(&self, hash: Hash) -> Result<Option<(Box<dyn BlobReader>, u64)>> {
        Ok(match self.open_blob(hash)? {
            Some(Blob::Small(bytes)) => {
                let size = bytes.len() as u64;
                Some((Box::new(Cursor::new(bytes)), size))
            }
            Some(Blob::File(file)) => {
                let size = file.metadata()?.len();
                Some((Box::new(file), size))
            }
            None => None,
        })
    }

    /// Whether a blob is stored.
    pub fn has(&self, hash: Hash) -> Result<bool> {
        Ok(self.open_blob(hash)?.is_some())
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
        let Some((reader, _)) = self.find(hash)? else {
            return Ok(None);
        };
        Ok(Some(Hash::of_reader(reader)?))
    }

    /// Returns those of `hashes` whose stored copies have gone bad. It reads no more than a request has time for.
    pub fn find_altered(&self, hashes: &[Hash]) -> Result<Vec<Hash>> {
        let mut budget = limits::GIB;
        let mut altered = Vec::new();
        for &hash in hashes {
            if let Some((reader, size)) = self.find(hash)?.filter(|(_, size)| *size <= budget) {
                budget -= size;
                if Hash::of_reader(reader)?.0 != hash {
                    altered.push(hash);
                }
            }
        }
        Ok(altered)
    }

    /// Up to `most` bytes from `offset` on, and the blob's size.
    pub fn part(&self, hash: Hash, offset: u64, most: usize) -> Result<(Vec<u8>, u64)> {
        let (mut source, size) = self.find(hash)?.ok_or_else(|| missing(hash))?;
        let mut bytes = Vec::with_capacity(most.min(size as usize));
        source.seek(SeekFrom::Start(offset.min(size)))?;
        source.take(most as u64).read_to_end(&mut bytes)?;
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
        let mut draft = tempfile::NamedTempFile::new_in(&self.uploads)?;
        let mut hashing = Hashing::new(&mut draft);
        io::copy(&mut source, &mut hashing)?;
        if hashing.finish().0 != hash {
            return Err(altered(hash));
        }
        Ok(publish_draft(
            draft.as_file(),
            draft.path(),
            &self.path(hash),
        )?)
    }

    /// How many bytes of large blobs the disk can still take.
    pub fn room(&self) -> Result<u64> {
        let disk = rustix::fs::statvfs(&self.uploads).map_err(io::Error::from)?;
        let reserve = RESERVE_BYTES.min(disk.f_blocks * disk.f_frsize / 10);
        Ok((disk.f_bavail * disk.f_frsize).saturating_sub(reserve))
    }

    /// Each worker has its own draft of a blob, so that one's fault cannot spoil another's upload.
    fn draft(&self, worker: &WorkerName, hash: Hash) -> PathBuf {
        self.uploads.join(format!("{hash}.{worker}"))
    }

    /// Writes one part of a worker's upload into its draft.
    pub fn put_part(
        &self,
        worker: &WorkerName,
        hash: Hash,
        offset: u64,
        bytes: &[u8],
    ) -> Result<()> {
        if self.room()? < bytes.len() as u64 {
            return Err(Refusal::unavailable(
                "the coordinator's disk is nearly full",
                "make room, as with `muster gc`",
            )
            .into());
        }
        let draft = self.draft(worker, hash);
        // A part that was delayed must not write into a draft that is being checked, or has been.
        let sealing = self.sealing.lock().unwrap_or_else(PoisonError::into_inner);
        if sealing.contains_key(&draft) || self.path(hash).exists() {
            return Ok(());
        }
        Ok(File::options()
            .write(true)
            .create(true)
            .truncate(false)
            .open(draft)?
            .write_all_at(bytes, offset)?)
    }

    /// Whether a blob that was sent in parts is durable yet. Checking a large one takes longer than
    /// a request may, so it goes on between calls.
    pub fn seal(&self, worker: &WorkerName, hash: Hash) -> Result<bool> {
        let draft = self.draft(worker, hash);
        let place = self.path(hash);
        let mut sealing = self.sealing.lock().unwrap_or_else(PoisonError::into_inner);
        let check = match sealing.remove(&draft) {
            Some(check) => check,
            None if place.exists() => return Ok(true),
            None => {
                let draft = draft.clone();
                std::thread::spawn(move || check_draft(hash, &draft, &place))
            }
        };
        if !check.is_finished() {
            sealing.insert(draft, check);
            return Ok(false);
        }
        let broke_off = |_| Error::Damaged("a check of an upload broke off".to_owned());
        check.join().map_err(broke_off)??;
        Ok(true)
    }

    /// Every blob, with its size.
    pub fn list(&self) -> Result<Vec<(Hash, u64)>> {
        let mut blobs = self.store.read(|reader| reader.blobs())?;
        for folder in fs::read_dir(&self.files)? {
            for entry in fs::read_dir(folder?.path())? {
                let entry = entry?;
                let hash = entry
                    .file_name()
                    .to_str()
                    .and_then(|name| name.parse::<Hash>().ok());
                blobs.extend(hash.zip(Some(entry.metadata()?.len())));
            }
        }
        Ok(blobs)
    }

    /// Removes those of `hashes` that are stored as files.
    pub fn remove_files(&self, hashes: &[Hash]) -> Result<()> {
        for &hash in hashes {
            if_found(fs::remove_file(self.path(hash)))?;
        }
        Ok(self.sweep_uploads()?)
    }

    /// Removes the drafts of uploads that were given up long ago.
    pub fn sweep_uploads(&self) -> io::Result<()> {
        self.remove_drafts(ABANDONED, &HashSet::new(), false)
            .map(drop)
    }

    /// Removes the drafts that have not grown for `idle`, except those of `spared`, and returns their bytes.
    pub fn remove_drafts(
        &self,
        idle: Duration,
        spared: &HashSet<Hash>,
        dry_run: bool,
    ) -> io::Result<u64> {
        let mut bytes = 0;
        for entry in fs::read_dir(&self.uploads)? {
            let path = entry?.path();
            let Some(found) = if_found(path.metadata())? else {
                continue;
            };
            let hash = path
                .file_prefix()
                .and_then(|name| name.to_str()?.parse::<Hash>().ok());
            let is_spared = hash.is_some_and(|hash| spared.contains(&hash));
            if is_spared || found.modified()?.elapsed().unwrap_or_default() <= idle {
                continue;
            }
            bytes += found.len();
            if !dry_run {
                if_found(fs::remove_file(path))?;
            }
        }
        Ok(bytes)
    }
}

fn check_draft(hash: Hash, draft: &Path, place: &Path) -> Result<()> {
    let Some(file) = if_found(File::open(draft))? else {
        return Err(altered(hash));
    };
    if Hash::of_reader(&file)?.0 != hash {
        fs::remove_file(draft)?;
        return Err(altered(hash));
    }
    Ok(publish_draft(&file, draft, place)?)
}

/// Gives a checked file its name, durably.
fn publish_draft(file: &File, draft: &Path, place: &Path) -> io::Result<()> {
    file.sync_all()?;
    if let Some(folder) = place.parent().filter(|folder| !folder.exists()) {
        fs::create_dir_all(folder)?;
        disk::sync_parent(folder)?;
    }
    fs::rename(draft, place)?;
    disk::sync_parent(place)
}
