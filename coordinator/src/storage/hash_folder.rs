//! A folder of files that are named by hashes, spread over 256 subfolders.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use muster_proto::Hash;
use muster_proto::disk::{self, if_found};

/// A folder with the file `ab/abcd…` for the hash `abcd…`.
#[derive(Clone)]
pub struct HashFolder(PathBuf);

impl HashFolder {
    /// Makes the folder, unless it exists.
    pub fn open(path: PathBuf) -> io::Result<HashFolder> {
        make_durably(&path)?;
        Ok(HashFolder(path))
    }

    /// Where the file of `hash` is, if there is one.
    pub fn path(&self, hash: Hash) -> PathBuf {
        self.0.join(format!("{hash:.2}")).join(hash.to_string())
    }

    /// Returns where the file of `hash` is to be, and makes its subfolder.
    pub fn prepare(&self, hash: Hash) -> io::Result<PathBuf> {
        make_durably(&self.0.join(format!("{hash:.2}")))?;
        Ok(self.path(hash))
    }

    /// Gives a checked file, which is open as `file` and lies at `draft`, its name, durably.
    pub fn publish(&self, hash: Hash, file: &File, draft: &Path) -> io::Result<()> {
        file.sync_all()?;
        let place = self.prepare(hash)?;
        fs::rename(draft, &place)?;
        disk::sync_parent(&place)
    }

    /// Removes the file of `hash`, if there is one.
    pub fn remove(&self, hash: Hash) -> io::Result<()> {
        if_found(fs::remove_file(self.path(hash))).map(drop)
    }

    /// Every file, with its size.
    pub fn list(&self) -> io::Result<Vec<(Hash, u64)>> {
        let mut files = Vec::new();
        for folder in fs::read_dir(&self.0)? {
            for entry in fs::read_dir(folder?.path())? {
                let entry = entry?;
                let name = entry.file_name();
                let hash = name.to_str().and_then(|name| name.parse::<Hash>().ok());
                files.extend(hash.zip(if_found(entry.metadata())?.map(|found| found.len())));
            }
        }
        Ok(files)
    }
}

fn make_durably(folder: &Path) -> io::Result<()> {
    if !folder.exists() {
        fs::create_dir_all(folder)?;
        disk::sync_parent(folder)?;
    }
    Ok(())
}
