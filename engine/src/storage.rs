//! The storage interface through which studies and campaigns read files and receipts and write new
//! files, with helpers for file trees.

use std::collections::BTreeSet;

use muster_proto::files::{File, Tree};
use muster_proto::receipt::Receipt;
use muster_proto::{Hash, Refusal};
use serde::de::DeserializeOwned;

/// Access to a pool's stored files and receipts. A file that is written here counts only once the
/// [`JobUpdate`](crate::queue::JobUpdate) that names it is committed.
pub trait JobStorage {
    /// Reads the stored file that has this hash.
    fn get(&self, hash: Hash) -> Result<Vec<u8>, Refusal>;
    /// Stores `bytes` and returns their hash.
    fn put(&mut self, bytes: Vec<u8>) -> Hash;
    /// Reads the receipt in the ledger event that has this sequence number.
    fn receipt(&self, event: u64) -> Result<Receipt, Refusal>;
    /// Checks the ledger's hash chain and the files that the job's events name, and returns the
    /// problems found.
    fn audit(&self) -> Result<Vec<String>, Refusal>;
}

impl dyn JobStorage + '_ {
    /// Reads a stored file as JSON. `what` names the file in an error message.
    pub fn decode<T: DeserializeOwned>(&self, hash: Hash, what: &str) -> Result<T, Refusal> {
        serde_json::from_slice(&self.get(hash)?).map_err(|error| {
            Refusal::bad_input(
                format!("{what} cannot be read: {error}"),
                "use the same release of muster everywhere",
            )
        })
    }

    /// Reads the stored file tree that has this hash.
    pub fn tree(&self, hash: Hash) -> Result<Tree, Refusal> {
        Tree::decode(&self.get(hash)?)
            .map_err(|why| Refusal::bad_input(why, "use the `muster` command"))
    }

    /// Returns the full list of a receipt's artifacts.
    pub fn artifacts(&self, receipt: &Receipt) -> Result<Vec<File>, Refusal> {
        Ok(receipt.files.tree(|hash| self.tree(hash))?.files)
    }

    /// Stores a tree that names each of `hashes` and returns its hash, for use as
    /// [`JobUpdate::keeps`](crate::queue::JobUpdate::keeps).
    pub fn put_list(&mut self, hashes: &BTreeSet<Hash>) -> Hash {
        let files = hashes
            .iter()
            .map(|hash| file(&hash.to_string(), *hash, 0))
            .collect();
        self.put(
            Tree {
                files,
                ..Tree::default()
            }
            .encode(),
        )
    }
}

/// Builds an entry of a file tree. It panics on an invalid `path`, so the path must consist of this
/// crate's own names and names that were checked.
pub(crate) fn file(path: &str, sha256: Hash, size: u64) -> File {
    File {
        path: path.parse().expect("the path is inside its folder"),
        sha256,
        size,
        executable: false,
        bulky: false,
    }
}

/// Returns `files` with `folder` put before each path.
pub(crate) fn prefix_paths(folder: &str, files: impl IntoIterator<Item = File>) -> Vec<File> {
    files
        .into_iter()
        .filter_map(|file| {
            Some(File {
                path: format!("{folder}{}", file.path).parse().ok()?,
                ..file
            })
        })
        .collect()
}

/// Returns the files below `folder`, with paths relative to it. Bulky files are left out.
pub(crate) fn files_below(folder: &str, files: &[File]) -> Vec<File> {
    let moved = |file: &File| {
        Some(File {
            path: file.path.as_str().strip_prefix(folder)?.parse().ok()?,
            ..file.clone()
        })
    };
    files
        .iter()
        .filter(|file| !file.bulky)
        .filter_map(moved)
        .collect()
}
