//! The worker's copies of the data sets that the pool stores. All units share one copy of each.
//!
//! A copy is the folder `data/HASH` in the home. It has the `files`, their `list.json`, whose
//! modification time says when the copy was last used, and a mark `ready` once all is on the disk.
//! Files do not pass through the cache of blobs, which would double the space that they take.
//!
//! Fetching, going on after an interruption and mending a copy that a unit has changed are one
//! step: whatever is not as the list says is removed, and what is then lacking is linked from
//! another copy or downloaded.

mod files;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Instant, SystemTime};

use muster_proto::data::{self, MOST_ON_WORKER};
use muster_proto::files::{File, Tree};
use muster_proto::space::DiskSpace;
use muster_proto::{Hash, disk, text};

use super::folders;
use super::pins::{Pin, Pins};
use crate::attempt::AttemptError;
use crate::link::Transfer;
use crate::mutex::{KeyedMutex, lock};
use crate::os;

/// The folder of the home that holds the copies.
pub const FOLDER: &str = "data";
const FILES: &str = "files";
const LIST: &str = "list.json";
const READY: &str = "ready";
/// How long a check of a copy holds, as a multiple of the time that it took. So a large data set
/// is not listed for every attempt.
const CHECK_TIME_FACTOR: u32 = 20;

/// The copies in one worker's home.
pub struct DataCopies {
    folder: PathBuf,
    limit: u64,
    /// A lock for each copy, so that only one slot fetches or removes it.
    locks: KeyedMutex,
    pins: Pins,
    /// The copies, whole or not, each with the time until which its last check holds.
    held: Mutex<HashMap<Hash, Instant>>,
}

impl DataCopies {
    /// Finds the copies that earlier workers have left in `home`. They may take `limit` bytes.
    pub fn open(home: &Path, limit: u64) -> io::Result<DataCopies> {
        let folder = home.join(FOLDER);
        let mut held = HashMap::new();
        let entries = disk::if_found(fs::read_dir(&folder))?;
        for entry in entries.into_iter().flatten().flatten() {
            if let Ok(hash) = entry.file_name().to_string_lossy().parse::<Hash>() {
                held.insert(hash, Instant::now());
            }
        }
        Ok(DataCopies {
            folder,
            limit,
            locks: KeyedMutex::default(),
            pins: Pins::default(),
            held: Mutex::new(held),
        })
    }

    /// Returns the copies that the worker has or is fetching. It does not touch the disk.
    pub fn held(&self) -> BTreeSet<Hash> {
        let held = lock(&self.held);
        held.keys().take(MOST_ON_WORKER).copied().collect()
    }

    /// Keeps these copies on the disk until the result is dropped.
    pub fn pin(&self, trees: Vec<Hash>) -> Pin {
        self.pins.pin(trees)
    }

    /// Returns the folder in which units find the files of a copy.
    pub fn files_of(&self, tree: Hash) -> PathBuf {
        self.root(tree).join(FILES)
    }

    fn root(&self, tree: Hash) -> PathBuf {
        self.folder.join(tree.to_string())
    }

    /// Returns a copy's list of files, unless that is missing or damaged.
    fn list_of(&self, tree: Hash) -> Option<Tree> {
        let bytes = fs::read(self.root(tree).join(LIST)).ok()?;
        (Hash::of(&bytes) == tree).then(|| Tree::decode(&bytes).ok())?
    }

    /// Makes the copy of `tree` whole, and marks it as just used. The caller has pinned it.
    pub fn fetch(&self, transfer: &Transfer<'_>, tree: Hash) -> Result<(), AttemptError> {
        let guard = self.locks.lock(tree, transfer.should_stop);
        let _guard = guard.ok_or(AttemptError::Stopped)?;
        let checked_until = lock(&self.held).get(&tree).copied();
        if checked_until.is_none_or(|until| until <= Instant::now()) {
            self.make_whole(transfer, tree)?;
        }
        let list = fs::File::open(self.root(tree).join(LIST))?;
        Ok(list.set_modified(SystemTime::now())?)
    }

