//! What is different for a worker that runs inside a Slurm job.
//!
//! Its share of the node is in the job's environment variables, since not every cluster confines its jobs.
//! Slurm ends a job by sending TERM to all of its processes, in no fixed order. So a unit may have ended before its
//! keeper hears of it, and must not get a second TERM from the keeper while it saves.

use std::env;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use crate::keeper::Ended;

/// How long Slurm may take to get from one process of a job to the last.
pub(crate) const TERM_SPREADS_WITHIN: Duration = Duration::from_millis(200);
/// A command that succeeds within this time is not made to wait for a TERM that may be on its way.
const QUICK_MS: u64 = 1_000;

/// Whether this process is part of a Slurm job.
pub(crate) fn is_in_job() -> bool {
    env::var_os("SLURM_JOB_ID").is_some()
}

/// Returns one of the job's variables, unless it is 0, which to Slurm means no limit.
fn number(name: &str) -> Option<u64> {
    let number = env::var(name).ok()?.parse().ok()?;
    (is_in_job() && number > 0).then_some(number)
}

/// The CPUs that the job has on this node, or that this task has if `srun` started it.
pub fn cpus() -> Option<u32> {
    let of_task = env::var_os("SLURM_STEP_ID").and_then(|_| number("SLURM_CPUS_PER_TASK"));
    let cpus = of_task.or_else(|| number("SLURM_CPUS_ON_NODE"))?;
    Some(cpus.min(1024) as u32)
}

/// The memory that the job has on this node.
pub fn memory_mib() -> Option<u64> {
    number("SLURM_MEM_PER_NODE")
        .or_else(|| number("SLURM_MEM_PER_GPU")?.checked_mul(number("SLURM_GPUS_ON_NODE")?))
        .or_else(|| number("SLURM_MEM_PER_CPU")?.checked_mul(cpus()?.into()))
}

/// What stands in for `CUDA_VISIBLE_DEVICES`, which Slurm does not set for a job that has no GPU.
pub(crate) fn visible_devices() -> Option<String> {
    let of_job = || env::var("SLURM_STEP_GPUS").or_else(|_| env::var("SLURM_JOB_GPUS"));
    is_in_job().then(|| of_job().unwrap_or_default())
}

/// Whether a command that seemed to end by itself was ended by Slurm. `terminated` is set when the keeper gets TERM.
pub(crate) fn has_stopped(ended: &Ended, terminated: &AtomicBool) -> bool {
    if ended.stopped.is_some() || !is_in_job() {
        return false;
    }
    if ended.exit_code != Some(0) || ended.duration_ms >= QUICK_MS {
        std::thread::sleep(TERM_SPREADS_WITHIN);
    }
    terminated.load(Ordering::Relaxed)
}
