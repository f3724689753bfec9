//! The blobs of one receipt or checkpoint, gathered in a folder until they are uploaded.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use muster_proto::disk::{self, if_found};
use muster_proto::files::{Artifacts, File, Tree};
use muster_proto::{Hash, Token, limits};
use serde::{Deserialize, Serialize};

use crate::attempt::AttemptError;
use crate::link::Transfer;
use crate::storage::folders;
use crate::storage::pins::Pin;
use crate::{Worker, os};

/// What one receipt may bring along in its own message.
const ATTACHED_BYTES: usize = 128 << 10;
/// More bulky files than this are made durable with one sync of the whole file system.
const SYNCED_ONE_BY_ONE: usize = 64;
/// In a batch's folder: a second name of each bulky file that the worker did not have before.
const NEW_BULKY: &str = "new-";

/// A set of blobs that wait to be sent to the coordinator, in memory or in a folder.
pub struct BlobBatch {
    /// The folder of the batch, which is made when the first file is put there.
    pub(super) folder: PathBuf,
    pub(super) has_folder: bool,
    /// The small blobs that are sent in the same message as the receipt.
    pub attached: BTreeMap<Hash, Vec<u8>>,
    /// The bytes that `attached` may still take.
    pub(super) attachment_room: usize,
    /// The blobs that are files in `folder`, named by hash.
    pub(super) files: BTreeSet<Hash>,
    /// Pins on the batch's bulky files. Until the receipt is confirmed, the pool may still order an
    /// earlier copy of these dropped.
    pub(super) bulky: Vec<Pin>,
    /// Bulky files that are in `folder` until they are durable.
    pub(super) bulky_drafts: BTreeMap<Hash, PathBuf>,
    /// The blobs that were to be uploaded, and have become bulky files instead.
    pub(super) made_bulky: HashSet<Hash>,
}

/// What a batch held when a command started, for a later worker that finishes the attempt.
#[derive(Serialize, Deserialize)]
pub struct SavedBlobBatch {
    attached: BTreeMap<Hash, Vec<u8>>,
    files: BTreeSet<Hash>,
}

impl BlobBatch {
    /// Returns an empty batch in the outbox, for the receipt of the attempt under this lease.
    pub fn for_receipt(worker: &Worker, token: Token) -> BlobBatch {
        BlobBatch {
            attachment_room: ATTACHED_BYTES,
            ..BlobBatch::at(worker.home.folder.join("outbox").join(token.to_string()))
        }
    }

    /// Returns an empty batch in `folder` that attaches nothing to a receipt.
    pub fn at(folder: PathBuf) -> BlobBatch {
        BlobBatch {
            folder,
            has_folder: false,
            attached: BTreeMap::new(),
            attachment_room: 0,
            files: BTreeSet::new(),
            bulky: Vec::new(),
            bulky_drafts: BTreeMap::new(),
            made_bulky: HashSet::new(),
        }
    }

    /// Returns what the batch holds now, for [`BlobBatch::restore`].
    pub fn to_saved(&self) -> SavedBlobBatch {
        SavedBlobBatch {
            attached: self.attached.clone(),
            files: self.files.clone(),
        }
    }

    /// Goes back to `saved`, and removes what an earlier worker added after that.
    pub fn restore(&mut self, saved: SavedBlobBatch) -> io::Result<()> {
        self.has_folder = self.folder.exists();
        for entry in if_found(fs::read_dir(&self.folder))?.into_iter().flatten() {
            let entry = entry?;
            let hash = entry
                .file_name()
                .to_str()
                .and_then(|name| name.parse().ok());
            if !hash.is_some_and(|hash| saved.files.contains(&hash)) {
                fs::remove_file(entry.path())?;
            }
        }
        self.files = saved.files;
        saved
            .attached
            .into_values()
            .try_for_each(|bytes| self.add_bytes(bytes).map(drop))
    }

    /// Returns the path for a new file in the batch's folder, and makes that folder if necessary.
    pub(super) fn path_for(&mut self, name: impl ToString) -> io::Result<PathBuf> {
        if !self.has_folder {
            self.has_folder = true;
            fs::create_dir_all(&self.folder)?;
        }
        Ok(self.folder.join(name.to_string()))
    }

