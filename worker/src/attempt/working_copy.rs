//! A slot's private copy of a snapshot. It outlasts the attempt, so that the next copies only what differs.
//!
//! A file counts as untouched if its inode and its ctime are those that it was given. No process can set a ctime.

use std::collections::HashMap;
use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use muster_proto::files::{File, InnerPath, Tree};

use crate::storage::folders;

/// A file's ctime and inode, by which any change to the file is detected.
#[derive(Clone, Copy, PartialEq)]
struct Stamp {
    changed: (i64, i64),
    inode: u64,
}

impl Stamp {
    fn of(found: &Metadata) -> Stamp {
        Stamp {
            changed: (found.ctime(), found.ctime_nsec()),
            inode: found.ino(),
        }
    }
}

/// A slot's copy of a snapshot, with a record of the files that are as they were laid out.
pub struct WorkingCopy {
    root: PathBuf,
    /// The mode of a newly made folder. A folder with another mode has been changed.
    folder_mode: u32,
    /// The files that were laid out, by their paths below `root`.
    files: HashMap<String, (File, Stamp)>,
}

impl WorkingCopy {
    /// Returns a copy at `root` that holds no known file yet.
    pub fn new(root: PathBuf) -> WorkingCopy {
        WorkingCopy {
            root,
            folder_mode: 0,
            files: HashMap::new(),
        }
    }

    /// Whether no file of a snapshot is kept.
    pub fn is_empty(&self) -> bool {
        self.files.is_empty()
    }

    /// Whether a file is known to be as it was laid out. One that is not known may still be.
    pub fn is_untouched(&self, path: &InnerPath, found: &Metadata) -> bool {
        self.files
            .get(path.as_str())
            .is_some_and(|(_, stamp)| *stamp == Stamp::of(found))
    }

    /// Removes every file.
    pub fn clear(&mut self) -> io::Result<()> {
        self.files.clear();
        folders::empty(&self.root)
    }

    /// Removes all but the files that are untouched.
    pub fn tidy(&mut self) -> io::Result<()> {
        let mut known = std::mem::take(&mut self.files);
        let is_sound = !known.is_empty()
            && self
                .root
                .symlink_metadata()
                .is_ok_and(|root| root.mode() == self.folder_mode);
        if is_sound && self.prune("", &mut known).is_ok() {
            Ok(())
        } else {
            self.clear()
        }
    }

    /// Removes all but the untouched files from the folder `inner`, and moves the entries of those
    /// files from `known` to `self.files`.
    fn prune(&mut self, inner: &str, known: &mut HashMap<String, (File, Stamp)>) -> io::Result<()> {
        for entry in fs::read_dir(self.root.join(inner))? {
            let entry = entry?;
            let before = self.files.len();
            let found = entry.metadata()?;
            let name = entry
                .file_name()
                .to_str()
                .map(|name| [inner, name].concat());
            match name {
                Some(name) if found.mode() == self.folder_mode => {
                    self.prune(&(name + "/"), known)?
                }
                Some(name) => {
                    if let Some((file, stamp)) = known.remove(&name)
                        && stamp == Stamp::of(&found)
                    {
                        self.files.insert(name, (file, stamp));
                    }
                }
                None => {}
            }
            if self.files.len() == before {
                folders::remove(&entry.path())?;
            }
        }
        Ok(())
    }

    /// Makes the copy hold `tree` and nothing else. `write` lays out the part that it lacks.
    pub fn sync_to<E: From<io::Error>>(
        &mut self,
        tree: &Tree,
        write: impl FnOnce(&Tree, &Path) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut before = std::mem::take(&mut self.files);
        let still_wanted = |file: &File| {
            before
                .remove_entry(file.path.as_str())
                .filter(|(_, (laid_out, _))| laid_out == file)
        };
        self.files = tree.files.iter().filter_map(still_wanted).collect();
        self.tidy()?;
        let files = tree
            .files
            .iter()
            .filter(|file| !self.files.contains_key(file.path.as_str()))
            .cloned()
            .collect();
        let lacking = Tree {
            files,
            links: tree.links.clone(),
            folders: tree.folders.clone(),
            ..Tree::default()
        };
        write(&lacking, &self.root)?;

        // A ctime moves in steps, so a file that was written in the present one could change unseen.
        fs::set_permissions(&self.root, self.root.metadata()?.permissions())?;
        let root = self.root.metadata()?;
        self.folder_mode = root.mode();
        for file in lacking.files {
            let stamp = Stamp::of(&self.root.join(&file.path).symlink_metadata()?);
            if stamp.changed < Stamp::of(&root).changed {
                self.files.insert(file.path.to_string(), (file, stamp));
            }
        }
        Ok(())
    }
}
