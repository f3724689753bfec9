//! Runs one attempt: prepares its folders, runs its command, collects its files, and uploads them.

mod checkpoint;
mod collect;
mod data;
mod environment;
mod gpus;
mod inherit;
mod installed_project;
mod kept;
mod listing;
mod live;
mod metrics;
mod python;
mod review;
mod role;
pub mod secrets;
mod setup;
pub mod stopwatch;
mod temporary;
mod wandb;
mod working_copy;
mod workspace;

use std::fmt;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;

use muster_proto::files::Tree;
use muster_proto::receipt::{Outcome, Receipt};
use muster_proto::wire::{Grant, Hold, Report, Stop};
use muster_proto::{Code, Refusal, Timestamp, text};

pub use data::DataSets;
pub use inherit::{Inherited, has_unfinished_attempt};
pub use listing::is_cache_or_environment;
pub use metrics::{add_captured, read_metrics};
pub use python::install_python_modules;
pub use setup::{Setups, remove_old_environments};
pub use temporary::{LINK as TEMPORARY_LINK, remove_temporary_folder};
pub use working_copy::WorkingCopy;
pub use workspace::{WORK, clear};

use crate::Worker;
use crate::keeper::metrics::EarlierSeries;
use crate::keeper::{Ended, Run, StopCause, handover};
use crate::slot::{Slot, Task};
use crate::storage::outbox::{BlobBatch, Finished};
use crate::storage::pins::Pin;
use stopwatch::Stopwatch;

/// The duration from which an attempt's receipt is saved to disk even if it has no files. Running a
/// shorter attempt again costs less than saving each such receipt.
const WORTH_SAVING_MS: u64 = 100;

/// The reason why an attempt cannot go on.
#[derive(Debug)]
pub enum AttemptError {
    /// The attempt was told to stop, or its lease is lost.
    Stopped,
    /// The unit is at fault. This uses up a retry.
    Unit(String),
    /// The worker's machine is at fault. This uses up no retry.
    Machine(String),
    /// The coordinator refused a request.
    Refused(Refusal),
}

impl From<io::Error> for AttemptError {
    fn from(error: io::Error) -> Self {
        AttemptError::Machine(format!("the worker's disk failed: {error}"))
    }
}

impl From<Refusal> for AttemptError {
    fn from(refusal: Refusal) -> Self {
        if refusal.code == Code::ClaimLost {
            AttemptError::Stopped
        } else {
            AttemptError::Refused(refusal)
        }
    }
}

impl fmt::Display for AttemptError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            AttemptError::Stopped => f.write_str("stopped"),
            AttemptError::Unit(why) | AttemptError::Machine(why) => f.write_str(why),
            AttemptError::Refused(refusal) => refusal.fmt(f),
        }
    }
}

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
    receipt: Receipt,
    blobs: BlobBatch,
    stopwatch: Stopwatch,
    /// The number of the attempt's last request for a review.
    reviews: AtomicU32,
    /// Keeps `gc` from removing the environment in which it runs.
    environment_pin: Option<Pin>,
    /// See [`Report::is_salvage`].
    is_salvage: bool,
}

/// Makes the attempt, or finishes one that is `inherited`, and uploads its files.
pub fn make(slot: &mut Slot, task: &Task, inherited: Option<Inherited>) -> Finished {
    let worker = slot.worker.clone();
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
    let blobs = BlobBatch::for_receipt(&worker, grant.token);
    let folder = slot.folder.clone();
    let mut stopwatch = Stopwatch::new(&worker.config, grant, task.claimed);
    receipt.phases.claim_ms = stopwatch.lap("claim");
    let snapshot = Tree::default();
    let mut attempt = Attempt {
        worker: worker.clone(),
        task,
        grant,
        folder,
        snapshot,
        checkpoint: Default::default(),
        restored: Tree::default(),
        earlier_series: None,
        receipt,
        blobs,
        stopwatch,
        reviews: AtomicU32::new(0),
        environment_pin: None,
        is_salvage: false,
    };
    let made = match inherited {
        Some(inherited) => attempt.finish_inherited(slot, inherited),
        None => attempt.go(slot),
    };
    if let Err(error) = made {
        attempt.fail(&error);
    }
    // The keeper has done this, unless it was lost or the command never started.
    remove_temporary_folder(&slot.folder.join(TEMPORARY_LINK));
    let Attempt {
        mut receipt,
        blobs,
        mut stopwatch,
        is_salvage,
        ..
    } = attempt;
    if let Some(names) = task
        .shell
        .as_ref()
        .and_then(|shell| shell.get(muster_proto::wire::LOST_VARIABLES))
    {
        receipt.warnings.push(format!("it ran without {names}: secrets are not stored, and the pool was restarted from a shell without them"));
    }
    for text in receipt
        .warnings
        .iter_mut()
        .chain(&mut receipt.uncollected)
        .chain(&mut receipt.error)
    {
        *text = task.secrets.mask(text);
    }
    let is_worth_saving = receipt.duration_ms >= WORTH_SAVING_MS || blobs.has_files();
    let Hold {
        rungs,
        review,
        progress,
        ..
    } = task.control.hold();
    let step = progress
        .and_then(|progress| progress.step)
        .filter(|_| !is_salvage);
    let report = Report {
        rungs,
        review,
        step,
        is_salvage,
        ..Report::new(grant.token, receipt)
    };
    let mut finished = Finished {
        report,
        blobs,
        is_saved: false,
        is_recovered: false,
        stopwatch: None,
    };
    if is_worth_saving && let Err(error) = finished.save() {
        tracing::warn!("a receipt is kept in memory only: {error}");
    }
    if finished.is_saved {
        handover::withdraw(&slot.folder.join(workspace::SCRATCH));
    }
    task.control.end_work(&finished.report, finished.is_saved);
    finished.upload(&worker, &task.control);
    finished.report.receipt.phases.upload_ms = stopwatch.lap("upload");
    Finished {
        stopwatch: Some(stopwatch),
        ..finished
    }
}

