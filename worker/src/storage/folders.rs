//! Removes and empties folders in which a unit has run, and whose permissions it may have changed.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use muster_proto::disk::if_found;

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
    let is_usable = path
        .symlink_metadata()
        .is_ok_and(|found| found.is_dir() && found.permissions().mode() & 0o700 == 0o700);
    if is_usable {
        return fs::read_dir(path)?.try_for_each(|entry| remove(&entry?.path()));
    }
    remove(path)?;
    fs::create_dir_all(path)
}
