//! Finds the home: the folder in which a coordinator and a worker on this machine keep their files.

use std::path::PathBuf;

use muster_proto::Refusal;

/// Returns `~/.muster`, if the user has a home directory.
pub fn default_home() -> Option<PathBuf> {
    Some(std::env::home_dir()?.join(".muster"))
}

fn named_home() -> Option<PathBuf> {
    std::env::var_os("MUSTER_HOME")
        .filter(|home| !home.is_empty())
        .map(PathBuf::from)
}

/// Returns the home of the worker that runs this process as a unit, unless the unit names a home of its own.
pub(crate) fn home_of_own_worker() -> Option<PathBuf> {
    if named_home().is_some() {
        return None;
    }
    let folder = PathBuf::from(std::env::var_os("MUSTER_WORKER_HOME")?);
    Some(folder.parent()?.to_owned())
}

/// Returns the home: `MUSTER_HOME`, or else the home of the pool that runs this unit, or else `~/.muster`.
pub fn home() -> Result<PathBuf, Refusal> {
    let of_own_pool =
        || home_of_own_worker().filter(|home| muster_coordinator::home::holder(home).is_some());
    let home = named_home()
        .or_else(of_own_pool)
        .or_else(default_home)
        .and_then(|home| std::path::absolute(home).ok());
    home.ok_or_else(|| {
        Refusal::bad_input(
            "there is no home folder to keep a pool in",
            "set MUSTER_HOME",
        )
    })
}
