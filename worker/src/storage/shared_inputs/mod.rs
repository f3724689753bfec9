//! Lets the attempts of a job share the large files of an input, in place of a copy for each.
//!
//! An attempt gets hard links, which are plain files to any program. While any attempt has a file, the file is
//! [guarded](GuardedFile). A unit that tries to write to it is held up, all attempts that have it are handed back, and
//! from then on the job gets copies (`attempt/shared_inputs.rs`).
//!
//! The file is the cache's own, so it is not written at all. If another job has that, the job gets one copy for all its
//! attempts. So what a unit does to an input never reaches another job, or another person.

mod earlier;
mod file_set;

use std::collections::{HashMap, VecDeque};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, Weak};

use muster_proto::files::{File, Tree, to_json};
use muster_proto::{Hash, JobId, limits};

use super::guarded_file::GuardedFile;
use crate::mutex::{KeyedMutex, lock};
use crate::os::write_barrier;
use crate::{Worker, os};
pub use earlier::EarlierLinks;
use file_set::FileSet;

/// The folder of the home that holds the links which no attempt has now.
pub const FOLDER: &str = "shared-inputs";
/// A smaller file is copied, which takes a few milliseconds.
pub const SHARED_FROM_BYTES: u64 = 16 * limits::MIB;
/// Files with these endings are copied, since `gunzip`, `bunzip2` and `unxz` refuse a file that has other hard links.
const COMPRESSED_ENDINGS: [&str; 8] = [
    ".gz", ".tgz", ".bz2", ".tbz", ".tbz2", ".xz", ".txz", ".lzma",
];
/// The most files that a worker shares at a time. It keeps each open, and may be allowed only 1,024 in all.
const MOST_SHARED_FILES: usize = 256;
/// How many of the jobs that get copies are remembered.
const MOST_COPYING_JOBS: usize = 1_000;

/// The files that a worker's attempts share now.
pub struct SharedInputs {
    /// Holds a folder for each [`FileSet`].
    folder: PathBuf,
    is_enabled: bool,
    /// The sets, by a hash of their job and their files.
    sets: Mutex<HashMap<Hash, Weak<FileSet>>>,
    /// How many files the sets have, with those that are being made.
    open_files: AtomicUsize,
    /// A lock for each set, so that only one slot makes or removes it.
    locks: KeyedMutex,
    /// The jobs in which a unit has tried to change an input, oldest first.
    copying_jobs: Mutex<VecDeque<JobId>>,
}

impl SharedInputs {
    /// Finds out whether files can be shared in `home`.
    pub fn open(home: &Path) -> io::Result<SharedInputs> {
        let folder = home.join(FOLDER);
        std::fs::create_dir_all(&folder)?;
        Ok(SharedInputs {
            is_enabled: is_sharing_useful(&folder).unwrap_or(false),
            folder,
            sets: Mutex::default(),
            open_files: AtomicUsize::new(0),
            locks: KeyedMutex::default(),
            copying_jobs: Mutex::default(),
        })
    }

    /// Shares nothing with the later attempts of `job`.
    pub fn copy_from_now_on(&self, job: JobId) {
        let mut jobs = lock(&self.copying_jobs);
        if !jobs.contains(&job) {
            jobs.push_back(job);
        }
        if jobs.len() > MOST_COPYING_JOBS {
            jobs.pop_front();
        }
    }

    /// Returns the set with this key, and makes it if there is none. The caller has the key's lock.
    fn find_or_make(
        &self,
        worker: &Arc<Worker>,
        key: Hash,
        files: &[&File],
    ) -> io::Result<Option<Arc<FileSet>>> {
        let mut sets = lock(&self.sets);
        sets.retain(|_, set| set.strong_count() > 0);
        if let Some(set) = sets.get(&key).and_then(Weak::upgrade) {
            return Ok(Some(set));
        }
        let room = MOST_SHARED_FILES - self.open_files.load(Ordering::SeqCst);
        let files = &files[..files.len().min(room)];
        if files.is_empty() {
            return Ok(None);
        }
        // The set counts its files from now on, so that a slot which comes meanwhile finds less room.
        let mut set = FileSet::new(worker, files)?;
        drop(sets);
        set.fill(files)?;
        let set = Arc::new(set);
        lock(&self.sets).insert(key, Arc::downgrade(&set));
        Ok(Some(set))
    }
}

/// Whether files in `folder` can be guarded, and a copy there takes room. On btrfs and XFS it takes none.
fn is_sharing_useful(folder: &Path) -> io::Result<bool> {
    let original = tempfile::NamedTempFile::new_in(folder)?.into_temp_path();
    let original = std::fs::File::open(&original)?;
    let can_clone = os::clone_file(&original, &tempfile::tempfile_in(folder)?).is_ok();
    Ok(!can_clone && write_barrier::raise(&original).is_ok())
}

/// One attempt's use of the large files of one input. Drop it only when no process of the attempt is left.
pub struct Share {
    worker: Arc<Worker>,
    /// Tells equal inputs of one job from all others.
    key: Hash,
    /// It is `None` only while this is dropped.
    set: Option<Arc<FileSet>>,
    /// The input's folder in `$MUSTER_IN`.
    place: PathBuf,
}

fn can_be_shared(file: &File) -> bool {
    let is_compressed = || {
        COMPRESSED_ENDINGS
            .iter()
            .any(|it| file.path.as_str().ends_with(it))
    };
    file.size >= SHARED_FROM_BYTES && !is_compressed()
}

impl Share {
    /// Makes the folder `place` with the large files of `tree`, which have been fetched. It makes nothing and returns
    /// `None` if all files are to be copied. `earlier` are the attempt's other shares.
    pub fn take(
        worker: &Arc<Worker>,
        job: JobId,
        tree: &Tree,
        place: &Path,
        earlier: &[Share],
    ) -> io::Result<Option<Share>> {
        let shared = &worker.shared_inputs;
        let mut files: Vec<&File> = tree.files.iter().filter(|it| can_be_shared(it)).collect();
        if files.is_empty() || !shared.is_enabled || lock(&shared.copying_jobs).contains(&job) {
            return Ok(None);
        }
        files.sort_by_key(|file| std::cmp::Reverse(file.size));
        let key = Hash::of(&to_json(&(job, &files)));
        // `cp -a` and `tar` would keep two names of one file linked, so that a change of one copy changes the other.
        if earlier.iter().any(|share| share.key == key) {
            return Ok(None);
        }
        let _guard = shared.locks.lock(key, || false);
        let Some(set) = shared.find_or_make(worker, key, &files)? else {
            return Ok(None);
        };
        if set.files.iter().any(|(_, guarded)| guarded.is_disturbed()) {
            return Ok(None);
        }
        set.lend_folder(place)?;
        Ok(Some(Share {
            worker: worker.clone(),
            key,
            set: Some(set),
            place: place.to_owned(),
        }))
    }

    /// Returns the files that are in the folder.
    pub fn files(&self) -> &[(File, Arc<GuardedFile>)] {
        self.set.as_ref().map_or(&[], |set| &set.files)
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        let _guard = self.worker.shared_inputs.locks.lock(self.key, || false);
        if let Some(set) = self.set.take() {
            set.take_back_folder(&self.place);
        }
    }
}
