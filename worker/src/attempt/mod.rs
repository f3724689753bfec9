//! Runs one attempt: prepares its folders, runs its command, collects its files, and uploads them.
//!
//! Each phase adds methods to [`Attempt`], in files of its own:
//!
//! | Phase | Files |
//! |---|---|
//! | prepare the folders | `workspace`, `working_copy`, `shared_inputs`, `data`, `checkpoint` |
//! | prepare the container | `image`, `contain` |
//! | build the `setup` environment | `setup`, `installed_project` |
//! | build the command | `environment`, `python`, `temporary`, `metrics`, `role`, `wandb`, `interactive`, `isolate` |
//! | wait for the other nodes | `nodes` |
//! | run the command | `live`, `live_output`, `gpus`, `gpu_record`, `review`, `checkpoint/periodic` |
//! | collect the files | `collect`, `kept`, `listing` |
//!
//! `inherit` finishes an attempt that an earlier worker began.

mod checkpoint;
mod collect;
mod contain;
mod data;
mod environment;
mod error;
pub mod gpu_record;
mod gpus;
mod image;
mod inherit;
mod installed_project;
mod interactive;
mod isolate;
mod kept;
mod listing;
mod live;
mod live_output;
mod metrics;
mod nodes;
mod python;
mod review;
mod role;
pub mod secrets;
mod setup;
mod shared_inputs;
pub mod stopwatch;
mod temporary;
mod wandb;
mod working_copy;
mod workspace;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::time::Duration;

use muster_proto::files::Tree;
use muster_proto::receipt::{Outcome, Receipt};
use muster_proto::wire::{Grant, LeaseRenewal, Report, Stop};
use muster_proto::{Timestamp, text};

pub use data::DataSets;
pub use error::AttemptError;
pub use image::Images;
pub use inherit::{InheritedAttempt, has_unfinished_attempt};
pub use listing::is_cache_or_environment;
pub use metrics::{add_captured, read_metrics};
pub use python::install_python_modules;
pub use setup::{Environments, remove_old_environments};
pub use temporary::{LINK as TEMPORARY_LINK, remove_temporary_folder, unused_temporary_folder};
pub use working_copy::WorkingCopy;
pub use workspace::{WORK, clear};

use crate::Worker;
use crate::container::Container;
use crate::gpu::MeasurementsByCard;
use crate::keeper::metrics::EarlierSeries;
use crate::keeper::{Ended, StopCause, handover};
use crate::slot::{Slot, Task};
use crate::storage::outbox::{BlobBatch, FinishedAttempt};
use crate::storage::pins::Pin;
use stopwatch::Stopwatch;

/// The duration from which an attempt's receipt is saved to disk even if it has no files. Running a
/// shorter attempt again costs less than saving each such receipt.
const WORTH_SAVING_MS: u64 = 100;

/// The state of one attempt while its slot prepares, runs and collects it.
struct Attempt<'a> {
    worker: Arc<Worker>,
    task: &'a Task,
    grant: &'a Grant,
    /// The slot's folder. Its entries are named in `workspace`.
    folder: PathBuf,
    snapshot: Tree,
    checkpoint: checkpoint::CheckpointFolder,
    /// The checkpoint from which it starts. Empty if it has none.
    restored: Tree,
    earlier_series: Option<EarlierSeries>,
    /// The container in which its commands run, once its image is there.
    container: Option<Container>,
    /// The port on node 0, once this worker has seen all the attempt's nodes meet.
    master_port: Option<u16>,
    /// Its `TMPDIR`. Until it is given one, this is the folder that the slot's last attempt has left unused.
    temporary_folder: Option<PathBuf>,
    receipt: Receipt,
    blobs: BlobBatch,
    stopwatch: Stopwatch,
    /// The number of the attempt's last request for a review.
    reviews: AtomicU32,
    /// Keeps `gc` from removing the environment in which it runs.
    environment_pin: Option<Pin>,
    /// The same for its owner's caches, if it is isolated.
    _caches_pin: Option<Pin>,
    /// The same for the copies of its stored data sets.
    _data_pin: Pin,
    /// The input files that it shares with other attempts.
    shared: shared_inputs::SharedFiles,
    /// See [`Report::is_salvage`].
    is_salvage: bool,
}

