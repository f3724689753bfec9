//! Writes files in folders where the agent may have left anything, such as a folder in place of a file.

use std::path::Path;
use std::{fs, io};

use muster_proto::disk;
use muster_proto::files::File;

/// Removes whatever is at `path`.
pub fn remove(path: &Path) -> io::Result<()> {
    if path.symlink_metadata().is_ok_and(|found| found.is_dir()) {
        disk::if_found(fs::remove_dir_all(path))?;
    } else {
        disk::if_found(fs::remove_file(path))?;
    }
    Ok(())
}

/// Writes a file in place of whatever is at `path`.
pub fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    remove(path)?;
    fs::write(path, bytes)
}

/// Moves the folder `from` to `to`. If `from` is no folder, it is removed, and `to` is an empty one.
pub fn move_folder(from: &Path, to: &Path) -> io::Result<()> {
    if from.symlink_metadata().is_ok_and(|found| found.is_dir()) {
        return fs::rename(from, to);
    }
    remove(from)?;
    fs::create_dir(to)
}

/// Makes `to` a folder that holds these files of `from`, and nothing else.
pub fn copy<'a>(
    from: &Path,
    files: impl IntoIterator<Item = &'a File>,
    to: &Path,
) -> io::Result<()> {
    remove(to)?;
    for file in files {
        let place = to.join(&file.path);
        fs::create_dir_all(place.parent().unwrap_or(to))?;
        fs::copy(from.join(&file.path), place)?;
    }
    Ok(())
}
