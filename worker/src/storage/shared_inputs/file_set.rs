//! The large files of one input, with a folder of links to them for each slot.
//!
//! Making or removing a link moves a file's ctime, and `tar` fails if that happens while it reads the file. Renaming the
//! folder above a link does not. So all links are made before the first attempt starts, and an attempt borrows a whole
//! folder of them. They are removed when the last attempt has ended.

use std::collections::HashMap;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use muster_proto::files::File;

use crate::Worker;
use crate::mutex::lock;
use crate::storage::cache::read_only_mode;
use crate::storage::folders;
use crate::storage::guarded_file::GuardedFile;
use crate::storage::pins::Pin;

/// The folder of links that no attempt gets, and from which the others are made.
const ORIGINALS: &str = "originals";

/// Guarded files, and the folders of links to them.
pub struct FileSet {
    worker: Arc<Worker>,
    folder: PathBuf,
    pub files: Vec<(File, Arc<GuardedFile>)>,
    /// What it has added to the worker's count of open files.
    counted_files: usize,
    /// The folders that no attempt has now.
    spare_folders: Mutex<Vec<PathBuf>>,
    next_name: AtomicU64,
    _pin: Pin,
}

impl FileSet {
    /// Makes an empty set, and counts `files` among those that the worker has open.
    pub fn new(worker: &Arc<Worker>, files: &[&File]) -> io::Result<FileSet> {
        let shared = &worker.shared_inputs;
        let folder = tempfile::tempdir_in(&shared.folder)?.keep();
        shared.open_files.fetch_add(files.len(), Ordering::SeqCst);
        let hashes = files.iter().map(|file| file.sha256).collect();
        Ok(FileSet {
            worker: worker.clone(),
            folder,
            files: Vec::new(),
            counted_files: files.len(),
            spare_folders: Mutex::default(),
            next_name: AtomicU64::new(0),
            _pin: worker.cache.pins.pin(hashes),
        })
    }

    /// Adds those of `files` that can be guarded, and makes a folder of links for each slot.
    pub fn fill(&mut self, files: &[&File]) -> io::Result<()> {
        for &file in files {
            self.add(file)?;
        }
        for _ in 0..self.worker.config.slots {
            let spare = self.make_folder()?;
            lock(&self.spare_folders).push(spare);
        }
        Ok(())
    }

    /// Adds the cache's own file if that is free, and otherwise a copy.
    fn add(&mut self, file: &File) -> io::Result<()> {
        let Worker { cache, home, .. } = &*self.worker;
        let original = self.folder.join(ORIGINALS).join(&file.path);
        create_parent(&original)?;
        if let Some(guarded) = cache.lend(home, file, &original)? {
            self.files.push((file.clone(), guarded));
            return Ok(());
        }
        cache.copy(home, file, &original, false)?;
        match GuardedFile::new(fs::File::open(&original)?, read_only_mode(file)) {
            Ok(guarded) => self.files.push((file.clone(), Arc::new(guarded))),
            Err(_) => fs::remove_file(original)?,
        }
        Ok(())
    }

    fn new_path(&self) -> PathBuf {
        let name = self.next_name.fetch_add(1, Ordering::Relaxed);
        self.folder.join(name.to_string())
    }

    fn make_folder(&self) -> io::Result<PathBuf> {
        let folder = self.new_path();
        fs::create_dir(&folder)?;
        for (file, _) in &self.files {
            let link = folder.join(&file.path);
            create_parent(&link)?;
            fs::hard_link(self.folder.join(ORIGINALS).join(&file.path), link)?;
        }
        Ok(folder)
    }

    /// Moves a folder of links to `place`.
    pub fn lend_folder(&self, place: &Path) -> io::Result<()> {
        let spare = lock(&self.spare_folders).pop();
        match spare {
            Some(spare) => fs::rename(spare, place),
            None => fs::rename(self.make_folder()?, place),
        }
    }

    /// Takes the folder at `place` back for the next attempt, unless a unit has moved it or a link in it.
    pub fn take_back_folder(&self, place: &Path) {
        // A unit may have put a link to another folder in the place of this one, or of `$MUSTER_IN`.
        let is_folder = |path: &Path| path.symlink_metadata().is_ok_and(|found| found.is_dir());
        if !place.ancestors().take(2).all(is_folder) {
            return;
        }
        let spare = self.new_path();
        if self.keep_only_links(place).unwrap_or(false) && fs::rename(place, &spare).is_ok() {
            lock(&self.spare_folders).push(spare);
        }
    }

    /// Removes from `root` all but the links and their folders, and returns whether every link is there.
    fn keep_only_links(&self, root: &Path) -> io::Result<bool> {
        let mut inodes = HashMap::new();
        for (file, guarded) in &self.files {
            inodes.insert(root.join(&file.path), guarded.inode);
        }
        let mut links = 0;
        let mut pending = vec![root.to_owned()];
        while let Some(folder) = pending.pop() {
            fs::set_permissions(&folder, Permissions::from_mode(0o755))?;
            for entry in fs::read_dir(folder)? {
                let path = entry?.path();
                let found = path.symlink_metadata()?;
                if found.is_file() && inodes.get(&path) == Some(&found.ino()) {
                    links += 1;
                } else if found.is_dir() && inodes.keys().any(|link| link.starts_with(&path)) {
                    pending.push(path);
                } else {
                    folders::remove(&path)?;
                }
            }
        }
        Ok(links == self.files.len())
    }
}

impl Drop for FileSet {
    fn drop(&mut self) {
        if let Err(error) = folders::remove(&self.folder) {
            tracing::warn!("cannot remove {}: {error}", self.folder.display());
        }
        for (file, guarded) in &self.files {
            self.worker.cache.take_back(file.sha256, guarded);
        }
        let open_files = &self.worker.shared_inputs.open_files;
        open_files.fetch_sub(self.counted_files, Ordering::SeqCst);
    }
}

fn create_parent(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)
}
