//! Keeps the commands of a worker with `--isolate` from its files, and from each other's.
//!
//! Each command gets a [`View`]: the machine's files at their usual paths, with some folders covered, and some folders
//! inside those shown again. The worker chooses the view (`attempt/isolate.rs`), and the keeper starts the command in it
//! (`os/namespace.rs`). There is no namespace for process ids, so the keeper finds, measures and stops the processes as
//! it does any others, and the ids that NVML reports are theirs.
//!
//! The worker itself is not isolated, and reads and writes in the folders of a command. So it must follow no link that
//! the command has made there: see `storage/folders.rs`. docs/isolation.md says what is not protected.

mod homes;
mod view;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use muster_proto::Refusal;

pub(crate) use view::{Layer, LayerKind, View};

use crate::os::namespace;
use homes::OtherHomes;

/// The number under which a command inherits muster's own program, if its view says so. It cannot use the
/// worker's entry in `/proc`, and the program's file may have been replaced.
pub(crate) const PROGRAM_DESCRIPTOR: i32 = 100;

/// The paths that a worker hides from all of its commands.
pub struct Isolation {
    /// The worker's `MUSTER_HOME`.
    root: PathBuf,
    /// Credentials, and the paths that `--hide` names.
    named: Vec<PathBuf>,
    other_homes: OtherHomes,
}

impl Isolation {
    /// Hides the home `root`, the `named` paths, and the other homes of this user. It refuses if the kernel cannot do that.
    pub fn new(root: &Path, named: Vec<PathBuf>) -> Result<Isolation, Refusal> {
        let root = root.canonicalize().map_err(|error| {
            Refusal::bad_input(
                format!("cannot use {}: {error}", root.display()),
                "set MUSTER_HOME",
            )
        })?;
        check()?;
        Ok(Isolation {
            other_homes: OtherHomes::remembered_in(root.join("worker/other-homes.json")),
            root,
            named,
        })
    }

    /// Returns a view in which all that this worker hides is covered, as it is on the machine now.
    pub(crate) fn view(&self) -> View {
        let mut view = View::default();
        view.hide_and_pin(&self.root);
        for path in &self.named {
            view.hide_and_pin(path);
        }
        // Its sockets start programs outside the namespaces, as `systemd-run --user` does.
        view.hide(Path::new(&format!(
            "/run/user/{}",
            rustix::process::geteuid().as_raw()
        )));
        for folder in self.other_homes.find() {
            if !folder.starts_with(&self.root) {
                view.hide(&folder);
            }
        }
        view
    }
}

/// Finds out whether this user can isolate a command on this machine, by doing so.
pub fn check() -> Result<(), Refusal> {
    try_a_command().map_err(|why| {
        Refusal::wrong_state(
            format!("units cannot be isolated on this machine ({why})"),
            "allow user namespaces for ordinary users: docs/isolation.md says how, also for Ubuntu and for containers",
        )
    })
}

fn try_a_command() -> Result<(), String> {
    let folder = tempfile::tempdir().map_err(|error| error.to_string())?;
    let hidden = folder
        .path()
        .canonicalize()
        .map_err(|error| error.to_string())?;
    for name in ["hidden", "shown"] {
        fs::create_dir(hidden.join(name)).map_err(|error| error.to_string())?;
    }
    let mut view = View::default();
    view.hide(&hidden);
    view.show_read_only(&hidden.join("shown"));
    view.give_terminals();
    view.finish();
    let mut command = Command::new("/bin/sh");
    command
        .args(["-c", "test -d shown && ! test -e hidden"])
        .stdin(Stdio::null());
    let steps = namespace::confine(&mut command, &view, &hidden, None)
        .map_err(|error| error.to_string())?;
    match command.status() {
        Ok(status) if status.success() => Ok(()),
        Ok(_) => Err("a folder that was hidden could still be read".to_owned()),
        Err(error) => Err(steps.explain(&error).unwrap_or_else(|| error.to_string())),
    }
}
