//! Saves a unit's checkpoint when an attempt ends, and restores it for the next attempt.
//!
//! It is `$MUSTER_CHECKPOINT`, or the folder that the unit's `checkpoint` names. It arrives as it was left,
//! with its times, its empty folders and its links, because scripts choose what to load by those.

mod periodic;
mod rounds;

use std::collections::HashSet;
use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use muster_proto::Hash;
use muster_proto::files::{File, InnerPath, Link, SavedSeries, Tree};
use muster_proto::plan::checkpoint_folder;
use muster_proto::receipt::Outcome;
use rustix::fs::{AtFlags, CWD, Timespec, Timestamps};

pub use periodic::CheckpointSaver;

use super::listing::{Listing, is_executable, list};
use super::workspace::{CHECKPOINT, WORK};
use super::{Attempt, AttemptError};
use crate::attempt::secrets::Secrets;
use crate::keeper::metrics::is_event_file;
use crate::storage::folders;

const NANOSECONDS: i64 = 1_000_000_000;

/// The folder in which an attempt keeps its checkpoint.
#[derive(Default)]
pub struct CheckpointFolder {
    slot: PathBuf,
    pub folder: PathBuf,
    /// The folder's path in the working folder, if the unit's `checkpoint` names it.
    pub named: Option<InnerPath>,
    /// The hashes of the files that the snapshot puts into the folder.
    submitted: HashSet<Hash>,
}

impl CheckpointFolder {
    /// Whether the folder is really in the slot. Through a link it could be anywhere.
    fn is_in_slot(&self) -> bool {
        self.folder
            .ancestors()
            .find_map(|folder| folder.canonicalize().ok())
            .is_some_and(|real| real.starts_with(&self.slot))
    }

    /// Lists the folder, or nothing if a link has led it out of the slot.
    fn list(&self) -> io::Result<Listing> {
        if self.is_in_slot() {
            list(&self.folder)
        } else {
            Ok(Listing::default())
        }
    }

    /// Whether a path of the working folder lies in the folder that the unit's `checkpoint` names.
    pub fn contains(&self, path: &InnerPath) -> bool {
        self.named
            .as_ref()
            .is_some_and(|folder| path.parents().any(|parent| parent == folder.as_str()))
    }

    /// When the unit last wrote its state there, in milliseconds since 1970.
    pub fn saved_at_ms(&self) -> io::Result<i64> {
        Ok(saved_at_ms(&list(&self.folder)?))
    }

    /// Returns the warning for a unit that has saved nothing in the folder that it names. Returns
    /// `None` if it names no folder.
    pub fn warning_of_nothing_saved(&self) -> Option<String> {
        let named = self.named.as_ref()?;
        let cause = if self.folder.is_file() {
            "is a file"
        } else {
            "holds no checkpoint"
        };
        Some(format!(
            "`checkpoint: {named}` {cause}; it must name the folder in which the script saves"
        ))
    }

    /// Describes the folder, given its `files` and the attempt's series. Gives nothing if there is no
    /// state in it, so that `MUSTER_RESUMED` is not set for a script which has nothing to load.
    fn tree(&self, listing: &Listing, files: Vec<File>, series: Option<Hash>) -> Option<Tree> {
        let is_state = |file: &File| {
            !is_written_at_the_start(file.path.as_str()) && !self.submitted.contains(&file.sha256)
        };
        if !files.iter().any(is_state) {
            return None;
        }
        let entries = || {
            listing
                .files
                .iter()
                .chain(&listing.links)
                .chain(&listing.folders)
        };
        let filled: HashSet<&str> = entries()
            .filter_map(|(path, _)| path.parents().last())
            .collect();
        let folders = listing.folders.iter().map(|(path, _)| path);
        let modified_ns = |found: &Metadata| {
            found
                .mtime()
                .saturating_mul(NANOSECONDS)
                .saturating_add(found.mtime_nsec())
        };
        Some(Tree {
            files,
            links: listing
                .links
                .iter()
                .filter_map(|(path, _)| self.link(path))
                .collect(),
            folders: folders
                .filter(|path| !filled.contains(path.as_str()))
                .cloned()
                .collect(),
            modified_ns: entries()
                .map(|(path, found)| (path.clone(), modified_ns(found)))
                .collect(),
            series: series.map(|sha256| SavedSeries {
                sha256,
                saved_at_ms: saved_at_ms(listing),
            }),
        })
    }

