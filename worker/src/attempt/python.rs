//! Adds muster's Python modules to a unit's `PYTHONPATH`, and points its search paths into the
//! snapshot.
//!
//! The modules are in `worker/python`. They listen to trackers, and lead editable installs into the snapshot.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use muster_proto::plan::shell;

use super::Attempt;
use super::environment::path_text;
use super::listing::is_environment;
use super::workspace::WORK;
use crate::keeper::Run;

/// The folder of the modules in the worker's home.
pub const FOLDER: &str = "python";
const FOLDER_VARIABLE: &str = "MUSTER_PYTHON_MODULES";
const MODULES: &[(&str, &str)] = &[
    (
        "sitecustomize.py",
        include_str!("../../python/sitecustomize.py"),
    ),
    (
        "muster_unit/__init__.py",
        include_str!("../../python/muster_unit/__init__.py"),
    ),
    (
        "muster_unit/log.py",
        include_str!("../../../python/muster/_log.py"),
    ),
    (
        "muster_unit/report.py",
        include_str!("../../python/muster_unit/report.py"),
    ),
    (
        "muster_unit/snapshot.py",
        include_str!("../../python/muster_unit/snapshot.py"),
    ),
    (
        "muster_unit/trackers.py",
        include_str!("../../python/muster_unit/trackers.py"),
    ),
];

/// The line of a .pth file that starts the modules, also where a script has replaced `PYTHONPATH`.
pub const START_LINE: &str = "import os, sys; folder = os.environ.get('MUSTER_PYTHON_MODULES'); \
    folder and (folder in sys.path or sys.path.append(folder), __import__('muster_unit').start())";

/// Writes the modules into a worker's home. A file that is up to date is left, with its cached bytecode.
pub fn install_python_modules(home: &Path) -> io::Result<()> {
    fs::create_dir_all(home.join(FOLDER).join("muster_unit"))?;
    for (name, source) in MODULES {
        let path = home.join(FOLDER).join(name);
        if !fs::read(&path).is_ok_and(|installed| installed == source.as_bytes()) {
            fs::write(path, source)?;
        }
    }
    Ok(())
}

impl Attempt<'_> {
    /// Sets the search paths and the variables that the Python modules need. Call this last, when
    /// the command and the plan's own variables are in `run`.
    pub(super) fn prepare_python(&self, run: &mut Run) {
        let work = self.folder.join(WORK);
        run.set("MUSTER_WORK", path_text(&work));
        if let Some(live) = &self.grant.folder
            && self.grant.snapshot.is_some()
            && self.users_folder().is_none()
        {
            run.set("MUSTER_SUBMITTED_FROM", live);
            for name in ["PATH", "PYTHONPATH"] {
                point_into_snapshot(run, name, Path::new(live), &work);
            }
        }
        // `uv run` would install the snapshot into that environment, which is the user's own and outlives it.
        let says_active = || run.argv.iter().any(|word| word.contains("--active"));
        if run
            .get("UV_PROJECT_ENVIRONMENT")
            .is_some_and(|folder| folder.starts_with('/'))
            || says_active()
        {
            run.set_default("UV_NO_SYNC", 1);
        }
        let modules = self.worker.home.folder.join(FOLDER);
        run.prepend("PYTHONPATH", &modules);
        run.set(FOLDER_VARIABLE, path_text(&modules));
        shell::keep_on_path(
            &mut run.argv,
            "PYTHONPATH",
            FOLDER_VARIABLE,
            &path_text(&modules),
        );
    }
}

/// Replaces the folders of the `live` project in the search path `name` by their copies in `work`.
fn point_into_snapshot(run: &mut Run, name: &str, live: &Path, work: &Path) {
    let Some(value) = run.get(name) else { return };
    let corrected = |entry: &str| match in_snapshot(Path::new(entry), live, work) {
        Some(copy) => path_text(&copy),
        None => entry.to_owned(),
    };
    let entries: Vec<String> = value.split(':').map(corrected).collect();
    run.set(name, entries.join(":"));
}

/// The snapshot's version of a folder of the `live` project. An environment in the project is left where it is.
fn in_snapshot(folder: &Path, live: &Path, work: &Path) -> Option<PathBuf> {
    let mut real = folder.to_owned();
    if folder.is_absolute()
        && let Ok(resolved) = folder.canonicalize()
    {
        real = resolved;
    }
    let inner = real.strip_prefix(live).ok()?;
    let copy: PathBuf = work.join(inner).components().collect();
    let is_in_environment = || {
        real.ancestors()
            .take_while(|ancestor| ancestor.starts_with(live) && *ancestor != live)
            .any(is_environment)
    };
    (copy.exists() && !is_in_environment()).then_some(copy)
}
