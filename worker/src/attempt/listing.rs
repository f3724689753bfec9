//! Lists what a unit has left in one of its folders.

use std::fs::{self, Metadata, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use muster_proto::files::InnerPath;

use crate::storage::empty_folders::is_empty;

/// The entries below a folder, by kind. Links are not followed.
#[derive(Default)]
pub struct Listing {
    /// The regular files, sorted by path.
    pub files: Vec<(InnerPath, Metadata)>,
    pub links: Vec<(InnerPath, Metadata)>,
    pub folders: Vec<(InnerPath, Metadata)>,
    /// Sockets and the like, and names that are not UTF-8.
    pub others: Vec<String>,
}

/// Lists everything below `root`.
pub fn list(root: &Path) -> io::Result<Listing> {
    list_without(root, |_| false)
}

/// Lists `root`, and does not enter the folders that `is_skipped`.
pub fn list_without(root: &Path, is_skipped: impl Fn(&Path) -> bool) -> io::Result<Listing> {
    let mut listing = Listing::default();
    // A unit may have removed the folder, or put a link in its place.
    let has_entries = |found: Metadata| found.is_dir() && !is_empty(root, &found);
    if !root.symlink_metadata().is_ok_and(has_entries) {
        return Ok(listing);
    }
    let mut folders: Vec<PathBuf> = vec![root.to_owned()];
    while let Some(folder) = folders.pop() {
        // A unit may have taken away the permission to read or to enter its own folder, as with `chmod 644 *`.
        let mode = folder.symlink_metadata()?.permissions().mode();
        if mode & 0o500 != 0o500 {
            fs::set_permissions(&folder, Permissions::from_mode(mode | 0o700))?;
        }
        for entry in fs::read_dir(&folder)? {
            let entry = entry?;
            let path = entry.path();
            let found = entry.metadata()?;
            match InnerPath::below(root, &path) {
                _ if found.is_dir() && is_skipped(&path) => {}
                Ok(inner) if found.is_dir() => {
                    listing.folders.push((inner, found));
                    folders.push(path);
                }
                Ok(inner) if found.is_file() => listing.files.push((inner, found)),
                Ok(inner) if found.is_symlink() => listing.links.push((inner, found)),
                _ => listing.others.push(
                    path.strip_prefix(root)
                        .unwrap_or(&path)
                        .to_string_lossy()
                        .into_owned(),
                ),
            }
        }
    }
    listing.files.sort_by(|a, b| a.0.cmp(&b.0));
    Ok(listing)
}

/// Whether the owner may execute the file.
pub fn is_executable(found: &Metadata) -> bool {
    found.permissions().mode() & 0o100 != 0
}

/// Whether a folder holds what a tool can make again, and so no result of a unit.
pub fn is_cache_or_environment(folder: &Path) -> bool {
    const NAMES: &[&str] = &[
        ".eggs",
        ".git",
        ".ipynb_checkpoints",
        ".locks",
        ".nox",
        ".nv",
        ".pixi",
        ".tox",
        ".triton",
        "__pycache__",
        "hf_cache",
        "torch_cache",
        "triton_cache",
        "node_modules",
        "site-packages",
    ];
    // Hugging Face's downloads, and PyTorch's compiled kernels.
    const BEGINNINGS: &[&str] = &["models--", "datasets--", "torchinductor_"];
    let name = folder.file_name().unwrap_or_default().to_string_lossy();
    NAMES.contains(&&*name)
        // A name such as `kv_cache` may be a parameter's value. Only a hidden folder is surely a tool's.
        || (name.starts_with('.') && name.ends_with("cache"))
        || name.ends_with(".egg-info")
        || BEGINNINGS.iter().any(|beginning| name.starts_with(beginning))
        || is_environment(folder)
        || folder.join("CACHEDIR.TAG").exists()
}

/// Whether a folder is a virtual environment of Python or of conda.
pub fn is_environment(folder: &Path) -> bool {
    folder.join("pyvenv.cfg").exists() || folder.join("conda-meta").exists()
}