    /// Describes the symbolic link at `path`. The next attempt has another slot, so an absolute
    /// link into this slot is stored as a relative link.
    fn link(&self, path: &InnerPath) -> Option<Link> {
        let place = self.folder.join(path);
        let target = fs::read_link(&place).ok()?;
        let relative = target
            .starts_with(&self.slot)
            .then(|| relative_path(place.parent().unwrap_or(&place), &target));
        let was_absolute = relative.is_some();
        Some(Link {
            path: path.clone(),
            target: relative.unwrap_or(target).to_str()?.to_owned(),
            was_absolute,
        })
    }

    /// Lays out `tree` in place of whatever the folder holds. `write` lays out a tree's files and links.
    pub fn restore(
        &self,
        tree: &Tree,
        write: impl FnOnce(&Tree, &Path) -> Result<(), AttemptError>,
    ) -> Result<(), AttemptError> {
        let mut tree = tree.clone();
        for link in tree.links.iter_mut().filter(|link| link.was_absolute) {
            let target = without_dots(&self.folder.join(&link.path).with_file_name(&link.target));
            link.target = target.to_string_lossy().into_owned();
        }
        folders::empty(&self.folder)?;
        write(&tree, &self.folder)?;
        for (path, &modified_ns) in &tree.modified_ns {
            let time = Timespec {
                tv_sec: modified_ns.div_euclid(NANOSECONDS),
                tv_nsec: modified_ns.rem_euclid(NANOSECONDS),
            };
            let times = Timestamps {
                last_access: time,
                last_modification: time,
            };
            rustix::fs::utimensat(
                CWD,
                self.folder.join(path),
                &times,
                AtFlags::SYMLINK_NOFOLLOW,
            )
            .map_err(io::Error::from)?;
        }
        Ok(())
    }
}

impl Attempt<'_> {
    /// Finds the place of the checkpoint, once the snapshot has been laid out.
    pub(super) fn locate_checkpoint(&self) -> Result<CheckpointFolder, AttemptError> {
        let slot = self.folder.clone();
        let Some(pattern) = &self.grant.spec.checkpoint else {
            return Ok(CheckpointFolder {
                folder: slot.join(CHECKPOINT),
                slot,
                ..CheckpointFolder::default()
            });
        };
        let named = checkpoint_folder(pattern, &self.grant.params).map_err(AttemptError::Unit)?;
        let is_inside = |file: &&File| file.path.parents().any(|parent| parent == named.as_str());
        let submitted = self
            .snapshot
            .files
            .iter()
            .filter(is_inside)
            .map(|file| file.sha256)
            .collect();
        let place = CheckpointFolder {
            folder: slot.join(WORK).join(&named),
            slot,
            named: Some(named),
            submitted,
        };
        if !place.is_in_slot() || place.folder.is_symlink() || place.folder.is_file() {
            return Err(AttemptError::Unit(format!(
                "`checkpoint: {pattern}` is a link or a file in the snapshot; name a plain folder, or list it in .musterignore"
            )));
        }
        Ok(place)
    }

    /// Puts the checkpoint into the receipt. No process writes to it any more.
    pub(super) fn pack_checkpoint(&mut self) -> io::Result<()> {
        let place = &self.checkpoint;
        let listing = place.list()?;
        let mut files = Vec::new();
        for (path, _) in &listing.files {
            if let Some(why) = secret_in(&place.folder.join(path), path, &self.task.secrets)? {
                self.receipt.warnings.push(why);
                return Ok(());
            }
        }
        for (path, found) in &listing.files {
            let (sha256, size) = self.blobs.add_file(&place.folder.join(path))?;
            files.push(File {
                path: path.clone(),
                sha256,
                size,
                executable: is_executable(found),
                bulky: false,
            });
        }
        if let Some(mut tree) = place.tree(&listing, files, self.receipt.series) {
            self.receipt.checkpoint = Some(self.blobs.add_bytes(tree.encode())?);
            // A checkpoint arrives with the times of its files.
            self.receipt.checkpoint_unchanged = self.receipt.resumed_from.is_some()
                && saved_at_ms(&listing) < self.receipt.started.as_millisecond();
            if self.grant.node.is_some() && !self.receipt.checkpoint_unchanged {
                let after_ms = saved_at_ms(&listing) - self.receipt.started.as_millisecond();
                self.receipt.saved_after_ms = Some(after_ms.max(0) as u64);
            }
        } else if self.receipt.outcome != Outcome::Fault
            && !self.is_later_node()
            && let Some(warning) = place.warning_of_nothing_saved()
        {
            self.receipt.warnings.push(warning);
        }
        Ok(())
    }
}

