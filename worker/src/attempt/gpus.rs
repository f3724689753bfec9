//! An attempt's GPUs: how its command is told of them, and what a failure says about them.

use muster_proto::plan::GpuIds;
use muster_proto::receipt::{GpuUse, Outcome};

use super::{Attempt, Trouble};
use crate::keeper::{Ended, Run};
use crate::slot::Slot;

/// How PyTorch, JAX, TensorFlow, CuPy and CUDA's own libraries say it.
const OUT_OF_VRAM: &[&str] = &[
    "CUDA out of memory",
    "CUDA error: out of memory",
    "CUDA_ERROR_OUT_OF_MEMORY",
    "cudaErrorMemoryAllocation",
    "OutOfMemoryError",
    "RESOURCE_EXHAUSTED",
    "ResourceExhaustedError",
    "_STATUS_ALLOC_FAILED",
];

impl Attempt<'_> {
    /// Sets the variables that name the attempt's GPUs, and its port for a distributed training.
    pub(super) fn describe_gpus(&self, run: &mut Run, port: u16) {
        let grant = self.grant;
        run.set("MUSTER_PORT", port);
        let mut ids = grant.gpus.clone();
        if grant.spec.gpu_ids == GpuIds::Index {
            ids.iter_mut().for_each(|id| *id = self.worker.gpus.found.index(id));
            run.set("CUDA_DEVICE_ORDER", "PCI_BUS_ID");
        }
        run.set("CUDA_VISIBLE_DEVICES", ids.join(","));
        run.set("MUSTER_GPU_COUNT", ids.len());
        if let Some(share) = grant.vram_mib {
            run.set("MUSTER_VRAM_MIB", share);
        }
    }

    /// Runs the command while its GPUs are measured.
    pub(super) fn run_on_gpus(&mut self, slot: &mut Slot, run: Run) -> Result<Ended, Trouble> {
        self.worker.gpus.begin(self.grant, slot.keeper()?.pid());
        let ended = self.run_live(slot, run, false);
        let (gpus, lost_gpu): (Vec<GpuUse>, _) = self.worker.gpus.end(self.grant);
        self.receipt.gpus = gpus;
        let mut ended = ended?;
        ended.fault = ended.fault.or(lost_gpu.filter(|_| ended.exit_code != Some(0)));
        Ok(ended)
    }

    /// Tells, for a command that failed, whether the unit is to blame.
    pub(super) fn diagnose(&mut self, log_bytes: u64) {
        let tail = self.log_tail(log_bytes);
        let says = |words: &&str| memchr::memmem::find(&tail, words.as_bytes()).is_some();
        if self.disk_is_full() {
            self.fail(&Trouble::Machine("the worker's disk is full".to_owned()));
        } else if !self.grant.gpus.is_empty() && OUT_OF_VRAM.iter().any(says) {
            self.receipt.outcome = Outcome::OutOfVram;
        } else {
            self.receipt.outcome = Outcome::Failed;
        }
    }
}
