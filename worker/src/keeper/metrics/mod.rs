//! Reads a command's metrics from all the places where scripts put them.
//!
//! `lines` reads its output, `listeners` what the Python listeners send, and `tensorboard` its event
//! files. All three give their values to the [`Recorder`], which lets one source count for each metric
//! and writes the series.

mod event_file;
mod lines;
mod listeners;
mod recorder;
mod rungs;
mod series_file;
mod tensorboard;
mod track;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use muster_proto::limits;
use muster_proto::plan::Aggregate;
use muster_proto::wire::Rung;
use serde::{Deserialize, Serialize};

use super::Ended;
use lines::LineReader;
pub(super) use listeners::open_pipe;
use recorder::Recorder;
use tensorboard::EventFiles;
pub(crate) use tensorboard::is_event_file;

/// How often a command that prints nothing has its event files and its held rungs looked at.
const TICK: Duration = Duration::from_millis(250);

/// The settings by which a keeper reads the metrics of one command.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Settings {
    /// The file to which every value is written.
    pub series: PathBuf,
    /// A regular expression for each of some metrics.
    pub patterns: Vec<(String, String)>,
    pub summary: BTreeMap<String, Aggregate>,
    /// The metric of `stop_early`, and its rungs.
    pub rungs: Option<(String, Vec<u64>)>,
    /// It is a cell of a W&B sweep. There `wandb.log` ranks with printed lines, and rungs count calls.
    pub is_sweep: bool,
    pub earlier: Option<EarlierSeries>,
    /// Where to listen to trackers and frameworks. If absent, they are not listened to.
    pub capture: Option<Capture>,
}

/// The series of an earlier attempt, which this one continues.
#[derive(Serialize, Deserialize)]
pub(crate) struct EarlierSeries {
    pub series: PathBuf,
    /// This attempt starts from a checkpoint, so the earlier values are part of its own result.
    pub is_resumed: bool,
    /// When that checkpoint was written, by the same clock as the series.
    pub saved_at_ms: Option<i64>,
}

/// The places from which the metrics of trackers and frameworks are read.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Capture {
    /// The named pipe to which the Python listeners write.
    pub pipe: PathBuf,
    /// The folders that are searched for TensorBoard's event files.
    pub folders: Vec<PathBuf>,
    /// The event files that were there before the command started, with their sizes.
    pub old_event_files: Vec<(PathBuf, u64)>,
}

/// The streams on which a command's lines arrive.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Channel {
    StandardOutput,
    StandardError,
    Listeners,
}

/// Whether a metric may have this name.
pub fn is_metric_name(name: &str) -> bool {
    (1..=limits::METRIC_NAME_BYTES).contains(&name.len()) && !name.contains(char::is_control)
}

/// Reads the metrics of one command.
pub(super) struct MetricsReader {
    lines: LineReader,
    event_files: Option<EventFiles>,
    recorder: Recorder,
    next_tick: Instant,
}

impl MetricsReader {
    /// Prepares to read one command's metrics. No name that holds one of `secrets` is kept.
    pub fn new(settings: &Settings, secrets: &[String]) -> MetricsReader {
        MetricsReader {
            lines: LineReader::new(&settings.patterns),
            event_files: settings.capture.as_ref().map(EventFiles::new),
            recorder: Recorder::new(settings, secrets),
            next_tick: Instant::now() + TICK,
        }
    }

    /// Reads one line, without its end, that has arrived on `channel`.
    pub fn line(&mut self, line: &[u8], channel: Channel) {
        match channel {
            Channel::Listeners => {
                listeners::read(line, &mut self.recorder, self.event_files.as_mut())
            }
            _ => self
                .lines
                .read(line, channel == Channel::StandardOutput, &mut self.recorder),
        }
    }

    /// Adds a warning to the attempt's receipt.
    pub fn warn(&mut self, warning: String) {
        self.recorder.warn(warning);
    }

    /// When [`MetricsReader::catch_up`] must be called again, even if no line has come.
    pub fn next_tick(&self) -> Option<Instant> {
        self.event_files
            .is_some()
            .then_some(self.next_tick)
            .or(self.recorder.rungs.release_at())
    }

    /// Brings the series up to date, since it is sent to the pool while it grows. Returns the new rungs.
    pub fn catch_up(&mut self) -> Vec<Rung> {
        if let Some(event_files) = self
            .event_files
            .as_mut()
            .filter(|_| self.next_tick <= Instant::now())
        {
            event_files.take_new(&mut self.recorder);
            self.next_tick = Instant::now() + TICK;
        }
        self.recorder.flush();
        self.recorder.rungs.take_reached()
    }

    /// Puts the final values into `ended`, and returns the last rungs. Call this once no process of
    /// the command is left.
    pub fn finish(mut self, ended: &mut Ended) -> Vec<Rung> {
        if let Some(event_files) = self.event_files {
            event_files.finish(&mut self.recorder);
        }
        self.recorder.rungs.release();
        let rungs = self.recorder.rungs.take_reached();
        self.recorder.finish(ended);
        rungs
    }
}
