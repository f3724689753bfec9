//! The worker's cache of the blobs that it has fetched or made, stored by hash. Units get copies,
//! except of large inputs, which are lent to them [under guard](GuardedFile).
//!
//! A file is trusted only while its ctime, which no process can set, is the one that this worker left on it,
//! or while its guard says that it is unchanged. Any other file is hashed before it is used, and fetched again if it is wrong. Files are not synced, so
//! the cache is emptied after a reboot.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use muster_proto::disk::if_found;
use muster_proto::files::{File, Tree};
use muster_proto::{Hash, WorkerName, limits};
use rustix::fs::{AtFlags, CWD, Timespec, Timestamps, UTIME_NOW, UTIME_OMIT};

use crate::attempt::AttemptError;
use crate::link::Transfer;
use crate::mutex::{KeyedMutex, lock};
use crate::os;
use crate::storage::folders;
use crate::storage::guarded_file::{Ctime, GuardedFile, ctime_of};
use crate::storage::home::Home;
use crate::storage::pins::{Pin, Pins};
use crate::storage::shared_inputs::SHARED_FROM_BYTES;

/// The reason to trust a file of the cache.
enum Trust {
    /// It was right when it had this ctime.
    Ctime(Ctime),
    /// It was right when it was lent to attempts. The cache leaves its ctime alone until it is back.
    Lent(Arc<GuardedFile>),
}

/// Returns the mode of a file that a unit is only to read.
pub fn read_only_mode(file: &File) -> u32 {
    if file.executable { 0o555 } else { 0o444 }
}

/// A folder of blobs named by hash. When it exceeds its limit, the least recently used are removed.
pub struct Cache {
    folder: PathBuf,
    limit: u64,
    /// The bytes added since its size was last checked.
    added: AtomicU64,
    downloads: KeyedMutex,
    /// The files that are known to be right.
    checked: Mutex<HashMap<Hash, Trust>>,
    /// The blobs that must not be removed now. These pins protect bulky files too.
    pub pins: Pins,
}

impl Cache {
    /// Opens the cache in a worker's home, and empties it if the machine has been rebooted.
    pub fn open(home: &Path, limit: u64) -> io::Result<Cache> {
        let folder = home.join("cache");
        let stamp = home.join("boot");
        let boot = os::boot_id();
        if boot.is_none() || fs::read_to_string(&stamp).ok() != boot || !folder.is_dir() {
            folders::empty(&folder)?;
            fs::write(stamp, boot.unwrap_or_default())?;
        }
        Ok(Cache {
            folder,
            limit,
            added: AtomicU64::new(limit),
            downloads: KeyedMutex::default(),
            checked: Mutex::default(),
            pins: Pins::default(),
        })
    }

    /// Returns the place of a blob, whether it is there or not.
    pub fn path(&self, hash: Hash) -> PathBuf {
        self.folder.join(hash.to_string())
    }

    fn ctime(&self, hash: Hash) -> Option<Ctime> {
        Some(ctime_of(&self.path(hash).metadata().ok()?))
    }

    /// Whether the cache has the blob undamaged. The blob then counts as just used.
    fn touch(&self, hash: Hash) -> bool {
        let mut checked = lock(&self.checked);
        let Some(ctime) = self.ctime(hash) else {
            return false;
        };
        let is_trusted = match checked.get(&hash) {
            Some(Trust::Ctime(known)) => *known == ctime,
            Some(Trust::Lent(guarded)) if guarded.is_unchanged() && guarded.is_usable() => true,
            Some(Trust::Lent(_)) => {
                // A writer has got through and may not have finished, or a unit has made the file unreadable.
                checked.remove(&hash);
                fs::remove_file(self.path(hash)).ok();
                return false;
            }
            None => false,
        };
        if !is_trusted {
            drop(checked);
            let found = fs::File::open(self.path(hash)).and_then(Hash::of_reader);
            if !found.is_ok_and(|(found, _)| found == hash) {
                tracing::warn!("the cached file {hash:.12} is damaged, and is fetched again");
                fs::remove_file(self.path(hash)).ok();
                return false;
            }
            checked = lock(&self.checked);
        }
        self.mark_as_used(hash, &mut checked);
        true
    }

    fn mark_as_used(&self, hash: Hash, checked: &mut HashMap<Hash, Trust>) {
        if let Some(Trust::Lent(_)) = checked.get(&hash) {
            return;
        }
        let time = |tv_nsec| Timespec { tv_sec: 0, tv_nsec };
        // By the modification time, a restarted worker sees whether a unit has written to a file that was lent.
        let times = Timestamps {
            last_access: time(UTIME_NOW),
            last_modification: time(UTIME_OMIT),
        };
        // An attempt of an earlier worker may have another name of it, and `tar` there must not see its ctime move.
        let found = self.path(hash).metadata();
        if found.is_ok_and(|found| found.nlink() == 1 || found.len() < SHARED_FROM_BYTES) {
            rustix::fs::utimensat(CWD, self.path(hash), &times, AtFlags::empty()).ok();
        }
        if let Some(ctime) = self.ctime(hash) {
            checked.insert(hash, Trust::Ctime(ctime));
        }
    }

