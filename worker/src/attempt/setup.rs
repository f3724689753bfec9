//! Runs a plan's `setup` to build an environment. A worker reuses the environment for as long as
//! the command and the files on which it depends are the same.
//!
//! People share an environment, unless the worker isolates its units or `setup` gets a person's own secrets. An isolating
//! worker also keeps each person's caches among the environments, so that `gc` removes them by the same rule.

use std::collections::HashMap;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::SystemTime;

use muster_proto::files::to_json;
use muster_proto::plan::{Params, Setup, globs, template};
use muster_proto::receipt::Outcome;
use muster_proto::wire::Grant;
use muster_proto::{Hash, JobId, disk};

use super::listing::list;
use super::{Attempt, AttemptError, installed_project};
use crate::keeper::Ended;
use crate::mutex::{KeyedMutex, lock};
use crate::slot::Slot;
use crate::storage::folders;
use crate::storage::pins::{Pin, Pins};
use crate::{Worker, os};

/// The name of the folder, beside an environment, that holds the copy of the snapshot in which
/// `setup` runs.
pub const CODE: &str = "code";
/// What an environment depends on if `setup` names no `files`.
const USUAL_FILES: [&str; 7] = [
    "pyproject.toml",
    "setup.py",
    "setup.cfg",
    "uv.lock",
    "poetry.lock",
    "requirements*.txt",
    "environment.y*ml",
];
/// The content of the file `ready`. An environment with another may hold old code of the project, and is made anew.
const READY: &[u8] = b"2";
/// How the warning begins about an environment that units do not get.
const MISPLACED: &str = "`setup` made the environment";

/// The state that all slots share about `setup` environments.
#[derive(Default)]
pub struct Environments {
    /// A lock for each environment, so that only one slot builds it.
    build_locks: KeyedMutex,
    /// The environments that attempts are using.
    pins: Pins,
    /// The last failure of each environment, with the job and the attempt number to which it
    /// applies. So the cells of a matrix do not all repeat a failed `setup`, while a retry does.
    failures: Mutex<HashMap<Hash, SetupFailure>>,
}

/// A failure of `setup`, and the attempts to which it applies.
struct SetupFailure {
    job: JobId,
    attempt: u32,
    why: String,
}