fn now() -> Timestamp {
    Timestamp::from_millisecond(Timestamp::now().as_millisecond()).unwrap_or_default()
}

impl Attempt<'_> {
    fn go(&mut self, slot: &mut Slot) -> Result<(), AttemptError> {
        if let Some(name) = self.task.secrets.lacking.first() {
            return Err(AttemptError::Unit(format!(
                "the secret {name} has no value: export it, and run `muster retry`"
            )));
        }
        let prepared = self.prepare(&mut slot.copy);
        self.receipt.phases.fetch_ms = self.stopwatch.lap("fetch");
        let env_folder = prepared.and_then(|()| self.set_up(slot));
        self.receipt.phases.setup_ms = self.stopwatch.lap("setup");
        let run = self.command(env_folder?.as_deref(), slot.port()?)?;
        while !self.grant.spec.locks.is_empty()
            && !self.task.control.is_renewed()
            && self.task.control.stopped().is_none()
        {
            std::thread::sleep(std::time::Duration::from_millis(5));
        }
        self.receipt.started = now();
        let run = Run {
            handover: self.handover(),
            ..run
        };
        self.task
            .control
            .begin_command(self.grant.job, std::time::Duration::ZERO);
        let ended = self.run_on_gpus(slot, run);
        self.stopwatch.lap("execute");
        self.conclude(slot, ended?)
    }

    /// Fills in the receipt of a command that has ended, and collects its files.
    fn conclude(&mut self, slot: &Slot, mut ended: Ended) -> Result<(), AttemptError> {
        self.receipt.exit_code = ended.exit_code;
        self.receipt.signal = ended.signal;
        self.judge(&ended);
        self.task.control.end_command(
            self.receipt.outcome == Outcome::Succeeded,
            ended.is_recorded,
        );
        self.receipt.duration_ms = ended.duration_ms;
        self.receipt.cpu_ms = ended.cpu_ms;
        self.receipt.peak_memory_kib = ended.peak_memory_kib;
        self.receipt.metrics = std::mem::take(&mut ended.metrics);
        self.receipt.warnings.append(&mut ended.warnings);
        if self.task.control.is_lost() {
            return Err(AttemptError::Stopped);
        }
        self.take_last_review();
        let collected = self.collect(&mut ended, &slot.copy);
        self.trim_role_receipt();
        collected
    }

    /// Sets the receipt's outcome from the way in which the command ended. A command that was told
    /// to stop has not finished, even if it exits with 0.
    fn judge(&mut self, ended: &Ended) {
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
            (Some(StopCause::Lapsed), ..) => {
                let why = "stopped, because it holds locks and its lease could not be renewed";
                self.receipt.outcome = Outcome::HandedBack;
                self.receipt.error = Some(why.to_owned());
            }
            (Some(StopCause::Timeout), ..) => self.receipt.outcome = Outcome::TimedOut,
            (Some(StopCause::Memory), ..) => self.fail(&AttemptError::Unit(memory())),
            (_, Some(fault), _) => self.fail(&AttemptError::Machine(fault.clone())),
            (_, _, Some(why)) => self.fail(&AttemptError::Unit(why.clone())),
            _ if ended.exit_code == Some(0) => self.receipt.outcome = Outcome::Succeeded,
            _ if self.take_role_ending() => {}
            _ => self.diagnose(ended.log_bytes),
        }
    }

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
