//! Downloads many blobs with few requests, into memory or into folders.
//!
//! Small blobs come in packs. Whatever a pack does not bring is asked for alone: a large or a bulky file, any file of an
//! older coordinator, and one that is missing or damaged, so that the error names it.

use std::collections::{HashMap, HashSet, VecDeque};
use std::fs::{self, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::Context;
use muster_proto::files::{Artifacts, File, Tree, to_json};
use muster_proto::wire::{self, Pack};
use muster_proto::{Code, Hash, Refusal, WorkerName};

use super::{Client, response};

/// A larger file gains nothing from sharing a request, and the coordinator puts none into a pack.
const PACKED_FILE_BYTES: u64 = 1 << 20;
/// The most that a pack holds.
const PACK_BYTES: u64 = 4 << 20;
/// The most blobs that one request asks for.
const PACK_BLOBS: usize = 500;
/// How many packs are fetched and written at a time.
const PACKS_AT_ONCE: usize = 4;
/// How the name of a file begins while it is being written.
const DRAFT_PREFIX: &str = ".muster-download-";

/// A list of files, and where to save them.
pub struct Destination<'a> {
    /// The files.
    pub tree: &'a Tree,
    /// The worker that has those which are bulky.
    pub holder: Option<&'a WorkerName>,
    /// The folder in which they are saved.
    pub root: PathBuf,
}

/// A file, and the path under which it is saved.
type Placed<'a> = (&'a File, PathBuf);

impl Client {
    /// Returns the content of as many of `hashes` as the pool sends in one pack, from the first on. That may be none.
    fn pack(&self, hashes: &[Hash]) -> Vec<Vec<u8>> {
        if hashes.len() < 2 || self.lacks_packs.load(Ordering::Relaxed) {
            return Vec::new();
        }
        let body = to_json(&hashes);
        let send = |url| self.prepare(self.agent.post(url)).send(&body);
        let frame = match self.call("/blobs/read", send).and_then(response::bytes) {
            Ok(frame) => frame,
            Err(refusal) => {
                let is_lasting = refusal.code != Code::Unavailable;
                self.lacks_packs.store(is_lasting, Ordering::Relaxed);
                return Vec::new();
            }
        };
        let (pack, mut rest) = wire::decode::<Pack>(&frame).unwrap_or_default();
        let mut blobs = Vec::new();
        for (&wanted, (_, size)) in hashes.iter().zip(pack) {
            match rest.split_off(..size as usize) {
                Some(blob) if Hash::of(blob) == wanted => blobs.push(blob.to_vec()),
                _ => break,
            }
        }
        blobs
    }

    /// Downloads blobs into memory, in order. Only one pack is held at a time.
    pub fn blobs(
        &self,
        hashes: impl IntoIterator<Item = Hash>,
    ) -> impl Iterator<Item = anyhow::Result<Vec<u8>>> {
        let hashes: Vec<Hash> = hashes.into_iter().collect();
        let mut arrived = VecDeque::new();
        (0..hashes.len()).map(move |next| {
            if arrived.is_empty() {
                let end = hashes.len().min(next + PACK_BLOBS);
                arrived = self.pack(&hashes[next..end]).into();
            }
            match arrived.pop_front() {
                Some(blob) => Ok(blob),
                None => self.blob(hashes[next]),
            }
        })
    }