/// Runs the task's attempt, or finishes one that is `inherited`, and uploads its files.
pub fn run(slot: &mut Slot, task: &Task, inherited: Option<InheritedAttempt>) -> FinishedAttempt {
    let mut attempt = Attempt::new(slot, task);
    let result = match inherited {
        Some(inherited) => attempt.finish_inherited(slot, inherited),
        None => attempt.prepare_and_run(slot),
    };
    if let Err(error) = result {
        attempt.fail(&error);
        attempt.hand_back_if_disturbed();
    }
    attempt.discard_if_inputs_changed();
    slot.temporary_folder = attempt.release_temporary_folder();
    attempt.warn_of_lost_variables();
    attempt.mask_receipt();

    let _environment_pin = attempt.environment_pin.take();
    let mut finished = attempt.into_finished();
    save_if_worthwhile(&mut finished, slot);
    task.control
        .begin_upload(&finished.report, finished.is_saved);
    if finished.report.is_salvage {
        inherit::send_salvaged_log(slot, task);
    }
    finished.upload(&slot.worker, &task.control);
    if let Some(stopwatch) = &mut finished.stopwatch {
        finished.report.receipt.phases.upload_ms = stopwatch.lap("upload");
    }
    finished
}

/// Saves the receipt in the outbox, where it replaces the slot's record of an unfinished attempt.
fn save_if_worthwhile(finished: &mut FinishedAttempt, slot: &Slot) {
    if finished.report.receipt.duration_ms < WORTH_SAVING_MS && !finished.blobs.has_files() {
        return;
    }
    match finished.save() {
        Ok(()) => handover::withdraw(&slot.folder.join(workspace::SCRATCH)),
        Err(error) => tracing::warn!("a receipt is kept in memory only: {error}"),
    }
}

/// Returns the current time in whole milliseconds, as a receipt holds it.
fn now() -> Timestamp {
    Timestamp::from_millisecond(Timestamp::now().as_millisecond()).unwrap_or_default()
}

impl<'a> Attempt<'a> {
    fn new(slot: &Slot, task: &'a Task) -> Self {
        let worker = &slot.worker;
        let grant = &task.grant;
        let mut receipt = Receipt::blank(
            grant.job,
            grant.unit.clone(),
            grant.attempt,
            worker.config.name.clone(),
            now(),
        );
        receipt.host = worker.host.clone();
        receipt.params = grant.params.clone();
        receipt.snapshot = grant.snapshot;
        receipt.resumed_from = grant.checkpoint;
        let mut stopwatch = Stopwatch::new(&worker.config, grant, task.claimed);
        receipt.phases.claim_ms = stopwatch.lap("claim");
        Attempt {
            worker: worker.clone(),
            task,
            grant,
            folder: slot.folder.clone(),
            snapshot: Tree::default(),
            checkpoint: Default::default(),
            restored: Tree::default(),
            earlier_series: None,
            container: None,
            master_port: None,
            temporary_folder: slot.temporary_folder.clone(),
            receipt,
            blobs: BlobBatch::for_receipt(worker, grant.token),
            stopwatch,
            reviews: AtomicU32::new(0),
            environment_pin: None,
            _caches_pin: setup::pin_caches(worker, grant),
            _data_pin: data::pin_copies(worker, grant),
            shared: Default::default(),
            is_salvage: false,
        }
    }

    fn prepare_and_run(&mut self, slot: &mut Slot) -> Result<(), AttemptError> {
        self.check_secrets_are_readable()?;
        if let Some(name) = self.task.secrets.lacking.first() {
            return Err(AttemptError::Unit(format!(
                "the secret {name} has no value: export it or use `muster secret set`, and run `muster retry`"
            )));
        }
        let prepared = self.prepare(&mut slot.copy);
        let prepared = prepared.and_then(|()| self.prepare_image(slot));
        self.receipt.phases.fetch_ms = self.stopwatch.lap("fetch");
        let env_folder = prepared.and_then(|()| self.set_up(slot));
        self.receipt.phases.setup_ms = self.stopwatch.lap("setup");
        let env_folder = env_folder?;
        let port = slot.port()?;
        self.meet_other_nodes(slot, port)?;
        let mut run = self.command(env_folder.as_deref(), port)?;
        if !self.grant.spec.locks.is_empty() {
            self.wait_for_renewal();
        }
        self.receipt.started = now();
        run.handover = self.handover();
        self.task
            .control
            .begin_command(self.grant.job, Duration::ZERO);
        let ended = self.run_on_gpus(slot, run, MeasurementsByCard::new());
        self.stopwatch.lap("execute");
        self.conclude(slot, ended?)
    }

    fn check_secrets_are_readable(&self) -> Result<(), AttemptError> {
        if self.task.secrets.are_unreadable {
            let why = "its secrets were sealed to another key than that of this worker's home";
            return Err(AttemptError::Machine(why.to_owned()));
        }
        Ok(())
    }

    /// Waits until the lease has been renewed, or the attempt is stopped. A grant may be an old one
    /// that was repeated, so only a renewal shows that a unit still has its locks.
    fn wait_for_renewal(&self) {
        let control = &self.task.control;
        while !control.is_renewed() && control.stopped().is_none() {
            std::thread::sleep(Duration::from_millis(5));
        }
    }