    fn make_whole(&self, transfer: &Transfer<'_>, tree: Hash) -> Result<(), AttemptError> {
        let started = Instant::now();
        let list = match self.list_of(tree) {
            Some(list) => list,
            None => self.begin_copy(transfer, tree)?,
        };
        let folder = self.files_of(tree);
        let ready = self.root(tree).join(READY);
        let was_ready = ready.exists();
        let survey = files::survey(&folder, &list, was_ready)?;
        if was_ready && survey.is_whole() {
            let until = Instant::now() + started.elapsed() * CHECK_TIME_FACTOR;
            lock(&self.held).insert(tree, until);
            return Ok(());
        }
        lock(&self.held).insert(tree, started);
        if was_ready {
            tracing::warn!("the copy of the data set {tree:.12} was changed, and is mended");
            fs::remove_file(&ready)?;
        }
        files::open_folders(&folder, &list, &survey.strays)?;
        let lacking = self.link_from_other_copies(&folder, survey.lacking);
        let sizes = lacking.iter().map(|file| file.size);
        let bytes = sizes.fold(0, u64::saturating_add);
        self.make_room(tree, bytes)?;
        tracing::info!(
            "fetching {} ({}) of the data set {tree:.12}",
            text::count(lacking.len(), "file"),
            text::bytes(bytes)
        );
        files::download(transfer, &folder, &lacking)?;
        files::close_folders(&folder, &list)?;
        // The mark must not outlive, in a power loss, the files that it stands for.
        os::sync_file_system(&folder)?;
        Ok(disk::write_durably(&ready, b"")?)
    }

    /// Fetches the list of a new copy, and stores it there.
    fn begin_copy(&self, transfer: &Transfer<'_>, tree: Hash) -> Result<Tree, AttemptError> {
        let mut bytes = Vec::new();
        transfer.download(tree, None, &mut bytes)?;
        let list = Tree::decode(&bytes).map_err(AttemptError::Unit)?;
        data::check_tree(&list)?;
        fs::create_dir_all(self.files_of(tree))?;
        fs::write(self.root(tree).join(LIST), bytes)?;
        Ok(list)
    }

    /// Links into `folder` those of `lacking` that another whole copy has, and returns the rest.
    fn link_from_other_copies<'a>(
        &self,
        folder: &Path,
        mut lacking: Vec<&'a File>,
    ) -> Vec<&'a File> {
        for other in self.newest_first() {
            if lacking.is_empty() || !self.root(other).join(READY).exists() {
                continue;
            }
            let list = self.list_of(other).unwrap_or_default();
            files::link_equal_files(&self.files_of(other), &list, folder, &mut lacking);
        }
        lacking
    }

    fn newest_first(&self) -> Vec<Hash> {
        let mut copies: Vec<Hash> = lock(&self.held).keys().copied().collect();
        copies.sort_by_cached_key(|&tree| {
            let found = self.root(tree).join(LIST).metadata();
            std::cmp::Reverse(found.and_then(|found| found.modified()).ok())
        });
        copies
    }

    /// Removes copies until the rest fit the limit, and until the disk has room for `bytes` more of `wanted`.
    fn make_room(&self, wanted: Hash, bytes: u64) -> Result<(), AttemptError> {
        self.remove_old(Some(wanted))?;
        let mut copies = self.newest_first();
        loop {
            let free = DiskSpace::of(&self.folder)?.free_bytes;
            if free >= bytes {
                return Ok(());
            }
            let Some(oldest) = copies.pop() else {
                return Err(AttemptError::Machine(format!(
                    "a data set needs {} more, and the worker's disk has {} free",
                    text::bytes(bytes),
                    text::bytes(free)
                )));
            };
            self.remove_unless_used(oldest)?;
        }
    }

    /// Removes the copies that were used longest ago, until the rest fit the limit together with
    /// `wanted`. One that an attempt is using stays. A file that several copies share counts once.
    pub fn remove_old(&self, wanted: Option<Hash>) -> io::Result<()> {
        let mut copies = self.newest_first();
        copies.sort_by_key(|&tree| Some(tree) != wanted);
        let mut counted = HashSet::new();
        let mut total: u64 = 0;
        for (position, tree) in copies.into_iter().enumerate() {
            let files = self.list_of(tree).unwrap_or_default().files;
            for file in files.iter().filter(|file| !counted.contains(&file.sha256)) {
                total = total.saturating_add(file.size);
            }
            counted.extend(files.iter().map(|file| file.sha256));
            if total > self.limit || position >= MOST_ON_WORKER {
                self.remove_unless_used(tree)?;
            }
        }
        Ok(())
    }

    fn remove_unless_used(&self, tree: Hash) -> io::Result<()> {
        // An attempt that pins the copy from now on waits for this lock, and then fetches it anew.
        let Some(_guard) = self.locks.lock(tree, || true) else {
            return Ok(());
        };
        if self.pins.unless_pinned(tree, || ()).is_none() {
            return Ok(());
        }
        lock(&self.held).remove(&tree);
        folders::remove(&self.root(tree))
    }
}
