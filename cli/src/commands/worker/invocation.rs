//! How a worker's process was started, so that it can start again with the binary that is now on disk.

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, io};

/// The path by which this process was started, and the folder that it started in.
pub struct Invocation {
    program: PathBuf,
    folder: Option<PathBuf>,
}

impl Invocation {
    /// Finds out how this process was started. Call it before the binary can have been replaced. A link to the
    /// binary is not resolved, so that an upgrade may point it at another file.
    pub fn of_this_process() -> io::Result<Invocation> {
        let running = env::current_exe()?;
        let named = PathBuf::from(env::args_os().next().unwrap_or_default());
        // After a restart that failed, the path no longer leads to the binary that runs.
        if named.is_absolute() {
            return Ok(Invocation {
                program: named,
                folder: env::current_dir().ok(),
            });
        }
        let search_path = env::var_os("PATH").unwrap_or_default();
        let mut places = env::split_paths(&search_path)
            .map(|folder| folder.join(&named))
            .chain([named.clone()]);
        let found = places.find(|place| place.canonicalize().is_ok_and(|file| file == running));
        Ok(Invocation {
            program: std::path::absolute(found.unwrap_or(running))?,
            folder: env::current_dir().ok(),
        })
    }

    pub fn program(&self) -> &Path {
        &self.program
    }

    /// Starts again in this process, so that a service manager sees no change. It returns only if that fails.
    /// `variable` is added to its environment.
    pub fn repeat(&self, variable: Option<(&str, String)>) -> io::Error {
        let start = |program: &Path| {
            let mut command = Command::new(program);
            if let Some(folder) = &self.folder
                && folder.exists()
            {
                command.current_dir(folder);
            }
            command
                .arg0(&self.program)
                .args(env::args_os().skip(1))
                .envs(variable.clone())
                .exec()
        };
        let error = start(&self.program);
        tracing::warn!(
            "cannot start {}: {error}; the same version goes on",
            self.program.display()
        );
        start(&muster_proto::disk::own_program())
    }
}