    /// Adds a blob, and returns its hash.
    pub fn add_bytes(&mut self, bytes: Vec<u8>) -> io::Result<Hash> {
        let hash = Hash::of(&bytes);
        // Each costs a line of JSON too.
        let cost = bytes.len() + 80;
        if bytes.len() as u64 <= limits::SMALL_BLOB_BYTES && cost <= self.attachment_room {
            self.attachment_room -= cost;
            self.attached.insert(hash, bytes);
        } else if !self.files.contains(&hash) {
            fs::write(self.path_for(hash)?, bytes)?;
            self.files.insert(hash);
        }
        Ok(hash)
    }

    /// Takes a file that no process writes to any more, and returns its hash and size.
    pub fn add_file(&mut self, path: &Path) -> io::Result<(Hash, u64)> {
        if path.metadata()?.len() <= limits::SMALL_BLOB_BYTES {
            let bytes = fs::read(path)?;
            let size = bytes.len() as u64;
            return Ok((self.add_bytes(bytes)?, size));
        }
        let (hash, size) = Hash::of_reader(fs::File::open(path)?)?;
        if !self.files.contains(&hash) {
            link_or_copy(path, &self.path_for(hash)?)?;
            self.files.insert(hash);
        }
        Ok((hash, size))
    }

    /// Gives a list of files the form that a receipt holds: a long one becomes a blob of its own.
    pub fn add_list(&mut self, mut tree: Tree) -> io::Result<Artifacts> {
        if tree.files.len() <= limits::INLINE_FILES {
            tree.files.sort_by(|one, other| one.path.cmp(&other.path));
            return Ok(Artifacts::Listed(tree.files));
        }
        let count = tree.files.len() as u64;
        let size = tree.files.iter().map(|file| file.size).sum();
        let bulky_size = tree
            .files
            .iter()
            .filter(|file| file.bulky)
            .map(|file| file.size)
            .sum();
        Ok(Artifacts::Stored {
            tree: self.add_bytes(tree.encode())?,
            count,
            size,
            bulky_size,
        })
    }

    /// Takes a file that will stay on this worker, and returns its hash and size. Call [`BlobBatch::commit_bulky`] next.
    pub fn add_bulky(&mut self, worker: &Worker, path: &Path) -> io::Result<(Hash, u64)> {
        let (hash, size) = Hash::of_reader(fs::File::open(path)?)?;
        self.bulky.push(worker.cache.pins.pin(vec![hash]));
        let draft = self.path_for(format!("bulky-{hash}"))?;
        link_or_copy(path, &draft)?;
        self.bulky_drafts.insert(hash, draft);
        Ok((hash, size))
    }

    /// Makes the bulky files durable, and only then gives them their names.
    pub fn commit_bulky(&mut self, worker: &Worker) -> io::Result<()> {
        let drafts = std::mem::take(&mut self.bulky_drafts);
        let Some(&any) = drafts.keys().next() else {
            return Ok(());
        };
        if drafts.len() > SYNCED_ONE_BY_ONE {
            os::sync_file_system(&self.folder)?;
        } else {
            drafts
                .values()
                .try_for_each(|draft| fs::File::open(draft)?.sync_all())?;
        }
        for (hash, draft) in drafts {
            if !worker.home.bulky(hash).exists() {
                // Without this name the file only cannot be freed if the attempt does not count.
                fs::hard_link(&draft, self.folder.join(format!("{NEW_BULKY}{hash}"))).ok();
            }
            fs::rename(draft, worker.home.bulky(hash))?;
        }
        disk::sync_parent(&worker.home.bulky(any))
    }

    fn read(&self, hash: Hash) -> io::Result<Vec<u8>> {
        match self.attached.get(&hash) {
            Some(bytes) => Ok(bytes.clone()),
            None => fs::read(self.folder.join(hash.to_string())),
        }
    }

