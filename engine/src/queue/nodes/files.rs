//! Joins the lists of files that the nodes of an attempt have made.
//!
//! Every node is handed the whole checkpoint, so each has stale copies of the shards that the others have rewritten.
//! A file that a node has changed therefore wins over one that is as it was handed.

use std::collections::{BTreeMap, BTreeSet};

use muster_proto::files::{Artifacts, File, InnerPath, Link, Tree};
use muster_proto::{Hash, limits};

use crate::queue::Queue;

/// Reads up to so many bytes of a stored blob. It gives nothing if the blob cannot be read.
pub type ReadBlob<'a> = &'a dyn Fn(Hash, usize) -> Option<Vec<u8>>;

pub(super) fn read_tree(read: ReadBlob<'_>, hash: Hash) -> Result<Tree, String> {
    let bytes = read(hash, limits::LIST_BYTES as usize);
    Tree::decode(&bytes.ok_or_else(|| format!("the list {hash} cannot be read"))?)
}

/// The names that are taken in a folder that is being joined. A link counts as a file.
#[derive(Default)]
struct Names {
    files: BTreeSet<String>,
    folders: BTreeSet<String>,
}

impl Names {
    fn is_blocked_by_file(&self, path: &InnerPath) -> bool {
        self.files.contains(path.as_str()) || path.parents().any(|it| self.files.contains(it))
    }

    fn is_free(&self, path: &InnerPath) -> bool {
        !self.is_blocked_by_file(path) && !self.folders.contains(path.as_str())
    }

    /// Takes the name if it is free, and returns whether it was.
    fn take_for_file(&mut self, path: &InnerPath) -> bool {
        let is_free = self.is_free(path);
        if is_free {
            self.files.insert(path.to_string());
            self.folders.extend(path.parents().map(str::to_owned));
        }
        is_free
    }

    /// Takes the name unless a file is in the way, and returns whether it did.
    fn take_for_folder(&mut self, path: &InnerPath) -> bool {
        let is_free = !self.is_blocked_by_file(path);
        if is_free {
            self.folders.insert(path.to_string());
            self.folders.extend(path.parents().map(str::to_owned));
        }
        is_free
    }
}

/// What a path of a checkpoint holds.
#[derive(Clone, Copy, PartialEq)]
enum Entry<'a> {
    File(&'a File),
    Link(&'a Link),
    Folder,
}

fn entries(tree: &Tree) -> BTreeMap<&InnerPath, Entry<'_>> {
    let files = tree.files.iter().map(|it| (&it.path, Entry::File(it)));
    let links = tree.links.iter().map(|it| (&it.path, Entry::Link(it)));
    let folders = tree.folders.iter().map(|path| (path, Entry::Folder));
    files.chain(links).chain(folders).collect()
}

/// Returns the folder that all the nodes' changes make of the one that they were `handed`. Where several have
/// changed one path, the lowest node wins. What any has removed, and none has changed, is left out.
pub(super) fn unite_folders(handed: &Tree, folders: &[Tree]) -> Tree {
    let handed = entries(handed);
    let nodes = Vec::from_iter(folders.iter().map(entries));
    let mut union = Tree::default();
    let mut chosen = BTreeMap::new();
    let mut names = Names::default();
    for (folder, node) in folders.iter().zip(&nodes) {
        for (&path, &entry) in node {
            let is_changed = handed.get(path) != Some(&entry);
            if !is_changed && nodes.iter().any(|other| other.get(path) != Some(&entry)) {
                continue;
            }
            let has_its_name = match entry {
                Entry::Folder => names.take_for_folder(path),
                Entry::File(_) | Entry::Link(_) => names.take_for_file(path),
            };
            if has_its_name {
                chosen.entry(path).or_insert((entry, folder));
            }
        }
    }
    let parents = BTreeSet::from_iter(chosen.keys().flat_map(|path| path.parents()));
    for (&path, &(entry, folder)) in &chosen {
        match entry {
            Entry::File(file) => union.files.push(file.clone()),
            Entry::Link(link) => union.links.push(link.clone()),
            Entry::Folder => union.folders.push(path.clone()),
        }
        let time = folder.modified_ns.get(path);
        union.modified_ns.extend(time.map(|&ns| (path.clone(), ns)));
    }
    for (path, &ns) in folders.iter().flat_map(|folder| &folder.modified_ns) {
        if parents.contains(path.as_str()) {
            let newest = union.modified_ns.entry(path.clone()).or_insert(ns);
            *newest = ns.max(*newest);
        }
    }
    union
}