/// Returns a warning if the file holds a secret. Such a checkpoint is not saved, because it might
/// no longer load with the secret overwritten.
fn secret_in(file: &Path, path: &InnerPath, secrets: &Secrets) -> io::Result<Option<String>> {
    let why = || {
        format!(
            "a checkpoint was not saved, because its file {} holds a secret",
            secrets.mask(path.as_str())
        )
    };
    Ok(secrets.are_in(file)?.then(why))
}

/// Whether a script writes this file before there is anything to resume.
fn is_written_at_the_start(path: &str) -> bool {
    let name = path.rsplit('/').next().unwrap_or(path);
    let is_settings = |(stem, extension)| {
        ["config", "args"].contains(&stem) && ["json", "yaml", "yml"].contains(&extension)
    };
    is_trackers_file(path) || name.split_once('.').is_some_and(is_settings)
}

/// Whether a logger or a tracker writes this file as a run goes on.
fn is_trackers_file(path: &str) -> bool {
    let is_trackers =
        |part: &str| ["wandb", "mlruns", ".hydra", "hparams.yaml", "metrics.csv"].contains(&part);
    is_event_file(path) || path.ends_with(".log") || path.split('/').any(is_trackers)
}

/// Whether a file's name says that lines or records are appended to it.
fn is_named_like_a_log(path: &str) -> bool {
    let extension = Path::new(path).extension().unwrap_or_default();
    let name = path.rsplit('/').next().unwrap_or(path);
    is_trackers_file(path)
        || ["out", "err", "csv", "tsv", "jsonl"]
            .iter()
            .any(|known| extension == *known)
        || (extension == "txt" && name.contains("log"))
}

/// When the unit last wrote its state, in milliseconds since 1970. A script can set any time but the ctime.
fn saved_at_ms(listing: &Listing) -> i64 {
    let rank = |(path, found): &(InnerPath, Metadata)| {
        (
            !is_named_like_a_log(path.as_str()),
            found.ctime() * 1_000 + found.ctime_nsec() / 1_000_000,
        )
    };
    listing
        .files
        .iter()
        .map(rank)
        .max()
        .map_or(0, |(_, changed_ms)| changed_ms)
}

/// Returns the relative path from the folder `from` to `to`. Both are absolute.
fn relative_path(from: &Path, to: &Path) -> PathBuf {
    let shared = from
        .components()
        .zip(to.components())
        .take_while(|(one, other)| one == other)
        .count();
    let up = from.components().skip(shared).map(|_| Component::ParentDir);
    let way: PathBuf = up.chain(to.components().skip(shared)).collect();
    if way.as_os_str().is_empty() {
        PathBuf::from(".")
    } else {
        way
    }
}

fn without_dots(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for component in path.components() {
        match component {
            Component::ParentDir => {
                plain.pop();
            }
            other => plain.push(other),
        }
    }
    plain
}
