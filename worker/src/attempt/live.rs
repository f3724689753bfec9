//! Runs a command with the threads that send its log, its metrics, its checkpoints and its requests
//! for a review while it runs.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use muster_proto::wire::Request;
use muster_proto::{limits, log, series};

use super::checkpoint::Saver;
use super::review::ReviewWatcher;
use super::{Attempt, AttemptError};
use crate::Worker;
use crate::keeper::{Ended, Run};
use crate::slot::{Slot, Task};

/// One part of a log is sent this often at most. A faster writer's live log skips ahead.
const LOG_EVERY: Duration = Duration::from_millis(250);

/// This much of the end of a series shows how far the attempt has come.
const SERIES_TAIL_BYTES: u64 = 2 << 10;

impl Attempt<'_> {
    pub(super) fn run_live(
        &self,
        slot: &mut Slot,
        run: Run,
        is_setup: bool,
    ) -> Result<Ended, AttemptError> {
        let log = run.log.clone();
        let series = run.metrics.as_ref().map(|settings| settings.series.clone());
        let events = &slot.events.clone();
        let is_over = &AtomicBool::new(false);
        let worker = &*self.worker;
        let task = self.task;
        let every = self
            .grant
            .spec
            .checkpoint_every_ms
            .filter(|_| !is_setup)
            .map(Duration::from_millis);
        thread::scope(|scope| {
            let mut helpers = Vec::new();
            let mut saver = None;
            let ended = slot.run(run, &task.control, || {
                helpers.push(scope.spawn(|| {
                    send_output(worker, task, (&log, is_setup), series.as_deref(), is_over)
                }));
                if !is_setup {
                    let watcher = ReviewWatcher {
                        worker,
                        task,
                        slot: &self.folder,
                        count: &self.reviews,
                        events,
                        is_over,
                    };
                    helpers.push(scope.spawn(move || _ = watcher.run()));
                }
                if let Some(every) = every {
                    let checkpoints = Saver::new(worker, task, &self.checkpoint);
                    saver = Some(scope.spawn(move || checkpoints.run(every, events, is_over)));
                }
            });
            is_over.store(true, Ordering::Relaxed);
            helpers.iter().for_each(|helper| helper.thread().unpark());
            saver.iter().for_each(|saver| saver.thread().unpark());
            let mut ended = ended?;
            ended
                .warnings
                .extend(saver.and_then(|saver| saver.join().ok().flatten()));
            Ok(ended)
        })
    }
}

/// Sends new parts of the log and of the metric series to the coordinator until `is_over`. A part
/// that is lost is sent again later. The receipt brings the whole of both in any case.
fn send_output(
    worker: &Worker,
    task: &Task,
    (log, setup): (&Path, bool),
    series: Option<&Path>,
    is_over: &AtomicBool,
) {
    let send = |request: Request, bytes: &[u8]| {
        !bytes.is_empty()
            && worker
                .runtime
                .block_on(
                    worker
                        .link
                        .ask::<()>(&request, bytes, Duration::from_secs(5)),
                )
                .is_ok()
    };
    let token = task.grant.token;
    let mut log_seen = 0;
    let mut log_sent = 0;
    let mut series_sent = 0;
    while !is_over.load(Ordering::Relaxed) {
        if let Ok((offset, bytes)) = log::read(log, log_sent, limits::PART_BYTES) {
            let end = offset + bytes.len() as u64;
            if std::mem::replace(&mut log_seen, end) != end {
                task.control.note_output();
            }
            if send(
                Request::Log {
                    token,
                    setup,
                    offset,
                },
                &bytes,
            ) {
                log_sent = end;
            }
        }
        if let Some(Ok(bytes)) = series.map(|path| part_of(path, series_sent))
            && send(
                Request::Series {
                    token,
                    offset: series_sent,
                },
                &bytes,
            )
        {
            series_sent += bytes.len() as u64;
        }
        if let Some(step) = series.and_then(newest_step) {
            task.control.note_step(step);
        }
        thread::park_timeout(LOG_EVERY);
    }
}

/// The highest step among the last points of a series.
fn newest_step(path: &Path) -> Option<u64> {
    let tail = part_of(
        path,
        path.metadata()
            .ok()?
            .len()
            .saturating_sub(SERIES_TAIL_BYTES),
    )
    .ok()?;
    series::read(&tail[..])
        .ok()?
        .values()
        .flatten()
        .map(|sample| sample.step)
        .max()
}

fn part_of(path: &Path, offset: u64) -> io::Result<Vec<u8>> {
    let mut file = File::open(path)?;
    let mut bytes = Vec::new();
    file.seek(SeekFrom::Start(offset))?;
    file.take(limits::PART_BYTES as u64)
        .read_to_end(&mut bytes)?;
    Ok(bytes)
}
