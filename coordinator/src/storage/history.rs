//! Rebuilds a job from its events. A long one is saved now and then, and only later events are replayed.
//!
//! A saved job is a cache: one that is torn, or whose event the ledger does not have, is passed over.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{self, SyncSender};

use muster_engine::queue::Job;
use muster_proto::ledger::Head;
use muster_proto::{Hash, JobId};

use crate::storage::blobs::Blobs;
use crate::storage::error::Result;
use crate::storage::store::Store;

/// Goes on from `job`, as event `after` left it. Also counts the events that it replays.
pub fn replay(
    store: &Store,
    blobs: &Blobs,
    id: JobId,
    from: Option<(Job, u64)>,
) -> Result<Option<(Job, u64)>> {
    let (mut job, after) = from.unzip();
    let mut count = 0;
    store.walk(Some(id), after.unwrap_or(0), |mut entry| {
        if let Some(plan) = entry.event.plan_mut() {
            plan.body = Some(blobs.plan(plan.hash)?);
        }
        match &mut job {
            Some(job) => job.apply(entry.seq, entry.at, &entry.event)?,
            None => job = Some(Job::submitted(entry.at, &entry.event)?),
        }
        count += 1;
        Ok(())
    })?;
    Ok(job.map(|job| (job, count)))
}

#[derive(Clone)]
pub struct History {
    pub store: Arc<Store>,
    blobs: Arc<Blobs>,
    folder: PathBuf,
    saver: SyncSender<(Head, Job)>,
}

impl History {
    pub fn open(home: &Path, store: Arc<Store>, blobs: Arc<Blobs>) -> io::Result<History> {
        let folder = home.join("saved");
        let (saver, jobs) = mpsc::sync_channel::<(Head, Job)>(2);
        let history = History {
            store,
            blobs,
            folder: folder.clone(),
            saver,
        };
        std::thread::Builder::new()
            .name("saver".to_owned())
            .spawn(move || {
                for (head, job) in jobs {
                    if let Err(error) = write(&folder, head, &job) {
                        tracing::warn!(
                            "{} could not be saved, so a restart takes longer: {error}",
                            job.id
                        );
                    }
                }
            })?;
        Ok(history)
    }

    /// A job, and how many of its events came after it was last saved.
    pub fn job(&self, id: JobId) -> Result<Option<(Job, u64)>> {
        replay(&self.store, &self.blobs, id, self.saved(id))
    }

    fn saved(&self, id: JobId) -> Option<(Job, u64)> {
        let bytes = fs::read(self.folder.join(id.to_string())).ok()?;
        let (line, body) = bytes.split_at(bytes.iter().position(|byte| *byte == b'\n')? + 1);
        let (head, hash): (Head, Hash) = serde_json::from_slice(line).ok()?;
        let is_sound =
            self.store.read(|reader| reader.contains(head)).ok()? && Hash::of(body) == hash;
        Some((is_sound.then(|| Job::restore(body))??, head.seq))
    }

    /// `job` is as the committed event `head` left it.
    pub fn save(&self, head: Head, job: &Job) {
        self.saver.try_send((head, job.clone())).ok();
    }
}

fn write(folder: &Path, head: Head, job: &Job) -> io::Result<()> {
    let Some(body) = job.save() else {
        return Ok(());
    };
    fs::create_dir_all(folder)?;
    let draft = folder.join("draft");
    let line = serde_json::to_string(&(head, Hash::of(&body)))?;
    let written = fs::File::create(&draft)
        .and_then(|mut file| writeln!(file, "{line}").and_then(|()| file.write_all(&body)));
    written
        .and_then(|()| fs::rename(&draft, folder.join(job.id.to_string())))
        .inspect_err(|_| _ = fs::remove_file(&draft))
}
