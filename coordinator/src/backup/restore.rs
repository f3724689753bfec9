//! Makes a home from a backup, and records that in its ledger.
//!
//! The pool is built in a folder of its own and renamed at the end, so a restore is whole or not there.

use std::fs;
use std::io::Read;
use std::path::Path;

use muster_engine::decider::commands::RecordRestore;
use muster_proto::api::Audit;
use muster_proto::ledger::Head;
use muster_proto::{Code, Refusal, Timestamp, disk, text};
use serde::Serialize;

use super::unpack::unpack;
use crate::evidence;
use crate::pool::{Pool, Settings};
use crate::storage::bucket::{BlobPlace, Bucket};
use crate::storage::home::{self, Home};
use crate::storage::store;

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

/// Makes a pool in the home `root` from a backup. With `force`, it does so even if some of the files that its ledger names are not whole.
pub async fn restore(
    root: &Path,
    archive: impl Read,
    force: bool,
    blobs: &BlobPlace,
) -> anyhow::Result<Restored> {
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
        let taken = unpack(&home, archive, blobs).map_err(Refusal::from)?;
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
    let mut restored = built.await;
    if let Err(error) = &mut restored
        && let Some(url) = remove_uploads(&home::folder(&staging))
        && let Some(refusal) = error.downcast_mut::<Refusal>()
    {
        refusal.remedy += &format!("; remove {url}, which holds what this try has uploaded");
    }
    fs::remove_dir_all(&staging).ok();
    restored
}

/// Removes what a failed restore has put into a bucket, where no `gc` would find it. If the store does not let it,
/// this returns the place of those objects.
fn remove_uploads(folder: &Path) -> Option<String> {
    let bucket = Bucket::open(folder, &BlobPlace::AsBefore).ok()??;
    bucket.remove_all().is_err().then(|| bucket.url())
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

/// Records a restore in a home whose `pool` folder was put back by other means.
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
    let settings = Settings {
        blobs: BlobPlace::AsBefore,
        ..Settings::default()
    };
    let (pool, _) = Pool::open(home, settings, false)?;
    let head = pool.head();
    let files = evidence::audit_pool(&pool).await?;
    let has_lost_shells = is_from_backup && !is_cluster;
    let recorded = pool.decider.ask(RecordRestore { has_lost_shells }).await?;
    pool.close().await;
    Ok(Restored {
        taken: None,
        head,
        jobs: recorded.pool.jobs,
        leases_voided: recorded.leases_ended,
        tokens: recorded.pool.tokens.into_keys().collect(),
        files,
        is_cluster,
    })
}
