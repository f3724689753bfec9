//! Runs a command in a container, under Podman, Docker or Apptainer.
//!
//! The keeper starts the runtime's client as the command's first process. The container shares the machine's network and
//! the worker's user, and sees the attempt's folders under their usual paths, so nothing has to be translated.
//!
//! | File | Job |
//! |---|---|
//! | `runtime` | finds a runtime that works, and the images that it has |
//! | `command` | builds the client's command line |
//! | `watch` | measures and signals the container's processes, which need not be the keeper's descendants |
//!
//! `attempt/image.rs` chooses the image, and `attempt/contain.rs` the folders.

mod command;
mod runtime;
mod watch;

use std::collections::BTreeSet;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

pub(crate) use command::Inner;
pub use runtime::RuntimeKind;
pub(crate) use runtime::{LocalImage, Runtime, Runtimes};
pub(crate) use watch::Watch;

/// The container in which a keeper is to run a command.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Container {
    pub runtime: Runtime,
    /// What the runtime is told to run: an image's id, or a path.
    pub image: String,
    /// The random part of the container's name.
    pub id: u64,
    pub mounts: Vec<Mount>,
    /// The UUIDs of its GPUs.
    pub gpus: Vec<String>,
    /// The most that `/dev/shm` may hold.
    pub shared_memory_mib: u64,
    /// The search paths, such as `PATH`, that continue with the image's own value.
    pub continued_paths: BTreeSet<String>,
}

/// A file or a folder of the machine that a container sees under the same path.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Mount {
    pub path: PathBuf,
    pub is_read_only: bool,
}

impl Container {
    /// Lets the container see `path`, unless it does already.
    pub fn mount(&mut self, path: PathBuf, is_read_only: bool) {
        if self.mounts.iter().all(|mount| mount.path != path) {
            self.mounts.push(Mount { path, is_read_only });
        }
    }

    /// Returns the container's name. Only its keeper may call this.
    fn name(&self) -> String {
        crate::os::containers::name(std::process::id(), self.id)
    }
}
