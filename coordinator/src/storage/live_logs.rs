//! The logs and series of attempts that have no receipt: those that still run, and those whose worker was lost.
//! They are not evidence, and are not synced.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use muster_engine::decider::commands::AttemptId;
use muster_proto::JobId;
use muster_proto::disk::if_found;
use muster_proto::log::{self, LogWriter};

/// The folder in which those logs are kept.
pub struct LiveLogs {
    root: PathBuf,
    /// Parts that were repeated may arrive together.
    writing: std::sync::Mutex<()>,
}

/// One of the three things that a worker streams while an attempt runs.
#[derive(Clone, Copy)]
pub enum Stream {
    /// The output of the unit's command.
    Log,
    /// The output of its `setup`.
    Setup,
    /// The values of its metrics.
    Series,
}

impl Stream {
    /// Returns the output of the setup, or else of the command.
    pub fn log(of_setup: bool) -> Stream {
        if of_setup { Stream::Setup } else { Stream::Log }
    }
}

/// One stream of one attempt, as it lies on the disk.
pub struct ListedStream {
    /// The job of the attempt.
    pub job: JobId,
    /// Its size.
    pub bytes: u64,
    /// The time since it last grew.
    pub age: Duration,
    folder: PathBuf,
}

impl ListedStream {
    /// Gives nothing for a folder that is no log.
    fn read(folder: PathBuf) -> io::Result<Option<ListedStream>> {
        let job = folder
            .file_prefix()
            .and_then(|name| name.to_str()?.parse().ok());
        let Some(job) = job else { return Ok(None) };
        let mut bytes = 0;
        let mut age = Duration::MAX;
        for segment in std::fs::read_dir(&folder)? {
            let found = segment?.metadata()?;
            bytes += found.len();
            age = age.min(found.modified()?.elapsed().unwrap_or_default());
        }
        Ok(Some(ListedStream {
            job,
            bytes,
            age,
            folder,
        }))
    }
}

impl LiveLogs {
    /// Uses the folder `root`, which is made when it is needed.
    pub fn new(root: PathBuf) -> Self {
        LiveLogs {
            root,
            writing: Default::default(),
        }
    }

    fn folder(&self, attempt: &AttemptId, stream: Stream) -> PathBuf {
        let AttemptId {
            job,
            unit,
            number,
            node,
        } = attempt;
        let node = match node {
            0 => String::new(),
            node => format!(".node{node}"),
        };
        let suffix = match stream {
            Stream::Log => "",
            Stream::Setup => ".setup",
            Stream::Series => ".series",
        };
        self.root
            .join(format!("{job}.{unit}.{number}{node}{suffix}"))
    }

    /// Writes a part that a worker has sent. A repeated part changes nothing.
    pub fn write(
        &self,
        attempt: &AttemptId,
        stream: Stream,
        offset: u64,
        bytes: &[u8],
    ) -> io::Result<()> {
        let _alone = self.writing.lock();
        LogWriter::resume(self.folder(attempt, stream))?.write_at(offset, bytes)
    }

    /// Reads up to `most` bytes from `offset` on, and returns the offset at which they really begin.
    pub fn read(
        &self,
        attempt: &AttemptId,
        stream: Stream,
        offset: u64,
        most: usize,
    ) -> io::Result<(u64, Vec<u8>)> {
        log::read(&self.folder(attempt, stream), offset, most)
    }

    /// Returns the offset up to which a stream has arrived.
    pub fn end(&self, attempt: &AttemptId, stream: Stream) -> io::Result<u64> {
        Ok(LogWriter::resume(self.folder(attempt, stream))?.end())
    }

    /// Every log and series that is here. One that changes while it is read may be left out.
    pub fn list(&self) -> io::Result<Vec<ListedStream>> {
        let mut listed = Vec::new();
        let Some(entries) = if_found(std::fs::read_dir(&self.root))? else {
            return Ok(listed);
        };
        for entry in entries {
            if let Some(Some(log)) = if_found(ListedStream::read(entry?.path()))? {
                listed.push(log);
            }
        }
        Ok(listed)
    }

    /// Removes a log that [`LiveLogs::list`] has found.
    pub fn remove_listed(&self, log: &ListedStream) -> io::Result<()> {
        let _alone = self.writing.lock();
        if_found(std::fs::remove_dir_all(&log.folder)).map(drop)
    }

    /// Removes an attempt's streams, once its receipt has brought them whole.
    pub fn remove(&self, attempt: &AttemptId) -> io::Result<()> {
        let _alone = self.writing.lock();
        [Stream::Log, Stream::Setup, Stream::Series]
            .into_iter()
            .try_for_each(|stream| {
                if_found(std::fs::remove_dir_all(self.folder(attempt, stream))).map(drop)
            })
    }
}
