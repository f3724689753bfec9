//! The files into which workers upload large blobs, part by part.
//!
//! A draft is hashed as its parts arrive, and the disk is told at once to begin writing them. So when the last part
//! is in, little is left to do. What is known of a draft is only in memory: after a restart, it is read again.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::{self, File};
use std::io::{self, BufReader, Read, Seek, SeekFrom, Sink, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use muster_proto::disk::if_found;
use muster_proto::ids::Hashing;
use muster_proto::{Hash, WorkerName, limits};

use crate::storage::error::{Result, altered};
use crate::storage::hash_folder::HashFolder;

/// Large uploads leave this much of the disk free, or a tenth of a small disk, so that the store and other jobs go on.
const RESERVE_BYTES: u64 = 256 * limits::MIB;
/// The disk is told to begin writing whenever this much more of a draft has been hashed.
const WRITE_BACK_BYTES: u64 = 8 * limits::MIB;

/// What is known of one draft.
struct Progress {
    /// Its first bytes, which are never written again.
    hashed: Hashing<Sink>,
    /// How many of its first bytes have arrived.
    arrived: u64,
    /// The end of each part that has come before its turn, by its offset.
    early_parts: BTreeMap<u64, u64>,
    /// Whether it is from before a restart, and so may have gaps below `arrived` that parts will yet fill.
    may_have_gaps: bool,
    /// How many of its first bytes the disk has been told to write.
    written_back: u64,
    /// Whether it has been published or removed. A part that was delayed must not write into it.
    is_closed: bool,
}

impl Progress {
    fn of_file_with(length: u64) -> Progress {
        Progress {
            hashed: Hashing::new(io::sink()),
            arrived: length,
            early_parts: BTreeMap::new(),
            may_have_gaps: length > 0,
            written_back: 0,
            is_closed: false,
        }
    }

    fn write(&mut self, file: &File, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let repeated = self.hashed.size().saturating_sub(offset);
        let Some(bytes) = bytes.get(repeated as usize..) else {
            return Ok(());
        };
        let offset = offset + repeated;
        file.write_all_at(bytes, offset)?;
        if offset == self.hashed.size() {
            self.hashed.write_all(bytes)?;
        }
        self.early_parts.insert(offset, offset + bytes.len() as u64);
        while let Some(part) = self.early_parts.first_entry()
            && *part.key() <= self.arrived
        {
            self.arrived = self.arrived.max(part.remove());
        }
        if !self.may_have_gaps {
            self.hash_up_to(file, self.arrived)?;
        }
        if self.hashed.size() >= self.written_back + WRITE_BACK_BYTES {
            begin_write_back(file, self.written_back, self.hashed.size());
            self.written_back = self.hashed.size();
        }
        Ok(())
    }

    /// Reads and hashes the bytes before `end` that were not hashed as they came.
    fn hash_up_to(&mut self, mut file: &File, end: u64) -> io::Result<()> {
        if end > self.hashed.size() {
            file.seek(SeekFrom::Start(self.hashed.size()))?;
            let unhashed = file.take(end - self.hashed.size());
            let mut unhashed = BufReader::with_capacity(1 << 16, unhashed);
            io::copy(&mut unhashed, &mut self.hashed)?;
        }
        Ok(())
    }
}

/// Has the disk begin to write a range of a file. It promises nothing, and the sync that follows reports any error.
#[allow(unsafe_code)]
#[cfg_attr(not(target_os = "linux"), allow(unused_variables))]
fn begin_write_back(file: &File, start: u64, end: u64) {
    #[cfg(target_os = "linux")]
    // SAFETY: the call takes no pointers, and the file is open.
    unsafe {
        let descriptor = std::os::fd::AsRawFd::as_raw_fd(file);
        let flags = libc::SYNC_FILE_RANGE_WRITE;
        libc::sync_file_range(descriptor, start as _, (end - start) as _, flags);
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The folder of drafts.
pub struct Drafts {
    /// Other files that are about to become blobs are made here too.
    pub folder: PathBuf,
    progress: Mutex<HashMap<PathBuf, Arc<Mutex<Progress>>>>,
}

impl Drafts {
    /// Makes the folder, unless it exists.
    pub fn open(folder: PathBuf) -> io::Result<Drafts> {
        fs::create_dir_all(&folder)?;
        Ok(Drafts {
            folder,
            progress: Mutex::default(),
        })
    }

    /// How many bytes of large blobs the disk can still take.
    pub fn room(&self) -> io::Result<u64> {
        let disk = rustix::fs::statvfs(&self.folder)?;
        let reserve = RESERVE_BYTES.min(disk.f_blocks * disk.f_frsize / 10);
        Ok((disk.f_bavail * disk.f_frsize).saturating_sub(reserve))
    }

    /// Each worker has its own draft of a blob, so that one's fault cannot spoil another's upload.
    pub fn path(&self, worker: &WorkerName, hash: Hash) -> PathBuf {
        self.folder.join(format!("{hash}.{worker}"))
    }

    fn progress(&self, draft: &Path) -> Arc<Mutex<Progress>> {
        let new = || {
            let length = draft.metadata().map_or(0, |found| found.len());
            Arc::new(Mutex::new(Progress::of_file_with(length)))
        };
        let mut all = lock(&self.progress);
        all.entry(draft.to_owned()).or_insert_with(new).clone()
    }

    /// Runs `end` while no part is written, and forgets the draft.
    fn close<T>(&self, draft: &Path, end: impl FnOnce(&mut Progress) -> T) -> T {
        let progress = self.progress(draft);
        let mut progress = lock(&progress);
        let outcome = end(&mut progress);
        if !std::mem::replace(&mut progress.is_closed, true) {
            lock(&self.progress).remove(draft);
        }
        outcome
    }

    /// Returns the offset at which an upload in order goes on.
    pub fn arrived(&self, draft: &Path) -> u64 {
        if !draft.exists() {
            return 0;
        }
        lock(&self.progress(draft)).arrived
    }

    /// Writes a part. With `is_in_order`, its sender has sent all bytes before it.
    pub fn write(
        &self,
        draft: &Path,
        offset: u64,
        bytes: &[u8],
        is_in_order: bool,
    ) -> io::Result<()> {
        let progress = self.progress(draft);
        let mut progress = lock(&progress);
        if progress.is_closed {
            return Ok(());
        }
        let file = File::options()
            .read(true)
            .write(true)
            .create(true)
            .truncate(false)
            .open(draft)?;
        let length = file.metadata()?.len();
        // Somebody has removed the file, or cut it short.
        if length < progress.arrived {
            *progress = Progress::of_file_with(length);
        }
        progress.may_have_gaps &= !is_in_order;
        progress.write(&file, offset, bytes)
    }

    /// Moves a draft into `files` if it has its hash, and otherwise removes it.
    pub fn publish(&self, draft: &Path, hash: Hash, files: &HashFolder) -> Result<()> {
        self.close(draft, |progress| {
            let file = if_found(File::open(draft))?.ok_or_else(|| altered(hash))?;
            let length = file.metadata()?.len();
            progress.hash_up_to(&file, length)?;
            let hashed = std::mem::replace(&mut progress.hashed, Hashing::new(io::sink()));
            if hashed.finish() != (hash, length) {
                fs::remove_file(draft)?;
                return Err(altered(hash));
            }
            Ok(files.publish(hash, &file, draft)?)
        })
    }

    /// Removes a draft, if it exists.
    pub fn remove(&self, draft: &Path) -> io::Result<()> {
        self.close(draft, |_| if_found(fs::remove_file(draft)).map(drop))
    }

    /// Removes the drafts that have not grown for `idle`, except those of `spared`, and returns their bytes.
    pub fn remove_idle(
        &self,
        idle: Duration,
        spared: &HashSet<Hash>,
        dry_run: bool,
    ) -> io::Result<u64> {
        let mut bytes = 0;
        for (draft, size) in idle_uploads(&self.folder, idle, spared)? {
            bytes += size;
            if !dry_run {
                self.remove(&draft)?;
            }
        }
        Ok(bytes)
    }
}

/// Lists the files in `folder` that have not changed for `idle`, with their sizes. Those whose names begin with a
/// hash of `spared` are left out.
pub fn idle_uploads(
    folder: &Path,
    idle: Duration,
    spared: &HashSet<Hash>,
) -> io::Result<Vec<(PathBuf, u64)>> {
    let mut uploads = Vec::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        let Some(found) = if_found(path.metadata())? else {
            continue;
        };
        let hash = path
            .file_prefix()
            .and_then(|name| name.to_str()?.parse::<Hash>().ok());
        let is_spared = hash.is_some_and(|hash| spared.contains(&hash));
        if !is_spared && found.modified()?.elapsed().unwrap_or_default() >= idle {
            uploads.push((path, found.len()));
        }
    }
    Ok(uploads)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Writes parts, with a restart in place of each empty one, and returns what is published as `abcdef`.
    fn upload(parts: &[(u64, &str)]) -> Result<Vec<u8>> {
        let home = tempfile::tempdir()?;
        let files = HashFolder::open(home.path().join("blobs"))?;
        let open = || Drafts::open(home.path().join("uploads"));
        let mut drafts = open()?;
        let draft = drafts.folder.join("draft");
        for &(offset, part) in parts {
            match part {
                "" => drafts = open()?,
                _ => drafts.write(&draft, offset, part.as_bytes(), false)?,
            }
        }
        let hash = Hash::of(b"abcdef");
        drafts.publish(&draft, hash, &files)?;
        Ok(fs::read(files.path(hash))?)
    }

    #[test]
    fn parts_may_come_in_any_order_overlap_and_span_a_restart() -> Result<()> {
        assert_eq!(upload(&[(4, "ef"), (0, "abc"), (2, "cd")])?, b"abcdef");
        assert_eq!(
            upload(&[(4, "ef"), (0, ""), (0, "ab"), (2, "cd")])?,
            b"abcdef"
        );
        Ok(())
    }

    #[test]
    fn what_was_hashed_is_not_written_again() -> Result<()> {
        assert_eq!(upload(&[(0, "abcd"), (2, "xxef"), (0, "x")])?, b"abcdef");
        Ok(())
    }

    #[test]
    fn other_bytes_a_gap_and_a_surplus_are_refused() {
        assert!(upload(&[(0, "abcdex"), (0, "abcdef")]).is_err());
        assert!(upload(&[(0, "ab"), (4, "ef")]).is_err());
        assert!(upload(&[(0, "abcdef"), (9, "g")]).is_err());
    }
}
