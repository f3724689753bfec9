//! The receipt: a worker's record of one attempt, which goes into the ledger.

mod inputs;
mod metric;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub use inputs::{Input, fingerprint};
pub use metric::{Metric, Metrics, Point};

use crate::formats::channel::Exec;
use crate::formats::files::Artifacts;
use crate::formats::image::Image;
use crate::formats::is_default;
use crate::formats::nodes::NodeReceipt;
use crate::formats::plan::Params;
use crate::util::{exit, text};
use crate::{Hash, JobId, Timestamp, WorkerName};

/// How an attempt ended, as its worker saw it. What follows from that is the engine's decision.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// The command exited with 0, and its files were collected.
    Succeeded,
    /// The command failed, or something that the unit needed before or after it did.
    Failed,
    /// The command ran past the unit's `timeout`.
    TimedOut,
    /// It failed, and its log says that the GPU's memory ran out.
    OutOfVram,
    /// The coordinator asked for it to be stopped.
    Stopped,
    /// Its worker was stopped or drained.
    HandedBack,
    /// A role says that it cannot go on without a person.
    Escalated,
    /// The machine failed it: a full disk, a lost GPU.
    Fault,
}

/// How an attempt used one of its GPUs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GpuUse {
    /// The GPU's UUID.
    pub uuid: String,
    /// The name of its model.
    pub model: String,
    /// The version of its driver, if that is known.
    pub driver: Option<String>,
    /// The most memory that the attempt was seen to use on it, if that was measured.
    pub peak_vram_mib: Option<u64>,
    /// The card's mean load in percent while the attempt ran, whoever caused it.
    pub utilisation: Option<f64>,
    /// The card's energy, split evenly among the attempts that were on it at each moment.
    pub energy_joules: Option<f64>,
    /// Whether another attempt was on the card at any time.
    pub shared: bool,
}

/// A sign that an attempt failed because of its GPU.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GpuError {
    /// A few words, which are the same each time that the same error occurs.
    pub message: String,
    /// Where the error was seen.
    pub source: GpuErrorSource,
}

/// Where a [`GpuError`] was seen, which says how far the card is to blame.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum GpuErrorSource {
    /// The driver itself says that the card cannot be used.
    Driver,
    /// The log names a fault of the hardware, such as an uncorrectable ECC error.
    HardwareMessage,
    /// The log has a CUDA error that either a bad card or a bug in the program can cause.
    CudaMessage,
}

/// The stored log of an attempt: standard output and standard error together, in the order in which
/// they were read.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Log {
    /// The hash of the stored log.
    pub sha256: Hash,
    /// The length of the stored log in bytes.
    pub size: u64,
    /// The part that was left out, if the output was too long to keep whole.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cut: Option<Cut>,
}

/// The middle of a long log, for which the stored log holds a one-line mark.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cut {
    /// The offset in the output at which the missing part begins.
    pub at: u64,
    /// How many bytes are missing.
    pub bytes: u64,
}

/// The time that an attempt took on its worker besides its command.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Phases {
    /// The time from the request that was granted the attempt until a slot took it.
    #[serde(skip_serializing_if = "is_default")]
    pub claim_ms: u64,
    /// The time to fetch and lay out its files.
    #[serde(skip_serializing_if = "is_default")]
    pub fetch_ms: u64,
    /// The time to prepare its environment.
    #[serde(skip_serializing_if = "is_default")]
    pub setup_ms: u64,
    /// The time to hash and upload its files.
    #[serde(skip_serializing_if = "is_default")]
    pub upload_ms: u64,
}

/// The git commit at which a snapshot was taken, as its submitter saw it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Revision {
    /// The commit's id.
    pub commit: String,
    /// Whether the folder had changed or untracked files, so that the snapshot differs from the
    /// commit.
    pub dirty: bool,
}

/// What a unit without `outputs` created or changed in its working folder.
///
/// These files are for people. They are not inputs of other units, and `reuse` and `reproduce` ignore them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeptFiles {
    /// The files that were kept.
    pub files: Artifacts,
    /// The largest few of its top-level files and folders, for messages.
    pub largest: Vec<String>,
}

