//! Keeps the files that a unit without `outputs` has created or changed in its working folder.
//!
//! Nobody asked for these files by name. So whatever goes wrong with them is only a warning, and only so
//! much of them is uploaded. The rest stays on the worker, as bulky files do.

use std::collections::{HashMap, HashSet};
use std::fs::{self, Metadata};
use std::path::Path;

use muster_proto::credentials::is_credential_file;
use muster_proto::files::{File, InnerPath, Tree};
use muster_proto::receipt::KeptFiles;
use muster_proto::{Hash, limits, text};

use super::collect::{FoundFiles, Source};
use super::listing::{is_cache_or_environment, list_without};
use super::workspace::WORK;
use super::{Attempt, AttemptError, WorkingCopy};

/// The number of files above which a folder is uploaded last. Such a folder is more likely an
/// unpacked data set than a model.
const CROWDED: usize = 100;
const NAMES_SHOWN: usize = 3;

impl Attempt<'_> {
    /// Finds the files to keep. Call this before secrets are masked in `artifacts`, which may rename them.
    pub(super) fn find_changes(
        &mut self,
        copy: &WorkingCopy,
        artifacts: &FoundFiles,
    ) -> Result<FoundFiles, AttemptError> {
        let work = self.folder.join(WORK);
        let listing = list_without(&work, is_cache_or_environment)?;
        let submitted: HashMap<&InnerPath, &File> = self
            .snapshot
            .files
            .iter()
            .map(|file| (&file.path, file))
            .collect();
        let is_as_submitted = |path: &InnerPath, found: &Metadata| {
            let has_same_bytes = |file: &&File| {
                let hashed = || fs::File::open(work.join(path)).and_then(Hash::of_reader);
                file.size == found.len() && hashed().is_ok_and(|(hash, _)| hash == file.sha256)
            };
            copy.is_untouched(path, found) || submitted.get(path).is_some_and(has_same_bytes)
        };
        let mut found = FoundFiles::new();
        let mut credentials = Vec::new();
        for (path, metadata) in listing.files {
            let place = work.join(&path);
            if path.as_str().ends_with(".pyc") || is_as_submitted(&path, &metadata) {
                continue;
            }
            if is_credential_file(&place, metadata.len()) {
                credentials.push(path.to_string());
            } else {
                found.insert(path, Source { place, metadata });
            }
        }
        let new_links = listing
            .links
            .iter()
            .filter(|(path, _)| self.snapshot.links.iter().all(|link| link.path != *path));
        add_links(&mut found, &work, new_links.map(|(path, _)| path));

        if !credentials.is_empty() {
            let names = text::some_of(&credentials, NAMES_SHOWN);
            self.receipt.warnings.push(format!(
                "not kept, since it looks like credentials: {names}; `outputs` can still name it"
            ));
        }
        if let Some(warning) = remove_artifact_clashes(&mut found, artifacts) {
            self.receipt.warnings.push(warning);
        }
        Ok(found)
    }

    /// Stores the files, of which at most `upload_bytes` go to the pool.
    pub(super) fn keep_changes(
        &mut self,
        found: FoundFiles,
        mut upload_bytes: u64,
    ) -> Result<KeptFiles, AttemptError> {
        if self.must_upload_everything() {
            upload_bytes = u64::MAX;
        }
        let mut found = in_upload_order(self.make_readable_and_mask(found)?);
        if found.len() > limits::FILES {
            let left_out = text::count(found.len() - limits::FILES, "file");
            let example = &found[limits::FILES].0;
            self.receipt.warnings.push(format!(
                "{left_out}, such as {example}, not kept: the limit is {} files; `outputs` names what to keep",
                limits::FILES
            ));
            found.truncate(limits::FILES);
        }
        let mut left_on_worker = HashSet::new();
        for (path, source) in &found {
            match upload_bytes.checked_sub(source.metadata.len()) {
                Some(left) => upload_bytes = left,
                None => {
                    left_on_worker.insert(path.clone());
                }
            }
        }
        // The pool gets a saved checkpoint whole, so no second copy of its large files is made here.
        if self.receipt.checkpoint.is_some() {
            found.retain(|(path, _)| {
                !left_on_worker.contains(path) || !self.checkpoint.contains(path)
            });
        }
        let tree = self.store(found, |path| left_on_worker.contains(path))?;
        let largest = largest_entries(&tree);
        Ok(KeptFiles {
            files: self.blobs.add_list(tree)?,
            largest,
        })
    }
}

/// Adds each link that leads to one of the `found` files, such as `best.pt`, as a second name of
/// that file.
pub(super) fn add_links<'a>(
    found: &mut FoundFiles,
    root: &Path,
    links: impl Iterator<Item = &'a InnerPath>,
) {
    for link in links {
        let target = root
            .join(link)
            .canonicalize()
            .ok()
            .and_then(|target| InnerPath::below(root, &target).ok());
        if let Some(source) = target.and_then(|target| found.get(&target)).cloned() {
            found.insert(link.clone(), source);
        }
    }
}

/// Removes from `found` the files that are artifacts already, and those whose name an artifact has.
/// Returns a warning that names the latter.
fn remove_artifact_clashes(found: &mut FoundFiles, artifacts: &FoundFiles) -> Option<String> {
    let files: HashSet<&str> = artifacts.keys().map(InnerPath::as_str).collect();
    let folders: HashSet<&str> = artifacts.keys().flat_map(InnerPath::parents).collect();
    let mut displaced = Vec::new();
    let places: HashSet<&Path> = artifacts
        .values()
        .map(|artifact| artifact.place.as_path())
        .collect();
    found.retain(|_, source| !places.contains(source.place.as_path()));
    found.retain(|path, _| {
        let clashes = files.contains(path.as_str())
            || folders.contains(path.as_str())
            || path.parents().any(|parent| files.contains(parent));
        if clashes {
            displaced.push(path.to_string());
        }
        !clashes
    });
    let names = text::some_of(&displaced, NAMES_SHOWN);
    (!displaced.is_empty())
        .then(|| format!("not kept, since $MUSTER_OUT has the same name: {names}"))
}

/// Sorts the files for upload, with crowded folders last. Small files come first, so that one large
/// model does not leave its configuration on the worker too.
fn in_upload_order(found: FoundFiles) -> Vec<(InnerPath, Source)> {
    let folder_of = |path: &InnerPath| path.parents().last().unwrap_or_default().to_owned();
    let mut file_counts = HashMap::<String, usize>::new();
    for path in found.keys() {
        *file_counts.entry(folder_of(path)).or_default() += 1;
    }
    let mut files: Vec<_> = found.into_iter().collect();
    files.sort_by_cached_key(|(path, source)| {
        (
            file_counts[&folder_of(path)].max(CROWDED),
            source.metadata.len(),
        )
    });
    files
}

/// The names of the largest files and folders at the top of `tree`.
fn largest_entries(tree: &Tree) -> Vec<String> {
    let mut sizes = HashMap::<&str, u64>::new();
    for file in &tree.files {
        let top = file
            .path
            .as_str()
            .split_inclusive('/')
            .next()
            .unwrap_or_default();
        *sizes.entry(top).or_default() += file.size;
    }
    let mut entries: Vec<_> = sizes.into_iter().collect();
    entries.sort_by_key(|&(name, size)| (std::cmp::Reverse(size), name));
    entries
        .into_iter()
        .take(NAMES_SHOWN)
        .map(|(name, _)| name.to_owned())
        .collect()
}
