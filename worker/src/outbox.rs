//! A finished attempt's receipt and files, kept until the coordinator has confirmed them.
//!
//! They are on disk so that a worker which is restarted need not run the unit again. They are not
//! synced: after a power loss a spoilt file fails its hash, and the unit runs again, as it may before
//! the pool has acknowledged it.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use muster_proto::disk::{self, if_found};
use muster_proto::files::{Artifacts, Tree};
use muster_proto::receipt::Outcome;
use muster_proto::wire::{self, Pack, Report};
use muster_proto::{Hash, Token, limits};

use crate::attempt::Trouble;
use crate::locks::Pin;
use crate::stopwatch::Stopwatch;
use crate::transfer::Transfer;
use crate::{Worker, home, os};

/// What one receipt may bring along in its own message.
const ATTACHED_BYTES: usize = 128 << 10;
/// More bulky files than this are made durable with one sync of the whole file system.
const SYNCED_ONE_BY_ONE: usize = 64;
const RECEIPT_FILE: &str = "receipt";

/// Blobs on their way to the pool.
pub struct Parcel {
    /// Made when the first file is put there.
    folder: PathBuf,
    has_folder: bool,
    /// Those that ride with the receipt.
    pub attached: BTreeMap<Hash, Vec<u8>>,
    /// What `attached` may still take.
    room: usize,
    /// Those that are files in `folder`, named by hash.
    files: BTreeSet<Hash>,
    /// Until the receipt is confirmed, the pool may still order an earlier copy of these dropped.
    bulky: Vec<Pin>,
    /// Bulky files that are in `folder` until they are durable.
    bulky_drafts: BTreeMap<Hash, PathBuf>,
}

impl Parcel {
    pub fn for_receipt(worker: &Worker, token: Token) -> Parcel {
        Parcel {
            room: ATTACHED_BYTES,
            ..Parcel::at(worker.home.folder.join("outbox").join(token.to_string()))
        }
    }

    /// One that attaches nothing.
    pub fn at(folder: PathBuf) -> Parcel {
        Parcel {
            folder,
            has_folder: false,
            attached: BTreeMap::new(),
            room: 0,
            files: BTreeSet::new(),
            bulky: Vec::new(),
            bulky_drafts: BTreeMap::new(),
        }
    }

    fn place(&mut self, name: impl ToString) -> io::Result<PathBuf> {
        if !std::mem::replace(&mut self.has_folder, true) {
            fs::create_dir_all(&self.folder)?;
        }
        Ok(self.folder.join(name.to_string()))
    }

    pub fn add_bytes(&mut self, bytes: Vec<u8>) -> io::Result<Hash> {
        // Each costs a line of JSON too.
        let (hash, cost) = (Hash::of(&bytes), bytes.len() + 80);
        if bytes.len() as u64 <= limits::SMALL_BLOB_BYTES && cost <= self.room {
            self.room -= cost;
            self.attached.insert(hash, bytes);
        } else if !self.files.contains(&hash) {
            fs::write(self.place(hash)?, bytes)?;
            self.files.insert(hash);
        }
        Ok(hash)
    }

    /// Takes a file that no process writes to any more, and returns its hash and size.
    pub fn add_file(&mut self, path: &Path) -> io::Result<(Hash, u64)> {
        self.add(path, take)
    }

    /// The same, but the file also stays where it is.
    pub fn add_link_to(&mut self, path: &Path) -> io::Result<(Hash, u64)> {
        self.add(path, |from, to| transfer_unless_shared(from, to, |from, to| fs::hard_link(from, to)))
    }