impl Attempt<'_> {
    /// The key of the attempt's environment, if it has one, and a pin that keeps `gc` from removing that.
    pub(super) fn pin_environment(&self) -> Result<Option<(Hash, Pin)>, AttemptError> {
        let Some(setup) = &self.grant.setup else {
            return Ok(None);
        };
        let patterns = if setup.files.is_empty() {
            &USUAL_FILES.map(String::from)[..]
        } else {
            &setup.files
        };
        let named = globs(patterns, &Params::new()).map_err(AttemptError::Unit)?;
        let files: Vec<_> = self
            .snapshot
            .files
            .iter()
            .filter(|file| named.is_match(&file.path))
            .collect();
        let mut key = Hash::of(&to_json(&(&setup.run, files)));
        if self.is_isolated() || self.grant.secrets.is_some() {
            key = Hash::of(&to_json(&(key, self.is_isolated(), owner_of(self.grant))));
        }
        if let Some(image) = &self.receipt.image {
            key = Hash::of(&to_json(&(key, &image.digest)));
        }
        Ok(Some((
            key,
            self.worker
                .environments
                .pins
                .pin(vec![pin_of(&folder_name(key))]),
        )))
    }

    /// Builds the attempt's environment unless it is ready, and returns its folder. Returns `None`
    /// if the plan has no `setup`.
    pub(super) fn set_up(&mut self, slot: &mut Slot) -> Result<Option<PathBuf>, AttemptError> {
        let worker = self.worker.clone();
        let grant = self.grant;
        let Some((setup, (key, pin))) = grant.setup.as_ref().zip(self.pin_environment()?) else {
            return Ok(None);
        };
        self.environment_pin = Some(pin);
        let root = worker.home.folder.join("envs").join(folder_name(key));
        let _guard = worker
            .environments
            .build_locks
            .lock(key, || self.task.control.stopped().is_some())
            .ok_or(AttemptError::Stopped)?;

        let is_ready = fs::read(root.join("ready")).is_ok_and(|mark| mark == READY);
        let result = if is_ready {
            Ok(())
        } else if let Some(why) = self.known_failure(key) {
            Err(AttemptError::Unit(why))
        } else {
            self.build(slot, setup, &root)
        };
        if let Err(AttemptError::Unit(why)) = &result {
            let failure = SetupFailure {
                job: grant.job,
                attempt: grant.attempt,
                why: why.clone(),
            };
            lock(&worker.environments.failures).insert(key, failure);
        }
        // The time of this file says when the environment was last used.
        fs::File::open(root.join("ready"))
            .and_then(|mark| mark.set_modified(SystemTime::now()))
            .ok();
        self.receipt.setup_log = self.store_log(&root.join("log"))?;
        self.receipt
            .warnings
            .extend(misplaced_environment(&root.join(CODE)));
        result.map(|()| Some(root.join("env")))
    }

    /// Adds the warning about a misplaced environment to the error of a command that has failed, since it is the likely cause.
    pub(super) fn blame_misplaced_environment(&mut self) {
        let receipt = &mut self.receipt;
        let mut warnings = receipt.warnings.iter();
        if receipt.outcome == Outcome::Failed
            && let Some(warning) = warnings.find(|it| it.starts_with(MISPLACED))
        {
            receipt.error = Some(format!("{}; {warning}", receipt.ending_without_image()));
        }
    }

    /// Returns why `setup` has already failed for this job and this attempt number, if it has.
    fn known_failure(&self, key: Hash) -> Option<String> {
        let failures = lock(&self.worker.environments.failures);
        let failure = failures.get(&key)?;
        let applies = failure.job == self.grant.job && failure.attempt == self.grant.attempt;
        applies.then(|| failure.why.clone())
    }

    /// Runs `setup` in a copy of the snapshot. [`installed_project`] says what is left of that copy.
    fn build(&mut self, slot: &mut Slot, setup: &Setup, root: &Path) -> Result<(), AttemptError> {
        let env = root.join("env");
        let code = root.join(CODE);
        for folder in [root, &env, &code] {
            folders::empty(folder)?;
        }
        self.worker
            .cache
            .lay_out(&self.worker.home, &self.snapshot, &code, true)?;
        let mut run = self.base_run(&code, "");
        run.argv = template::render(&setup.run, &Params::new())
            .map_err(AttemptError::Unit)?
            .argv;
        run.log = root.join("log");
        run.use_environment(&env);
        run.set("CUDA_VISIBLE_DEVICES", self.grant.gpus.join(","));
        tracing::info!(
            "setting up an environment for {} in {}",
            self.grant.job,
            env.display()
        );
        self.isolate_setup(&mut run, root)?;
        self.contain_setup(&mut run, root)?;
        let ended = self.run_live(slot, run, true);
        if self.is_isolated() {
            // The worker works in this folder next, and must follow no link that `setup` has left there.
            folders::keep_only(root, &["env", CODE, "log"])?;
        }
        let ended = ended?;
        if ended.exit_code != Some(0) {
            folders::remove(&code)?;
        }
        self.check_setup(ended)?;
        installed_project::detach(&env, &code, &self.snapshot)?;
        // The mark must not outlive, in a power loss, the files that it stands for.
        os::sync_file_system(root)?;
        Ok(disk::write_durably(&root.join("ready"), READY)?)
    }

    /// Turns the way in which `setup` ended into an error, unless it succeeded.
    fn check_setup(&self, ended: Ended) -> Result<(), AttemptError> {
        if ended.stopped.is_some() {
            return Err(AttemptError::Stopped);
        }
        if let Some(fault) = ended.fault {
            return Err(AttemptError::Machine(fault));
        }
        if let Some(why) = ended.not_started {
            return Err(AttemptError::Unit(format!("`setup` failed: {why}")));
        }
        match ended.exit_code {
            Some(0) => Ok(()),
            _ if self.disk_is_full() => Err(AttemptError::Machine(
                "the worker's disk filled up during `setup`".to_owned(),
            )),
            Some(code) => Err(AttemptError::Unit(format!(
                "`setup` failed with exit code {code}"
            ))),
            None => Err(AttemptError::Unit(
                "`setup` was killed by a signal".to_owned(),
            )),
        }
    }
}

