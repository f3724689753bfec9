//! Checks that every file which a worker's request names is stored, before the decider sees the request.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use muster_proto::files::{Artifacts, Tree};
use muster_proto::receipt::{Outcome, Receipt};
use muster_proto::wire::Sync;
use muster_proto::{Hash, Refusal, Token, limits, role};

use crate::pool::Pool;
use crate::storage::error::{Error, Result};

/// The small blobs that came with a request, by their hashes.
pub type Attached = HashMap<Hash, Vec<u8>>;

/// What a check has found to be missing.
#[derive(Default)]
pub struct Missing {
    /// The receipts whose files are not all stored, each with some that are missing.
    pub receipts: BTreeMap<Token, Vec<Hash>>,
    /// The leases whose checkpoints are not whole, as after a `gc` during their upload.
    pub checkpoints: Vec<Token>,
}

/// Whether a request names any blob that did not come with it.
pub fn needs_check(sync: &Sync, attached: &Attached) -> bool {
    let names_blobs = |receipt: &Receipt| {
        receipt.records().any(|hash| !attached.contains_key(&hash))
            || receipt.checkpoint.is_some()
            || receipt
                .file_lists()
                .iter()
                .any(|files| **files != Artifacts::default())
    };
    sync.reports
        .iter()
        .any(|report| names_blobs(&report.receipt) || report.review.is_some())
        || sync
            .holds
            .iter()
            .any(|hold| hold.checkpoint.is_some() || hold.review.is_some())
}

/// Checks a request's files. It strikes out the checkpoints and the reviews' files that are not whole,
/// and adds to each complete receipt the follow-ups that it lists.
pub fn check(pool: &Pool, sync: &mut Sync, attached: &Attached) -> Result<Missing> {
    let files = Files { pool, attached };
    let mut missing = Missing::default();
    for hold in &mut sync.holds {
        if hold
            .checkpoint
            .take_if(|tree| !files.is_whole(*tree))
            .is_some()
        {
            missing.checkpoints.push(hold.token);
        }
    }
    let held_reviews = sync.holds.iter_mut().map(|hold| &mut hold.review);
    let reported_reviews = sync.reports.iter_mut().map(|report| &mut report.review);
    for review in held_reviews.chain(reported_reviews).flatten() {
        review.files.take_if(|tree| !files.is_whole(*tree));
    }
    let mut room = limits::HASHES_PER_REQUEST;
    for report in &mut sync.reports {
        let mut lacking = match files.lacking_of(&report.receipt) {
            Err(Error::BadBlob(refusal)) => {
                fail(&mut report.receipt, &refusal);
                files.lacking_of(&report.receipt)?
            }
            lacking => lacking?,
        };
        if lacking.is_empty() {
            report.next = files.follow_ups(&report.receipt)?;
        } else {
            lacking.truncate(room);
            room -= lacking.len();
            missing.receipts.insert(report.token, lacking);
        }
    }
    Ok(missing)
}

/// Makes a failure of a receipt whose lists of files cannot be read.
fn fail(receipt: &mut Receipt, cause: &Refusal) {
    receipt.outcome = Outcome::Failed;
    receipt.files = Artifacts::default();
    receipt.checkpoint = None;
    receipt.kept = Default::default();
    receipt.error = Some(format!("its files were refused: {}", cause.message));
}

fn not_a_list(why: String) -> Error {
    Error::BadBlob(Refusal::bad_input(
        why,
        "run the same release of muster everywhere",
    ))
}

/// The blobs that are stored, together with those that came with the request.
struct Files<'a> {
    pool: &'a Pool,
    attached: &'a Attached,
}

impl Files<'_> {
    fn tree(&self, hash: Hash) -> Result<Tree> {
        match self.attached.get(&hash) {
            Some(bytes) => Tree::decode(bytes).map_err(not_a_list),
            None => self.pool.blobs.tree(hash),
        }
    }

    fn is_whole(&self, tree: Hash) -> bool {
        self.lacking(BTreeSet::new(), &[tree])
            .is_ok_and(|lacking| lacking.is_empty())
    }

    fn lacking_of(&self, receipt: &Receipt) -> Result<Vec<Hash>> {
        let mut hashes: BTreeSet<Hash> = receipt.records().collect();
        let mut trees = Vec::from_iter(receipt.checkpoint);
        for list in receipt.file_lists() {
            match list {
                Artifacts::Stored { tree, .. } => trees.push(*tree),
                Artifacts::Listed(files) => {
                    let tree = Tree {
                        files: files.clone(),
                        ..Tree::default()
                    };
                    tree.check().map_err(not_a_list)?;
                    hashes.extend(tree.stored_blobs());
                }
            }
        }
        self.lacking(hashes, &trees)
    }

    /// Returns those of `hashes`, of `trees` and of the trees' files that are not here. If there are
    /// none, their upload is over.
    fn lacking(&self, mut hashes: BTreeSet<Hash>, trees: &[Hash]) -> Result<Vec<Hash>> {
        for &tree in trees {
            hashes.insert(tree);
            if self.attached.contains_key(&tree) || self.pool.blobs.has(tree)? {
                hashes.extend(self.tree(tree)?.stored_blobs());
            }
        }
        let not_attached = hashes
            .iter()
            .copied()
            .filter(|hash| !self.attached.contains_key(hash));
        let lacking = self.pool.blobs.lacking(not_attached)?;
        if lacking.is_empty() {
            self.pool.uploads.end(hashes);
        }
        Ok(lacking)
    }

    /// Returns the name and the contents of the artifact in which a receipt lists follow-ups. One byte
    /// past the limit shows that it is too large.
    fn follow_ups(&self, receipt: &Receipt) -> Result<Option<(String, Vec<u8>)>> {
        if receipt.outcome != Outcome::Succeeded {
            return Ok(None);
        }
        let mut names = vec!["next.yaml", "next.yml", "next.json"];
        if receipt
            .command
            .first()
            .is_some_and(|program| program == role::SHOWN_AS)
        {
            names.push(role::ANSWER_FILE);
        }
        let files = receipt.files.tree(|hash| self.tree(hash))?.files;
        let named = |name| {
            files
                .iter()
                .find(|file| file.path.as_str() == name && !file.bulky)
        };
        let Some(file) = names.into_iter().find_map(named) else {
            return Ok(None);
        };
        let bytes = match self.attached.get(&file.sha256) {
            Some(bytes) => bytes.clone(),
            // It is too large, and no heartbeat waits for the bucket to learn that.
            None if self.pool.blobs.is_in_bucket(file.sha256)? => {
                vec![b' '; limits::FOLLOW_UP_BYTES as usize + 1]
            }
            None => {
                self.pool
                    .blobs
                    .part(file.sha256, 0, limits::FOLLOW_UP_BYTES as usize + 1)?
                    .0
            }
        };
        Ok(Some((file.path.to_string(), bytes)))
    }
}
