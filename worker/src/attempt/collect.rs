//! Collects the log, the checkpoint and the artifacts of an attempt whose command has ended.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use muster_proto::files::{File, InnerPath, Tree};
use muster_proto::plan::globs;
use muster_proto::receipt::{Log, Outcome};
use muster_proto::study::by_hand::is_run_folder_pattern;
use muster_proto::wire::Stop;
use muster_proto::{Hash, limits, log, text};

use super::kept::add_links;
use super::listing::{Listing, is_executable, list};
use super::workspace::{LOG, OUT, SERIES, WORK};
use super::{Attempt, AttemptError, WorkingCopy};
use crate::keeper::Ended;

/// How much of a log's end is searched for the cause of a failure, and for a score.
const TAIL_BYTES: u64 = 32 << 10;

/// A file that is to be stored, where the unit has left it.
#[derive(Clone)]
pub struct Source {
    pub place: PathBuf,
    pub metadata: fs::Metadata,
}

/// Files by the names under which they will be stored.
pub type FoundFiles = BTreeMap<InnerPath, Source>;

impl Attempt<'_> {
    /// Whether the slot's disk has so little room that a failure is put down to that.
    pub(super) fn disk_is_full(&self) -> bool {
        rustix::fs::statvfs(&self.folder)
            .is_ok_and(|disk| disk.f_bavail * disk.f_frsize < 16 * limits::MIB)
    }

    /// Returns the end of the command's log, which has `log_bytes` in all.
    pub(super) fn log_tail(&self, log_bytes: u64) -> Vec<u8> {
        let mut tail = Vec::new();
        let mut offset = log_bytes.saturating_sub(TAIL_BYTES);
        while let Some((at, part)) = log::read(&self.scratch(LOG), offset, TAIL_BYTES as usize)
            .ok()
            .filter(|(_, part)| !part.is_empty())
        {
            offset = at + part.len() as u64;
            tail.extend(part);
        }
        tail
    }

    /// Adds the log in `folder` to the receipt's blobs, if there is one.
    pub(super) fn store_log(&mut self, folder: &Path) -> io::Result<Option<Log>> {
        if !folder.exists() {
            return Ok(None);
        }
        let joined = self.scratch("joined-log");
        let cut = log::join(folder, &mut fs::File::create(&joined)?)?;
        let (sha256, size) = self.blobs.add_file(&joined)?;
        Ok(Some(Log { sha256, size, cut }))
    }

    /// Puts into the receipt the log, the metrics, and the files that its outcome calls for.
    pub(super) fn collect(
        &mut self,
        ended: &mut Ended,
        copy: &WorkingCopy,
    ) -> Result<(), AttemptError> {
        if ended.log_bytes > 0 {
            self.receipt.log = self.store_log(&self.scratch(LOG))?;
        }
        if ended.has_series {
            self.receipt.series = Some(self.blobs.add_file(&self.scratch(SERIES))?.0);
        }
        let is_last_attempt = self.receipt.outcome == Outcome::Succeeded
            || self.task.control.stopped() == Some(Stop::Outranked);
        if !is_last_attempt {
            self.pack_checkpoint()?;
        }
        // Another attempt will make the files, unless a person made them.
        if matches!(self.receipt.outcome, Outcome::HandedBack | Outcome::Fault)
            && !self.grant.spec.interactive
        {
            self.complete_metrics(ended, None);
            return Ok(());
        }
        let artifacts = self.find_artifacts(is_last_attempt)?;
        let changes = self
            .grant
            .keep_bytes
            .map(|upload_bytes| (self.find_changes(copy, &artifacts), upload_bytes));
        let artifacts = self.make_readable_and_mask(artifacts)?;
        let metrics_file = artifacts
            .iter()
            .find(|(name, _)| name.as_str() == "metrics.json");
        self.complete_metrics(
            ended,
            metrics_file.map(|(_, source)| source.place.as_path()),
        );
        self.store_artifacts(artifacts)?;
        if let Some((changes, upload_bytes)) = changes {
            match changes.and_then(|changes| self.keep_changes(changes, upload_bytes)) {
                Ok(kept) => self.receipt.kept = kept,
                Err(error) => self.receipt.warnings.push(format!(
                    "the files of its working folder were not kept: {error}"
                )),
            }
        }
        Ok(())
    }

    /// All of `$MUSTER_OUT`, and what the unit's fields name in the working folder.
    fn find_artifacts(&mut self, is_last_attempt: bool) -> Result<FoundFiles, AttemptError> {
        let out = self.folder.join(OUT);
        let Listing {
            files,
            links,
            others: mut skipped,
            ..
        } = list(&out)?;
        skipped.extend(links.iter().map(|(name, _)| name.to_string()));
        let in_out = |(name, metadata): (InnerPath, _)| {
            (
                name.clone(),
                Source {
                    place: out.join(name),
                    metadata,
                },
            )
        };
        let mut found: FoundFiles = files.into_iter().map(in_out).collect();
        for (name, source) in self.find_named(is_last_attempt, &mut skipped)? {
            match found.entry(name) {
                Entry::Occupied(taken) => self
                    .receipt
                    .warnings
                    .push(format!("{} is taken from $MUSTER_OUT only", taken.key())),
                Entry::Vacant(free) => {
                    free.insert(source);
                }
            }
        }
        self.receipt.warnings.truncate(10);
        if !skipped.is_empty() {
            let names = text::some_of(&skipped, 3);
            self.receipt.warnings.push(format!(
                "only regular files with UTF-8 names are artifacts, so not {names}"
            ));
        }
        // Often only node 0 writes.
        if self.receipt.outcome == Outcome::Succeeded && !self.is_later_node() {
            self.warn_of_unmatched_outputs(&found)?;
        }
        if found.len() > limits::FILES {
            let message = format!(
                "it made {} files, and the limit is {}: archive them",
                found.len(),
                limits::FILES
            );
            return Err(AttemptError::Unit(message));
        }
        Ok(found)
    }

    fn warn_of_unmatched_outputs(&mut self, found: &FoundFiles) -> Result<(), AttemptError> {
        for pattern in &self.grant.spec.outputs {
            let glob = globs(std::slice::from_ref(pattern), &self.grant.params)
                .map_err(AttemptError::Unit)?;
            if !found.keys().any(|name| glob.is_match(name)) && !is_run_folder_pattern(pattern) {
                self.receipt
                    .warnings
                    .push(format!("`{pattern}` in `outputs` matched no file"));
            }
        }
        Ok(())
    }

    /// The files of the working folder that `outputs`, `bulky` and, at the end, `checkpoint` name.
    fn find_named(
        &mut self,
        is_last_attempt: bool,
        skipped: &mut Vec<String>,
    ) -> Result<FoundFiles, AttemptError> {
        let spec = &self.grant.spec;
        let patterns = [&spec.outputs[..], &spec.bulky[..]].concat();
        // Other files are either kept by default or unwanted, so none is listed as uncollected.
        let is_rest_accounted_for = self.grant.keep_bytes.is_some() || spec.no_outputs;
        if patterns.is_empty() && spec.checkpoint.is_none() && is_rest_accounted_for {
            return Ok(FoundFiles::new());
        }
        let work = self.folder.join(WORK);
        let listing = list(&work)?;
        let named = globs(&patterns, &self.grant.params).map_err(AttemptError::Unit)?;
        let is_in_checkpoint = |name: &InnerPath| self.checkpoint.contains(name);
        let submitted: HashSet<&InnerPath> =
            self.snapshot.files.iter().map(|file| &file.path).collect();
        let mut found = FoundFiles::new();
        let mut uncollected = Vec::new();
        for (name, metadata) in listing.files {
            if named.is_match(&name) || (is_last_attempt && is_in_checkpoint(&name)) {
                found.insert(
                    name.clone(),
                    Source {
                        place: work.join(name),
                        metadata,
                    },
                );
            } else if !(is_rest_accounted_for
                || submitted.contains(&name)
                || is_in_checkpoint(&name)
                || is_tool_output(name.as_str()))
            {
                uncollected.push(name.to_string());
            }
        }
        let links = || listing.links.iter().map(|(name, _)| name);
        add_links(
            &mut found,
            &work,
            links().filter(|name| is_last_attempt && is_in_checkpoint(name)),
        );
        let others = links()
            .filter(|name| !found.contains_key(name))
            .map(InnerPath::to_string)
            .chain(listing.others);
        skipped.extend(others.filter(|name| named.is_match(name)));
        if self.receipt.outcome == Outcome::Succeeded
            && !found.keys().any(is_in_checkpoint)
            && !self.is_later_node()
            && let Some(warning) = self.checkpoint.warning_of_nothing_saved()
        {
            self.receipt.warnings.push(warning);
        }
        self.receipt.uncollected = uncollected.into_iter().take(10).collect();
        Ok(found)
    }

    /// Makes each file readable, and masks the secrets in it and in its name.
    pub(super) fn make_readable_and_mask(
        &mut self,
        found: FoundFiles,
    ) -> Result<FoundFiles, AttemptError> {
        let secrets = &self.task.secrets;
        let mut masked_files = FoundFiles::new();
        let mut changed_names = Vec::new();
        for (path, source) in found {
            if source.metadata.permissions().mode() & 0o400 == 0 {
                fs::set_permissions(&source.place, fs::Permissions::from_mode(0o600))?;
            }
            let name: InnerPath = secrets
                .mask(path.as_str())
                .parse()
                .map_err(AttemptError::Unit)?;
            if secrets.mask_file(&source.place)? || name != path {
                changed_names.push(name.to_string());
            }
            if masked_files.insert(name, source).is_some() {
                return Err(AttemptError::Unit(
                    "the names of two artifacts differ only in a secret".to_owned(),
                ));
            }
        }
        if !changed_names.is_empty() {
            self.receipt.warnings.push(format!(
                "a secret was overwritten with `*` in {}",
                text::some_of(&changed_names, 3)
            ));
        }
        Ok(masked_files)
    }

    fn store_artifacts(&mut self, found: FoundFiles) -> Result<(), AttemptError> {
        if !found.is_empty() {
            let bulky =
                globs(&self.grant.spec.bulky, &self.grant.params).map_err(AttemptError::Unit)?;
            let tree = self.store(found, |path| bulky.is_match(path))?;
            self.receipt.files = self.blobs.add_list(tree)?;
        }
        Ok(())
    }

    /// Adds the files to the batch for upload, or to the worker's bulky files, and returns their
    /// list.
    pub(super) fn store(
        &mut self,
        found: impl IntoIterator<Item = (InnerPath, Source)>,
        is_bulky: impl Fn(&InnerPath) -> bool,
    ) -> Result<Tree, AttemptError> {
        let mut tree = Tree::default();
        // A file can have several names, and is stored only once.
        let mut stored = HashMap::<PathBuf, (Hash, u64, bool)>::new();
        for (path, Source { place, metadata }) in found {
            let (sha256, size, bulky) = match stored.get(&place) {
                Some(&known) => known,
                None if is_bulky(&path) && !self.must_upload_everything() => {
                    let (sha256, size) = self.blobs.add_bulky(&self.worker, &place)?;
                    (sha256, size, true)
                }
                None => {
                    let (sha256, size) = self.blobs.add_file(&place)?;
                    (sha256, size, false)
                }
            };
            stored.insert(place, (sha256, size, bulky));
            tree.files.push(File {
                path,
                sha256,
                size,
                executable: is_executable(&metadata),
                bulky,
            });
        }
        self.blobs.commit_bulky(&self.worker)?;
        tree.check()
            .map_err(|why| AttemptError::Unit(format!("its artifacts clash: {why}")))?;
        Ok(tree)
    }
}

/// Whether a path is hidden, or is something that Python leaves in any folder in which it runs.
fn is_tool_output(path: &str) -> bool {
    path.split('/')
        .any(|part| part.starts_with('.') || part == "__pycache__" || part.ends_with(".egg-info"))
}
