//! Gives each attempt a temporary folder of its own, which is removed when the attempt ends.
//!
//! It is not in the slot, because programs put sockets there, whose paths may have only 107 bytes. The slot
//! has a link to it, by which the keeper, the worker or the next worker on this home removes it.

use std::fs;
use std::io;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use super::Attempt;
use super::environment::text;
use crate::home;
use crate::keeper::Run;

/// The name of the link from a slot's folder to the temporary folder.
pub const LINK: &str = "tmp";
const PREFIX: &str = "muster-";
const USUAL_PLACE: &str = "/tmp";
/// Below a longer `TMPDIR`, the folder is reached through a link in [`USUAL_PLACE`].
const SHORT_BYTES: usize = 30;

impl Attempt<'_> {
    /// Sets `TMPDIR` for `run`, unless the plan has set it.
    pub(super) fn give_temporary_folder(&mut self, run: &mut Run) {
        if self.grant.spec.env.contains_key("TMPDIR") {
            return;
        }
        let inherited = run
            .get("TMPDIR")
            .map(PathBuf::from)
            .filter(|it| it.is_absolute() && it.is_dir());
        let shared = inherited.unwrap_or_else(|| USUAL_PLACE.into());
        let link = self.folder.join(LINK);
        match make(&shared, &link) {
            Ok(folder) => {
                run.set("TMPDIR", text(&folder));
                run.temporary_folder = Some(link);
                keep_caches_shared(run, &shared);
            }
            Err(error) => self.receipt.warnings.push(format!(
                "it had no temporary folder of its own ({error}); set TMPDIR to a folder that the worker can write to"
            )),
        }
    }
}

fn make(shared: &Path, link: &Path) -> io::Result<PathBuf> {
    let mut builder = tempfile::Builder::new();
    builder
        .prefix(PREFIX)
        .permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
    let folder = builder.tempdir_in(shared)?;
    let short_name = match shared.as_os_str().len() > SHORT_BYTES {
        true => tempfile::Builder::new()
            .prefix(PREFIX)
            .make_in(USUAL_PLACE, |name| symlink(folder.path(), name))
            .ok(),
        false => None,
    };
    let given = short_name
        .as_ref()
        .map_or(folder.path(), |name| name.path())
        .to_owned();
    symlink(&given, link)?;
    short_name.map(|name| name.keep()).transpose()?;
    _ = folder.keep();
    Ok(given)
}

/// Points the caches that default to the temporary folder at `shared`, so that they outlive the
/// attempt.
fn keep_caches_shared(run: &mut Run, shared: &Path) {
    let user = ["LOGNAME", "USER"]
        .iter()
        .find_map(|name| run.get(name).filter(|user| !user.is_empty()));
    let user = user
        .unwrap_or_else(|| format!("uid_{}", rustix::process::getuid().as_raw()))
        .replace('/', "_");
    let compiled = text(&shared.join(format!("torchinductor_{user}")));
    run.set_default("TORCHINDUCTOR_CACHE_DIR", &compiled);
    run.set("MUSTER_COMPILE_CACHE", compiled);
    run.set_default(
        "CUTE_DSL_CACHE_DIR",
        text(&shared.join(format!("cutlass_python_cache_{user}"))),
    );
    run.set_default("DATA_GYM_CACHE_DIR", text(&shared.join("data-gym-cache")));
    run.set_default("TFHUB_CACHE_DIR", text(&shared.join("tfhub_modules")));
}

/// Removes the temporary folder to which a slot's `link` leads, and the link. There may be none.
pub fn remove_temporary_folder(link: &Path) {
    let Ok(given) = fs::read_link(link) else {
        return;
    };
    // A unit can change these links, and only what was made here may be removed.
    let is_ours = |path: &PathBuf| {
        path.file_name()
            .is_some_and(|name| name.to_string_lossy().starts_with(PREFIX))
    };
    for path in fs::read_link(&given)
        .ok()
        .into_iter()
        .chain([given])
        .filter(is_ours)
        .chain([link.to_owned()])
    {
        if let Err(error) = home::remove(&path) {
            tracing::warn!("cannot remove {}: {error}", path.display());
        }
    }
}
