//! Rebuilds a job from its events. A long one is saved now and then, and only later events are replayed.
//!
//! A saved job is a cache. It is ignored if its file is torn, or if the ledger lacks the event at which it was saved.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, SyncSender};

use crc32c::crc32c;
use muster_engine::decider::ReplayedJob;
use muster_engine::queue::Job;
use muster_proto::JobId;
use muster_proto::ledger::Head;

use crate::storage::blobs::Blobs;
use crate::storage::error::Result;
use crate::storage::store::Store;

/// Past this many jobs that wait to be saved, another is not saved.
const WAITING_JOBS: usize = 2;

/// A job, and the number of the last event that was applied to it.
pub struct SavedJob {
    job: Job,
    seq: u64,
}

/// Replays a job's events: all of them, or those that came after `saved`.
pub fn replay(
    store: &Store,
    blobs: &Blobs,
    id: JobId,
    saved: Option<SavedJob>,
) -> Result<Option<ReplayedJob>> {
    let after = saved.as_ref().map_or(0, |saved| saved.seq);
    let mut job = saved.map(|saved| saved.job);
    let mut events = 0;
    store.walk(Some(id), after, |mut entry| {
        if let Some(plan) = entry.event.plan_mut() {
            plan.body = Some(blobs.plan(plan.hash)?);
        }
        match &mut job {
            Some(job) => job.apply(entry.seq, entry.at, &entry.event)?,
            None => job = Some(Job::submitted(entry.at, &entry.event)?),
        }
        events += 1;
        Ok(())
    })?;
    Ok(job.map(|job| ReplayedJob { job, events }))
}

/// The folder of saved jobs, and the thread that writes to it.
pub struct SavedJobs {
    folder: PathBuf,
    to_save: SyncSender<(Head, Job)>,
}

impl SavedJobs {
    /// Starts the thread, for the coordinator's folder `home`.
    pub fn open(home: &Path) -> io::Result<SavedJobs> {
        let folder = home.join("saved");
        let (to_save, jobs) = mpsc::sync_channel::<(Head, Job)>(WAITING_JOBS);
        let saved_jobs = SavedJobs {
            folder: folder.clone(),
            to_save,
        };
        let save_each = move || {
            for (head, job) in jobs {
                if let Err(error) = write(&folder, head, &job) {
                    tracing::warn!(
                        "{} could not be saved, so a restart takes longer: {error}",
                        job.id
                    );
                }
            }
        };
        std::thread::Builder::new()
            .name("saver".to_owned())
            .spawn(save_each)?;
        Ok(saved_jobs)
    }

    /// Reads a job as it was last saved, if that copy can be trusted.
    pub fn read(&self, store: &Store, id: JobId) -> Option<SavedJob> {
        let bytes = fs::read(self.folder.join(id.to_string())).ok()?;
        let (line, body) = bytes.split_at(bytes.iter().position(|byte| *byte == b'\n')? + 1);
        let (head, checksum): (Head, u32) = serde_json::from_slice(line).ok()?;
        if crc32c(body) != checksum || !store.read(|reader| reader.contains(head)).ok()? {
            return None;
        }
        Some(SavedJob {
            job: Job::restore(body)?,
            seq: head.seq,
        })
    }

    /// Saves a job in the background. It is as the committed event `head` has left it.
    pub fn save(&self, head: Head, job: Job) {
        self.to_save.try_send((head, job)).ok();
    }
}

fn write(folder: &Path, head: Head, job: &Job) -> io::Result<()> {
    let Some(body) = job.save() else {
        return Ok(());
    };
    fs::create_dir_all(folder)?;
    let draft = folder.join("draft");
    let write_and_rename = || {
        let mut file = fs::File::create(&draft)?;
        writeln!(file, "{}", serde_json::to_string(&(head, crc32c(&body)))?)?;
        file.write_all(&body)?;
        fs::rename(&draft, folder.join(job.id.to_string()))
    };
    write_and_rename().inspect_err(|_| _ = fs::remove_file(&draft))
}
