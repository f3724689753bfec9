//! Finds the image that an attempt must run, and pulls it if the machine lacks it.
//!
//! The job's first attempt says what the image's name stands for, and the coordinator holds all others to that.
//! A pull runs under the keeper before the command, so `cancel` stops it and `timeout` does not count it.

use std::collections::HashMap;
use std::fs;
use std::sync::Mutex;

use muster_proto::image::Image;
use muster_proto::wire::Request;
use muster_proto::{Hash, JobId, log, text};

use super::{Attempt, AttemptError};
use crate::container::{LocalImage, Runtime, RuntimeKind, Runtimes};
use crate::keeper::Run;
use crate::link::Transfer;
use crate::mutex::{KeyedMutex, lock};
use crate::slot::Slot;

/// How much of the end of a failed pull's output is read for its last line.
const TAIL_BYTES: u64 = 4096;
/// How many failed pulls a worker remembers.
const FAILURES_KEPT: usize = 1024;

/// The state that all slots share about images.
#[derive(Default)]
pub struct Images {
    runtimes: Runtimes,
    /// A lock for each name, so that only one slot pulls it.
    pull_locks: KeyedMutex,
    /// Why a pull failed, by name, job and attempt number. So the cells of a matrix do not all repeat it, while a retry does.
    failures: Mutex<HashMap<(String, JobId, u32), String>>,
}

