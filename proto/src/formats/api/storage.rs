//! The API's bodies for checking the stored files against their hashes (the audit), and for removing files (`gc`).

use serde::{Deserialize, Serialize};

use crate::formats::is_default;
use crate::{Hash, JobId};

/// The result of checking every stored file against its hash.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Audit {
    /// How many files match their hashes.
    pub files: u64,
    /// The size of those files together.
    pub bytes: u64,
    /// How many bulky files were not checked, because they are on workers.
    pub on_workers: u64,
    /// How many artifacts were not checked, because `gc` dropped them.
    pub dropped: u64,
    /// How many files are missing or altered.
    pub bad: u64,
    /// The first of the missing or altered files, if there is any.
    pub first_bad: Option<BadFile>,
}

/// A stored file that is missing, or that does not match its hash.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BadFile {
    /// The number of the first event that names the file.
    pub event: u64,
    /// What the file is, in words for people.
    pub what: String,
    /// The hash that the file should have.
    pub sha256: Hash,
    /// Whether the file is gone. Otherwise its content has changed.
    pub missing: bool,
}

/// A request to free disk space, as `muster gc` sends it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct GcRequest {
    /// The job whose artifacts may go. If it is absent, only files that nothing names are removed.
    pub job: Option<JobId>,
    /// The units of that job whose artifacts may go.
    pub units: Vec<String>,
    /// Whether to only count what would be removed.
    pub dry_run: bool,
    /// In place of `job`: the artifacts of every job that has been at rest for this long may go.
    #[serde(skip_serializing_if = "is_default")]
    pub older_than_ms: Option<u64>,
    /// With `older_than_ms`: only the jobs of this owner.
    #[serde(skip_serializing_if = "is_default")]
    pub owner: Option<String>,
}

/// What `gc` has removed, or in a dry run would remove.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct GcReport {
    /// How many units had their artifacts dropped.
    pub units: u64,
    /// How many units were spared because an unfinished unit needs them.
    pub needed: u64,
    /// How many stored files were removed.
    pub files: u64,
    /// The size of the removed files together.
    pub bytes: u64,
    /// How many bulky files workers were told to drop.
    pub on_workers: u64,
    /// The size of the abandoned uploads and of the lost attempts' logs that were removed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub leftover_bytes: u64,
    /// By how much the store's file has shrunk.
    #[serde(default, skip_serializing_if = "is_default")]
    pub store_bytes: u64,
    /// The jobs whose artifacts were dropped for their age.
    #[serde(default, skip_serializing_if = "is_default")]
    pub jobs: Vec<JobId>,
}
