//! Takes a snapshot of a folder: its files as they are on disk, less what is ignored.

use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use muster_proto::files::{File, InnerPath, Link, Tree};
use muster_proto::{Hash, Refusal, credentials, limits, text};

use crate::Source;
use crate::git::Git;

/// A folder's files, listed and hashed, and ready to upload.
pub struct Snapshot {
    /// The hash of the list of files, by which the snapshot is known.
    pub hash: Hash,
    /// The folder of which it was taken, as an absolute path without links.
    pub folder: PathBuf,
    /// The list of its files, links and empty folders.
    pub tree: Tree,
    /// The size of all its files.
    pub bytes: u64,
    /// What must be uploaded: the files, and their list.
    pub blobs: BTreeMap<Hash, Source>,
    /// What the user should know about it, such as that it seems to hold credentials.
    pub warnings: Vec<String>,
}

fn unreadable(what: impl std::fmt::Display) -> Refusal {
    Refusal::bad_input(
        format!("cannot take a snapshot: {what}"),
        "mend that, or list the file in .musterignore",
    )
}

/// The rules, beside the ignore files, that decide what is in a snapshot.
#[derive(Clone, Default)]
pub struct Scope {
    /// Whether a repository around the folder is disregarded, with its ignore files and the files that it tracks.
    pub standalone: bool,
    /// A further test of which paths to leave out.
    pub leaves_out: Option<Arc<PathFilter>>,
}

/// A test of a path.
pub type PathFilter = dyn Fn(&Path) -> bool + Send + Sync;

/// Takes a snapshot of a user's folder.
pub fn take(folder: &Path) -> Result<Snapshot, Refusal> {
    take_with(folder, Scope::default())
}

/// Takes a snapshot of a folder as if no repository were around it.
pub fn take_standalone(folder: &Path) -> Result<Snapshot, Refusal> {
    take_with(
        folder,
        Scope {
            standalone: true,
            leaves_out: None,
        },
    )
}

/// Takes a snapshot of what `scope` and the ignore files admit.
pub fn take_with(folder: &Path, scope: Scope) -> Result<Snapshot, Refusal> {
    let root = folder
        .canonicalize()
        .ok()
        .filter(|root| root.is_dir())
        .ok_or_else(|| {
            Refusal::bad_input(
                format!("the code folder {} does not exist", folder.display()),
                "name a folder, or `none`",
            )
        })?;
    let Listing { mut tree, warnings } = list(&root, &scope)?;
    let bytes = tree.files.iter().map(|file| file.size).sum();
    if bytes > limits::SNAPSHOT_BYTES {
        return Err(too_large(
            &root,
            tree.files,
            &format!(
                "{}, and the limit is {}",
                text::bytes(bytes),
                text::bytes(limits::SNAPSHOT_BYTES)
            ),
        ));
    }
    let mut blobs = BTreeMap::new();
    for file in &mut tree.files {
        let path = root.join(&file.path);
        (file.sha256, file.size) = fs::File::open(&path)
            .and_then(Hash::of_reader)
            .map_err(|error| unreadable(format!("{}: {error}", file.path)))?;
        blobs.insert(file.sha256, Source::File(path));
    }
    let list = tree.encode();
    let hash = Hash::of(&list);
    blobs.insert(hash, Source::Bytes(list));
    Ok(Snapshot {
        hash,
        folder: root,
        tree,
        bytes,
        blobs,
        warnings,
    })
}

/// Returns a walk that honours .musterignore and `scope`, and enters only what `admits`.
fn walk(
    root: &Path,
    scope: &Scope,
    admits: impl Fn(&Path) -> bool + Send + Sync + 'static,
) -> ignore::WalkBuilder {
    // Above a repository's top, or with no repository, an ignore file is somebody else's.
    let in_repository = !scope.standalone && Git::of_user(root).is_in_repository();
    let home = crate::home().ok().and_then(|home| home.canonicalize().ok());
    let leaves_out = scope.leaves_out.clone();
    let mut walk = ignore::WalkBuilder::new(root);
    walk.standard_filters(false)
        .require_git(in_repository)
        .parents(in_repository);
    walk.add_custom_ignore_filename(".musterignore")
        .filter_entry(move |entry| {
            !matches!(entry.file_name().to_str(), Some(".git" | "__pycache__"))
                && Some(entry.path()) != home.as_deref()
                && !leaves_out.as_ref().is_some_and(|test| test(entry.path()))
                && admits(entry.path())
        });
    walk
}

/// Lists what is not ignored, and then what git tracks although a .gitignore matches it.
fn entries(
    root: &Path,
    scope: &Scope,
    tracked: &[PathBuf],
) -> Result<Vec<ignore::DirEntry>, Refusal> {
    // One more than the limit is enough for a refusal.
    let unignored = walk(root, scope, |_| true)
        .git_ignore(true)
        .build()
        .skip(1)
        .take(limits::FILES + 1);
    let mut entries: Vec<_> = unignored.collect::<Result<_, _>>().map_err(unreadable)?;
    let found: HashSet<&Path> = entries.iter().map(ignore::DirEntry::path).collect();
    let missed = tracked
        .iter()
        .filter(|path| !found.contains(path.as_path()));
    let way_to_missed: HashSet<PathBuf> = missed
        .flat_map(|path| path.ancestors())
        .map(Path::to_owned)
        .collect();
    if !way_to_missed.is_empty() {
        let forced = walk(root, scope, move |path| way_to_missed.contains(path))
            .build()
            .skip(1);
        let mut forced: Vec<_> = forced.collect::<Result<_, _>>().map_err(unreadable)?;
        forced.retain(|entry| !found.contains(entry.path()));
        entries.extend(forced);
    }
    Ok(entries)
}