    fn add(
        &mut self,
        path: &Path,
        place: impl FnOnce(&Path, &Path) -> io::Result<()>,
    ) -> io::Result<(Hash, u64)> {
        if path.metadata()?.len() <= limits::SMALL_BLOB_BYTES {
            let bytes = fs::read(path)?;
            let size = bytes.len() as u64;
            return Ok((self.add_bytes(bytes)?, size));
        }
        let (hash, size) = Hash::of_reader(fs::File::open(path)?)?;
        if !self.files.contains(&hash) {
            place(path, &self.place(hash)?)?;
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
        let bulky_size = tree.files.iter().filter(|file| file.bulky).map(|file| file.size).sum();
        Ok(Artifacts::Stored { tree: self.add_bytes(tree.encode())?, count, size, bulky_size })
    }

    /// Takes a file that will stay on this worker, and returns its hash and size. Call [`Parcel::settle_bulky`] next.
    pub fn add_bulky(&mut self, worker: &Worker, path: &Path) -> io::Result<(Hash, u64)> {
        let (hash, size) = Hash::of_reader(fs::File::open(path)?)?;
        self.bulky.push(worker.cache.pins.pin(vec![hash]));
        let draft = self.place(format!("bulky-{hash}"))?;
        take(path, &draft)?;
        self.bulky_drafts.insert(hash, draft);
        Ok((hash, size))
    }

    /// Makes the bulky files durable, and only then gives them their names.
    pub fn settle_bulky(&mut self, worker: &Worker) -> io::Result<()> {
        let drafts = std::mem::take(&mut self.bulky_drafts);
        let Some(&any) = drafts.keys().next() else { return Ok(()) };
        if drafts.len() > SYNCED_ONE_BY_ONE {
            os::sync_file_system(&self.folder)?;
        } else {
            drafts.values().try_for_each(|draft| fs::File::open(draft)?.sync_all())?;
        }
        drafts.into_iter().try_for_each(|(hash, draft)| fs::rename(draft, worker.home.bulky(hash)))?;
        disk::sync_parent(&worker.home.bulky(any))
    }

    fn read(&self, hash: Hash) -> io::Result<Vec<u8>> {
        self.attached.get(&hash).cloned().map_or_else(|| fs::read(self.folder.join(hash.to_string())), Ok)
    }

    /// Turns the files of `list` that wait for their upload into bulky ones, except those in `spared`.
    fn leave_on_worker(
        &mut self,
        worker: &Worker,
        list: &Artifacts,
        spared: &HashSet<Hash>,
    ) -> io::Result<Artifacts> {
        let mut tree = self.tree_of(list)?;
        let mut left = HashSet::new();
        for file in tree.files.iter_mut().filter(|file| !spared.contains(&file.sha256)) {
            if self.files.remove(&file.sha256) {
                self.add_bulky(worker, &self.folder.join(file.sha256.to_string()))?;
                left.insert(file.sha256);
            }
            file.bulky |= left.contains(&file.sha256);
        }
        self.settle_bulky(worker)?;
        self.add_list(tree)
    }

    fn tree_of(&self, list: &Artifacts) -> io::Result<Tree> {
        list.tree(|hash| self.tree(hash))
    }

    fn tree(&self, hash: Hash) -> io::Result<Tree> {
        Tree::decode(&self.read(hash)?).map_err(io::Error::other)
    }

    pub fn has_files(&self) -> bool {
        !self.files.is_empty()
    }

    pub fn upload(&self, transfer: &Transfer<'_>) -> Result<(), Trouble> {
        let hashes: Vec<Hash> = self.files.iter().copied().collect();
        transfer.upload(&hashes, |hash| self.folder.join(hash.to_string()))
    }

    pub fn is_on_disk(&self) -> bool {
        self.has_folder
    }

    /// Its files go to the cache, since the units that need them often run here too.
    pub fn discard(self, cache: Option<&crate::cache::Cache>) {
        for (cache, &hash) in
            cache.into_iter().flat_map(|cache| self.files.iter().map(move |hash| (cache, hash)))
        {
            cache.adopt(hash, &self.folder.join(hash.to_string())).ok();
        }
        if let Some(Err(error)) = self.has_folder.then(|| home::remove(&self.folder)) {
            tracing::warn!("cannot remove {}: {error}", self.folder.display());
        }
    }
}

/// Moves a file, or copies it if another name could still change it.
fn take(from: &Path, to: &Path) -> io::Result<()> {
    transfer_unless_shared(from, to, |from, to| fs::rename(from, to))
}

fn transfer_unless_shared(
    from: &Path,
    to: &Path,
    cheaply: impl FnOnce(&Path, &Path) -> io::Result<()>,
) -> io::Result<()> {
    if from.metadata()?.nlink() > 1 || cheaply(from, to).is_err() {
        if_found(fs::remove_file(to))?;
        fs::copy(from, to)?;
    }
    Ok(())
}

pub struct Finished {
    pub report: Report,
    pub parcel: Parcel,
    pub is_saved: bool,
    /// It was read back from disk, so its files may not be what their names say.
    pub is_recovered: bool,
    /// It times the wait for the confirmation.
    pub stopwatch: Option<Stopwatch>,
}

impl Finished {
    pub fn save(&mut self) -> io::Result<()> {
        let pack: Pack =
            self.parcel.attached.iter().map(|(hash, bytes)| (*hash, bytes.len() as u64)).collect();
        let bytes: Vec<u8> = self.parcel.attached.values().flatten().copied().collect();
        let bulky: Vec<&Hash> = self.parcel.bulky.iter().flat_map(|pin| &pin.hashes).collect();
        let frame = wire::encode(&(&self.report, pack, &self.parcel.files, bulky), &bytes);
        fs::write(self.parcel.place(RECEIPT_FILE)?, frame)?;
        self.is_saved = true;
        Ok(())
    }

