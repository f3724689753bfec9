//! What a pool is doing at one moment: who has each GPU, and what waits. `muster top` shows it.

use serde::{Deserialize, Serialize};

use super::{GpuLoad, WorkerState};
use crate::formats::machine::Gpu;
use crate::{JobId, Timestamp, WorkerName};

/// The answer to `GET /activity`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Activity {
    /// When it was so, by the coordinator's clock.
    pub at: Timestamp,
    /// How many workers are not lost.
    pub workers: u32,
    /// How many slots those workers have.
    pub slots: u64,
    /// How many of those slots are taken.
    pub slots_used: u64,
    /// Every GPU of every worker. Those of lost workers come last.
    pub cards: Vec<CardActivity>,
    /// The jobs that have running or pending units. Those with units that could start come first.
    pub queue: Vec<QueuedJob>,
    /// How many more such jobs there are.
    pub jobs_left_out: u64,
}

/// One GPU, with the units that hold it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CardActivity {
    /// The worker that has it.
    pub worker: WorkerName,
    /// The state of that worker.
    pub worker_state: WorkerState,
    /// Whether that worker is `lost` because it was told to stop.
    pub worker_stopped: bool,
    /// Its position among that worker's GPUs.
    pub index: u32,
    /// Which GPU it is.
    #[serde(flatten)]
    pub gpu: Gpu,
    /// How much of it is in use.
    #[serde(flatten)]
    pub load: GpuLoad,
    /// The units that hold it, oldest first.
    pub holders: Vec<CardHolder>,
}

/// A running unit, as the holder of one GPU.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CardHolder {
    /// The owner of its job.
    pub owner: String,
    /// Its job.
    pub job: JobId,
    /// Its name.
    pub unit: String,
    /// For how long it has held the GPU.
    pub held_ms: u64,
    /// The share of the GPU's memory that it was granted. It is absent if it was granted the whole GPU.
    pub vram_mib: Option<u64>,
    /// For how long it has not used the GPU. It is absent where that is not measured.
    pub unused_ms: Option<u64>,
}

/// A job that has running or pending units.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct QueuedJob {
    /// The job's id.
    pub job: JobId,
    /// The job's name.
    pub name: String,
    /// The job's owner.
    pub owner: String,
    /// How many of its units run.
    pub running: u32,
    /// How many of its units are pending.
    pub pending: u32,
    /// How many of the pending units wait for no other unit.
    pub ready: u32,
    /// Whether the job is held.
    pub held: bool,
    /// The ready unit with the highest priority, if any is ready.
    pub next: Option<NextUnit>,
}

/// A unit that waits only for its turn.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NextUnit {
    /// The unit's name.
    pub unit: String,
    /// Its priority.
    pub priority: i64,
    /// The resources that it asks for, in words.
    pub asks: String,
    /// For how long it has been ready.
    pub waited_ms: u64,
}
