//! Describes the files that an isolated command sees, as layers over those of the machine.
//!
//! A deeper layer lies over a shallower one. So a slot can be shown inside a hidden home, and a folder hidden inside that slot.

use std::path::{Path, PathBuf};

use rustix::fs::Access;
use serde::{Deserialize, Serialize};

/// What a command finds at a layer's path. Of two layers at one path, the kind that is listed later lies on top.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum LayerKind {
    /// An empty folder in memory, in which it can write.
    Memory,
    /// A folder of terminals that has none of the machine's. All shells belong to one user, who could open any of those.
    Terminals,
    /// What the machine has at `source`.
    Show { source: PathBuf, is_writable: bool },
    /// An empty folder, in which it cannot write.
    HideFolder,
    /// An empty file.
    HideFile,
}

/// One mount of a [`View`].
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Layer {
    /// Where it is mounted. The path has no link in it.
    pub path: PathBuf,
    pub kind: LayerKind,
}

/// The files as an isolated command sees them.
#[derive(Default, Serialize, Deserialize)]
pub struct View {
    /// After [`View::finish`], in the order in which they are mounted.
    pub layers: Vec<Layer>,
    /// Whether the command inherits muster's own program.
    pub passes_program: bool,
    /// The folders above hidden ones that the command must not rename.
    #[serde(skip)]
    pinned: Vec<PathBuf>,
}

impl View {
    fn add(&mut self, path: &Path, kind: LayerKind) {
        self.layers.push(Layer {
            path: path.to_owned(),
            kind,
        });
    }

    /// Hides the file or the folder at `path`, if there is one.
    pub fn hide(&mut self, path: &Path) {
        match path.canonicalize() {
            Ok(real) if real.is_dir() => self.add(&real, LayerKind::HideFolder),
            Ok(real) => self.add(&real, LayerKind::HideFile),
            Err(_) => {}
        }
    }

    /// Hides `path`, and keeps the command from renaming a folder above it. That would move it away from under
    /// the layer of the next command.
    pub fn hide_and_pin(&mut self, path: &Path) {
        self.hide(path);
        let Ok(real) = path.canonicalize() else {
            return;
        };
        let is_writable = |folder: &Path| rustix::fs::access(folder, Access::WRITE_OK).is_ok();
        let above = real.ancestors().skip(1);
        let movable = above.filter(|folder| folder.parent().is_some_and(is_writable));
        self.pinned.extend(movable.map(Path::to_owned));
    }

    /// Shows the machine's `source` at `path`, for reading and writing.
    pub fn show_at(&mut self, path: &Path, source: &Path) {
        let source = source.to_owned();
        self.add(
            path,
            LayerKind::Show {
                source,
                is_writable: true,
            },
        );
    }

    /// Shows the machine's `path`, for reading and writing.
    pub fn show(&mut self, path: &Path) {
        self.show_at(path, path);
    }

    /// Shows the machine's `path`, for reading only.
    pub fn show_read_only(&mut self, path: &Path) {
        let source = path.to_owned();
        self.add(
            path,
            LayerKind::Show {
                source,
                is_writable: false,
            },
        );
    }

    /// Gives the command a folder of its own in memory at `path`, if the machine has a folder there.
    pub fn give_memory(&mut self, path: &Path) {
        if let Ok(real) = path.canonicalize() {
            self.add(&real, LayerKind::Memory);
        }
    }

    /// Gives the command a `/dev/pts` of its own, if the machine has one.
    pub fn give_terminals(&mut self) {
        let folder = Path::new("/dev/pts");
        if folder.is_dir() {
            self.add(folder, LayerKind::Terminals);
        }
    }

    /// Whether the command finds something else at `path` than the machine has there.
    pub fn covers(&self, path: &Path) -> bool {
        let above = self
            .layers
            .iter()
            .filter(|layer| path.starts_with(&layer.path));
        above.max().is_some_and(
            |top| !matches!(&top.kind, LayerKind::Show { source, .. } if *source == top.path),
        )
    }

    /// Whether `path` lies in a folder that is shown for reading only.
    fn is_read_only(&self, path: &Path) -> bool {
        let above = self
            .layers
            .iter()
            .filter(|layer| path.starts_with(&layer.path));
        above.max().is_some_and(|top| {
            matches!(
                top.kind,
                LayerKind::Show {
                    is_writable: false,
                    ..
                }
            )
        })
    }

    /// Puts the layers in order. Call it when all have been added.
    pub fn finish(&mut self) {
        // A mount point cannot be renamed.
        for folder in std::mem::take(&mut self.pinned) {
            let is_mount_point = self.layers.iter().any(|layer| layer.path == folder);
            if !is_mount_point && !self.covers(&folder) && !self.is_read_only(&folder) {
                self.show(&folder);
            }
        }
        // A path sorts before those below it.
        self.layers.sort();
        self.layers.dedup();
    }
}
