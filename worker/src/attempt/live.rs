//! What is sent while a command runs: its log, and its checkpoints.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use muster_proto::wire::Request;
use muster_proto::{Token, limits, log};

use super::{Attempt, Trouble, checkpoint};
use crate::Worker;
use crate::keeper::{Ended, Run};
use crate::slot::Slot;

/// One part of a log is sent this often at most. A faster writer's live log skips ahead.
const LOG_EVERY: Duration = Duration::from_millis(250);

impl Attempt<'_> {
    pub(super) fn run_live(&self, slot: &mut Slot, run: Run, is_setup: bool) -> Result<Ended, Trouble> {
        let (log, events, is_over) = (run.log.clone(), slot.events.clone(), AtomicBool::new(false));
        let (worker, task, folder) = (&*self.worker, self.task, &self.folder);
        let every = self.grant.spec.checkpoint_every_ms.filter(|_| !is_setup).map(Duration::from_millis);
        thread::scope(|scope| {
            let mut helpers = Vec::new();
            let ended = slot.run(run, &task.control, || {
                helpers.push(scope.spawn(|| send_log(worker, task.grant.token, &log, is_setup, &is_over)));
                let (events, is_over) = (&events, &is_over);
                helpers.extend(every.map(|every| {
                    scope.spawn(move || checkpoint::save_often(worker, task, folder, every, events, is_over))
                }));
            });
            is_over.store(true, Ordering::Relaxed);
            helpers.iter().for_each(|helper| helper.thread().unpark());
            ended
        })
    }
}

/// A part that is lost is sent again later. The receipt brings the whole log in any case.
fn send_log(worker: &Worker, token: Token, folder: &Path, setup: bool, is_over: &AtomicBool) {
    let mut sent = 0;
    while !is_over.load(Ordering::Relaxed) {
        if let Some((offset, bytes)) =
            log::read(folder, sent, limits::PART_BYTES).ok().filter(|(_, bytes)| !bytes.is_empty())
        {
            let request = Request::Log { token, setup, offset };
            if worker
                .runtime
                .block_on(worker.link.ask::<()>(&request, &bytes, Duration::from_secs(5)))
                .is_ok()
            {
                sent = offset + bytes.len() as u64;
            }
        }
        thread::park_timeout(LOG_EVERY);
    }
}
