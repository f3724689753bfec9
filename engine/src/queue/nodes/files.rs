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
    for (folder, node) in folders.iter().zip(&nodes) {
        for (&path, &entry) in node {
            let is_changed = handed.get(path) != Some(&entry);
            if is_changed || nodes.iter().all(|other| other.get(path) == Some(&entry)) {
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

/// Returns all the files that the nodes have made. Where they differ under one name, the lowest node keeps the name,
/// and the file of node 3 goes below `node-3/`. A file as it was `handed` gives way to any other.
pub(super) fn unite_files(handed: &Tree, lists: &[Tree]) -> Result<Tree, String> {
    let stale = BTreeSet::from_iter(handed.files.iter().map(|file| file.sha256));
    let mut by_name = BTreeMap::<&InnerPath, Vec<(usize, &File)>>::new();
    for (rank, list) in lists.iter().enumerate() {
        for file in &list.files {
            by_name.entry(&file.path).or_default().push((rank, file));
        }
    }
    let mut union = Tree::default();
    for mut versions in by_name.into_values() {
        if versions
            .iter()
            .any(|(_, file)| !stale.contains(&file.sha256))
        {
            versions.retain(|(_, file)| !stale.contains(&file.sha256));
        }
        let (_, first) = versions[0];
        union.files.push(first.clone());
        for (rank, file) in versions {
            if file.sha256 != first.sha256 {
                let path = format!("node-{rank}/{}", file.path).parse()?;
                union.files.push(File {
                    path,
                    ..file.clone()
                });
            }
        }
    }
    union.check()?;
    Ok(union)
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