/// Returns all the files that the nodes have made. Where they differ under one name, or one has a file where another
/// has a folder, the lowest node keeps the name. A file as it was `handed` gives way to any other of its name.
pub(super) fn unite_files(handed: &Tree, lists: &[Tree]) -> Result<Tree, String> {
    let handed = BTreeSet::from_iter(handed.files.iter().map(|file| file.sha256));
    let is_stale = |file: &File| handed.contains(&file.sha256);
    let all = lists.iter().flat_map(|list| &list.files);
    let rewritten = BTreeSet::from_iter(all.filter(|it| !is_stale(it)).map(|it| &it.path));
    let mut names = Names::default();
    let mut in_place = BTreeMap::<&InnerPath, &File>::new();
    let mut displaced = vec![Vec::new(); lists.len()];
    for (rank, list) in lists.iter().enumerate() {
        for file in &list.files {
            let kept = in_place.get(&file.path);
            let is_copy = kept.is_some_and(|it| it.sha256 == file.sha256);
            if is_copy || (is_stale(file) && rewritten.contains(&file.path)) {
                continue;
            }
            if names.take_for_file(&file.path) {
                in_place.insert(&file.path, file);
            } else {
                displaced[rank].push(file);
            }
        }
    }
    let mut union = Tree::default();
    union.files.extend(in_place.into_values().cloned());
    for (rank, files) in displaced.iter().enumerate() {
        union.files.extend(set_aside(rank, files, &mut names)?);
    }
    union.check()?;
    Ok(union)
}

/// Moves the displaced `files` of node 3 below the first of `node-3/`, `node-3-2/` and so on that has room for them all.
fn set_aside(rank: usize, files: &[&File], names: &mut Names) -> Result<Vec<File>, String> {
    let mut folder = format!("node-{rank}");
    let mut tries = 1;
    loop {
        let mut moved = Vec::new();
        for &file in files {
            // A path that would grow too long is replaced by its hash.
            let short = |_| format!("{folder}/{}", Hash::of(file.path.as_str().as_bytes())).parse();
            let path = format!("{folder}/{}", file.path).parse().or_else(short)?;
            moved.push(File {
                path,
                ..file.clone()
            });
        }
        if moved.iter().all(|file| names.is_free(&file.path)) {
            for file in &moved {
                names.take_for_file(&file.path);
            }
            return Ok(moved);
        }
        tries += 1;
        folder = format!("node-{rank}-{tries}");
    }
}

impl Queue {
    /// Has a tree stored with the next events, and returns its hash.
    pub(super) fn store_tree(&mut self, tree: &mut Tree) -> Hash {
        let bytes = tree.encode();
        let hash = Hash::of(&bytes);
        self.blobs.push((hash, bytes));
        hash
    }

    /// Returns a list of files as a receipt holds it.
    pub(super) fn list_for_receipt(&mut self, mut tree: Tree) -> Artifacts {
        tree.files.sort_by(|one, other| one.path.cmp(&other.path));
        let listed = Artifacts::Listed(tree.files.clone());
        if tree.files.len() <= limits::INLINE_FILES {
            return listed;
        }
        Artifacts::Stored {
            tree: self.store_tree(&mut tree),
            count: listed.count(),
            size: listed.size(),
            bulky_size: listed.bulky_size(),
        }
    }
}