/// The record of one attempt: its command, its code, its ending, its metrics and its files.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Receipt {
    /// The unit's job.
    pub job: JobId,
    /// The unit's name.
    pub unit: String,
    /// The attempt's number, from 1.
    pub attempt: u32,
    /// The worker that made the attempt.
    pub worker: WorkerName,
    /// The name of that worker's host.
    pub host: String,
    /// The command as it was executed. A shell command reads the parameters from its environment.
    pub command: Vec<String>,
    /// The parameters of the unit's cell.
    #[serde(default, skip_serializing_if = "is_default")]
    pub params: Params,
    /// The tree of the code that ran. It is absent if the unit has no code.
    pub snapshot: Option<Hash>,
    /// The git commit at which the snapshot was taken. The coordinator fills this in.
    #[serde(default, skip_serializing_if = "is_default")]
    pub git: Option<Revision>,
    /// The container image in which it ran, if it had one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub image: Option<Image>,
    /// The hash of the stored list of its [`Input`]s, if it had any.
    #[serde(default, skip_serializing_if = "is_default")]
    pub inputs: Option<Hash>,
    /// The checkpoint that it was handed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub resumed_from: Option<Hash>,
    /// For each stored data set, the hash of its content. For one that the worker declares, a hash of the
    /// names and sizes of its files.
    #[serde(default, skip_serializing_if = "is_default")]
    pub data: BTreeMap<String, Hash>,
    /// The hash by which `reuse` finds this receipt. See [`fingerprint`].
    #[serde(default, skip_serializing_if = "is_default")]
    pub fingerprint: Option<Hash>,
    /// How the attempt ended.
    pub outcome: Outcome,
    /// The command's exit code. It is absent if a signal killed the command, or it never started.
    pub exit_code: Option<i32>,
    /// The number of the signal that killed the command, if one did.
    #[serde(default, skip_serializing_if = "is_default")]
    pub signal: Option<i32>,
    /// What went wrong, where the exit code does not say.
    #[serde(default, skip_serializing_if = "is_default")]
    pub error: Option<String>,
    /// When the command started, by the worker's clock. The durations come from a clock that cannot
    /// jump.
    pub started: Timestamp,
    /// How long the command ran.
    pub duration_ms: u64,
    /// The time that the attempt took besides its command.
    #[serde(default, skip_serializing_if = "is_default")]
    pub phases: Phases,
    /// The CPU time that its processes used.
    pub cpu_ms: u64,
    /// The peak memory of its largest process.
    pub peak_memory_kib: u64,
    /// How it used each of its GPUs.
    #[serde(default, skip_serializing_if = "is_default")]
    pub gpus: Vec<GpuUse>,
    /// A sign that it failed because of a GPU, if there was one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub gpu_error: Option<GpuError>,
    /// The value that stands for each metric: the last, unless the unit's `summary` says otherwise.
    #[serde(default)]
    pub metrics: Metrics,
    /// Those of `metrics` that came from a tracker or a framework, and not from a line of output.
    #[serde(default, skip_serializing_if = "is_default")]
    pub captured: Vec<String>,
    /// The hash of the stored series, which has every reported value as a line of [`Point`].
    #[serde(default, skip_serializing_if = "is_default")]
    pub series: Option<Hash>,
    /// What the command printed. It is absent if nothing was printed.
    pub log: Option<Log>,
    /// What the plan's `setup` printed, if it ran for this attempt and printed anything.
    #[serde(default, skip_serializing_if = "is_default")]
    pub setup_log: Option<Log>,
    /// The artifacts, which the units that need this one receive.
    #[serde(default)]
    pub files: Artifacts,
    /// What was kept of its working folder although no field names it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub kept: KeptFiles,
    /// The checkpoint that it left for the next attempt.
    #[serde(default, skip_serializing_if = "is_default")]
    pub checkpoint: Option<Hash>,
    /// Whether it saved nothing in the checkpoint that it was handed. The hash may differ all the same, since a
    /// checkpoint also holds the metrics so far.
    #[serde(default, skip_serializing_if = "is_default")]
    pub checkpoint_unchanged: bool,
    /// For one node of an attempt: how long its command had run when it last wrote to its checkpoint, if it did.
    #[serde(default, skip_serializing_if = "is_default")]
    pub saved_after_ms: Option<u64>,
    /// Each node of a multi-node attempt, in order. `worker`, `log` and the ending are then those of the node
    /// that decided the outcome, which is node 0 after a success.
    #[serde(default, skip_serializing_if = "is_default")]
    pub nodes: Vec<NodeReceipt>,
    /// Some of the files that it made and that nothing collected.
    #[serde(default, skip_serializing_if = "is_default")]
    pub uncollected: Vec<String>,
    /// The commands that `muster exec` ran in it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub execs: Vec<Exec>,
    /// Problems that the worker noticed and that did not fail the attempt.
    #[serde(default, skip_serializing_if = "is_default")]
    pub warnings: Vec<String>,
}

