//! What a keeper leaves for a later worker, so that an attempt can outlive the worker that started it.
//!
//! Once a command has run for a moment, its keeper writes the worker's record of the attempt into the slot, and
//! listens on a socket there. When the command has ended, it writes how. A worker that starts on this home
//! finds those files, connects if the keeper still runs, and finishes the attempt.
//!
//! These files, and the orders and messages on that socket, pass between two releases. They may only gain fields.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};

use muster_proto::files::to_json;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::Ended;
use crate::os;

const RECORD: &str = "handover.json";
const ENDED: &str = "ended.json";
const SOCKET: &str = "keeper.sock";

/// A worker's instructions to its keeper, for the case that the worker goes away.
#[derive(Serialize, Deserialize)]
pub(crate) struct Handover {
    /// Where the files are written.
    pub folder: PathBuf,
    /// What a later worker must know of the attempt, as JSON. The keeper does not read it.
    pub attempt: String,
    /// How long the command goes on without a worker.
    pub linger_ms: u64,
}

/// The content of [`RECORD`], by which a later worker finds the attempt and its keeper.
#[derive(Serialize, Deserialize)]
pub(crate) struct Record {
    /// The keeper's process id.
    pub keeper: u32,
    /// The id of the boot in which the record was written. After a reboot, files that were not
    /// synced may be incomplete, and the keeper's number means nothing.
    pub boot: Option<String>,
    pub attempt: String,
}

impl Handover {
    /// Writes the record, and returns the socket on which a later worker will call.
    pub(super) fn begin(&self) -> io::Result<UnixListener> {
        let listener = at_socket(&self.folder, SOCKET, |path| UnixListener::bind(path))?;
        let record = Record {
            keeper: std::process::id(),
            boot: os::boot_id(),
            attempt: self.attempt.clone(),
        };
        write(&self.folder.join(RECORD), &record)?;
        Ok(listener)
    }

    /// Writes how the command ended.
    pub(super) fn end(&self, ended: &Ended) -> io::Result<()> {
        write(&self.folder.join(ENDED), ended)
    }
}

/// Reads the record of the attempt that a keeper has left in `folder`, if there is one.
pub(crate) fn read_record(folder: &Path) -> Option<Record> {
    read(&folder.join(RECORD))
}

/// Reads how that attempt's command ended, if it has.
pub(crate) fn read_ending(folder: &Path) -> Option<Ended> {
    read(&folder.join(ENDED))
}

/// Removes the record once the attempt has its receipt, so that no later worker takes it up.
pub(crate) fn withdraw(folder: &Path) {
    fs::remove_file(folder.join(RECORD)).ok();
}

/// Connects to the keeper that listens in `folder`.
pub(super) fn connect(folder: &Path) -> io::Result<UnixStream> {
    at_socket(folder, SOCKET, |path| UnixStream::connect(path))
}

/// Calls `open` with the path of the socket `name` in `folder`. A socket's path may have only 107 bytes,
/// so the folder is named by a descriptor.
pub(super) fn at_socket<T>(
    folder: &Path,
    name: &str,
    open: impl FnOnce(&str) -> io::Result<T>,
) -> io::Result<T> {
    let folder = File::open(folder)?;
    open(&format!("/proc/self/fd/{}/{name}", folder.as_raw_fd()))
}

fn write(path: &Path, value: &impl Serialize) -> io::Result<()> {
    let draft = path.with_extension("draft");
    fs::write(&draft, to_json(value))?;
    fs::rename(draft, path)
}

fn read<T: DeserializeOwned>(path: &Path) -> Option<T> {
    serde_json::from_slice(&fs::read(path).ok()?).ok()
}