    /// Returns the whole of each of these lists of artifacts.
    pub fn trees<'a>(
        &self,
        lists: impl Iterator<Item = &'a Artifacts> + Clone,
    ) -> anyhow::Result<Vec<Tree>> {
        let stored = lists.clone().filter_map(|list| match list {
            Artifacts::Stored { tree, .. } => Some(*tree),
            Artifacts::Listed(_) => None,
        });
        let mut blobs = self.blobs(stored);
        let mut next_stored = |_| {
            let blob = blobs.next().context("a list of files is missing")??;
            Tree::decode(&blob).map_err(anyhow::Error::msg)
        };
        lists.map(|list| list.tree(&mut next_stored)).collect()
    }

    /// Downloads a tree's files into `root`. A file gets its name only once it is whole and checked. `holder` is
    /// the worker that has the bulky files.
    pub fn save(
        &self,
        tree: &Tree,
        holder: Option<&WorkerName>,
        root: &Path,
    ) -> anyhow::Result<()> {
        let root = root.to_owned();
        self.save_all(&[Destination { tree, holder, root }])
            .collect()
    }

    /// Does as [`Client::save`] for several trees, whose small files share requests. The rest of each tree is saved
    /// when its result is taken from the iterator.
    pub fn save_all(
        &self,
        destinations: &[Destination<'_>],
    ) -> impl Iterator<Item = anyhow::Result<()>> {
        destinations.iter().for_each(remove_old_drafts);
        let saved = self.save_in_packs(&small_files(destinations));
        destinations.iter().map(move |destination| {
            let save_unless_saved = |file: &File, place: &Path| {
                if saved.contains(place) {
                    return Ok(());
                }
                self.save_file(file, destination.holder, place)
            };
            let root = &destination.root;
            let laid_out = destination.tree.lay_out(root, save_unless_saved);
            laid_out.with_context(|| format!("cannot write to {}", root.display()))
        })
    }

    /// Saves those of `files` that come in packs, and returns their paths.
    fn save_in_packs(&self, files: &[Placed<'_>]) -> HashSet<PathBuf> {
        let batches = batches(files);
        let next_batch = AtomicUsize::new(0);
        let save_batches = |client: Client| {
            let mut saved = Vec::new();
            while let Some(batch) = batches.get(next_batch.fetch_add(1, Ordering::Relaxed)) {
                let paths = client.save_pack(batch);
                // The pool or the disk is failing, and the first file that is asked for alone says how.
                if paths.is_empty() {
                    break;
                }
                saved.extend(paths);
            }
            saved
        };
        std::thread::scope(|scope| {
            let mut threads = Vec::new();
            for _ in 0..batches.len().min(PACKS_AT_ONCE) {
                let client = self.clone();
                threads.push(scope.spawn(move || save_batches(client)));
            }
            let saved = threads.into_iter().flat_map(|thread| thread.join());
            saved.flatten().collect()
        })
    }

    /// Saves as many of `files` as it can with one request, and returns their paths.
    fn save_pack(&self, files: &[Placed<'_>]) -> Vec<PathBuf> {
        let hashes: Vec<Hash> = files.iter().map(|(file, _)| file.sha256).collect();
        let mut saved = Vec::new();
        let mut last_folder = None;
        for ((file, place), bytes) in files.iter().zip(self.pack(&hashes)) {
            if last_folder != place.parent() {
                last_folder = place.parent();
                fs::create_dir_all(last_folder.unwrap_or(place)).ok();
            }
            if write_file(file, place, |mut draft| Ok(draft.write_all(&bytes)?)).is_err() {
                break;
            }
            saved.push(place.clone());
        }
        saved
    }

    fn save_file(
        &self,
        file: &File,
        holder: Option<&WorkerName>,
        place: &Path,
    ) -> anyhow::Result<()> {
        let holder = if file.bulky { holder } else { None };
        let download = |draft: &fs::File| self.download(file.sha256, holder, draft);
        write_file(file, place, download).map_err(|mut error| {
            if let Some(refusal) = error.downcast_mut::<Refusal>() {
                refusal.message = format!("{}: {}", file.path, refusal.message);
            }
            error
        })
    }
}

/// Makes the file at `place`, which gets its name only once `fill` has written all of it.
fn write_file(
    file: &File,
    place: &Path,
    fill: impl FnOnce(&fs::File) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let folder = place.parent().unwrap_or(place);
    let draft = tempfile::NamedTempFile::with_prefix_in(DRAFT_PREFIX, folder)?;
    fill(draft.as_file())?;
    let mode = if file.executable { 0o755 } else { 0o644 };
    draft
        .as_file()
        .set_permissions(Permissions::from_mode(mode))?;
    if place.is_dir() {
        let message = format!("the folder {} has its name", place.display());
        return Err(Refusal::bad_input(message, "move that folder, or save elsewhere").into());
    }
    draft.persist(place).map_err(|failed| failed.error)?;
    Ok(())
}

/// Removes the half-written files that an interrupted download has left in a destination.
fn remove_old_drafts(Destination { tree, root, .. }: &Destination<'_>) {
    let paths = tree.files.iter().map(|file| Path::new(file.path.as_str()));
    let folders: HashSet<&Path> = paths.filter_map(Path::parent).collect();
    let listings = folders.iter().flat_map(|it| fs::read_dir(root.join(it)));
    for entry in listings.flatten().flatten() {
        if entry
            .file_name()
            .to_string_lossy()
            .starts_with(DRAFT_PREFIX)
        {
            fs::remove_file(entry.path()).ok();
        }
    }
}

/// Returns the files that can come in packs. Packs arrive in any order, so a path that two trees have is left out.
fn small_files<'a>(destinations: &[Destination<'a>]) -> Vec<Placed<'a>> {
    let mut files = Vec::new();
    for Destination { tree, root, .. } in destinations {
        files.extend(tree.files.iter().map(|file| (file, root.join(&file.path))));
    }
    let mut uses = HashMap::<&Path, u32>::new();
    for (_, place) in &files {
        *uses.entry(place).or_default() += 1;
    }
    uses.retain(|_, count| *count > 1);
    let repeated: HashSet<PathBuf> = uses.into_keys().map(Path::to_owned).collect();
    files.retain(|(file, place)| {
        !file.bulky && file.size <= PACKED_FILE_BYTES && !repeated.contains(place)
    });
    files
}

/// Splits `files` into runs that each fit a pack.
fn batches<'a, 'b>(files: &'a [Placed<'b>]) -> Vec<&'a [Placed<'b>]> {
    let mut batches = Vec::new();
    let mut start = 0;
    let mut bytes = 0;
    for (position, (file, _)) in files.iter().enumerate() {
        if position - start == PACK_BLOBS || bytes + file.size > PACK_BYTES {
            batches.push(&files[start..position]);
            start = position;
            bytes = 0;
        }
        bytes += file.size;
    }
    if start < files.len() {
        batches.push(&files[start..]);
    }
    batches
}
