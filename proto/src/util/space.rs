//! Measures the disk that a home is on, and how much of it the home's parts take.

use std::collections::{BTreeMap, HashSet};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::{fmt, io};

use bytesize::GIB;
use serde::{Deserialize, Serialize};
use walkdir::WalkDir;

use super::text;

/// The name under which [`measure_parts`] counts what is in none of the named parts.
pub const OTHER_PART: &str = "other";

/// The size of a file system, and the room on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DiskSpace {
    /// Its size.
    pub total_bytes: u64,
    /// The room that a user other than root can fill.
    pub free_bytes: u64,
    /// Whether it is NFS. Only Linux is asked.
    pub is_nfs: bool,
}

impl DiskSpace {
    /// Measures the file system that `path` is on.
    pub fn of(path: &Path) -> io::Result<DiskSpace> {
        let disk = rustix::fs::statvfs(path)?;
        #[cfg(target_os = "linux")]
        let is_nfs = rustix::fs::statfs(path)?.f_type == rustix::fs::NFS_SUPER_MAGIC;
        #[cfg(not(target_os = "linux"))]
        let is_nfs = false;
        Ok(DiskSpace {
            total_bytes: disk.f_blocks.saturating_mul(disk.f_frsize),
            free_bytes: disk.f_bavail.saturating_mul(disk.f_frsize),
            is_nfs,
        })
    }

    /// The room below which the disk counts as nearly full: a twentieth of it, but from 1 to 50 GiB.
    pub fn low_bytes(&self) -> u64 {
        (self.total_bytes / 20).clamp(GIB, 50 * GIB)
    }
}

impl fmt::Display for DiskSpace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let free = text::bytes(self.free_bytes);
        write!(f, "{free} of {} free", text::bytes(self.total_bytes))
    }
}

/// Returns the bytes that each of the entries `parts` of `folder` takes on the disk, as `du` counts them. A file
/// with several hard links counts once, and one that cannot be read or is removed meanwhile is left out.
pub fn measure_parts(folder: &Path, parts: &[&str]) -> BTreeMap<String, u64> {
    let mut sizes = BTreeMap::new();
    let mut linked = HashSet::new();
    for top in folder.read_dir().into_iter().flatten().flatten() {
        let name = top.file_name();
        let part = parts.iter().copied().find(|part| name == *part);
        let size: &mut u64 = sizes
            .entry(part.unwrap_or(OTHER_PART).to_owned())
            .or_default();
        for entry in WalkDir::new(top.path()).into_iter().flatten() {
            let Ok(found) = entry.metadata() else {
                continue;
            };
            if found.is_dir() || found.nlink() == 1 || linked.insert((found.dev(), found.ino())) {
                *size += found.blocks() * 512;
            }
        }
    }
    sizes
}