/// Warns of files that look like credentials, unless the user has chosen to commit them.
fn credentials_warning(root: &Path, tree: &Tree, tracked: &[PathBuf]) -> Option<String> {
    let is_exposed = |file: &&File| {
        let place = root.join(&file.path);
        credentials::is_credential_file(&place, file.size) && !tracked.contains(&place)
    };
    let names: Vec<&str> = tree
        .files
        .iter()
        .filter(is_exposed)
        .map(|file| file.path.as_str())
        .collect();
    (!names.is_empty()).then(|| {
        format!(
            "the snapshot holds what looks like credentials: {}. Everyone with a token for this pool can read \
             a snapshot, and so can its workers. List such files in .musterignore, and pass keys with `secrets`",
            text::some_of(&names, 5)
        )
    })
}

/// The content of a snapshot, whose files are not yet hashed.
#[derive(Default)]
struct Listing {
    tree: Tree,
    warnings: Vec<String>,
}

fn list(root: &Path, scope: &Scope) -> Result<Listing, Refusal> {
    let tracked = if scope.standalone {
        Vec::new()
    } else {
        Git::of_user(root).tracked_files()
    };
    let mut listing = Listing::default();
    for entry in entries(root, scope, &tracked)? {
        listing.add(root, &entry)?;
        let tree = &listing.tree;
        if tree.files.len() + tree.folders.len() + tree.links.len() > limits::FILES {
            let size = format!("more than {} files", limits::FILES);
            return Err(too_large(root, listing.tree.files, &size));
        }
    }
    keep_only_empty_folders(&mut listing.tree);
    if let Some(warning) = credentials_warning(root, &listing.tree, &tracked) {
        listing.warnings.insert(0, warning);
    }
    Ok(listing)
}

impl Listing {
    fn add(&mut self, root: &Path, entry: &ignore::DirEntry) -> Result<(), Refusal> {
        let path = InnerPath::below(root, entry.path()).map_err(unreadable)?;
        let outer_target = outer_target(root, entry);
        // A file outside the folder is taken in, so that it is there on every worker.
        let metadata = match &outer_target {
            Some(target) if target.is_file() => target.metadata(),
            _ => entry.path().symlink_metadata(),
        };
        let metadata = metadata.map_err(|error| unreadable(format!("{path}: {error}")))?;
        if metadata.is_file() {
            self.tree.files.push(File {
                path,
                sha256: Hash::ZERO,
                size: metadata.len(),
                executable: metadata.permissions().mode() & 0o100 != 0,
                bulky: false,
            });
        } else if metadata.is_dir() {
            self.tree.folders.push(path);
        } else if metadata.is_symlink() {
            let target = match outer_target {
                Some(target) => {
                    self.warnings.push(format!(
                        "{path} links to {}, which is not in the snapshot",
                        target.display()
                    ));
                    target
                }
                None => inner_target(root, entry.path()).map_err(unreadable)?,
            };
            self.tree.links.push(Link {
                path,
                target: target.to_string_lossy().into_owned(),
                was_absolute: false,
            });
        }
        Ok(())
    }
}

/// Drops the folders that the paths inside them imply.
fn keep_only_empty_folders(tree: &mut Tree) {
    let files = tree.files.iter().map(|file| &file.path);
    let links = tree.links.iter().map(|link| &link.path);
    let parents: HashSet<String> = files
        .chain(links)
        .chain(&tree.folders)
        .filter_map(|path| Some(path.as_str().rsplit_once('/')?.0.to_owned()))
        .collect();
    tree.folders
        .retain(|folder| !parents.contains(folder.as_str()));
}

/// Returns where an entry leads, if it is a link to something outside the folder.
fn outer_target(root: &Path, entry: &ignore::DirEntry) -> Option<PathBuf> {
    if !entry.path_is_symlink() {
        return None;
    }
    let target = entry.path().canonicalize().ok()?;
    (!target.starts_with(root)).then_some(target)
}

/// Returns a link's target. An absolute one inside the folder is made relative, so that it leads into the copy.
fn inner_target(root: &Path, link: &Path) -> std::io::Result<PathBuf> {
    let target = fs::read_link(link)?;
    let depth = link.components().count() - root.components().count() - 1;
    Ok(target.strip_prefix(root).map_or(target.clone(), |inner| {
        Path::new(&"../".repeat(depth)).join(".").join(inner)
    }))
}

fn too_large(root: &Path, mut files: Vec<File>, size: &str) -> Refusal {
    let mut folders = BTreeMap::<String, u64>::new();
    for file in &files {
        if let Some((top, _)) = file.path.as_str().split_once('/') {
            *folders.entry(top.to_owned()).or_default() += file.size;
        }
    }
    files.sort_by_key(|file| std::cmp::Reverse(file.size));
    let largest: Vec<_> = files
        .iter()
        .take(5)
        .map(|file| format!("{} ({})", file.path, text::bytes(file.size)))
        .collect();
    let folder = folders.iter().max_by_key(|(_, size)| **size);
    let folder = folder.map_or(String::new(), |(name, size)| {
        format!("; its largest folder is {name}/ ({})", text::bytes(*size))
    });
    Refusal::bad_input(
        format!(
            "the snapshot of {} would be {size}. Its largest files are {}{folder}",
            root.display(),
            largest.join(", ")
        ),
        "list them in .musterignore, store data sets with `muster data add`, or name a smaller folder with `code`",
    )
}
