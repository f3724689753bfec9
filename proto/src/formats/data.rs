//! The data sets that a pool stores, and the bodies of the routes that change and list them.
//!
//! A data set is a [`Tree`] with a name. The name can be given to other content later, so a job
//! holds the tree's hash, in [`Resources::stored_data`](crate::formats::plan::Resources::stored_data).

use serde::{Deserialize, Serialize};

use crate::formats::files::Tree;
use crate::{Hash, Refusal, Timestamp, WorkerName};

/// The most data sets of a pool. Their list is stored whole with each change of the pool.
pub const MOST_IN_POOL: usize = 1_000;
/// The most copies of data sets that a worker keeps. Each of its requests names them.
pub const MOST_ON_WORKER: usize = 64;

/// A data set with the content that it has now.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DataSet {
    /// The name by which a unit's `data` asks for it.
    pub name: String,
    /// The hash of the list of its files.
    pub tree: Hash,
    /// How many files it has.
    pub files: u64,
    /// The size of all its files.
    pub bytes: u64,
    /// The name of the token that first added it.
    pub owner: String,
}

/// One line of `muster data list`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DataSetRow {
    /// The data set.
    #[serde(flatten)]
    pub set: DataSet,
    /// When it got this content.
    pub added: Timestamp,
    /// The workers that have a copy of this content, or are fetching one.
    pub workers: Vec<WorkerName>,
    /// The workers that declare the name with `--data`. While any does, new jobs get those folders.
    pub declared_by: Vec<WorkerName>,
}

/// The request that gives a name to files which have been uploaded.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AddDataSet {
    /// The data set's name.
    pub name: String,
    /// The hash of the list of its files.
    pub tree: Hash,
}

/// The reply to a request that adds or removes a data set.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DataSetChange {
    /// The data set that was added or removed.
    #[serde(flatten)]
    pub set: DataSet,
    /// The content that the name had before, if it had any.
    pub previous: Option<Hash>,
    /// What the user should know.
    pub notes: Vec<String>,
}

/// Refuses a list that holds anything but stored files and empty folders.
pub fn check_tree(tree: &Tree) -> Result<(), Refusal> {
    if tree.links.is_empty() && !tree.files.iter().any(|file| file.bulky) {
        return Ok(());
    }
    Err(Refusal::bad_input(
        "a data set cannot hold links or bulky files",
        "add it with `muster data add`",
    ))
}
