//! Compares the files of one copy with their list, and writes those that are lacking.
//!
//! Files and folders are read-only, but a unit that is not isolated can change that. So each file
//! gets a modification time that follows from its hash, and any write shows without reading the
//! file. Its ctime would not do, since a link from another copy changes that.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::{self, Metadata, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use muster_proto::files::{File, Tree};
use muster_proto::{Hash, limits};

use crate::attempt::AttemptError;
use crate::link::Transfer;
use crate::storage::folders;

/// The year 2000. Modification times begin here, since a zip file cannot hold one before 1980.
const EARLIEST_S: u64 = 946_684_800;

/// How a copy differs from its list.
pub struct Survey<'a> {
    /// The files that are missing or changed.
    pub lacking: Vec<&'a File>,
    /// What is there and must not be, changed files included.
    pub strays: Vec<PathBuf>,
    lacks_folders: bool,
}

impl Survey<'_> {
    /// Whether the copy is as its list says.
    pub fn is_whole(&self) -> bool {
        self.lacking.is_empty() && self.strays.is_empty() && !self.lacks_folders
    }
}

fn modified_time(file: &File) -> SystemTime {
    let digits = format!("{:.7}", file.sha256);
    let offset = u64::from_str_radix(&digits, 16).unwrap_or_default();
    // Some file systems keep only even seconds.
    SystemTime::UNIX_EPOCH + Duration::from_secs(EARLIEST_S + offset * 2)
}

fn mode(file: &File) -> u32 {
    if file.executable { 0o555 } else { 0o444 }
}

fn is_untouched(file: &File, found: &Metadata) -> bool {
    found.is_file()
        && found.len() == file.size
        && found.permissions().mode() & 0o777 == mode(file)
        && found.modified().ok() == Some(modified_time(file))
}

fn has_its_hash(file: &File, place: &Path) -> bool {
    let found = fs::File::open(place).and_then(Hash::of_reader);
    found.is_ok_and(|(hash, _)| hash == file.sha256)
}

/// Returns every folder of a list, each before those inside it. The first is the top.
fn folders_of(list: &Tree) -> BTreeSet<&Path> {
    let mut folders = BTreeSet::from([Path::new("")]);
    for file in &list.files {
        folders.extend(file.path.parents().map(Path::new));
    }
    for folder in &list.folders {
        folders.extend(Path::new(folder.as_str()).ancestors());
    }
    folders
}

/// Compares the copy in `root` with its list. Unless it `was_synced`, a power loss may have emptied
/// its files, so they are hashed.
pub fn survey<'a>(root: &Path, list: &'a Tree, was_synced: bool) -> io::Result<Survey<'a>> {
    let mut unseen: BTreeMap<&Path, &File> = BTreeMap::new();
    for file in &list.files {
        unseen.insert(Path::new(file.path.as_str()), file);
    }
    let mut unseen_folders = folders_of(list);
    unseen_folders.remove(Path::new(""));
    let mut strays = Vec::new();
    fs::create_dir_all(root)?;
    let mut pending = vec![PathBuf::new()];
    while let Some(folder) = pending.pop() {
        // A folder that a unit has made unreadable is written anew.
        let Ok(entries) = fs::read_dir(root.join(&folder)) else {
            strays.push(root.join(&folder));
            continue;
        };
        for entry in entries {
            let entry = entry?;
            let inner = folder.join(entry.file_name());
            let is_right = |file: &&File| {
                entry
                    .metadata()
                    .is_ok_and(|found| is_untouched(file, &found))
                    && (was_synced || has_its_hash(file, &entry.path()))
            };
            if entry.file_type()?.is_dir() && unseen_folders.remove(inner.as_path()) {
                pending.push(inner);
            } else if unseen.get(inner.as_path()).is_some_and(is_right) {
                unseen.remove(inner.as_path());
            } else {
                strays.push(entry.path());
            }
        }
    }
    Ok(Survey {
        lacking: unseen.into_values().collect(),
        strays,
        lacks_folders: !unseen_folders.is_empty(),
    })
}

/// Removes `strays`, and leaves every folder of the list there and writable.
pub fn open_folders(root: &Path, list: &Tree, strays: &[PathBuf]) -> io::Result<()> {
    let writable = || Permissions::from_mode(0o755);
    for stray in strays {
        if let Some(parent) = stray.parent() {
            fs::set_permissions(parent, writable())?;
        }
        folders::remove(stray)?;
    }
    for folder in folders_of(list) {
        fs::create_dir_all(root.join(folder))?;
        fs::set_permissions(root.join(folder), writable())?;
    }
    Ok(())
}

/// Makes every folder of the list read-only.
pub fn close_folders(root: &Path, list: &Tree) -> io::Result<()> {
    for folder in folders_of(list) {
        fs::set_permissions(root.join(folder), Permissions::from_mode(0o555))?;
    }
    Ok(())
}

/// Links into `root` those of `lacking` that the copy in `other` has, and takes them off `lacking`.
pub fn link_equal_files(other: &Path, its_list: &Tree, root: &Path, lacking: &mut Vec<&File>) {
    let mut by_content = HashMap::new();
    for file in &its_list.files {
        by_content.insert((file.sha256, file.executable), &file.path);
    }
    lacking.retain(|file| {
        let Some(path) = by_content.get(&(file.sha256, file.executable)) else {
            return true;
        };
        let source = other.join(path);
        let found = source.symlink_metadata();
        let is_linked = found.is_ok_and(|found| is_untouched(file, &found))
            && fs::hard_link(&source, root.join(&file.path)).is_ok();
        !is_linked
    });
}

/// Downloads files into `root`. Equal ones are downloaded once, and small ones many to a message.
pub fn download(transfer: &Transfer<'_>, root: &Path, files: &[&File]) -> Result<(), AttemptError> {
    let mut by_hash = BTreeMap::<Hash, Vec<&File>>::new();
    for &file in files {
        by_hash.entry(file.sha256).or_default().push(file);
    }
    let mut small = Vec::new();
    for (&hash, equal) in &by_hash {
        let first = equal[0];
        if first.size <= limits::PART_BYTES as u64 {
            small.push(hash);
            continue;
        }
        write(root, first, |out| transfer.download(hash, None, out))?;
        for file in &equal[1..] {
            let mut source = fs::File::open(root.join(&first.path))?;
            write(root, file, |out| io::copy(&mut source, out).map(drop))?;
        }
    }
    transfer.download_small(&small, |hash, bytes| {
        let mut equal = by_hash.get(&hash).into_iter().flatten();
        equal.try_for_each(|file| write(root, file, |out| out.write_all(bytes)))
    })
}

/// Makes one file, which looks untouched only once `fill` has written all of it.
fn write<E: From<io::Error>>(
    root: &Path,
    file: &File,
    fill: impl FnOnce(&mut fs::File) -> Result<(), E>,
) -> Result<(), E> {
    let mut out = fs::File::create_new(root.join(&file.path))?;
    fill(&mut out)?;
    out.set_modified(modified_time(file))?;
    Ok(out.set_permissions(Permissions::from_mode(mode(file)))?)
}