    /// Turns the files of `list` that wait for their upload into bulky ones, except those that are spared.
    pub(super) fn leave_on_worker(
        &mut self,
        worker: &Worker,
        list: &Artifacts,
        is_spared: impl Fn(&File) -> bool,
    ) -> io::Result<Artifacts> {
        let mut tree = self.tree_of(list)?;
        for file in tree.files.iter_mut().filter(|file| !is_spared(file)) {
            if self.files.remove(&file.sha256) {
                self.bulky.push(worker.cache.pins.pin(vec![file.sha256]));
                let draft = self.folder.join(format!("bulky-{}", file.sha256));
                // The receipt on the disk still names the file, until it is saved again.
                let waiting = self.folder.join(file.sha256.to_string());
                fs::hard_link(&waiting, &draft)
                    .or_else(|_| fs::copy(&waiting, &draft).map(drop))?;
                self.bulky_drafts.insert(file.sha256, draft);
                self.made_bulky.insert(file.sha256);
            }
            file.bulky |= self.made_bulky.contains(&file.sha256);
        }
        self.commit_bulky(worker)?;
        self.add_list(tree)
    }

    /// Returns the files of a receipt's list, which may be a blob of this batch.
    pub(super) fn tree_of(&self, list: &Artifacts) -> io::Result<Tree> {
        list.tree(|hash| self.tree(hash))
    }

    /// Decodes a blob of this batch that is a list of files.
    pub(super) fn tree(&self, hash: Hash) -> io::Result<Tree> {
        Tree::decode(&self.read(hash)?).map_err(io::Error::other)
    }

    /// Whether any blob needs an upload apart from the receipt's message.
    pub fn has_files(&self) -> bool {
        !self.files.is_empty()
    }

    /// The size of the files that wait for their upload.
    pub(super) fn size(&self) -> u64 {
        let found = self
            .files
            .iter()
            .filter_map(|hash| self.folder.join(hash.to_string()).metadata().ok());
        found.map(|file| file.len()).sum()
    }

    /// Removes the bulky files that only this attempt has brought to the worker. Call it for an
    /// attempt that does not count.
    pub fn remove_own_bulky(&mut self, worker: &Worker) {
        let inode = |path: &Path| path.metadata().ok().map(|found| found.ino());
        let hashes: Vec<Hash> = self
            .bulky
            .drain(..)
            .flat_map(|pin| pin.hashes.clone())
            .collect();
        for hash in hashes {
            let brought = inode(&self.folder.join(format!("{NEW_BULKY}{hash}")));
            let kept = worker.home.bulky(hash);
            // A later attempt that made the same bytes has put its own file in this one's place.
            worker.cache.pins.unless_pinned(hash, || {
                if brought.is_some() && brought == inode(&kept) {
                    fs::remove_file(&kept).ok();
                }
            });
        }
    }

    /// Uploads the blobs that are not attached to the receipt.
    pub fn upload(&self, transfer: &Transfer<'_>) -> Result<(), AttemptError> {
        let hashes: Vec<Hash> = self.files.iter().copied().collect();
        transfer.upload(&hashes, |hash| self.folder.join(hash.to_string()))
    }

    /// Whether the batch has a folder that must be removed in the end.
    pub fn is_on_disk(&self) -> bool {
        self.has_folder
    }

    /// Removes the batch's folder. Given a `cache`, it first moves the files there, since the units
    /// that need them often run on this worker too.
    pub fn discard(self, cache: Option<&crate::storage::cache::Cache>) {
        if let Some(cache) = cache {
            for &hash in &self.files {
                cache.adopt(hash, &self.folder.join(hash.to_string())).ok();
            }
        }
        if self.has_folder
            && let Err(error) = folders::remove(&self.folder)
        {
            tracing::warn!("cannot remove {}: {error}", self.folder.display());
        }
    }
}

/// Gives a file a second name, or copies it if another name could still change it. The file stays where it is,
/// so a worker that is restarted while it collects can begin again.
fn link_or_copy(from: &Path, to: &Path) -> io::Result<()> {
    if_found(fs::remove_file(to))?;
    if from.metadata()?.nlink() > 1 || fs::hard_link(from, to).is_err() {
        fs::copy(from, to)?;
    }
    Ok(())
}