    /// What earlier starts of this worker left. Whatever cannot be read is removed.
    pub fn recover(worker: &Worker) -> io::Result<Vec<Finished>> {
        let read = |folder: &Path| {
            let frame = fs::read(folder.join(RECEIPT_FILE)).ok()?;
            let ((report, pack, files, bulky), bytes) = wire::decode::<(Report, Pack, _, _)>(&frame).ok()?;
            let bulky = vec![worker.cache.pins.pin(bulky)];
            let attached =
                wire::unpack(&pack, bytes).ok()?.into_iter().map(|(hash, it)| (hash, it.to_vec())).collect();
            let parcel = Parcel { has_folder: true, attached, files, bulky, ..Parcel::at(folder.to_owned()) };
            Some(Finished { report, parcel, is_saved: true, is_recovered: true, stopwatch: None })
        };
        let mut recovered = Vec::new();
        for entry in fs::read_dir(worker.home.folder.join("outbox"))? {
            let folder = entry?.path();
            match read(&folder) {
                Some(finished) => recovered.push(finished),
                None => home::remove(&folder)?,
            }
        }
        Ok(recovered)
    }

    /// Uploads its files. If they are lost, the receipt says that instead of naming them.
    pub fn upload(&mut self, transfer: &Transfer<'_>) {
        let mut uploaded = self.parcel.upload(transfer);
        // Files that were kept by default must not cost a unit its result.
        if let Err(Trouble::Refused(refusal)) = &uploaded
            && self.report.receipt.kept.files.count() > 0
        {
            let warning = format!("the files of its working folder stay on the worker: {}", refusal.message);
            self.report.receipt.warnings.push(warning);
            uploaded = self
                .leave_kept_files(transfer.worker)
                .map_err(Trouble::from)
                .and_then(|()| self.parcel.upload(transfer));
        }
        match uploaded {
            Ok(()) | Err(Trouble::Stopped) => {}
            Err(trouble) => self.lose_files(&format!("its files could not be uploaded: {trouble}")),
        }
    }

    fn leave_kept_files(&mut self, worker: &Worker) -> io::Result<()> {
        let receipt = &mut self.report.receipt;
        let mut needed: HashSet<Hash> = receipt.records().collect();
        needed.extend(self.parcel.tree_of(&receipt.files)?.stored_blobs());
        if let Some(checkpoint) = receipt.checkpoint {
            needed.extend(self.parcel.tree(checkpoint)?.stored_blobs());
        }
        receipt.kept.files = self.parcel.leave_on_worker(worker, &receipt.kept.files, &needed)?;
        if self.is_saved { self.save() } else { Ok(()) }
    }

    pub fn lose_files(&mut self, why: &str) {
        let receipt = &mut self.report.receipt;
        (receipt.outcome, receipt.error, receipt.files) =
            (Outcome::Fault, Some(why.to_owned()), Artifacts::default());
        (receipt.log, receipt.setup_log) = (None, None);
        (receipt.series, receipt.inputs, receipt.checkpoint) = (None, None, None);
        receipt.kept = Default::default();
        self.parcel.files.clear();
    }
}
