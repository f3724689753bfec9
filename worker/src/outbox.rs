//! A finished attempt's receipt and files, kept until the coordinator has confirmed them.
//!
//! They are on disk so that a worker which is restarted need not run the unit again. They are not
//! synced: after a power loss a spoilt file fails its hash, and the unit runs again, as it may before
//! the pool has acknowledged it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use muster_proto::disk::{self, if_found};
use muster_proto::files::Artifacts;
use muster_proto::receipt::Outcome;
use muster_proto::wire::{self, Pack, Report};
use muster_proto::{Hash, Token, limits};

use crate::attempt::Trouble;
use crate::locks::Pin;
use crate::stopwatch::Stopwatch;
use crate::transfer::Transfer;
use crate::{Worker, home};

/// What one receipt may bring along in its own message.
const ATTACHED_BYTES: usize = 128 << 10;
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
    files: Vec<Hash>,
    /// Until the receipt is confirmed, the pool may still order an earlier copy of these dropped.
    bulky: Vec<Pin>,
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
            files: Vec::new(),
            bulky: Vec::new(),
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
        } else {
            fs::write(self.place(hash)?, bytes)?;
            self.files.push(hash);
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
        take(path, &self.place(hash)?)?;
        self.files.push(hash);
        Ok((hash, size))
    }

    /// Keeps a bulky file on this worker, durably, and returns its hash and size.
    pub fn add_bulky(&mut self, worker: &Worker, path: &Path) -> io::Result<(Hash, u64)> {
        let (hash, size) = Hash::of_reader(fs::File::open(path)?)?;
        self.bulky.push(worker.cache.pins.pin(vec![hash]));
        let (draft, place) = (self.place("bulky")?, worker.home.bulky(hash));
        take(path, &draft)?;
        fs::File::open(&draft)?.sync_all()?;
        fs::rename(draft, &place)?;
        disk::sync_parent(&place)?;
        Ok((hash, size))
    }

    pub fn has_files(&self) -> bool {
        !self.files.is_empty()
    }

    pub fn upload(&self, transfer: &Transfer<'_>) -> Result<(), Trouble> {
        // Equal files have one name.
        let hashes: Vec<Hash> = self.files.iter().copied().collect::<BTreeSet<_>>().into_iter().collect();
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
    if from.metadata()?.nlink() > 1 || fs::rename(from, to).is_err() {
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
        match self.parcel.upload(transfer) {
            Ok(()) | Err(Trouble::Stopped) => {}
            Err(trouble) => self.lose_files(&format!("its files could not be uploaded: {trouble}")),
        }
    }

    pub fn lose_files(&mut self, why: &str) {
        let receipt = &mut self.report.receipt;
        (receipt.outcome, receipt.error, receipt.files) =
            (Outcome::Fault, Some(why.to_owned()), Artifacts::default());
        (receipt.log, receipt.setup_log) = (None, None);
        (receipt.series, receipt.inputs, receipt.checkpoint) = (None, None, None);
        self.parcel.files.clear();
    }
}
