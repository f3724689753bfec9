//! The links that an earlier worker has left, by which the attempts that it began find their shared files again.
//!
//! A unit may have moved or removed its own link. These are out of its reach, and stay until the last such attempt has
//! ended.

use std::collections::HashMap;
use std::fs::File;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use muster_proto::Hash;
use walkdir::WalkDir;

use super::FOLDER;
use crate::mutex::lock;
use crate::storage::folders;
use crate::storage::guarded_file::GuardedFile;

/// The folders of links that were in a home when its worker started. Dropping this removes them.
pub struct EarlierLinks {
    folders: Vec<PathBuf>,
    links_by_inode: HashMap<u64, PathBuf>,
    /// The files that have been hashed and guarded, by their inodes. So each is read and kept open only once.
    guards: Mutex<HashMap<u64, (Hash, Arc<GuardedFile>)>>,
}

impl EarlierLinks {
    /// Finds the links in `home`.
    pub fn find(home: &Path) -> EarlierLinks {
        let mut folders = Vec::new();
        let mut links_by_inode = HashMap::new();
        for entry in WalkDir::new(home.join(FOLDER))
            .min_depth(1)
            .into_iter()
            .flatten()
        {
            if entry.depth() == 1 {
                folders.push(entry.into_path());
            } else if let Ok(found) = entry.metadata() {
                links_by_inode.insert(found.ino(), entry.into_path());
            }
        }
        EarlierLinks {
            folders,
            links_by_inode,
            guards: Mutex::default(),
        }
    }

    /// Guards the file with this inode, and returns it with the hash that it had then. `own_link` is where an attempt
    /// was given the file.
    pub fn guard(&self, inode: u64, own_link: &Path) -> Option<(Hash, Arc<GuardedFile>)> {
        let mut guards = lock(&self.guards);
        if let Some(known) = guards.get(&inode) {
            return Some(known.clone());
        }
        let link = self
            .links_by_inode
            .get(&inode)
            .map_or(own_link, PathBuf::as_path);
        // A unit may have put a pipe there, which would block.
        let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
        let opened = File::options().read(true).custom_flags(flags).open(link);
        let guard = GuardedFile::new(opened.ok()?, 0o400).ok()?;
        if guard.inode != inode {
            return None;
        }
        let (hash, _) = Hash::of_reader(guard.file()).ok()?;
        let guard = Arc::new(guard);
        guards.insert(inode, (hash, guard.clone()));
        Some((hash, guard))
    }
}

impl Drop for EarlierLinks {
    fn drop(&mut self) {
        for folder in &self.folders {
            if let Err(error) = folders::remove(folder) {
                tracing::warn!("cannot remove {}: {error}", folder.display());
            }
        }
    }
}
