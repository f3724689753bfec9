//! Tells whether a folder is empty, mostly without reading it.
//!
//! Most attempts leave most of their folders untouched, and each of those is looked at several times. Any change to
//! a folder's entries moves its ctime, which no process can set. So a folder that was empty still is, if its inode and
//! its ctime are the same. A slot's folders are looked at by its own thread and its keeper, so each thread remembers its own.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, Instant};

/// A ctime moves in steps, and a second change within one step would not show. No step that is shorter than a second is this long.
const LONGEST_STEP: Duration = Duration::from_millis(50);
/// A thread that has seen more folders than this forgets them all.
const REMEMBERED: usize = 64;

/// One folder in one state: its device, its inode and its ctime.
type Version = (u64, u64, i64, i64);

/// What is known of a version of a folder that was found empty.
#[derive(Clone, Copy)]
enum Sighting {
    /// It was first seen at this time, and could still change without becoming another version.
    Recent(Instant),
    /// It was also empty after the step of its ctime had passed.
    Settled,
}

thread_local!(static SEEN: RefCell<HashMap<OsString, (Version, Sighting)>> = RefCell::default());

/// Whether `path` is a folder that can be read and has no entries. `found` is its `symlink_metadata`.
pub fn is_empty(path: &Path, found: &Metadata) -> bool {
    if !found.is_dir() {
        return false;
    }
    let version = (found.dev(), found.ino(), found.ctime(), found.ctime_nsec());
    let counts_whole_seconds = found.ctime_nsec() == 0;
    let last = SEEN.with_borrow(|seen| seen.get(path.as_os_str()).copied());
    let sighting = match last.and_then(|(seen, sighting)| (seen == version).then_some(sighting)) {
        Some(Sighting::Settled) => return true,
        Some(Sighting::Recent(at)) if at.elapsed() > LONGEST_STEP && !counts_whole_seconds => {
            Sighting::Settled
        }
        Some(recent) => recent,
        None => Sighting::Recent(Instant::now()),
    };
    let is_empty = fs::read_dir(path).is_ok_and(|mut entries| entries.next().is_none());
    if is_empty {
        SEEN.with_borrow_mut(|seen| {
            if seen.len() >= REMEMBERED {
                seen.clear();
            }
            seen.insert(path.into(), (version, sighting));
        });
    }
    is_empty
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_noticed_whether_the_folder_was_last_changed_just_now_or_long_ago() {
        let folder = tempfile::tempdir().unwrap();
        let look = || is_empty(folder.path(), &folder.path().symlink_metadata().unwrap());
        let file = folder.path().join("file");
        for pause in [Duration::ZERO, LONGEST_STEP * 2].repeat(3) {
            assert!(look());
            std::thread::sleep(pause);
            assert!(look() && look());
            fs::write(&file, "").unwrap();
            assert!(!look());
            fs::remove_file(&file).unwrap();
        }
    }
}
