//! The logs and series of attempts that have no receipt: those that still run, and those whose worker was lost.
//! They are not evidence, and are not synced.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use muster_proto::JobId;
use muster_proto::disk::if_found;
use muster_proto::log::{self, LogWriter};

pub struct LiveLogs {
    root: PathBuf,
    /// Parts that were repeated may arrive together.
    writing: std::sync::Mutex<()>,
}

/// The unit's name is one that the engine gave, so it is safe in a path.
#[derive(Clone)]
pub struct Attempt {
    pub job: JobId,
    pub unit: String,
    pub number: u32,
}

#[derive(Clone, Copy)]
pub enum Stream {
    Log,
    Setup,
    Series,
}

impl Stream {
    pub fn log(of_setup: bool) -> Stream {
        if of_setup { Stream::Setup } else { Stream::Log }
    }
}

/// One stream of one attempt, as it lies on the disk.
pub struct Listed {
    pub job: JobId,
    pub bytes: u64,
    /// The time since it last grew.
    pub age: Duration,
    folder: PathBuf,
}

impl Listed {
    /// Gives nothing for a folder that is no log.
    fn read(folder: PathBuf) -> io::Result<Option<Listed>> {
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
        Ok(Some(Listed {
            job,
            bytes,
            age,
            folder,
        }))
    }
}

impl LiveLogs {
    pub fn new(root: PathBuf) -> Self {
        LiveLogs {
            root,
            writing: Default::default(),
        }
    }

    fn folder(&self, Attempt { job, unit, number }: &Attempt, stream: Stream) -> PathBuf {
        self.root.join(format!(
            "{job}.{unit}.{number}{}",
            ["", ".setup", ".series"][stream as usize]
        ))
    }

    pub fn write(
        &self,
        attempt: &Attempt,
        stream: Stream,
        offset: u64,
        bytes: &[u8],
    ) -> io::Result<()> {
        let _alone = self.writing.lock();
        LogWriter::resume(self.folder(attempt, stream))?.write_at(offset, bytes)
    }

    pub fn read(
        &self,
        attempt: &Attempt,
        stream: Stream,
        offset: u64,
        most: usize,
    ) -> io::Result<(u64, Vec<u8>)> {
        log::read(&self.folder(attempt, stream), offset, most)
    }

    pub fn end(&self, attempt: &Attempt, stream: Stream) -> io::Result<u64> {
        Ok(LogWriter::resume(self.folder(attempt, stream))?.end())
    }

    /// Every log and series that is here. One that changes while it is read may be left out.
    pub fn list(&self) -> io::Result<Vec<Listed>> {
        let mut listed = Vec::new();
        let Some(entries) = if_found(std::fs::read_dir(&self.root))? else {
            return Ok(listed);
        };
        for entry in entries {
            if let Some(Some(log)) = if_found(Listed::read(entry?.path()))? {
                listed.push(log);
            }
        }
        Ok(listed)
    }

    /// Removes a log that [`LiveLogs::list`] has found.
    pub fn remove_listed(&self, log: &Listed) -> io::Result<()> {
        let _alone = self.writing.lock();
        if_found(std::fs::remove_dir_all(&log.folder)).map(drop)
    }

    /// For when the receipt has brought the whole log.
    pub fn remove(&self, attempt: &Attempt) -> io::Result<()> {
        let _alone = self.writing.lock();
        [Stream::Log, Stream::Setup, Stream::Series]
            .into_iter()
            .try_for_each(|stream| {
                if_found(std::fs::remove_dir_all(self.folder(attempt, stream))).map(drop)
            })
    }
}
