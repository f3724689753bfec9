//! The named pipe on which the Python listeners report. Their side is `worker/python/muster_unit/report.py`.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use muster_proto::plan::Aggregate;
use muster_proto::receipt::Metric;
use rustix::fs::{CWD, Mode, OFlags};
use serde::Deserialize;

use super::recorder::Recorder;
use super::tensorboard::EventFiles;
use super::track::{Origin, Source};
use crate::storage::folders;

/// A report from a Python listener, sent as one line of JSON.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Message {
    Point(Value),
    /// A final value that is no point of a curve.
    Result(Value),
    Summary {
        name: String,
        aggregate: Aggregate,
    },
    /// The script has begun to write this file for TensorBoard.
    EventFile {
        path: PathBuf,
        rank: u32,
    },
    Warning(String),
}

/// A metric's value as a listener reports it, with its source.
#[derive(Deserialize)]
struct Value {
    source: Source,
    rank: u32,
    name: String,
    value: Metric,
    step: Option<u64>,
}

impl Value {
    fn origin(&self) -> Origin {
        Origin {
            source: self.source,
            rank: self.rank,
        }
    }
}

/// Opens the pipe, and makes it unless an earlier attempt has left it. A pipe holds nothing once it has been closed.
/// It is opened for writing too, so that it does not end each time that a listener closes it.
pub fn open_pipe(path: &Path) -> io::Result<OwnedFd> {
    if !path
        .symlink_metadata()
        .is_ok_and(|found| found.file_type().is_fifo() && found.mode() & 0o777 == 0o600)
    {
        folders::remove(path)?;
        rustix::fs::mkfifoat(CWD, path, Mode::RUSR | Mode::WUSR)?;
    }
    let flags = OFlags::RDWR | OFlags::NONBLOCK | OFlags::CLOEXEC;
    Ok(rustix::fs::open(path, flags, Mode::empty())?)
}

/// Records one line that a Python listener has sent.
pub fn read(line: &[u8], recorder: &mut Recorder, event_files: Option<&mut EventFiles>) {
    match serde_json::from_slice(line) {
        Ok(Message::Point(point)) => {
            recorder.point(point.origin(), &point.name, point.value, point.step)
        }
        Ok(Message::Result(result)) => recorder.result(result.origin(), &result.name, result.value),
        Ok(Message::Summary { name, aggregate }) => recorder.add_summary(&name, aggregate),
        Ok(Message::EventFile { path, rank }) => {
            if let Some(files) = event_files {
                files.announce(path, rank);
            }
        }
        Ok(Message::Warning(warning)) => recorder.warn(warning),
        Err(_) if line.is_empty() => {}
        Err(error) => recorder.warn(format!("a report of a tracker was not captured: {error}")),
    }
}
