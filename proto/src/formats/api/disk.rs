//! The bodies that say what takes the space on a pool's disks, and what its operator should attend to.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::util::space::DiskSpace;
use crate::{JobId, Timestamp, WorkerName};

/// What takes the space on a pool's disks, as `muster disk` shows it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DiskReport {
    /// The coordinator's home.
    pub coordinator: HomeDisk,
    /// The home of each worker.
    pub workers: BTreeMap<WorkerName, HomeDisk>,
    /// Each owner's files, the largest owner first.
    pub owners: Vec<OwnerDisk>,
    /// The files of each job that has any, the largest job first.
    pub jobs: Vec<JobDisk>,
    /// The size of the stored data sets, with the earlier content that unfinished jobs still use.
    #[serde(default)]
    pub data_bytes: u64,
    /// What `muster gc` would free on the coordinator, without dropping any artifact.
    pub gc_bytes: u64,
    /// The bucket that holds the large files, if the pool has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bucket: Option<BucketUse>,
    /// The scheduled backups, if the coordinator takes any.
    pub backups: Option<BackupsKept>,
    /// What the operator should attend to.
    pub warnings: Vec<Warning>,
}

/// The home of the coordinator or of a worker, and the disk that it is on.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct HomeDisk {
    /// The disk. It is absent for a worker that is not in contact, or is too old to say.
    pub space: Option<DiskSpace>,
    /// The bytes in each part of the home, such as `cache`. It is absent if the worker has not measured them.
    pub parts: Option<BTreeMap<String, u64>>,
    /// The size of the bulky files that the ledger says are there.
    pub bulky_bytes: u64,
}

/// The size of some jobs' files. A file that several jobs name counts for the first of them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Taken {
    /// Artifacts and kept files on the coordinator, which `gc` can drop.
    pub artifact_bytes: u64,
    /// Code, plans, logs, metrics and checkpoints on the coordinator.
    pub record_bytes: u64,
    /// Bulky files on workers.
    pub bulky_bytes: u64,
}

impl Taken {
    /// The three sizes together.
    pub fn total(&self) -> u64 {
        self.artifact_bytes + self.record_bytes + self.bulky_bytes
    }
}

impl std::ops::AddAssign for Taken {
    fn add_assign(&mut self, other: Taken) {
        self.artifact_bytes += other.artifact_bytes;
        self.record_bytes += other.record_bytes;
        self.bulky_bytes += other.bulky_bytes;
    }
}

/// The files of one owner's jobs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OwnerDisk {
    /// The name of the token that submitted the jobs.
    pub owner: String,
    /// The size of the files.
    #[serde(flatten)]
    pub taken: Taken,
}

/// The files of one job.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JobDisk {
    /// The job's id.
    pub job: JobId,
    /// The name that its plan gives it.
    pub name: String,
    /// The name of the token that submitted it.
    pub owner: String,
    /// When it was submitted.
    pub submitted: Timestamp,
    /// The size of its files.
    #[serde(flatten)]
    pub taken: Taken,
}

/// What the pool keeps in its S3 bucket.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BucketUse {
    /// The pool's own folder there, as `s3://BUCKET/PREFIX/ID`.
    pub place: String,
    /// How many files are there.
    pub files: u64,
    /// Their size together.
    pub bytes: u64,
    /// How many files are still to be moved there, or back from there.
    pub files_to_move: u64,
}

/// The backups that the coordinator has taken on its schedule, and still keeps.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BackupsKept {
    /// The folder that holds them, on the coordinator's machine.
    pub folder: String,
    /// How many there are.
    pub count: u64,
    /// Their size together.
    pub bytes: u64,
    /// When the newest was taken.
    pub newest: Option<Timestamp>,
}

/// What a [`Warning`] is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WarningKind {
    /// The disk of a home is nearly full.
    DiskLow,
    /// A home is on NFS.
    Nfs,
    /// The last scheduled backup has failed.
    BackupFailed,
    /// The pool's S3 bucket cannot be used.
    Bucket,
    /// A kind of a later release.
    #[serde(other)]
    Other,
}

/// Something that holds now, and that the pool's operator should attend to.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Warning {
    /// What it is about.
    pub kind: WarningKind,
    /// The worker that it concerns. It is absent if it concerns the coordinator.
    pub worker: Option<WorkerName>,
    /// What is wrong and what to do about it, for people.
    pub message: String,
}

impl Warning {
    /// Returns the warnings about the disk of a worker's home, or of the coordinator's. With `low_bytes`, the disk
    /// is nearly full when less than that is free.
    pub fn about_disk(
        worker: Option<&WorkerName>,
        space: DiskSpace,
        low_bytes: Option<u64>,
    ) -> Vec<Warning> {
        let whose = worker.map_or("the coordinator".to_owned(), |name| {
            format!("the worker {name}")
        });
        let mut warnings = Vec::new();
        let mut warn = |kind, message| {
            warnings.push(Warning {
                kind,
                worker: worker.cloned(),
                message,
            })
        };
        if space.free_bytes < low_bytes.unwrap_or(space.low_bytes()) {
            warn(
                WarningKind::DiskLow,
                format!(
                    "the disk of {whose} is nearly full, with {space}; `muster disk` says what takes the space"
                ),
            );
        }
        if space.is_nfs {
            warn(
                WarningKind::Nfs,
                format!(
                    "the home of {whose} is on NFS, where machines can share it and an outage can lose its locks; set MUSTER_HOME to a local disk"
                ),
            );
        }
        warnings
    }
}
