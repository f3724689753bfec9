//! Lists of files: snapshots, checkpoints and the artifacts of an attempt.

use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::path::Path;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::Hash;
use crate::formats::ids::serde_as_text;
use crate::formats::{is_default, limits};

/// A relative path that cannot leave the folder to which it is joined.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct InnerPath(String);

impl InnerPath {
    /// The path as text, with `/` between its parts.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The part of `path` below `root`.
    pub fn below(root: &Path, path: &Path) -> Result<Self, String> {
        let inner = path.strip_prefix(root).ok().and_then(Path::to_str);
        inner
            .ok_or_else(|| format!("the name of {path:?} is not UTF-8"))?
            .parse()
    }

    /// The folders that it lies in, outermost first.
    pub fn parents(&self) -> impl Iterator<Item = &str> {
        self.0.match_indices('/').map(|(at, _)| &self.0[..at])
    }
}

impl FromStr for InnerPath {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.len() > 4096
            || text.contains('\0')
            || text.split('/').any(|part| matches!(part, "" | "." | ".."))
        {
            return Err(format!("{text:?} is not a path inside its folder"));
        }
        Ok(InnerPath(text.to_owned()))
    }
}

impl fmt::Display for InnerPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

impl AsRef<Path> for InnerPath {
    fn as_ref(&self) -> &Path {
        Path::new(&self.0)
    }
}

serde_as_text!(InnerPath);

/// One file of a [`Tree`], or one artifact.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct File {
    /// Where it lies in its folder.
    pub path: InnerPath,
    /// The hash of its content, under which that is stored.
    pub sha256: Hash,
    /// Its length in bytes.
    pub size: u64,
    /// Whether it may be executed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub executable: bool,
    /// Whether its bytes stay on the worker that made them until somebody asks.
    #[serde(default, skip_serializing_if = "is_default")]
    pub bulky: bool,
}

/// A symbolic link in a [`Tree`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Link {
    /// Where the link lies in its folder.
    pub path: InnerPath,
    /// The path to which it points.
    pub target: String,
    /// Whether the link was absolute when it was stored. `target` is then made relative, so that it
    /// holds on any worker.
    #[serde(default, skip_serializing_if = "is_default")]
    pub was_absolute: bool,
}

/// The metrics that an attempt had reported when its checkpoint was taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SavedSeries {
    /// The hash of the stored series.
    pub sha256: Hash,
    /// When the unit last wrote to the checkpoint, in milliseconds since 1970 by its worker's clock.
    pub saved_at_ms: i64,
}

/// A folder's content. Stored as JSON, its hash names the folder.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tree {
    /// Its regular files.
    pub files: Vec<File>,
    /// Its symbolic links.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub links: Vec<Link>,
    /// Folders that hold nothing which is listed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub folders: Vec<InnerPath>,
    /// For a checkpoint: when each file, link and folder was last changed, in nanoseconds since 1970.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub modified_ns: BTreeMap<InnerPath, i64>,
    /// For a checkpoint: the curves that the next attempt continues.
    #[serde(default, skip_serializing_if = "is_default")]
    pub series: Option<SavedSeries>,
}

impl Tree {
    /// The blobs that the pool must hold for the tree. Bulky files are not among them.
    pub fn stored_blobs(&self) -> impl Iterator<Item = Hash> {
        let files = self
            .files
            .iter()
            .filter(|file| !file.bulky)
            .map(|file| file.sha256);
        files.chain(self.series.map(|series| series.sha256))
    }

    /// Sorts the tree and gives its stored form. Equal folders give equal bytes.
    pub fn encode(&mut self) -> Vec<u8> {
        self.files.sort_by(|a, b| a.path.cmp(&b.path));
        self.links.sort_by(|a, b| a.path.cmp(&b.path));
        self.folders.sort();
        to_json(self)
    }

    /// Reads a stored tree, and refuses one that fails [`Tree::check`].
    pub fn decode(bytes: &[u8]) -> Result<Tree, String> {
        let tree: Tree = serde_json::from_slice(bytes)
            .map_err(|error| format!("not a list of files: {error}"))?;
        tree.check()?;
        Ok(tree)
    }

    /// Refuses a path that is listed twice, or that lies below a link or a file: writing to it
    /// could leave the folder.
    pub fn check(&self) -> Result<(), String> {
        let leaves = || {
            self.files
                .iter()
                .map(|file| &file.path)
                .chain(self.links.iter().map(|link| &link.path))
        };
        if leaves().count() + self.folders.len() > limits::FILES {
            return Err(format!("more than {} files are listed", limits::FILES));
        }
        let mut seen = HashSet::new();
        if let Some(twice) = leaves().find(|path| !seen.insert(path.as_str())) {
            return Err(format!("{twice} is listed twice"));
        }
        match leaves()
            .chain(&self.folders)
            .find(|path| path.parents().any(|parent| seen.contains(parent)))
        {
            Some(path) => Err(format!("{path} lies below a link or a file")),
            None => Ok(()),
        }
    }