impl Attempt<'_> {
    /// Makes sure that the machine has the unit's image, if it names one, and has its commands run in that.
    pub(super) fn prepare_image(&mut self, slot: &mut Slot) -> Result<(), AttemptError> {
        let grant = self.grant;
        let Some(name) = &grant.spec.image else {
            return Ok(());
        };
        let runtime = self.choose_runtime(name)?;
        let mut found = None;
        let mut pinned = self.ask_for_pinned(None)?;
        if pinned.is_none() {
            let local = self.fetch_image(slot, runtime, name)?;
            pinned = self.ask_for_pinned(Some(Image {
                name: name.clone(),
                digest: local.digest.clone(),
                source: local.source.clone(),
            }))?;
            found = Some(local);
        }
        let unpinned = || AttemptError::Machine("the pool did not record its image".to_owned());
        let pinned = pinned.ok_or_else(unpinned)?;
        let local = match found.filter(|local| local.digest == pinned.digest) {
            Some(local) => local,
            None => self.fetch_pinned(slot, runtime, &pinned)?,
        };
        self.container = Some(self.new_container(runtime, local.reference)?);
        self.receipt.image = Some(pinned);
        Ok(())
    }

    fn choose_runtime(&self, name: &str) -> Result<Runtime, AttemptError> {
        let installed = &self.worker.config.container_runtimes;
        match self.worker.images.runtimes.choose(installed, name) {
            Ok(runtime) => Ok(runtime),
            Err(complaints) if complaints.is_empty() => Err(AttemptError::Unit(format!(
                "only Apptainer runs an image such as `{name}`, and {} does not use that; \
                 name an image of a registry, or choose workers with `requires`",
                self.worker.config.name
            ))),
            Err(complaints) => Err(AttemptError::Machine(format!(
                "no container runtime works: {}",
                complaints.join("; ")
            ))),
        }
    }

    /// Returns the image that the job has pinned. If it has none, it pins `found`.
    fn ask_for_pinned(&self, found: Option<Image>) -> Result<Option<Image>, AttemptError> {
        let transfer = Transfer {
            worker: &self.worker,
            should_stop: &|| self.task.control.stopped().is_some(),
        };
        let token = self.grant.token;
        Ok(transfer.ask(&Request::Image { token, found })?.0)
    }

    fn look_up_image(&self, runtime: Runtime, name: &str) -> Option<LocalImage> {
        let worker = &self.worker;
        let runtimes = &worker.images.runtimes;
        runtimes.look_up(runtime, name, &worker.home.folder)
    }

    /// Returns this machine's copy of the image that the job has pinned.
    fn fetch_pinned(
        &self,
        slot: &mut Slot,
        runtime: Runtime,
        pinned: &Image,
    ) -> Result<LocalImage, AttemptError> {
        if runtime.kind != RuntimeKind::Apptainer
            && let Some(local) = self.look_up_image(runtime, &pinned.digest)
        {
            return Ok(local);
        }
        if let Some(source) = &pinned.source {
            return self.fetch_image(slot, runtime, source);
        }
        let local = self.fetch_image(slot, runtime, &pinned.name)?;
        if local.digest == pinned.digest {
            return Ok(local);
        }
        Err(AttemptError::Unit(format!(
            "its job uses the image {pinned}, but on {} that name stands for {}; \
             give all workers the same image, or name it as NAME@sha256:DIGEST",
            self.worker.config.name, local.digest
        )))
    }

    /// Returns what `name` stands for on this machine, after pulling it if it is not here.
    fn fetch_image(
        &self,
        slot: &mut Slot,
        runtime: Runtime,
        name: &str,
    ) -> Result<LocalImage, AttemptError> {
        let images = &self.worker.images;
        let is_stopped = || self.task.control.stopped().is_some();
        let guard = images
            .pull_locks
            .lock(Hash::of(name.as_bytes()), is_stopped);
        let _guard = guard.ok_or(AttemptError::Stopped)?;
        if let Some(local) = self.look_up_image(runtime, name) {
            return Ok(local);
        }
        let key = (name.to_owned(), self.grant.job, self.grant.attempt);
        let known = lock(&images.failures).get(&key).cloned();
        let why = match known {
            Some(why) => why,
            None if name.starts_with('/') => "there is no such file or folder".to_owned(),
            None => match self.pull(slot, runtime, name)? {
                Ok(local) => return Ok(local),
                Err(why) => why,
            },
        };
        let mut failures = lock(&images.failures);
        if failures.len() >= FAILURES_KEPT {
            failures.clear();
        }
        failures.insert(key, why.clone());
        Err(AttemptError::Unit(format!(
            "the image `{name}` is missing: {why}; correct it with `muster retry {} --set image=NAME`",
            self.grant.job
        )))
    }

    /// Pulls an image. The inner error says why the runtime could not.
    fn pull(
        &self,
        slot: &mut Slot,
        runtime: Runtime,
        name: &str,
    ) -> Result<Result<LocalImage, String>, AttemptError> {
        tracing::info!("pulling the image {name} for {}", self.grant.job);
        let draft = self.scratch("image.sif");
        let log_folder = self.scratch("pull-log");
        let run = Run {
            argv: runtime.pull_command(name, &draft),
            folder: self.folder.clone(),
            log: log_folder.clone(),
            grace_ms: self.task.control.grace().as_millis() as u64,
            ..Run::default()
        };
        let ended = slot.run(run, &self.task.control, || {})?;
        if ended.stopped.is_some() {
            return Err(AttemptError::Stopped);
        }
        if let Some(fault) = ended.fault.or(ended.not_started) {
            return Err(AttemptError::Machine(fault));
        }
        if ended.exit_code != Some(0) {
            if self.disk_is_full() {
                let why = "the worker's disk filled up while it pulled the image";
                return Err(AttemptError::Machine(why.to_owned()));
            }
            let offset = ended.log_bytes.saturating_sub(TAIL_BYTES);
            let (_, tail) = log::read(&log_folder, offset, TAIL_BYTES as usize)?;
            let tail = String::from_utf8_lossy(&tail);
            let last_line = tail.trim().lines().last().unwrap_or_default();
            let program = runtime.kind.program();
            let said = text::clip(last_line, 500);
            return Ok(Err(format!("`{program} pull` says \"{said}\"")));
        }
        if runtime.kind == RuntimeKind::Apptainer {
            let file = Runtime::file_of(name, &self.worker.home.folder);
            fs::create_dir_all(file.parent().unwrap_or(&file))?;
            fs::File::open(&draft)?.sync_all()?;
            fs::rename(&draft, file)?;
        }
        let pulled = self.look_up_image(runtime, name);
        Ok(pulled.ok_or_else(|| "it was pulled, and then could not be found".to_owned()))
    }
}
