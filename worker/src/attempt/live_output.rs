//! Sends an attempt's log and its metric series to the coordinator while they grow, for `logs -f` and
//! the dashboard.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use muster_proto::wire::Request;
use muster_proto::{limits, log, series};

use crate::Worker;
use crate::keeper::Run;
use crate::slot::Task;

/// One part of a log is sent this often at most. A faster writer's live log skips ahead.
const SEND_EVERY: Duration = Duration::from_millis(250);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
/// This much of the end of a series shows how far the attempt has come.
const SERIES_TAIL_BYTES: u64 = 2 << 10;

/// Follows the log and the series of one command, and knows how much of each has been sent.
pub struct OutputSender<'a> {
    worker: &'a Worker,
    task: &'a Task,
    log: PathBuf,
    /// Whether the command is the plan's `setup`, whose log is kept apart.
    is_setup: bool,
    series: Option<PathBuf>,
    /// The end of the last part that was read from the log, whether or not it arrived.
    log_read: u64,
    log_sent: u64,
    series_sent: u64,
}

impl<'a> OutputSender<'a> {
    /// Returns a sender for the output of `run`, from its beginning.
    pub fn new(worker: &'a Worker, task: &'a Task, run: &Run, is_setup: bool) -> Self {
        OutputSender {
            worker,
            task,
            log: run.log.clone(),
            is_setup,
            series: run.metrics.as_ref().map(|settings| settings.series.clone()),
            log_read: 0,
            log_sent: 0,
            series_sent: 0,
        }
    }

    /// Sends what is new until `is_over`. A part that is lost is sent again later. The receipt
    /// brings the whole of both files in any case.
    pub fn run(mut self, is_over: &AtomicBool) {
        while !is_over.load(Ordering::Relaxed) {
            self.send_log();
            self.send_series();
            if let Some(step) = self.series.as_deref().and_then(newest_step) {
                self.task.control.note_step(step);
            }
            thread::park_timeout(SEND_EVERY);
        }
    }

    fn send_log(&mut self) {
        let Ok((offset, bytes)) = log::read(&self.log, self.log_sent, limits::PART_BYTES) else {
            return;
        };
        let end = offset + bytes.len() as u64;
        if end != self.log_read {
            self.log_read = end;
            self.task.control.note_output();
        }
        let request = Request::Log {
            token: self.task.grant.token,
            setup: self.is_setup,
            offset,
        };
        if self.send(&request, &bytes) {
            self.log_sent = end;
        }
    }

    fn send_series(&mut self) {
        let Some(path) = &self.series else { return };
        let Ok(bytes) = read_part(path, self.series_sent) else {
            return;
        };
        let request = Request::Series {
            token: self.task.grant.token,
            offset: self.series_sent,
        };
        if self.send(&request, &bytes) {
            self.series_sent += bytes.len() as u64;
        }
    }

    /// Sends `bytes` once, unless there are none. Returns whether they have arrived.
    fn send(&self, request: &Request, bytes: &[u8]) -> bool {
        if bytes.is_empty() {
            return false;
        }
        let answer = self.worker.link.ask::<()>(request, bytes, REQUEST_TIMEOUT);
        self.worker.runtime.block_on(answer).is_ok()
    }
}

/// Returns the highest step among the last points of a series.
fn newest_step(path: &Path) -> Option<u64> {
    let size = path.metadata().ok()?.len();
    let tail = read_part(path, size.saturating_sub(SERIES_TAIL_BYTES)).ok()?;
    let curves = series::read(&tail[..]).ok()?;
    curves.values().flatten().map(|sample| sample.step).max()
}

/// Reads as much of a file from `offset` on as fits one message.
fn read_part(path: &Path, offset: u64) -> io::Result<Vec<u8>> {
    let mut file = File::open(path)?;
    let mut bytes = Vec::new();
    file.seek(SeekFrom::Start(offset))?;
    file.take(limits::PART_BYTES as u64)
        .read_to_end(&mut bytes)?;
    Ok(bytes)
}
