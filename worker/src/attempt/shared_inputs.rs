//! Watches the input files that an attempt [shares with others](crate::storage::shared_inputs).
//!
//! | When | The attempt |
//! |---|---|
//! | a process tries to write to such a file, and is held up | is handed back, with its checkpoint |
//! | the file may have changed, since the writer's wait ran out or no worker guarded it | is handed back, and leaves no files |
//!
//! Linux does not always tell who the writer is, so this happens to every attempt that has the file. The next attempts
//! of their job get copies, which they may change.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::JoinHandle;
use std::time::Duration;

use muster_proto::Hash;
use muster_proto::files::Tree;
use muster_proto::receipt::Outcome;
use muster_proto::wire::Stop;
use serde::{Deserialize, Serialize};

use super::workspace::{IN, SPARE};
use super::{Attempt, AttemptError};
use crate::storage::folders;
use crate::storage::guarded_file::GuardedFile;
use crate::storage::shared_inputs::{EarlierLinks, Share};

/// How often the files are checked for a writer.
const CHECK_EVERY: Duration = Duration::from_millis(100);

/// A shared file, as a later worker must know it. It is stored as JSON and read by later releases.
#[derive(Clone, Serialize, Deserialize)]
pub struct SharedFile {
    /// Its path below `$MUSTER_IN`.
    path: PathBuf,
    sha256: Hash,
    inode: u64,
    modified: (i64, i64),
}

impl SharedFile {
    /// Whether the guarded file still has the modification time with which it was shared.
    fn has_same_time(&self, guard: &GuardedFile) -> bool {
        let found = guard.file().metadata();
        found.is_ok_and(|found| (found.mtime(), found.mtime_nsec()) == self.modified)
    }
}

/// The input files that an attempt shares.
#[derive(Default)]
pub struct SharedFiles {
    /// Each has its guard, unless it was changed while no worker ran.
    files: Vec<(SharedFile, Option<Arc<GuardedFile>>)>,
    /// The thread that checks them, which ends when the sender is dropped.
    watcher: Option<(mpsc::Sender<()>, JoinHandle<()>)>,
    shares: Vec<Share>,
    /// Keeps the links to its files, if an earlier worker began the attempt.
    _earlier_links: Option<Arc<EarlierLinks>>,
}

impl SharedFiles {
    /// Returns what a later worker must know of the files.
    pub fn to_saved(&self) -> Vec<SharedFile> {
        self.files.iter().map(|(file, _)| file.clone()).collect()
    }

    /// Whether it is certain that the attempt has read no changed byte.
    pub fn are_unchanged(&self) -> bool {
        let mut guards = self.files.iter().map(|(_, guard)| guard);
        guards.all(|guard| guard.as_ref().is_some_and(|guard| guard.is_unchanged()))
    }

    fn stop_watching(&mut self) {
        if let Some((sender, thread)) = self.watcher.take() {
            drop(sender);
            thread.join().ok();
        }
    }
}

impl Drop for SharedFiles {
    fn drop(&mut self) {
        self.stop_watching();
    }
}

/// Returns the path of a file that a process has tried to change, if there is one.
fn first_disturbed(files: &[(SharedFile, Option<Arc<GuardedFile>>)]) -> Option<&Path> {
    let mut disturbed = None;
    // All are asked, since a guard that is not asked for long no longer knows whether its file has changed.
    for (file, guard) in files {
        if guard.as_ref().is_none_or(|guard| guard.is_disturbed()) {
            disturbed.get_or_insert(file.path.as_path());
        }
    }
    disturbed
}

impl Attempt<'_> {
    /// Makes the folder `name` in `$MUSTER_IN` with the files of `tree` that can be shared, and takes those off `tree`.
    pub(super) fn share_input(&mut self, name: &Path, tree: &mut Tree) -> Result<(), AttemptError> {
        let place = self.folder.join(IN).join(name);
        // A person's shell cannot start again.
        let share = if self.grant.spec.interactive {
            None
        } else {
            let earlier = &self.shared.shares;
            Share::take(&self.worker, self.grant.job, tree, &place, earlier)?
        };
        let Some(share) = share else {
            return Ok(folders::create_from_spare(
                &place,
                &self.folder.join(SPARE),
            )?);
        };
        for (file, guard) in share.files() {
            tree.files.retain(|other| other.path != file.path);
            let found = guard.file().metadata()?;
            let shared = SharedFile {
                path: name.join(&file.path),
                sha256: file.sha256,
                inode: found.ino(),
                modified: (found.mtime(), found.mtime_nsec()),
            };
            self.shared.files.push((shared, Some(guard.clone())));
        }
        self.shared.shares.push(share);
        Ok(())
    }

    /// Starts the thread that hands the attempt back when a process tries to change a shared file.
    pub(super) fn watch_shared_files(&mut self) -> Result<(), AttemptError> {
        if self.shared.files.is_empty() {
            return Ok(());
        }
        let files = self.shared.files.clone();
        let control = self.task.control.clone();
        let worker = self.worker.clone();
        let job = self.grant.job;
        let (sender, ended) = mpsc::channel();
        let thread = std::thread::Builder::new().spawn(move || {
            while ended.recv_timeout(CHECK_EVERY) == Err(RecvTimeoutError::Timeout) {
                if first_disturbed(&files).is_some() && control.stopped().is_none() {
                    worker.shared_inputs.copy_from_now_on(job);
                    control.stop(Stop::HandBack);
                }
            }
        })?;
        self.shared.watcher = Some((sender, thread));
        Ok(())
    }

    /// Guards again the files that an earlier worker shared with this attempt.
    pub(super) fn resume_sharing(
        &mut self,
        files: Vec<SharedFile>,
        links: Arc<EarlierLinks>,
    ) -> Result<(), AttemptError> {
        for file in files {
            let own_link = self.folder.join(IN).join(&file.path);
            let guard = links
                .guard(file.inode, &own_link)
                .filter(|(hash, guard)| *hash == file.sha256 && file.has_same_time(guard));
            self.shared
                .files
                .push((file, guard.map(|(_, guard)| guard)));
        }
        if !self.shared.files.is_empty() {
            self.shared._earlier_links = Some(links);
        }
        self.watch_shared_files()
    }

    /// Hands the attempt back, however its command has ended, if a process has tried to change a shared file. That
    /// process may be the attempt's own, and may have gone on after its write was refused.
    pub(super) fn hand_back_if_disturbed(&mut self) {
        self.shared.stop_watching();
        let Some(path) = first_disturbed(&self.shared.files) else {
            return;
        };
        self.worker.shared_inputs.copy_from_now_on(self.grant.job);
        if self.receipt.outcome != Outcome::Stopped {
            self.receipt.outcome = Outcome::HandedBack;
            self.receipt.error = Some(format!(
                "a unit tried to change the shared input {}, so this unit starts again with a copy of its own; \
                 to avoid that, have the script copy the file before it changes it",
                path.display()
            ));
        }
    }

    /// Takes all files off the receipt if they may have been made from changed bytes.
    pub(super) fn discard_if_inputs_changed(&mut self) {
        if !self.shared.are_unchanged() {
            self.hand_back_if_disturbed();
            self.receipt.checkpoint = None;
            self.receipt.files = Default::default();
            self.receipt.kept = Default::default();
            self.receipt.metrics = Default::default();
            self.receipt.series = None;
        }
    }
}