    /// Moves in a file that is known to have this hash, unless the cache has lent out its own.
    pub fn adopt(&self, hash: Hash, file: &Path) -> io::Result<()> {
        let size = file.metadata()?.len();
        let mut checked = lock(&self.checked);
        if let Some(Trust::Lent(_)) = checked.get(&hash) {
            return Ok(());
        }
        fs::rename(file, self.path(hash))?;
        self.mark_as_used(hash, &mut checked);
        drop(checked);
        if self.added.fetch_add(size, Ordering::Relaxed) + size > self.limit / 8 {
            self.added.store(0, Ordering::Relaxed);
            self.evict()?;
        }
        Ok(())
    }

    /// Removes the least recently used blobs that are not pinned, until the rest fit the limit.
    fn evict(&self) -> io::Result<()> {
        let mut files = Vec::new();
        for entry in fs::read_dir(&self.folder)?.flatten() {
            if let Ok(found) = entry.metadata()
                && let Ok(last_used) = found.accessed()
            {
                files.push((last_used, found.len(), entry.path()));
            }
        }
        let mut total: u64 = files.iter().map(|(_, size, _)| size).sum();
        files.sort();
        for (_, size, path) in files {
            if total <= self.limit {
                break;
            }
            // Drafts have other names.
            let hash = path
                .file_name()
                .and_then(|name| name.to_str()?.parse().ok());
            let Some(hash) = hash else { continue };
            if let Some(removed) = self.pins.unless_pinned(hash, || folders::remove(&path)) {
                removed?;
                lock(&self.checked).remove(&hash);
                total -= size;
            }
        }
        Ok(())
    }

    /// Adds the blob that `write` writes.
    fn insert<E: From<io::Error>>(
        &self,
        hash: Hash,
        write: impl FnOnce(&fs::File) -> Result<(), E>,
    ) -> Result<(), E> {
        let draft = tempfile::NamedTempFile::new_in(&self.folder)?;
        write(draft.as_file())?;
        Ok(self.adopt(hash, draft.path())?)
    }

    fn fetch_one(
        &self,
        transfer: &Transfer<'_>,
        hash: Hash,
        holder: Option<&WorkerName>,
    ) -> Result<(), AttemptError> {
        let _guard = self
            .downloads
            .lock(hash, transfer.should_stop)
            .ok_or(AttemptError::Stopped)?;
        if self.touch(hash) {
            Ok(())
        } else {
            self.insert(hash, |file| transfer.download(hash, holder, file))
        }
    }

    /// Fetches a blob that is a list of files or of inputs, and returns its bytes.
    pub fn document(&self, transfer: &Transfer<'_>, hash: Hash) -> Result<Vec<u8>, AttemptError> {
        let _pin = self.pins.pin(vec![hash]);
        self.fetch_one(transfer, hash, None)?;
        Ok(fs::read(self.path(hash))?)
    }

    /// Fetches a blob that is a list of files, and decodes it.
    pub fn tree(&self, transfer: &Transfer<'_>, hash: Hash) -> Result<Tree, AttemptError> {
        Tree::decode(&self.document(transfer, hash)?).map_err(AttemptError::Unit)
    }

