//! A finished attempt's receipt and files, kept until the coordinator has confirmed them.
//!
//! They are on disk so that a worker which is restarted need not run the unit again. They are not
//! synced: after a power loss a spoilt file fails its hash, and the unit runs again, as it may before
//! the pool has acknowledged it.

mod blob_batch;

use std::collections::HashSet;
use std::fs;
use std::io;
use std::path::Path;

use muster_proto::files::{Artifacts, File};
use muster_proto::receipt::Outcome;
use muster_proto::wire::{self, Pack, Report, Request, Stop};
use muster_proto::{Hash, Token, limits, text};

pub use blob_batch::{BlobBatch, SavedBlobBatch};

use crate::Worker;
use crate::attempt::AttemptError;
use crate::attempt::stopwatch::Stopwatch;
use crate::link::Transfer;
use crate::slot::Control;
use crate::storage::folders;

const RECEIPT_FILE: &str = "receipt";
/// Before a larger upload, the worker asks whether the coordinator has room for it.
const WORTH_ASKING_BYTES: u64 = 4 * limits::MIB;
/// Artifacts up to this size are uploaded even when the larger ones stay on the worker.
const SMALL_ARTIFACT_BYTES: u64 = limits::MIB;

/// An attempt that has ended, with its receipt and the blobs that the receipt names.
pub struct FinishedAttempt {
    pub report: Report,
    pub blobs: BlobBatch,
    /// Whether the receipt is on disk, where a later worker would find it.
    pub is_saved: bool,
    /// Whether it was read back from disk, in which case its files may not match their hashes.
    pub is_recovered: bool,
    /// Times the wait for the confirmation. A recovered attempt has none.
    pub stopwatch: Option<Stopwatch>,
}

impl FinishedAttempt {
    /// Writes the receipt and its attached blobs to the outbox.
    pub fn save(&mut self) -> io::Result<()> {
        let pack: Pack = self
            .blobs
            .attached
            .iter()
            .map(|(hash, bytes)| (*hash, bytes.len() as u64))
            .collect();
        let bytes: Vec<u8> = self.blobs.attached.values().flatten().copied().collect();
        let bulky: Vec<&Hash> = self
            .blobs
            .bulky
            .iter()
            .flat_map(|pin| &pin.hashes)
            .collect();
        let frame = wire::encode(&(&self.report, pack, &self.blobs.files, bulky), &bytes);
        let draft = self.blobs.path_for("draft")?;
        fs::write(&draft, frame)?;
        fs::rename(draft, self.blobs.path_for(RECEIPT_FILE)?)?;
        self.is_saved = true;
        Ok(())
    }

    /// Reads the finished attempts that earlier starts of this worker left. A folder without a
    /// receipt is removed, unless its attempt is `unfinished`.
    pub fn recover(worker: &Worker, unfinished: &[Token]) -> io::Result<Vec<FinishedAttempt>> {
        let mut recovered = Vec::new();
        for entry in fs::read_dir(worker.home.folder.join("outbox"))? {
            let folder = entry?.path();
            match FinishedAttempt::read(worker, &folder) {
                Some(finished) => recovered.push(finished),
                None if unfinished
                    .iter()
                    .any(|token| folder.ends_with(token.to_string())) => {}
                None => folders::remove(&folder)?,
            }
        }
        Ok(recovered)
    }

    fn read(worker: &Worker, folder: &Path) -> Option<FinishedAttempt> {
        let frame = fs::read(folder.join(RECEIPT_FILE)).ok()?;
        let ((report, pack, files, bulky), bytes) =
            wire::decode::<(Report, Pack, _, _)>(&frame).ok()?;
        let bulky = vec![worker.cache.pins.pin(bulky)];
        let attached = wire::unpack(&pack, bytes)
            .ok()?
            .into_iter()
            .map(|(hash, blob)| (hash, blob.to_vec()))
            .collect();
        let blobs = BlobBatch {
            has_folder: true,
            attached,
            files,
            bulky,
            ..BlobBatch::at(folder.to_owned())
        };
        Some(FinishedAttempt {
            report,
            blobs,
            is_saved: true,
            is_recovered: true,
            stopwatch: None,
        })
    }

    /// Uploads its files. If they are lost, the receipt says that instead of naming them.
    pub fn upload(&mut self, worker: &Worker, control: &Control) {
        match self.upload_what_fits(worker, control) {
            Ok(()) | Err(AttemptError::Stopped) => {}
            Err(error) => self.lose_files(&format!("its files could not be uploaded: {error}")),
        }
    }

