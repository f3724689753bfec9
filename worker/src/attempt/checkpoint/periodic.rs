//! `checkpoint_every`: saves the checkpoint of a unit that is still running.
//!
//! Half a model must never be saved. So a round copies what has changed, and counts only if the folder
//! stood still meanwhile. Logs are the exception: any beginning of a log is a sound log.

use std::collections::HashMap;
use std::fs::{self, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant, SystemTime};

use muster_proto::Hash;
use muster_proto::files::{File, InnerPath};

use super::{CheckpointFolder, is_named_like_a_log, secret_in};
use crate::attempt::AttemptError;
use crate::attempt::listing::{Listing, is_executable};
use crate::attempt::shared_inputs::SharedFiles;
use crate::attempt::workspace::{SCRATCH, SERIES};
use crate::host::{Event, Events};
use crate::link::Transfer;
use crate::slot::Task;
use crate::storage::folders;
use crate::storage::outbox::BlobBatch;
use crate::{Worker, os};

/// A round that saved nothing is tried again after this long, or after the unit's own period if that is shorter.
const RETRY_AFTER: Duration = Duration::from_secs(10);
/// A file that is open for writing, and was written to this recently, is taken to be incomplete.
const STILL_WRITING: Duration = Duration::from_secs(30);
/// After this many rounds in a row that could not save, the unit's owner is told.
pub(super) const ROUNDS_BEFORE_WARNING: u32 = 5;

/// A file's inode, size and modification time, by which a change is detected.
type Stamp = (u64, u64, Option<SystemTime>);

fn stamp(found: &Metadata) -> Stamp {
    (found.ino(), found.len(), found.modified().ok())
}

/// The result of one try at saving the checkpoint.
pub(super) enum SaveOutcome {
    Saved(Hash),
    NothingNew,
    /// Nothing could be saved, for this reason.
    Blocked(String),
}

/// Uploads the checkpoint of a running attempt at regular intervals.
pub struct CheckpointSaver<'a> {
    pub(super) worker: &'a Worker,
    pub(super) task: &'a Task,
    pub(super) place: &'a CheckpointFolder,
    inputs: &'a SharedFiles,
    /// The files of the last checkpoint that was uploaded. Those that have not changed are not copied again.
    saved: HashMap<InnerPath, (Stamp, File)>,
}

impl<'a> CheckpointSaver<'a> {
    /// Returns a saver for the checkpoint in `place`, of which nothing has been uploaded yet.
    pub fn new(
        worker: &'a Worker,
        task: &'a Task,
        place: &'a CheckpointFolder,
        inputs: &'a SharedFiles,
    ) -> Self {
        CheckpointSaver {
            worker,
            task,
            place,
            inputs,
            saved: HashMap::new(),
        }
    }

    /// Saves until `is_over`. Returns a warning if it could not for a long time.
    pub fn run(mut self, every: Duration, events: &Events, is_over: &AtomicBool) -> Option<String> {
        let transfer = Transfer {
            worker: self.worker,
            should_stop: &|| is_over.load(Ordering::Relaxed),
        };
        let mut due = Instant::now() + every;
        let mut blocked_rounds = 0;
        let mut warning = None;
        while !is_over.load(Ordering::Relaxed) {
            std::thread::park_timeout(due.saturating_duration_since(Instant::now()));
            if Instant::now() < due {
                continue;
            }
            let round = self
                .save(&transfer, &|| ())
                .unwrap_or_else(|error| SaveOutcome::Blocked(error.to_string()));
            due = Instant::now() + every.min(RETRY_AFTER);
            match round {
                SaveOutcome::Saved(tree) => {
                    due = Instant::now() + every;
                    blocked_rounds = 0;
                    self.task.control.set_checkpoint(Some(tree));
                    events.send(Event::StatusChanged);
                    warning = None;
                }
                SaveOutcome::NothingNew => blocked_rounds = 0,
                SaveOutcome::Blocked(why) => {
                    blocked_rounds += 1;
                    if blocked_rounds == ROUNDS_BEFORE_WARNING {
                        warning = Some(self.warn(&why));
                    }
                }
            }
        }
        warning
    }

    /// Whether it has uploaded a checkpoint.
    pub(super) fn has_saved_files(&self) -> bool {
        !self.saved.is_empty()
    }

    /// Logs that nothing could be saved for a long time, and returns that as a warning for the receipt.
    pub(super) fn warn(&self, why: &str) -> String {
        let message = format!("`checkpoint_every` could not save: {why}");
        tracing::warn!(job = %self.task.grant.job, unit = self.task.grant.unit, "{message}");
        message
    }

    /// Makes one try at saving the checkpoint. The folder must also stand still while `wait` runs.
    pub(super) fn save(
        &mut self,
        transfer: &Transfer<'_>,
        wait: &dyn Fn(),
    ) -> Result<SaveOutcome, AttemptError> {
        // The pool has said that it lacks the last one.
        if self.task.control.hold().checkpoint.is_none() {
            self.saved.clear();
        }
        let scratch = self.place.slot.join(SCRATCH).join("checkpoint");
        let before = self.place.list()?;
        let is_saved = |(path, found): &&(InnerPath, Metadata)| {
            self.saved
                .get(path)
                .is_some_and(|(saved, _)| *saved == stamp(found))
        };
        let changed: Vec<_> = before.files.iter().filter(|file| !is_saved(file)).collect();
        let has_news = !changed.is_empty() || before.files.len() != self.saved.len();
        if !has_news && self.task.grant.node.is_none() {
            return Ok(SaveOutcome::NothingNew);
        }
        if let Some(path) = self.being_written(&changed) {
            return Ok(SaveOutcome::Blocked(explain_busy_file(path)));
        }

        self.copy_to(&scratch, &changed)?;
        wait();
        if let Some(path) = self.changed_since(&before)? {
            return Ok(SaveOutcome::Blocked(explain_busy_file(&path)));
        }
        if !self.inputs.are_unchanged() {
            return Ok(SaveOutcome::Blocked("an input has changed".to_owned()));
        }
        if !has_news {
            return Ok(SaveOutcome::NothingNew);
        }
        self.upload_copies(transfer, &scratch, &before, &changed)
    }