    /// Fetches those of `files` that the cache lacks. Each comes with the worker that holds it if
    /// it is bulky. They stay in the cache until the returned pin is dropped.
    pub fn fetch<'a>(
        &self,
        transfer: &Transfer<'_>,
        files: impl Iterator<Item = (&'a File, Option<&'a WorkerName>)> + Clone,
    ) -> Result<Pin, AttemptError> {
        let pin = self
            .pins
            .pin(files.clone().map(|(file, _)| file.sha256).collect());
        let is_own = |file: &File| file.bulky && transfer.worker.home.bulky(file.sha256).exists();
        let lacking = files.filter(|(file, _)| !is_own(file) && !self.touch(file.sha256));
        let lacking: BTreeMap<Hash, _> = lacking
            .map(|(file, holder)| (file.sha256, (file, holder)))
            .collect();
        let mut small = Vec::new();
        for (hash, (file, holder)) in lacking {
            if file.bulky {
                self.fetch_one(transfer, hash, holder)?;
            } else if file.size > limits::PART_BYTES as u64 {
                self.fetch_one(transfer, hash, None)?;
            } else {
                small.push(hash);
            }
        }
        self.fetch_small(transfer, small)?;
        Ok(pin)
    }

    /// Fetches small blobs, many to a message.
    fn fetch_small(
        &self,
        transfer: &Transfer<'_>,
        mut small: Vec<Hash>,
    ) -> Result<(), AttemptError> {
        let Some(&first) = small.first() else {
            return Ok(());
        };
        // Slots that want the same snapshot wait here for the one that fetches it.
        let _guard = self
            .downloads
            .lock(first, transfer.should_stop)
            .ok_or(AttemptError::Stopped)?;
        small.retain(|&hash| !self.touch(hash));
        transfer.download_small(&small, |hash, bytes| {
            self.insert(hash, |mut file| io::Write::write_all(&mut file, bytes))
        })
    }

    /// Copies a tree that has been fetched into `root`.
    pub fn lay_out(&self, home: &Home, tree: &Tree, root: &Path, writable: bool) -> io::Result<()> {
        tree.lay_out(root, |file, place| self.copy(home, file, place, writable))
    }

    /// Copies a file that has been fetched to `place`.
    pub fn copy(&self, home: &Home, file: &File, place: &Path, writable: bool) -> io::Result<()> {
        let hash = file.sha256;
        if file.bulky && home.bulky(hash).exists() {
            fs::copy(home.bulky(hash), place)?;
        } else if file.size < SHARED_FROM_BYTES {
            fs::copy(self.path(hash), place)?;
        } else {
            self.copy_lendable(hash, place)?;
        }
        let mut mode = read_only_mode(file);
        if writable {
            mode |= 0o200;
        }
        fs::set_permissions(place, Permissions::from_mode(mode))
    }

    /// Copies a file of which a unit may have a link, and fails if it has changed meanwhile.
    fn copy_lendable(&self, hash: Hash, place: &Path) -> io::Result<()> {
        let mut source = fs::File::open(self.path(hash))?;
        // A second try is for a file that another slot has replaced with an equal one.
        for _ in 0..2 {
            io::copy(&mut source, &mut fs::File::create(place)?)?;
            if !self.touch(hash) {
                break;
            }
            let present = fs::File::open(self.path(hash))?;
            if present.metadata()?.ino() == source.metadata()?.ino() {
                return Ok(());
            }
            source = present;
        }
        let message = format!("the cached file {hash:.12} changed while it was copied");
        Err(io::Error::other(message))
    }

    /// Guards a file that has been fetched, and makes `link` a name of it. Returns `None` if it is lent out already,
    /// or cannot be guarded. The caller has pinned it, and calls [`Cache::take_back`] when the link is gone.
    pub fn lend(
        &self,
        home: &Home,
        file: &File,
        link: &Path,
    ) -> io::Result<Option<Arc<GuardedFile>>> {
        let hash = file.sha256;
        // A download keeps its file open for writing until it lets go of this lock.
        let _guard = self.downloads.lock(hash, || false);
        if !self.touch(hash) {
            // The worker's own bulky file may be the only copy, so that is never lent.
            let Some(mut bulky) = if_found(fs::File::open(home.bulky(hash)))? else {
                return Ok(None);
            };
            self.insert(hash, |mut draft| io::copy(&mut bulky, &mut draft).map(drop))?;
        }
        let mut checked = lock(&self.checked);
        let Some(&Trust::Ctime(known)) = checked.get(&hash) else {
            return Ok(None);
        };
        let opened = fs::File::open(self.path(hash))?;
        let Ok(guarded) = GuardedFile::new(opened, read_only_mode(file)) else {
            return Ok(None);
        };
        let found = guarded.file().metadata()?;
        // Another name may be that of an attempt which an earlier worker began, and which belongs to another job.
        let is_free = ctime_of(&found) == known && found.nlink() == 1;
        if !is_free || fs::hard_link(self.path(hash), link).is_err() {
            return Ok(None);
        }
        guarded.reset_attributes()?;
        let guarded = Arc::new(guarded);
        checked.insert(hash, Trust::Lent(guarded.clone()));
        Ok(Some(guarded))
    }

    /// Ends the loan of a file, if `guarded` is that loan. A file that was disturbed is hashed before its next use.
    pub fn take_back(&self, hash: Hash, guarded: &Arc<GuardedFile>) {
        let mut checked = lock(&self.checked);
        if !matches!(checked.get(&hash), Some(Trust::Lent(lent)) if Arc::ptr_eq(lent, guarded)) {
            return;
        }
        checked.remove(&hash);
        self.mark_as_used(hash, &mut checked);
        if guarded.is_disturbed() {
            checked.remove(&hash);
        }
    }
}