    /// Uploads the files for which the coordinator has room. Files that the coordinator cannot
    /// take, or that nobody waits for any more, stay on the worker as bulky ones.
    fn upload_what_fits(&mut self, worker: &Worker, control: &Control) -> Result<(), AttemptError> {
        let is_lost = || control.is_lost();
        let until_lost = Transfer {
            worker,
            should_stop: &is_lost,
        };
        // What stayed on a temporary worker would be lost with it.
        if worker.config.term.is_limited() {
            return self.blobs.upload(&until_lost);
        }
        self.fit_to_coordinator_disk(&until_lost)?;
        // A unit that was cancelled while it ran has only what it saved on TERM, and that is uploaded.
        let has_ended_by_itself = self.report.receipt.outcome != Outcome::Stopped;
        let is_cancelled = || has_ended_by_itself && control.stopped() == Some(Stop::Cancelled);
        let until_cancelled = Transfer {
            worker,
            should_stop: &|| is_lost() || is_cancelled(),
        };
        match self.blobs.upload(&until_cancelled) {
            Err(AttemptError::Stopped) if !is_lost() => {
                self.leave_kept_files(worker)?;
                self.leave_large_artifacts(worker)?;
                self.warn_of_files_left("its large files", "it was cancelled during their upload")?;
            }
            // Files that were kept by default must not cost a unit its result.
            Err(AttemptError::Refused(refusal)) if self.report.receipt.kept.files.count() > 0 => {
                self.leave_kept_files(worker)?;
                self.warn_of_files_left("the files of its working folder", &refusal.message)?;
            }
            uploaded => return uploaded,
        }
        self.blobs.upload(&until_lost)
    }

    /// Leaves as many files on the worker as the coordinator's free space calls for: first those
    /// that were kept by default, then large artifacts.
    fn fit_to_coordinator_disk(&mut self, transfer: &Transfer<'_>) -> Result<(), AttemptError> {
        if self.blobs.size() < WORTH_ASKING_BYTES {
            return Ok(());
        }
        let request = if transfer.worker.direct.is_failing() {
            Request::Room
        } else {
            Request::DirectRoom
        };
        let room = match transfer.ask::<u64>(&request) {
            Ok((room, _)) => room,
            // An older coordinator does not know this request.
            Err(AttemptError::Refused(_)) => return Ok(()),
            Err(error) => return Err(error),
        };
        let size = self.blobs.size();
        if size > room {
            self.leave_kept_files(transfer.worker)?;
        }
        if self.blobs.size() > room {
            self.leave_large_artifacts(transfer.worker)?;
        }
        if self.blobs.size() < size {
            let why = format!(
                "the coordinator's disk has room for only {}",
                text::mib(room >> 20)
            );
            self.warn_of_files_left("its large files", &why)?;
        }
        Ok(())
    }

    /// The blobs that the coordinator must have itself, whatever other file has the same bytes.
    fn blobs_for_the_coordinator(&self) -> io::Result<HashSet<Hash>> {
        let receipt = &self.report.receipt;
        let mut needed: HashSet<Hash> = receipt.records().collect();
        if let Some(checkpoint) = receipt.checkpoint {
            needed.extend(self.blobs.tree(checkpoint)?.stored_blobs());
        }
        Ok(needed)
    }

    /// Turns the files that were kept from the working folder into bulky ones.
    fn leave_kept_files(&mut self, worker: &Worker) -> io::Result<()> {
        let mut needed = self.blobs_for_the_coordinator()?;
        let receipt = &mut self.report.receipt;
        needed.extend(self.blobs.tree_of(&receipt.files)?.stored_blobs());
        let is_spared = |file: &File| needed.contains(&file.sha256);
        receipt.kept.files = self
            .blobs
            .leave_on_worker(worker, &receipt.kept.files, is_spared)?;
        Ok(())
    }

    /// Turns the large artifacts into bulky ones.
    fn leave_large_artifacts(&mut self, worker: &Worker) -> io::Result<()> {
        let needed = self.blobs_for_the_coordinator()?;
        let is_spared =
            |file: &File| file.size <= SMALL_ARTIFACT_BYTES || needed.contains(&file.sha256);
        let receipt = &mut self.report.receipt;
        receipt.files = self
            .blobs
            .leave_on_worker(worker, &receipt.files, is_spared)?;
        // A kept file may have the same bytes as one of those.
        receipt.kept.files = self
            .blobs
            .leave_on_worker(worker, &receipt.kept.files, is_spared)?;
        Ok(())
    }

    fn warn_of_files_left(&mut self, which: &str, why: &str) -> io::Result<()> {
        self.report
            .receipt
            .warnings
            .push(format!("{which} stay on the worker: {why}"));
        if self.is_saved { self.save() } else { Ok(()) }
    }

    /// Removes the attempt's files from the outbox. `is_recorded` says whether the coordinator has
    /// recorded its receipt.
    pub fn remove_files(mut self, worker: &Worker, is_recorded: bool) {
        if !is_recorded {
            self.blobs.remove_own_bulky(worker);
        }
        let is_worth_caching = is_recorded && !self.is_recovered;
        self.blobs
            .discard(is_worth_caching.then_some(&worker.cache));
    }

    /// Makes the receipt a fault of the machine that names no files.
    pub fn lose_files(&mut self, why: &str) {
        let receipt = &mut self.report.receipt;
        receipt.outcome = Outcome::Fault;
        receipt.error = Some(why.to_owned());
        receipt.files = Artifacts::default();
        receipt.kept = Default::default();
        receipt.log = None;
        receipt.setup_log = None;
        receipt.series = None;
        receipt.inputs = None;
        receipt.checkpoint = None;
        self.blobs.files.clear();
    }
}
