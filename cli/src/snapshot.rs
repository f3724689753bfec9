//! Takes a snapshot of a folder: its files as they are on disk, less what is ignored.

use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use muster_proto::files::{File, InnerPath, Link, Tree};
use muster_proto::{Hash, Refusal, credentials, limits, text};

use crate::client::Source;
use crate::git::Git;

pub struct Snapshot {
    pub hash: Hash,
    pub folder: PathBuf,
    pub tree: Tree,
    pub bytes: u64,
    /// The files and their list.
    pub blobs: BTreeMap<Hash, Source>,
    pub warnings: Vec<String>,
}

fn unreadable(what: impl std::fmt::Display) -> Refusal {
    Refusal::bad_input(
        format!("cannot take a snapshot: {what}"),
        "mend that, or list the file in .musterignore",
    )
}

/// What else than the ignore files decides what is in a snapshot.
#[derive(Clone, Default)]
pub struct Scope {
    /// Ignore files above the folder do not count, even within a repository.
    pub stands_alone: bool,
    pub leaves_out: Option<Arc<Test>>,
}

pub type Test = dyn Fn(&Path) -> bool + Send + Sync;

pub fn take(folder: &Path) -> Result<Snapshot, Refusal> {
    take_in(folder, Scope::default())
}

pub fn take_alone(folder: &Path) -> Result<Snapshot, Refusal> {
    take_in(
        folder,
        Scope {
            stands_alone: true,
            leaves_out: None,
        },
    )
}

pub fn take_in(folder: &Path, scope: Scope) -> Result<Snapshot, Refusal> {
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
    let (mut tree, warnings) = list(&root, scope)?;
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

/// A walk that honours .musterignore and `scope`, and enters only what `admits`.
fn walk(
    root: &Path,
    scope: &Scope,
    admits: impl Fn(&Path) -> bool + Send + Sync + 'static,
) -> ignore::WalkBuilder {
    // Above a repository's top, or with no repository, an ignore file is somebody else's.
    let in_repository = !scope.stands_alone && Git::of_user(root).is_in_repository();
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

/// What is not ignored, and then what git tracks although a .gitignore matches it.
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

/// The files, not yet hashed.
fn list(root: &Path, scope: Scope) -> Result<(Tree, Vec<String>), Refusal> {
    let mut tree = Tree::default();
    let mut warnings = Vec::new();
    let tracked = if scope.stands_alone {
        Vec::new()
    } else {
        Git::of_user(root).tracked_files()
    };
    for entry in entries(root, &scope, &tracked)? {
        let path = InnerPath::below(root, entry.path()).map_err(unreadable)?;
        let outside = entry
            .path_is_symlink()
            .then(|| entry.path().canonicalize().ok())
            .flatten()
            .filter(|it| !it.starts_with(root));
        // A file outside the folder is taken in, so that it is there on every worker.
        let found = match &outside {
            Some(target) if target.is_file() => target.metadata(),
            _ => entry.path().symlink_metadata(),
        };
        let found = found.map_err(|error| unreadable(format!("{path}: {error}")))?;
        if found.is_file() {
            let executable = found.permissions().mode() & 0o100 != 0;
            tree.files.push(File {
                path,
                sha256: Hash::ZERO,
                size: found.len(),
                executable,
                bulky: false,
            });
        } else if found.is_dir() {
            tree.folders.push(path);
        } else if found.is_symlink() {
            warnings.extend(outside.iter().map(|it| {
                format!(
                    "{path} links to {}, which is not in the snapshot",
                    it.display()
                )
            }));
            let target = outside
                .map_or_else(|| inner_target(root, entry.path()), Ok)
                .map_err(unreadable)?;
            tree.links.push(Link {
                path,
                target: target.to_string_lossy().into_owned(),
                was_absolute: false,
            });
        }
        if tree.files.len() + tree.folders.len() + tree.links.len() > limits::FILES {
            return Err(too_large(
                root,
                tree.files,
                &format!("more than {} files", limits::FILES),
            ));
        }
    }
    let listed = tree
        .files
        .iter()
        .map(|it| &it.path)
        .chain(tree.links.iter().map(|it| &it.path))
        .chain(&tree.folders);
    let parents: HashSet<String> = listed
        .filter_map(|path| Some(path.as_str().rsplit_once('/')?.0.to_owned()))
        .collect();
    tree.folders
        .retain(|folder| !parents.contains(folder.as_str()));
    warnings.splice(..0, credentials_warning(root, &tree, &tracked));
    Ok((tree, warnings))
}

/// An absolute link into the folder is made relative, so that it leads into the copy.
fn inner_target(root: &Path, link: &Path) -> std::io::Result<PathBuf> {
    let target = fs::read_link(link)?;
    let depth = link.components().count() - root.components().count() - 1;
    Ok(target.strip_prefix(root).map_or(target.clone(), |inner| {
        Path::new(&"../".repeat(depth)).join(".").join(inner)
    }))
}

fn too_large(root: &Path, mut files: Vec<File>, size: &str) -> Refusal {
    let mut folders = BTreeMap::<String, u64>::new();
    for (top, file) in files
        .iter()
        .filter_map(|file| Some((file.path.as_str().split_once('/')?.0, file)))
    {
        *folders.entry(top.to_owned()).or_default() += file.size;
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
        "list them in .musterignore, give data sets to workers with `data`, or name a smaller folder with `code`",
    )
}