    /// Fills in the receipt of a command that has ended, and collects its files.
    fn conclude(&mut self, slot: &Slot, mut ended: Ended) -> Result<(), AttemptError> {
        self.receipt.exit_code = ended.exit_code;
        self.receipt.signal = ended.signal;
        self.set_outcome(&ended);
        self.blame_misplaced_environment();
        self.hand_back_if_disturbed();
        self.task.control.end_command(
            self.receipt.outcome == Outcome::Succeeded,
            ended.is_recorded,
        );
        self.receipt.duration_ms = ended.duration_ms;
        self.receipt.cpu_ms = ended.cpu_ms;
        self.receipt.peak_memory_kib = ended.peak_memory_kib;
        self.receipt.metrics = std::mem::take(&mut ended.metrics);
        self.receipt.warnings.append(&mut ended.warnings);
        self.receipt.execs = std::mem::take(&mut ended.execs);
        if self.task.control.is_lost() {
            return Err(AttemptError::Stopped);
        }
        self.take_last_review();
        let collected = self.collect(&mut ended, &slot.copy);
        self.trim_role_receipt();
        self.add_self_reported_metrics();
        self.add_role_spending();
        collected
    }

    /// Sets the receipt's outcome from the way in which the command ended. A command that was told
    /// to stop has not finished, even if it exits with 0.
    fn set_outcome(&mut self, ended: &Ended) {
        let memory = || {
            format!(
                "used more than its `memory` of {}",
                text::mib(self.grant.spec.ask.memory_mib)
            )
        };
        match (ended.stopped, &ended.fault, &ended.not_started) {
            (Some(StopCause::Ordered | StopCause::Abandoned), ..) => {
                self.fail(&AttemptError::Stopped)
            }
            (Some(StopCause::LeaseEnded), ..) => {
                let why = "stopped, because it holds locks and its lease could not be renewed";
                self.receipt.outcome = Outcome::HandedBack;
                self.receipt.error = Some(why.to_owned());
            }
            (Some(StopCause::Timeout), ..) => self.receipt.outcome = Outcome::TimedOut,
            (Some(StopCause::Unused), ..) => {
                self.receipt.outcome = Outcome::TimedOut;
                self.receipt.error = Some("ended, because nobody used it".to_owned());
            }
            (Some(StopCause::Memory), ..) => self.fail(&AttemptError::Unit(memory())),
            (_, Some(fault), _) => self.fail(&AttemptError::Machine(fault.clone())),
            (_, _, Some(why)) => self.fail(&AttemptError::Unit(why.clone())),
            _ if ended.exit_code == Some(0) => self.receipt.outcome = Outcome::Succeeded,
            _ => {
                if !self.take_role_ending() {
                    self.diagnose(ended.log_bytes);
                }
            }
        }
    }

    /// Warns if the submitting shell had variables that the pool no longer has.
    fn warn_of_lost_variables(&mut self) {
        if let Some(shell) = &self.task.shell
            && let Some(names) = shell.get(muster_proto::wire::LOST_VARIABLES)
        {
            self.receipt.warnings.push(format!("it ran without {names}: secrets are not stored, and the pool was restarted from a shell without them"));
        }
    }

    /// Masks the secrets in the receipt's messages.
    fn mask_receipt(&mut self) {
        let receipt = &mut self.receipt;
        let messages = receipt
            .warnings
            .iter_mut()
            .chain(&mut receipt.uncollected)
            .chain(&mut receipt.error);
        for message in messages {
            *message = self.task.secrets.mask(message);
        }
    }

    fn into_finished(self) -> FinishedAttempt {
        let LeaseRenewal {
            rungs,
            review,
            progress,
            ..
        } = self.task.control.hold();
        let mut report = Report::new(self.grant.token, self.receipt);
        report.rungs = rungs;
        report.review = review;
        report.is_salvage = self.is_salvage;
        // A salvaged attempt is only as far on as its checkpoint, whose step is not known.
        if !self.is_salvage {
            report.step = progress.and_then(|progress| progress.step);
        }
        FinishedAttempt {
            report,
            blobs: self.blobs,
            is_saved: false,
            is_recovered: false,
            stopwatch: Some(self.stopwatch),
        }
    }

    /// Sets the receipt's outcome and its error from `error`.
    fn fail(&mut self, error: &AttemptError) {
        self.receipt.error = (!matches!(error, AttemptError::Stopped)).then(|| error.to_string());
        self.receipt.outcome = match (error, self.task.control.stopped()) {
            (AttemptError::Stopped, Some(Stop::HandBack) | None) => Outcome::HandedBack,
            (AttemptError::Stopped, _) => Outcome::Stopped,
            (AttemptError::Machine(_), _) => Outcome::Fault,
            (AttemptError::Unit(_) | AttemptError::Refused(_), _) => Outcome::Failed,
        };
    }
}
