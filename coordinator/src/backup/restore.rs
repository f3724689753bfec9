//! Makes a home from a backup, and records that in its ledger.
//!
//! The pool is built in a folder of its own and renamed at the end, so a restore is whole or not there.

use std::fs;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use muster_engine::queue::PoolRecord;
use muster_proto::api::Audit;
use muster_proto::files::to_json;
use muster_proto::ledger::{Entry, Event, Head};
use muster_proto::{Code, Hash, JobId, Refusal, Timestamp, disk, limits, text};
use serde::Serialize;

use super::read::{self, Part};
use crate::pool::Pool;
use crate::pool::Settings;
use crate::storage::blobs::Blobs;
use crate::storage::error::{Error, Result};
use crate::storage::home::{self, Home};
use crate::storage::store::{self, Batch, Store};

/// The small blobs of one commit.
const BLOBS_AT_ONCE: usize = 1_000;

/// What a restore has put back.
#[derive(Serialize)]
pub struct Restored {
    /// When the backup was taken.
    pub taken: Option<Timestamp>,
    /// The head that was put back.
    pub head: Head,
    /// How many jobs the pool has now.
    pub jobs: u64,
    /// How many leases the pool had when the backup was taken. The restore has ended them.
    pub leases_voided: u64,
    /// The named tokens that are valid again.
    pub tokens: Vec<String>,
    /// The result of checking the files that the ledger names.
    pub files: Audit,
    /// Whether the pool is a cluster's, and not a local one.
    pub is_cluster: bool,
}

/// With `force`, a backup is taken even if some of the files that its ledger names are not whole.
pub async fn restore(root: &Path, archive: impl Read, force: bool) -> anyhow::Result<Restored> {
    let place = home::folder(root);
    let staging = root.join("restoring");
    if !is_unused(&place)? || home::holder(root).is_some() {
        let remedy = format!(
            "stop it and move {} elsewhere, or restore on another MUSTER_HOME",
            place.display()
        );
        return Err(Refusal::wrong_state(
            format!("{} already holds a pool", root.display()),
            remedy,
        )
        .into());
    }
    // The lock shows that nobody works on what an earlier restore left.
    drop(Home::lock(&staging)?);
    fs::remove_dir_all(&staging)?;
    let home = Home::lock(&staging)?;
    let built = async {
        let taken = unpack(&home, archive).map_err(Refusal::from)?;
        let restored = Restored {
            taken: Some(taken),
            ..record(home, true).await?
        };
        if let Some(bad) = restored.files.first_bad.as_ref().filter(|_| !force) {
            let count = text::count(restored.files.bad, "file");
            let message = format!(
                "the backup lacks a whole copy of {count}, first {}",
                bad.what
            );
            return Err(Refusal::new(
                Code::EvidenceMissing,
                message,
                "use another backup, or --force to restore the rest",
            )
            .into());
        }
        if is_unused(&place)? {
            disk::if_found(fs::remove_dir_all(&place))?;
        }
        fs::rename(home::folder(&staging), &place)?;
        disk::sync_parent(&place)?;
        anyhow::Ok(restored)
    };
    let restored = built.await;
    fs::remove_dir_all(&staging).ok();
    restored
}

/// Whether it holds no more than a coordinator that could not start leaves: keys that have signed nothing.
fn is_unused(folder: &Path) -> std::io::Result<bool> {
    let is_leftover = |name: &str| {
        home::IDENTITY.contains(&name)
            || [
                "lock",
                "nats",
                "nats.conf",
                "nats.log",
                "nats-url",
                home::TLS_CERT,
            ]
            .contains(&name)
    };
    let mut entries = disk::if_found(fs::read_dir(folder))?.into_iter().flatten();
    Ok(entries
        .all(|entry| entry.is_ok_and(|entry| entry.file_name().to_str().is_some_and(is_leftover))))
}

/// For a home whose `pool` folder was put back by other means.
pub async fn record_in_place(root: &Path) -> anyhow::Result<Restored> {
    if !home::folder(root).join(store::FILE).exists() {
        let message = format!("{} holds no pool", root.display());
        return Err(Refusal::not_found(
            message,
            "set MUSTER_HOME to the coordinator's home, or name a backup",
        )
        .into());
    }
    record(Home::lock(root)?, false).await
}

