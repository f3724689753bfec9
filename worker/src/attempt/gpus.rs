//! Tells an attempt's command which GPUs it has, and runs it while they are measured. After a failure, it searches
//! the log for GPU errors and for a full disk.

use muster_proto::plan::GpuIds;
use muster_proto::receipt::{GpuError, GpuErrorSource, Outcome};

use super::{Attempt, AttemptError, gpu_record};
use crate::gpu::MeasurementsByCard;
use crate::gpu::symptoms::{self, Symptom};
use crate::keeper::{Ended, Run, StopCause};
use crate::slot::Slot;

/// Where `torch.distributed` and torchrun look for their port. Without them every training takes 29500.
const PORT_VARIABLES: [&str; 2] = ["MASTER_PORT", "PET_MASTER_PORT"];

impl Attempt<'_> {
    /// Sets the variables that name the attempt's GPUs, and its port for a distributed training.
    pub(super) fn describe_gpus(&self, run: &mut Run, port: u16) {
        let grant = self.grant;
        run.set("MUSTER_PORT", port);
        for name in PORT_VARIABLES {
            // A port that is merely inherited would be the same for every unit, so only the plan's is kept.
            if !grant.spec.env.contains_key(name) {
                run.set(name, port);
            }
        }
        let mut ids = grant.gpus.clone();
        if grant.spec.gpu_ids == GpuIds::Index {
            for id in &mut ids {
                if let Some(index) = self.worker.gpus.index(id) {
                    *id = index.to_string();
                }
            }
            run.set("CUDA_DEVICE_ORDER", "PCI_BUS_ID");
        }
        run.set("CUDA_VISIBLE_DEVICES", ids.join(","));
        run.set("MUSTER_GPU_COUNT", ids.len());
        if let Some(share) = grant.vram_mib {
            run.set("MUSTER_VRAM_MIB", share);
        }
    }

    /// Runs the command while its GPUs are measured. `earlier` is what the last worker has measured
    /// of it.
    pub(super) fn run_on_gpus(
        &mut self,
        slot: &mut Slot,
        run: Run,
        earlier: MeasurementsByCard,
    ) -> Result<Ended, AttemptError> {
        self.worker
            .gpus
            .begin(self.grant, slot.keeper()?.pid(), earlier);
        let ended = self.run_live(slot, run, false);
        // An attempt that was told to stop needs no verdict on its cards, and must not wait for one.
        let was_told_to_stop = |ended: &Ended| matches!(ended.stopped, Some(StopCause::Ordered));
        let has_failed = ended
            .as_ref()
            .is_ok_and(|ended| ended.exit_code != Some(0) && !was_told_to_stop(ended));
        let summary = self.worker.gpus.end(self.grant, has_failed);
        self.receipt.gpus = self.worker.gpus.for_receipt(self.grant, &summary.measured);
        let mut ended = ended?;
        if ended.is_recorded {
            // The worker may be restarted while it collects the files.
            gpu_record::save(&self.folder, &summary.measured);
        }
        if let Some(message) = summary.problem
            && has_failed
            && ended.fault.is_none()
        {
            ended.fault = Some(message.clone());
            self.receipt.gpu_error = Some(GpuError {
                message,
                source: GpuErrorSource::Driver,
            });
        }
        Ok(ended)
    }

    /// Sets the outcome of a failed command, looking for a full disk and for GPU errors in its log.
    pub(super) fn diagnose(&mut self, log_bytes: u64) {
        if self.disk_is_full() {
            return self.fail(&AttemptError::Machine(
                "the worker's disk is full".to_owned(),
            ));
        }
        self.receipt.outcome = Outcome::Failed;
        let grant = self.grant;
        if grant.gpus.is_empty() {
            return;
        }
        let was_sharing = self.receipt.gpus.iter().any(|gpu| gpu.shared);
        match symptoms::find(&self.log_tail(log_bytes), &grant.gpus, was_sharing) {
            Some(Symptom::OutOfMemory) => self.receipt.outcome = Outcome::OutOfVram,
            Some(Symptom::Error(error)) => self.receipt.gpu_error = Some(error),
            Some(Symptom::WantsIndexes) if grant.spec.gpu_ids != GpuIds::Index => {
                self.receipt.error = Some(format!(
                    "{}: the program cannot read the UUIDs in CUDA_VISIBLE_DEVICES; give it indexes with \
                     `gpu_ids: index`, or with `muster retry {} --set gpu_ids=index`",
                    self.receipt.ending_without_image(),
                    grant.job
                ));
            }
            Some(Symptom::WantsIndexes) | None => {}
        }
    }
}
