//! Reads, removes and empties folders in which a unit has run. It may have changed their permissions, and
//! may have made links there that lead to files which it cannot reach itself.

use std::fs::{self, File, Permissions};
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;

use muster_proto::disk::if_found;

use super::empty_folders::is_empty;

/// Removes whatever is at `path`, even where a unit has taken away the permission to.
pub fn remove(path: &Path) -> io::Result<()> {
    let Some(found) = if_found(path.symlink_metadata())? else {
        return Ok(());
    };
    if !found.is_dir() {
        return fs::remove_file(path);
    }
    if fs::remove_dir_all(path).is_ok() {
        return Ok(());
    }
    restore_permissions(path)?;
    fs::remove_dir_all(path)
}

/// Gives the owner every permission on `root` and on the folders below it.
fn restore_permissions(root: &Path) -> io::Result<()> {
    let mut folders = vec![root.to_owned()];
    while let Some(folder) = folders.pop() {
        fs::set_permissions(&folder, Permissions::from_mode(0o700))?;
        for entry in fs::read_dir(folder)?.flatten() {
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                folders.push(entry.path());
            }
        }
    }
    Ok(())
}

/// Leaves an empty folder at `path`. A usable one is kept, since making a folder is slow.
pub fn empty(path: &Path) -> io::Result<()> {
    if let Ok(found) = path.symlink_metadata()
        && found.is_dir()
        && found.permissions().mode() & 0o700 == 0o700
    {
        if is_empty(path, &found) {
            return Ok(());
        }
        return fs::read_dir(path)?.try_for_each(|entry| remove(&entry?.path()));
    }
    remove(path)?;
    fs::create_dir_all(path)
}

/// Moves one of the folders in `parent` to `spare`, and empties it. Making and removing a folder costs several times as much
/// as renaming it twice, and on a disk that is mounted with `discard` it also waits for the device.
pub fn keep_spare(parent: &Path, spare: &Path) -> io::Result<()> {
    let found = parent.symlink_metadata()?;
    if !found.is_dir() || is_empty(parent, &found) {
        return Ok(());
    }
    for entry in fs::read_dir(parent)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            fs::set_permissions(entry.path(), Permissions::from_mode(0o700))?;
            fs::rename(entry.path(), spare)?;
            return empty(spare);
        }
    }
    Ok(())
}

/// Makes an empty folder at `path`, where nothing is yet. It takes the one that [`keep_spare`] has kept, if there is one.
pub fn create_from_spare(path: &Path, spare: &Path) -> io::Result<()> {
    empty(spare)?;
    fs::rename(spare, path)
}

/// Leaves a usable folder at `path`, with nothing in it but the folders that have these `names`.
pub fn keep_only(path: &Path, names: &[&str]) -> io::Result<()> {
    fs::create_dir_all(path)?;
    fs::set_permissions(path, Permissions::from_mode(0o700))?;
    for entry in fs::read_dir(path)? {
        let entry = entry?;
        let is_named = names.iter().any(|name| entry.file_name() == *name);
        if !is_named || !entry.file_type()?.is_dir() {
            remove(&entry.path())?;
        }
    }
    Ok(())
}

/// Whether the folder that holds `path` is really in `root`. Through a link it could be anywhere. The answer holds
/// only while no process of the unit runs.
pub fn is_inside(root: &Path, path: &Path) -> bool {
    let folder = path.parent().and_then(|folder| folder.canonicalize().ok());
    folder
        .zip(root.canonicalize().ok())
        .is_some_and(|(folder, root)| folder.starts_with(root))
}

/// Opens a regular file that is really in `root`, which has no link in its path. The file is checked once it is open, so
/// a unit that is running cannot put a link in its way meanwhile.
pub fn open_inside(root: &Path, path: &Path) -> io::Result<File> {
    // A pipe would block.
    let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
    let file = File::options().read(true).custom_flags(flags).open(path)?;
    let real = if cfg!(target_os = "linux") {
        fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd()))?
    } else {
        path.canonicalize()?
    };
    if !real.starts_with(root) || !file.metadata()?.is_file() {
        let message = format!("{} is not a file in the unit's folders", path.display());
        return Err(io::Error::other(message));
    }
    Ok(file)
}

/// Reads the first `most` bytes of a file, as [`open_inside`] opens it.
pub fn read_inside(root: &Path, path: &Path, most: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    open_inside(root, path)?
        .take(most)
        .read_to_end(&mut bytes)?;
    Ok(bytes)
}
