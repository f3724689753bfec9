//! All that a study or a campaign may read and write beside its job.

use std::collections::BTreeSet;

use muster_proto::files::{File, Tree};
use muster_proto::receipt::Receipt;
use muster_proto::{Hash, Refusal};
use serde::de::DeserializeOwned;

/// The stored files and the receipts of a pool. What is put there counts only once the move is made.
pub trait Shelf {
    fn get(&self, hash: Hash) -> Result<Vec<u8>, Refusal>;
    fn put(&mut self, bytes: Vec<u8>) -> Hash;
    fn receipt(&self, event: u64) -> Result<Receipt, Refusal>;
    /// What is wrong with the ledger's chain, or with a file that the job's events name.
    fn audit(&self) -> Result<Vec<String>, Refusal>;
}

impl dyn Shelf + '_ {
    pub fn decode<T: DeserializeOwned>(&self, hash: Hash, what: &str) -> Result<T, Refusal> {
        serde_json::from_slice(&self.get(hash)?).map_err(|error| {
            Refusal::bad_input(
                format!("{what} cannot be read: {error}"),
                "use the same release of muster everywhere",
            )
        })
    }

    pub fn tree(&self, hash: Hash) -> Result<Tree, Refusal> {
        Tree::decode(&self.get(hash)?).map_err(|why| Refusal::bad_input(why, "use the `muster` command"))
    }

    /// The whole list of a receipt's artifacts.
    pub fn artifacts(&self, receipt: &Receipt) -> Result<Vec<File>, Refusal> {
        Ok(receipt.files.tree(|hash| self.tree(hash))?.files)
    }

    /// A tree that names each of `hashes`, for a move's `keeps`.
    pub fn put_list(&mut self, hashes: &BTreeSet<Hash>) -> Hash {
        let files = hashes.iter().map(|hash| file(&hash.to_string(), *hash, 0)).collect();
        self.put(Tree { files, ..Tree::default() }.encode())
    }
}

/// A file of a tree that is made here. Its path is made of this crate's own names and checked ones.
pub(crate) fn file(path: &str, sha256: Hash, size: u64) -> File {
    File {
        path: path.parse().expect("the path is inside its folder"),
        sha256,
        size,
        executable: false,
        bulky: false,
    }
}

/// `files`, moved into `folder`.
pub(crate) fn within(folder: &str, files: impl IntoIterator<Item = File>) -> Vec<File> {
    files
        .into_iter()
        .filter_map(|it| Some(File { path: format!("{folder}{}", it.path).parse().ok()?, ..it }))
        .collect()
}

/// Those of `files` that are below `folder`, as seen from there.
pub(crate) fn below(folder: &str, files: &[File]) -> Vec<File> {
    let moved =
        |it: &File| Some(File { path: it.path.as_str().strip_prefix(folder)?.parse().ok()?, ..it.clone() });
    files.iter().filter(|it| !it.bulky).filter_map(moved).collect()
}
