//! Lists and hashes a folder that is to be stored as a data set.
//!
//! Unlike a snapshot, it takes in what `.gitignore` excludes, since that is where data usually lies.
//! Links are followed, since a download cache is often made of them and a worker has no targets.

use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use muster_proto::files::{File, InnerPath, Tree};
use muster_proto::{Hash, Refusal, credentials, limits, text};

use crate::Source;

/// A folder's files, listed and hashed, and ready to upload.
pub struct HashedFolder {
    /// The hash of the list of files.
    pub tree: Hash,
    /// The files.
    pub files: Vec<File>,
    /// What the pool must have: the files, and their list.
    pub blobs: BTreeMap<Hash, Source>,
    /// What the user should know about it.
    pub warning: Option<String>,
}

fn unreadable(what: impl std::fmt::Display) -> Refusal {
    Refusal::bad_input(
        format!("cannot read the data set: {what}"),
        "mend that, or list the file in a .musterignore in the data set's folder",
    )
}

/// Lists and hashes the files below `folder`.
pub fn read(folder: &Path) -> Result<HashedFolder, Refusal> {
    let root = folder.canonicalize().ok().filter(|root| root.is_dir());
    let root = root.ok_or_else(|| {
        Refusal::bad_input(
            format!("{} is not a folder", folder.display()),
            "name the folder that holds the data set's files",
        )
    })?;
    let mut tree = list(&root)?;
    if tree.files.is_empty() {
        return Err(Refusal::bad_input(
            format!("{} holds no files", folder.display()),
            "check the path, and that its disk is mounted",
        ));
    }
    let mut blobs = BTreeMap::new();
    let mut exposed = Vec::new();
    for file in &mut tree.files {
        let path = root.join(&file.path);
        (file.sha256, file.size) = fs::File::open(&path)
            .and_then(Hash::of_reader)
            .map_err(|error| unreadable(format!("{}: {error}", file.path)))?;
        if credentials::is_credential_file(&path, file.size) {
            exposed.push(file.path.to_string());
        }
        blobs.insert(file.sha256, Source::File(path));
    }
    let encoded = tree.encode();
    let hash = Hash::of(&encoded);
    blobs.insert(hash, Source::Bytes(encoded));
    let warning = (!exposed.is_empty()).then(|| {
        format!(
            "the data set holds what looks like credentials: {}. Everyone with a token for this pool \
             can read it. List such files in .musterignore",
            text::some_of(&exposed, 5)
        )
    });
    Ok(HashedFolder {
        tree: hash,
        files: tree.files,
        blobs,
        warning,
    })
}

/// Lists the files, which are not yet hashed, and the empty folders.
fn list(root: &Path) -> Result<Tree, Refusal> {
    let home = crate::home().ok().and_then(|home| home.canonicalize().ok());
    let mut walk = ignore::WalkBuilder::new(root);
    walk.standard_filters(false)
        .follow_links(true)
        .add_custom_ignore_filename(".musterignore")
        .filter_entry(move |entry| {
            entry.file_name() != ".git" && Some(entry.path()) != home.as_deref()
        });
    let mut tree = Tree::default();
    let mut parents = HashSet::new();
    for (listed, entry) in walk.build().skip(1).enumerate() {
        if listed == limits::FILES {
            return Err(Refusal::bad_input(
                format!("the data set has more than {listed} files and folders"),
                "pack its files into shards, or declare the folder with `muster worker --data`",
            ));
        }
        let entry = entry.map_err(unreadable)?;
        let path = InnerPath::below(root, entry.path()).map_err(unreadable)?;
        let found = entry.path().metadata();
        let found = found.map_err(|error| unreadable(format!("{path}: {error}")))?;
        parents.extend(path.parents().last().map(str::to_owned));
        if found.is_dir() {
            tree.folders.push(path);
        } else if found.is_file() {
            tree.files.push(File {
                path,
                sha256: Hash::ZERO,
                size: found.len(),
                executable: found.permissions().mode() & 0o100 != 0,
                bulky: false,
            });
        } else {
            return Err(unreadable(format!("{path} is neither a file nor a folder")));
        }
    }
    tree.folders.retain(|it| !parents.contains(it.as_str()));
    Ok(tree)
}