async fn record(home: Home, is_from_backup: bool) -> anyhow::Result<Restored> {
    let is_cluster = home.folder.join(home::CLUSTER_MARK).exists();
    let (pool, _) = Pool::open(home, Settings::default(), false)?;
    let head = pool.head();
    let files = pool.audit().await?;
    let (leases_voided, record) = pool
        .decide(move |transaction| {
            Ok((
                transaction
                    .queue
                    .record_restore(is_from_backup && !is_cluster),
                transaction.queue.state().pool.clone(),
            ))
        })
        .await?;
    pool.close().await;
    let jobs = record.jobs;
    let tokens = record.tokens.into_keys().collect();
    Ok(Restored {
        taken: None,
        head,
        jobs,
        leases_voided,
        tokens,
        files,
        is_cluster,
    })
}

struct Unpacking {
    store: Arc<Store>,
    blobs: Blobs,
    record: PoolRecord,
    small: Batch,
}

/// Returns when the backup was taken.
fn unpack(home: &Home, archive: impl Read) -> Result<Timestamp> {
    let store = Arc::new(Store::open(&home.folder)?);
    let blobs = Blobs::open(&home.folder, store.clone())?;
    let mut into = Unpacking {
        store,
        blobs,
        record: PoolRecord::default(),
        small: Batch::default(),
    };
    let contents = read::walk(archive, |part| match part {
        Part::Identity(name, bytes) => {
            Ok(disk::write_durably(&home.folder.join(name), &bytes).map(|()| true)?)
        }
        Part::Lines(lines) => into.lines(lines).map(|()| true),
        Part::Blob(hash, size, content) => into.blob(hash, size, content),
    })?;
    into.store.commit(&into.small)?;
    into.index_jobs()?;
    into.store.close();
    Ok(contents.manifest.taken)
}

impl Unpacking {
    fn lines(&mut self, lines: Vec<&[u8]>) -> Result<()> {
        // Events are written only with a checkpoint. The true one comes with the last page.
        let mut batch = Batch {
            checkpoint: Some(Vec::new()),
            ..Batch::default()
        };
        for line in lines {
            let unknown = |error| {
                Refusal::wrong_state(
                    format!("an event of the backup cannot be read: {error}"),
                    "upgrade muster",
                )
            };
            let Entry { seq, at, event, .. } =
                serde_json::from_slice::<Entry>(line).map_err(unknown)?;
            if let Event::Checkpoint { .. } = event {
                batch.checkpoint = Some(line.to_vec());
            } else {
                self.record.apply(at, &event)?;
                batch.events.push((seq, event.job(), line.to_vec()));
            }
        }
        batch.pool = Some(to_json(&self.record));
        self.store.commit(&batch)
    }

    fn blob(&mut self, hash: Hash, size: u64, content: &mut dyn Read) -> Result<bool> {
        if size > limits::SMALL_BLOB_BYTES {
            return match self.blobs.put_stream(hash, content) {
                Err(Error::Refused(_)) => Ok(false),
                stored => stored.map(|()| true),
            };
        }
        let mut bytes = Vec::new();
        content.read_to_end(&mut bytes)?;
        let is_whole = Hash::of(&bytes) == hash;
        self.small.blobs.extend(is_whole.then_some((hash, bytes)));
        if self.small.blobs.len() >= BLOBS_AT_ONCE {
            self.store.commit(&std::mem::take(&mut self.small))?;
        }
        Ok(is_whole)
    }

    /// Replays each job, to learn its status and whether a start must replay it.
    fn index_jobs(&self) -> Result<()> {
        for id in (1..=self.record.jobs).map(JobId) {
            let job = match crate::storage::history::replay(&self.store, &self.blobs, id, None)
                .map(|it| it.unzip().0)
            {
                // Its plan is not whole, which the audit will name.
                Err(Error::Refused(_)) => None,
                job => job?,
            };
            let jobs = job
                .iter()
                .map(|job| (job.status(), job.is_live()))
                .collect();
            self.store.commit(&Batch {
                jobs,
                ..Batch::default()
            })?;
        }
        Ok(())
    }
}
