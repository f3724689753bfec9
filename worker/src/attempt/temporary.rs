//! Gives each attempt a temporary folder of its own, which is removed when the attempt ends.
//!
//! It is not in the slot, because programs put sockets there, whose paths may have only 107 bytes. The slot
//! has a link to it, by which the keeper, the worker or the next worker on this home removes it.
//! An isolated command has a folder in place of that link, and sees it as `/tmp`.
//!
//! Making and removing a folder costs a quarter as much as a short command. So one that a command has left empty
//! is kept for a moment, and serves the slot's next attempt.

use std::fs;
use std::io;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};

use super::Attempt;
use super::environment::path_text;
use crate::keeper::Run;
use crate::storage::empty_folders::is_empty;
use crate::storage::folders;

/// The name of the link from a slot's folder to the temporary folder.
pub const LINK: &str = "tmp";
const PREFIX: &str = "muster-";
/// Where programs put temporary files unless they are told otherwise.
pub const USUAL_PLACE: &str = "/tmp";
/// Below a longer `TMPDIR`, the folder is reached through a link in [`USUAL_PLACE`].
const SHORT_BYTES: usize = 30;

impl Attempt<'_> {
    /// Sets `TMPDIR` for `run`, unless the plan has set it, or the command has a `/tmp` of its own.
    pub(super) fn give_temporary_folder(&mut self, run: &mut Run) {
        if self.grant.spec.env.contains_key("TMPDIR") || self.is_isolated() {
            return;
        }
        let inherited = run
            .get("TMPDIR")
            .or_else(|| {
                std::env::var("TMPDIR")
                    .ok()
                    .filter(|_| run.container.is_some())
            })
            .map(PathBuf::from)
            .filter(|folder| folder.is_absolute() && folder.is_dir());
        let shared = inherited.unwrap_or_else(|| USUAL_PLACE.into());
        let link = self.folder.join(LINK);
        let kept = self.temporary_folder.take();
        let kept = kept.filter(|folder| folder.parent() == Some(&shared) && is_unused(folder));
        match kept.map_or_else(|| make(&shared, &link), Ok) {
            Ok(folder) => {
                run.set("TMPDIR", path_text(&folder));
                self.temporary_folder = Some(folder);
                run.temporary_folder = Some(link);
                if run.container.is_none() {
                    keep_caches_shared(run, &shared);
                }
            }
            Err(error) => self.receipt.warnings.push(format!(
                "it had no temporary folder of its own ({error}); set TMPDIR to a folder that the worker can write to"
            )),
        }
    }

    /// Returns the temporary folder if it can serve the next attempt, and removes it otherwise. The keeper has
    /// already removed a used one, unless it was lost or the command never started.
    pub(super) fn release_temporary_folder(&mut self) -> Option<PathBuf> {
        let link = self.folder.join(LINK);
        let own = self.temporary_folder.take();
        if own.is_some() && own == unused_temporary_folder(&link) {
            return own;
        }
        remove_temporary_folder(&link);
        None
    }
}

/// Whether a temporary folder is as it was made.
fn is_unused(folder: &Path) -> bool {
    let found = folder.symlink_metadata();
    found.is_ok_and(|found| found.mode() & 0o7777 == 0o700 && is_empty(folder, &found))
}

/// Returns the temporary folder to which a slot's `link` leads, if that is as it was made.
pub fn unused_temporary_folder(link: &Path) -> Option<PathBuf> {
    let folder = fs::read_link(link).ok()?;
    (is_ours(&folder) && is_unused(&folder)).then_some(folder)
}

/// A unit can change the links to its folder, and only what was made here may be removed.
fn is_ours(path: &Path) -> bool {
    path.file_name()
        .is_some_and(|name| name.to_string_lossy().starts_with(PREFIX))
}

/// Makes a temporary folder in `shared`, and `link` to it. Returns the path that the unit is given.
fn make(shared: &Path, link: &Path) -> io::Result<PathBuf> {
    remove_temporary_folder(link);
    let mut builder = tempfile::Builder::new();
    builder
        .prefix(PREFIX)
        .permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
    let mut folder = builder.tempdir_in(shared)?;
    let mut short_name = None;
    if shared.as_os_str().len() > SHORT_BYTES {
        short_name = tempfile::Builder::new()
            .prefix(PREFIX)
            .make_in(USUAL_PLACE, |name| symlink(folder.path(), name))
            .ok();
    }
    let given = short_name
        .as_ref()
        .map_or(folder.path(), |name| name.path())
        .to_owned();
    symlink(&given, link)?;
    if let Some(name) = short_name {
        name.keep()?;
    }
    folder.disable_cleanup(true);
    Ok(given)
}

/// Points the caches that default to the temporary folder at `shared`, so that they outlive the
/// attempt.
pub fn keep_caches_shared(run: &mut Run, shared: &Path) {
    let user = ["LOGNAME", "USER"]
        .iter()
        .find_map(|name| run.get(name).filter(|user| !user.is_empty()));
    let user = user
        .unwrap_or_else(|| format!("uid_{}", rustix::process::getuid().as_raw()))
        .replace('/', "_");
    let compiled = path_text(&shared.join(format!("torchinductor_{user}")));
    run.set_default("TORCHINDUCTOR_CACHE_DIR", &compiled);
    run.set("MUSTER_COMPILE_CACHE", compiled);
    run.set_default(
        "CUTE_DSL_CACHE_DIR",
        path_text(&shared.join(format!("cutlass_python_cache_{user}"))),
    );
    run.set_default(
        "DATA_GYM_CACHE_DIR",
        path_text(&shared.join("data-gym-cache")),
    );
    run.set_default("TFHUB_CACHE_DIR", path_text(&shared.join("tfhub_modules")));
}

/// Removes the temporary folder to which a slot's `link` leads, and the link. There may be none.
pub fn remove_temporary_folder(link: &Path) {
    let Ok(given) = fs::read_link(link) else {
        return remove_or_warn(link);
    };
    let mut paths = Vec::new();
    // Under a long `TMPDIR`, the path that the unit was given is itself a link.
    if let Ok(folder) = fs::read_link(&given) {
        paths.push(folder);
    }
    paths.push(given);
    paths.retain(|path| is_ours(path));
    paths.push(link.to_owned());
    for path in paths {
        remove_or_warn(&path);
    }
}

fn remove_or_warn(path: &Path) {
    if let Err(error) = folders::remove(path) {
        tracing::warn!("cannot remove {}: {error}", path.display());
    }
}