impl Receipt {
    /// Whether the attempt left another checkpoint than the one that it was handed.
    pub fn has_saved_progress(&self) -> bool {
        self.checkpoint.is_some()
            && self.checkpoint != self.resumed_from
            && !self.checkpoint_unchanged
    }

    /// The receipt of an attempt that has not run yet.
    pub fn blank(
        job: JobId,
        unit: String,
        attempt: u32,
        worker: WorkerName,
        started: Timestamp,
    ) -> Self {
        Receipt {
            job,
            unit,
            attempt,
            worker,
            host: String::new(),
            command: Vec::new(),
            params: Params::new(),
            snapshot: None,
            git: None,
            image: None,
            inputs: None,
            resumed_from: None,
            data: BTreeMap::new(),
            fingerprint: None,
            outcome: Outcome::Fault,
            exit_code: None,
            signal: None,
            error: None,
            started,
            duration_ms: 0,
            phases: Phases::default(),
            cpu_ms: 0,
            peak_memory_kib: 0,
            gpus: Vec::new(),
            gpu_error: None,
            metrics: Metrics::new(),
            captured: Vec::new(),
            series: None,
            log: None,
            setup_log: None,
            files: Artifacts::default(),
            kept: KeptFiles::default(),
            checkpoint: None,
            checkpoint_unchanged: false,
            saved_after_ms: None,
            nodes: Vec::new(),
            uncollected: Vec::new(),
            execs: Vec::new(),
            warnings: Vec::new(),
        }
    }

    /// How the attempt ended, in a few words.
    pub fn ending(&self) -> String {
        let ending = self.ending_without_image();
        match &self.image {
            Some(image) if self.outcome == Outcome::Failed => {
                format!("{ending} (in the image `{}`)", image.name)
            }
            _ => ending,
        }
    }

    /// The same, for a sentence that becomes the receipt's `error`.
    pub fn ending_without_image(&self) -> String {
        if let Some(error) = &self.error {
            return error.clone();
        }
        match (self.outcome, self.exit_code, self.signal) {
            (Outcome::TimedOut, ..) => {
                format!("timed out after {}", text::duration(self.duration_ms))
            }
            (Outcome::OutOfVram, ..) => "ran out of GPU memory".to_owned(),
            (Outcome::Stopped, ..) => "stopped".to_owned(),
            (Outcome::HandedBack, ..) => format!("handed back by {}", self.worker),
            (_, Some(code), _) => exit::describe_code(code),
            (_, _, Some(signal)) => exit::describe_signal(signal),
            (_, None, None) => "did not start".to_owned(),
        }
    }

    /// Whether its command started.
    pub fn has_run(&self) -> bool {
        self.exit_code.is_some() || self.signal.is_some()
    }

    /// Its two lists of files: the artifacts, and what was kept of the working folder.
    pub fn file_lists(&self) -> [&Artifacts; 2] {
        [&self.files, &self.kept.files]
    }

    /// The hashes of its logs, its series and its list of inputs: the blobs that it names other
    /// than trees and their files.
    pub fn records(&self) -> impl Iterator<Item = Hash> {
        let of_nodes = self.nodes.iter().flat_map(|it| [&it.log, &it.setup_log]);
        let logs = [&self.log, &self.setup_log].into_iter().chain(of_nodes);
        let mut hashes = Vec::from_iter(logs.flatten().map(|log| log.sha256));
        hashes.extend(self.series.into_iter().chain(self.inputs));
        hashes.into_iter()
    }
}