/// Returns a warning if `setup` has made a virtual or conda environment in `code`, where it ran.
fn misplaced_environment(code: &Path) -> Option<String> {
    let is_environment = |entry: &fs::DirEntry| {
        let has = |mark: &&str| entry.path().join(mark).exists();
        entry.file_type().is_ok_and(|kind| kind.is_dir())
            && ["pyvenv.cfg", "conda-meta"].iter().any(has)
    };
    let found = fs::read_dir(code).ok()?.flatten().find(is_environment)?;
    Some(format!(
        "{MISPLACED} {} in its working folder, which units do not get; \
         make it in $MUSTER_ENV, as in `python3 -m venv \"$MUSTER_ENV\"`",
        found.file_name().to_string_lossy()
    ))
}

/// Returns whose environments and caches an attempt may use. An older coordinator names no owner, and then each job has its own.
fn owner_of(grant: &Grant) -> String {
    if grant.owner.is_empty() {
        format!("the owner of {}", grant.job)
    } else {
        grant.owner.clone()
    }
}

fn caches_name(grant: &Grant) -> String {
    format!(
        "caches-{}",
        folder_name(Hash::of(owner_of(grant).as_bytes()))
    )
}

/// Returns a pin that keeps `gc` from removing the caches of an attempt's owner, if the worker has such caches.
pub fn pin_caches(worker: &Worker, grant: &Grant) -> Option<Pin> {
    let pin = || {
        worker
            .environments
            .pins
            .pin(vec![pin_of(&caches_name(grant))])
    };
    (worker.config.isolation.is_some() || grant.spec.image.is_some()).then(pin)
}

/// Returns the folder for the caches of an attempt's owner, and marks it as just used.
pub fn open_caches(worker: &Worker, grant: &Grant) -> io::Result<PathBuf> {
    let folder = caches_folder(worker, grant);
    fs::create_dir_all(&folder)?;
    fs::write(folder.with_file_name("ready"), READY)?;
    Ok(folder)
}

/// Returns the path of the folder for the caches of an attempt's owner.
pub fn caches_folder(worker: &Worker, grant: &Grant) -> PathBuf {
    let root = worker.home.folder.join("envs").join(caches_name(grant));
    root.join("files")
}

/// Returns the name of an environment's folder. It is short, because the first line of each script
/// in an environment names its path.
fn folder_name(key: Hash) -> String {
    format!("{key:.16}")
}

fn pin_of(folder_name: &str) -> Hash {
    Hash::of(folder_name.as_bytes())
}

/// Removes the environments that were used longest ago, until the rest fit the worker's `--cache`.
/// One that an attempt is using stays.
pub fn remove_old_environments(worker: &Worker) -> io::Result<()> {
    let mut environments = Vec::new();
    for entry in fs::read_dir(worker.home.folder.join("envs"))? {
        let folder = entry?.path();
        let last_used = folder
            .join("ready")
            .metadata()
            .and_then(|mark| mark.modified())
            .ok();
        // The listing of one that is being built may fail, and that one stays in any case.
        let size: u64 = list(&folder).map_or(0, |listing| {
            listing.files.iter().map(|(_, found)| found.len()).sum()
        });
        environments.push((last_used, size, folder));
    }
    environments.sort();
    let mut total: u64 = environments.iter().map(|(_, size, _)| size).sum();
    for (last_used, size, folder) in environments {
        if total <= worker.config.cache_bytes && last_used.is_some() {
            break;
        }
        // Renaming is quick, while removing many files is not.
        let name = folder.file_name().unwrap_or_default().to_string_lossy();
        let aside = worker.home.folder.join(format!("slots/dropped-{name}"));
        if let Some(renamed) = worker
            .environments
            .pins
            .unless_pinned(pin_of(&name), || fs::rename(&folder, &aside))
        {
            renamed.and_then(|()| folders::remove(&aside))?;
            total -= size;
        }
    }
    Ok(())
}
