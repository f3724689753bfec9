//! Gives the Hydra reader access to the files of the snapshot, in which it looks for an app's configuration.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use muster_client::snapshot::Snapshot;
use muster_proto::plan::hydra::Files;

/// A larger file is data, and neither a config nor a script.
const LARGEST_FILE_BYTES: u64 = 1 << 20;

/// The files that a cell will find: those of the snapshot, and those outside the project that a full path names.
pub struct SnapshotFiles<'a> {
    snapshot: Option<&'a Snapshot>,
    paths: HashSet<&'a str>,
}

impl<'a> SnapshotFiles<'a> {
    pub fn new(snapshot: Option<&'a Snapshot>) -> Self {
        let files = snapshot.iter().flat_map(|snapshot| &snapshot.tree.files);
        SnapshotFiles {
            snapshot,
            paths: files.map(|file| file.path.as_str()).collect(),
        }
    }

    /// Returns where a path leads on this machine. A cell finds nothing above its working folder.
    fn locate(&self, path: &str) -> Option<PathBuf> {
        if Path::new(path).is_absolute() {
            return Some(PathBuf::from(path));
        }
        if path.starts_with("../") {
            return None;
        }
        Some(self.snapshot?.folder.join(path))
    }

    /// Returns where a file is on this machine, unless the snapshot has left it out.
    fn locate_file(&self, path: &str) -> Option<PathBuf> {
        let place = self.locate(path)?.canonicalize().ok()?;
        let inner = self
            .snapshot
            .and_then(|snapshot| place.strip_prefix(&snapshot.folder).ok()?.to_str());
        let is_left_out = !Path::new(path).is_absolute()
            && inner.is_some_and(|inner| !self.paths.contains(inner));
        let is_small_file = place
            .metadata()
            .is_ok_and(|metadata| metadata.is_file() && metadata.len() <= LARGEST_FILE_BYTES);
        (is_small_file && !is_left_out).then_some(place)
    }
}

impl Files for SnapshotFiles<'_> {
    fn paths(&self) -> Vec<&str> {
        self.snapshot
            .iter()
            .flat_map(|snapshot| &snapshot.tree.files)
            .map(|file| file.path.as_str())
            .collect()
    }

    fn read(&self, path: &str) -> Option<String> {
        fs::read_to_string(self.locate_file(path)?).ok()
    }

    fn list(&self, folder: &str) -> Vec<String> {
        let Some(entries) = self
            .locate(folder)
            .and_then(|place| fs::read_dir(place).ok())
        else {
            return Vec::new();
        };
        let names = entries.filter_map(|entry| entry.ok()?.file_name().into_string().ok());
        names
            .filter(|name| self.locate_file(&format!("{folder}/{name}")).is_some())
            .collect()
    }

    fn is_link(&self, path: &str) -> bool {
        self.snapshot
            .iter()
            .flat_map(|snapshot| &snapshot.tree.links)
            .any(|link| link.path.as_str() == path)
    }
}
