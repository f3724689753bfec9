//! Finds the folders of the other coordinators and workers of this user on this machine.
//!
//! Each of those holds a lock on the file `lock` in its folder while it runs. A folder that was found is remembered, so
//! that it stays hidden while its process is stopped.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use muster_proto::disk;

use crate::mutex::lock;
use crate::os::namespace;

/// Listing the machine's locks can take several milliseconds, so short units share a search.
const SEARCH_EVERY: Duration = Duration::from_secs(1);

/// The folders `pool` and `worker` of the homes that have been seen in use.
pub struct OtherHomes {
    file: PathBuf,
    known: Mutex<Known>,
}

struct Known {
    folders: BTreeSet<PathBuf>,
    searched_at: Option<Instant>,
}

impl OtherHomes {
    /// Begins with the folders that `file` lists, and searches at once.
    pub fn remembered_in(file: PathBuf) -> OtherHomes {
        let bytes = fs::read(&file).unwrap_or_default();
        let known = Mutex::new(Known {
            folders: serde_json::from_slice(&bytes).unwrap_or_default(),
            searched_at: None,
        });
        let homes = OtherHomes { file, known };
        homes.find();
        homes
    }

    /// Returns the folders that are in use now, or were and still exist.
    pub fn find(&self) -> BTreeSet<PathBuf> {
        let mut known = lock(&self.known);
        if known
            .searched_at
            .is_none_or(|time| time.elapsed() > SEARCH_EVERY)
        {
            let mut folders = known.folders.clone();
            let open_files = namespace::files_of_lock_holders();
            folders.extend(open_files.iter().filter_map(|file| folder_of_lock(file)));
            folders.retain(|folder| is_own_folder(folder));
            if folders != known.folders
                && let Err(error) = self.save(&folders)
            {
                tracing::warn!(
                    "the next worker will hide only the homes that are in use then: {error}"
                );
            }
            known.folders = folders;
            known.searched_at = Some(Instant::now());
        }
        known.folders.clone()
    }

    fn save(&self, folders: &BTreeSet<PathBuf>) -> std::io::Result<()> {
        disk::write_durably(&self.file, &serde_json::to_vec(folders)?)
    }
}

fn folder_of_lock(file: &Path) -> Option<PathBuf> {
    let is_lock_of_a_home = file.ends_with("pool/lock") || file.ends_with("worker/lock");
    file.parent()
        .filter(|_| is_lock_of_a_home)
        .map(Path::to_owned)
}

/// Root also finds other users' homes. A unit cannot enter those, so it can neither read them nor mount over them.
fn is_own_folder(folder: &Path) -> bool {
    let user = rustix::process::geteuid().as_raw();
    fs::metadata(folder).is_ok_and(|found| found.is_dir() && found.uid() == user)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_users_home_is_not_among_those_to_hide() {
        let own = tempfile::tempdir().unwrap();
        let mut others = PathBuf::from("/");
        if rustix::process::geteuid().is_root() {
            others = own.path().join("others");
            fs::create_dir(&others).unwrap();
            std::os::unix::fs::chown(&others, Some(65534), None).unwrap();
        }
        let file = own.path().join("homes.json");
        fs::write(&file, serde_json::to_vec(&[own.path(), &others]).unwrap()).unwrap();
        let found = OtherHomes::remembered_in(file).find();
        assert!(found.contains(own.path()) && !found.contains(&others));
    }
}