    /// Lays the tree out in `root`, with `write` making each file. Links come last, so that
    /// nothing is written through one.
    pub fn lay_out<E: From<std::io::Error>>(
        &self,
        root: &Path,
        mut write: impl FnMut(&File, &Path) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut made = HashSet::new();
        let mut place = |path: &InnerPath| {
            let place = root.join(path);
            if let Some(parent) = place
                .parent()
                .filter(|parent| made.insert(parent.to_path_buf()))
            {
                std::fs::create_dir_all(parent)?;
            }
            std::io::Result::Ok(place)
        };
        for folder in &self.folders {
            std::fs::create_dir_all(root.join(folder))?;
        }
        for file in &self.files {
            write(file, &place(&file.path)?)?;
        }
        for link in &self.links {
            std::os::unix::fs::symlink(&link.target, place(&link.path)?)?;
        }
        Ok(())
    }
}

/// The artifacts of an attempt: a short list as it is, a long one as the hash of a [`Tree`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Artifacts {
    /// A list that is short enough to stand in the receipt.
    Listed(Vec<File>),
    /// A list that is stored by itself.
    Stored {
        /// The hash of the [`Tree`] that lists the files.
        tree: Hash,
        /// How many files it lists.
        count: u64,
        /// The bytes of all files, bulky ones too.
        size: u64,
        /// The bytes of the bulky files alone.
        bulky_size: u64,
    },
}

impl Default for Artifacts {
    fn default() -> Self {
        Artifacts::Listed(Vec::new())
    }
}

impl Artifacts {
    /// How many files there are.
    pub fn count(&self) -> u64 {
        match self {
            Artifacts::Listed(files) => files.len() as u64,
            Artifacts::Stored { count, .. } => *count,
        }
    }

    /// The bytes of all files, bulky ones too.
    pub fn size(&self) -> u64 {
        match self {
            Artifacts::Listed(files) => files.iter().map(|file| file.size).sum(),
            Artifacts::Stored { size, .. } => *size,
        }
    }

    /// The bytes of the bulky files alone.
    pub fn bulky_size(&self) -> u64 {
        match self {
            Artifacts::Listed(files) => files
                .iter()
                .filter(|file| file.bulky)
                .map(|file| file.size)
                .sum(),
            Artifacts::Stored { bulky_size, .. } => *bulky_size,
        }
    }

    /// The whole list, with `load` reading it if it is stored.
    pub fn tree<E>(&self, load: impl FnOnce(Hash) -> Result<Tree, E>) -> Result<Tree, E> {
        match self {
            Artifacts::Listed(files) => Ok(Tree {
                files: files.clone(),
                ..Tree::default()
            }),
            Artifacts::Stored { tree, .. } => load(*tree),
        }
    }
}

/// The JSON of one of this crate's types.
pub fn to_json(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("these types have only text as keys, so they always serialise")
}

/// The length in bytes of what [`to_json`] would give, without building it.
pub fn json_size(value: &impl Serialize) -> u64 {
    struct Counter(u64);
    impl std::io::Write for Counter {
        fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
            self.0 += bytes.len() as u64;
            Ok(bytes.len())
        }

        fn flush(&mut self) -> std::io::Result<()> {
            Ok(())
        }
    }
    let mut counter = Counter(0);
    serde_json::to_writer(&mut counter, value).map_or(u64::MAX, |()| counter.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_cannot_leave_its_folder() {
        for bad in [
            "../x",
            "/etc/passwd",
            "a/../../x",
            "",
            "a//b",
            "./a",
            "a/",
            "a\0b",
        ] {
            assert!(bad.parse::<InnerPath>().is_err(), "{bad:?}");
        }
        assert!("données/my file..txt".parse::<InnerPath>().is_ok());
    }

    #[test]
    fn nothing_is_written_through_a_link() {
        let tree = format!(
            r#"{{"files":[{{"path":"a/b","sha256":"{}","size":0}}],"links":[{{"path":"a","target":"/tmp"}}]}}"#,
            Hash::ZERO
        );
        assert_eq!(
            Tree::decode(tree.as_bytes()),
            Err("a/b lies below a link or a file".to_owned())
        );
    }
}
