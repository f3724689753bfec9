//! Runs a command with the threads that send its log, its metrics, its checkpoints and its requests
//! for a review while it runs. A command that ends at once starts none of them.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use super::checkpoint::CheckpointSaver;
use super::live_output::OutputSender;
use super::review::ReviewWatcher;
use super::{Attempt, AttemptError, gpu_record};
use crate::keeper::{Ended, Run};
use crate::slot::Slot;

impl Attempt<'_> {
    /// Runs a command until none of its processes is left, and its helper threads have ended. The
    /// plan's `setup` only has its log sent.
    pub(super) fn run_live(
        &self,
        slot: &mut Slot,
        run: Run,
        is_setup: bool,
    ) -> Result<Ended, AttemptError> {
        let events = &slot.events.clone();
        let is_over = &AtomicBool::new(false);
        let worker = &*self.worker;
        let task = self.task;
        let output = OutputSender::new(worker, task, &run, is_setup);
        let reviews = ReviewWatcher {
            worker,
            task,
            slot: &self.folder,
            count: &self.reviews,
            events,
            is_over,
        };
        if !is_setup {
            worker
                .call_targets
                .add(task.grant.token, self.channels_folder());
        }
        thread::scope(|scope| {
            let mut helpers = Vec::new();
            let mut saver = None;
            let ended = slot.run(run, &task.control, || {
                helpers.push(scope.spawn(move || output.run(is_over)));
                if is_setup {
                    return;
                }
                helpers.push(scope.spawn(move || reviews.run()));
                if !self.grant.gpus.is_empty() {
                    helpers.push(scope.spawn(|| {
                        gpu_record::keep_saving(
                            &worker.gpus,
                            task.grant.token,
                            &self.folder,
                            is_over,
                        );
                    }));
                }
                if let Some(every_ms) = self.grant.spec.checkpoint_every_ms {
                    let every = Duration::from_millis(every_ms);
                    let checkpoints =
                        CheckpointSaver::new(worker, task, &self.checkpoint, &self.shared);
                    let started_ms = self.receipt.started.as_millisecond();
                    let is_taken_over = self.master_port.is_none();
                    saver = Some(scope.spawn(move || match task.grant.node {
                        Some(_) => checkpoints.run_in_rounds(
                            every,
                            events,
                            is_over,
                            started_ms,
                            is_taken_over,
                        ),
                        None => checkpoints.run(every, events, is_over),
                    }));
                }
            });
            worker.call_targets.remove(task.grant.token);
            is_over.store(true, Ordering::Relaxed);
            for helper in &helpers {
                helper.thread().unpark();
            }
            let mut warning = None;
            if let Some(saver) = saver {
                saver.thread().unpark();
                warning = saver.join().ok().flatten();
            }
            let mut ended = ended?;
            if let Some(warning) = warning {
                ended.warnings.push(warning);
            }
            Ok(ended)
        })
    }
}
