//! Chooses what the commands of an attempt see on a worker with `--isolate`.
//!
//! | Of the worker's home | The unit's command | `setup` |
//! |---|---|---|
//! | its slot, without the worker's own files there | writes | |
//! | its environment | reads | writes |
//! | its owner's caches | writes | writes |
//! | the stored data sets that its unit names | reads | reads |
//! | muster's Python modules | reads | reads |
//!
//! The slot is one mount, so that a file can be renamed from the working folder into `$MUSTER_OUT`. Each command also has
//! a `/tmp`, a `/dev/shm` and a `/dev/pts` of its own.

use std::io;
use std::path::{Path, PathBuf};

use super::environment::path_text;
use super::workspace::{CHECKPOINT, EXCHANGE, IN, OUT, SCRATCH, WORK};
use super::{Attempt, AttemptError, python, setup, temporary};
use crate::isolation::{Isolation, View};
use crate::keeper::Run;
use crate::storage::folders;

/// The variables that say where package managers keep their downloads, each with a folder's name. With one cache for
/// all, a person could change what another's `setup` installs.
const PACKAGE_CACHES: [(&str, &str); 3] = [
    ("PIP_CACHE_DIR", "pip"),
    ("UV_CACHE_DIR", "uv"),
    ("CONDA_PKGS_DIRS", "conda"),
];

impl Attempt<'_> {
    /// Whether the attempt's commands are isolated.
    pub(super) fn is_isolated(&self) -> bool {
        self.worker.config.isolation.is_some()
    }

    /// Removes what the last unit left in the slot beside its folders. The next must not read it, and tools look for
    /// their settings above the working folder.
    pub(super) fn clear_isolated_slot(&self) -> io::Result<()> {
        if self.is_isolated() {
            folders::keep_only(&self.folder, &[WORK, OUT, IN, CHECKPOINT, SCRATCH])?;
            folders::empty(&self.folder.join(EXCHANGE))?;
        }
        Ok(())
    }

    /// Isolates the unit's command, if the worker does that. `environment` holds what `setup` has built.
    pub(super) fn isolate_command(
        &self,
        run: &mut Run,
        environment: Option<&Path>,
    ) -> Result<(), AttemptError> {
        let Some(isolation) = &self.worker.config.isolation else {
            return Ok(());
        };
        let mut view = self.common_view(isolation, run)?;
        view.show(&self.folder);
        // A mount point cannot be replaced by a link, which the worker would follow.
        view.hide(&self.folder.join(SCRATCH));
        view.hide(&self.folder.join(temporary::LINK));
        if let Some(environment) = environment {
            view.show_read_only(environment);
        }
        if let Some(folder) = self.users_folder()
            && view.covers(folder)
        {
            view.show(folder);
        }
        view.passes_program = self.grant.spec.role.is_some();
        view.finish();
        run.view = Some(view);
        Ok(())
    }

    /// Isolates the `setup` that builds `environment`, if the worker does that.
    pub(super) fn isolate_setup(
        &self,
        run: &mut Run,
        environment: &Path,
    ) -> Result<(), AttemptError> {
        let Some(isolation) = &self.worker.config.isolation else {
            return Ok(());
        };
        let mut view = self.common_view(isolation, run)?;
        view.show(environment);
        folders::empty(&run.log)?;
        view.hide(&run.log);
        view.finish();
        run.view = Some(view);
        // Units cannot write bytecode into the environment.
        run.set_default("UV_COMPILE_BYTECODE", 1);
        Ok(())
    }

    /// Returns the part of the view that both commands have, and sets the variables that go with it.
    fn common_view(&self, isolation: &Isolation, run: &mut Run) -> io::Result<View> {
        let mut view = isolation.view();
        let own_temporary = self.folder.join(temporary::LINK);
        folders::empty(&own_temporary)?;
        let usual_temporary = Path::new(temporary::USUAL_PLACE);
        view.show_at(&usual_temporary.canonicalize()?, &own_temporary);
        run.temporary_folder = Some(own_temporary);
        view.give_memory(Path::new("/dev/shm"));
        view.give_terminals();
        for data_set in self.worker.config.data.values() {
            if let Ok(real) = data_set.canonicalize() {
                view.show_read_only(&real);
            }
        }
        for copy in self.stored_data_folders() {
            view.show_read_only(&copy);
        }
        view.show_read_only(&self.worker.home.folder.join(python::FOLDER));
        let caches = setup::open_caches(&self.worker, self.grant)?;
        view.show(&caches);

        let is_covered = |folder: String| {
            let folder = PathBuf::from(folder);
            view.covers(&folder.canonicalize().unwrap_or(folder))
        };
        let mut variables = vec![("TMPDIR", path_text(usual_temporary))];
        if run.get("HOME").is_some_and(is_covered) {
            variables.push(("HOME", path_text(&caches)));
        }
        if run.get("XDG_RUNTIME_DIR").is_some_and(is_covered) {
            variables.push(("XDG_RUNTIME_DIR", path_text(usual_temporary)));
        }
        for (name, value) in variables {
            let is_set_by_the_plan = run.env.iter().any(|(set, _)| set == name);
            if !is_set_by_the_plan {
                run.set(name, value);
            }
        }
        for (name, folder) in PACKAGE_CACHES {
            run.set_default(name, path_text(&caches.join(folder)));
        }
        // No hard link leads from one mount to another.
        run.set_default("UV_LINK_MODE", "copy");
        temporary::keep_caches_shared(run, &caches);
        Ok(view)
    }
}