    /// Copies the series and the `changed` files into `scratch`, each file under its position in `changed`.
    fn copy_to(&self, scratch: &Path, changed: &[&(InnerPath, Metadata)]) -> io::Result<()> {
        folders::empty(scratch)?;
        let series = self.place.slot.join(SCRATCH).join(SERIES);
        if fs::copy(series, scratch.join(SERIES)).is_err() {
            // The unit may have no metrics. Half a copy must not be uploaded.
            folders::remove(&scratch.join(SERIES))?;
        }
        for (number, (path, found)) in changed.iter().enumerate() {
            let place = self.place.folder.join(path);
            let mut original = folders::open_inside(&self.place.slot, &place)?.take(found.len());
            io::copy(
                &mut original,
                &mut fs::File::create(scratch.join(number.to_string()))?,
            )?;
        }
        Ok(())
    }

    /// Uploads a checkpoint of the files in `listing`: the copies of the `changed` ones, and the others as they were saved before.
    fn upload_copies(
        &mut self,
        transfer: &Transfer<'_>,
        scratch: &Path,
        listing: &Listing,
        changed: &[&(InnerPath, Metadata)],
    ) -> Result<SaveOutcome, AttemptError> {
        let mut blobs = BlobBatch::at(scratch.join("parcel"));
        let mut files = self.saved.clone();
        for (number, (path, found)) in changed.iter().enumerate() {
            let copy = scratch.join(number.to_string());
            if let Some(why) = secret_in(&copy, path, &self.task.secrets)? {
                return Ok(SaveOutcome::Blocked(why));
            }
            let (sha256, size) = blobs.add_file(&copy)?;
            let file = File {
                path: path.clone(),
                sha256,
                size,
                executable: is_executable(found),
                bulky: false,
            };
            files.insert(path.clone(), (stamp(found), file));
        }
        let files: HashMap<_, _> = listing
            .files
            .iter()
            .filter_map(|(path, _)| files.remove_entry(path))
            .collect();
        let mut series = None;
        if scratch.join(SERIES).exists() {
            series = Some(blobs.add_file(&scratch.join(SERIES))?.0);
        }
        let listed = files.values().map(|(_, file)| file.clone()).collect();
        let Some(mut tree) = self.place.tree(listing, listed, series) else {
            return Ok(SaveOutcome::NothingNew);
        };
        let tree = blobs.add_bytes(tree.encode())?;
        blobs.upload(transfer)?;
        folders::remove(scratch)?;
        self.saved = files;
        Ok(SaveOutcome::Saved(tree))
    }

    /// Finds a changed file that a process is still writing. A writer that has paused, as to fetch
    /// the next tensor from its GPU, would look like one that has finished.
    fn being_written<'f>(&self, changed: &[&'f (InnerPath, Metadata)]) -> Option<&'f InnerPath> {
        let mut pids = os::descendants(std::process::id(), &[]);
        pids.extend(os::containers::processes(|_| true));
        let open = os::files_open_for_writing(&pids);
        let is_being_written = |(path, found): &&&(InnerPath, Metadata)| {
            let is_recent = found
                .modified()
                .is_ok_and(|at| at.elapsed().unwrap_or_default() < STILL_WRITING);
            is_recent && open.contains(&self.place.folder.join(path)) && !self.is_log(path)
        };
        changed.iter().find(is_being_written).map(|(path, _)| path)
    }

    /// A file that is no longer as in `before`, other than a log that has appeared or grown.
    fn changed_since(&self, before: &Listing) -> io::Result<Option<InnerPath>> {
        let mut earlier: HashMap<&InnerPath, &Metadata> = before
            .files
            .iter()
            .map(|(path, found)| (path, found))
            .collect();
        for (path, now) in self.place.list()?.files {
            let is_sound = match earlier.remove(&path) {
                Some(then) if stamp(then) == stamp(&now) => true,
                Some(then) => {
                    then.ino() == now.ino() && then.len() <= now.len() && self.is_log(&path)
                }
                None => is_named_like_a_log(path.as_str()),
            };
            if !is_sound {
                return Ok(Some(path));
            }
        }
        Ok(earlier.into_keys().next().cloned())
    }

    /// Whether a file is a log by its name, or is lines of text in no format that must be whole.
    fn is_log(&self, path: &InnerPath) -> bool {
        let extension = Path::new(path.as_str()).extension().unwrap_or_default();
        let must_be_whole = ["json", "yaml", "yml", "toml", "xml"]
            .iter()
            .any(|known| extension == *known);
        let is_lines_of_text = || {
            let mut head = Vec::new();
            let read = fs::File::open(self.place.folder.join(path))
                .and_then(|file| file.take(8 << 10).read_to_end(&mut head));
            let is_binary = |byte: &u8| *byte < b' ' && !b"\n\r\t\x08\x1b".contains(byte);
            read.is_ok()
                && (head.contains(&b'\n') || head.contains(&b'\r'))
                && !head.iter().any(is_binary)
        };
        is_named_like_a_log(path.as_str()) || (!must_be_whole && is_lines_of_text())
    }
}

fn explain_busy_file(path: &InnerPath) -> String {
    format!(
        "{path} was being written each time; if it is a log, move it out of the folder or name it *.log"
    )
}
