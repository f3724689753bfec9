//! Holds up any process that opens a file for writing, with what Linux calls a read lease (see `man 2 fcntl`).
//!
//! The barrier belongs to the file, and not to a path or a user. So it also holds up root, a process in a container, and
//! one that uses another name of the file. It lasts until the file is closed, or until a writer has waited for
//! [`longest_wait`]. Other systems have no such barrier.

#![allow(unsafe_code)]

use std::fs::{self, File};
use std::io;
use std::time::Duration;

/// Puts a barrier on a file that is open for reading. It fails if any process has the file open for writing.
#[cfg(target_os = "linux")]
pub fn raise(file: &File) -> io::Result<()> {
    const F_SETSIG: libc::c_int = 10;
    // Linux announces a writer with a signal. The usual one would end this process, and SIGURG is ignored.
    fcntl(file, F_SETSIG, libc::SIGURG)?;
    fcntl(file, libc::F_SETLEASE, libc::F_RDLCK).map(drop)
}

/// Whether no process has tried to open the file for writing, or to truncate it, since [`raise`].
#[cfg(target_os = "linux")]
pub fn is_untried(file: &File) -> bool {
    fcntl(file, libc::F_GETLEASE, 0).is_ok_and(|lease| lease == libc::F_RDLCK)
}

#[cfg(target_os = "linux")]
fn fcntl(file: &File, command: libc::c_int, argument: libc::c_int) -> io::Result<libc::c_int> {
    use std::os::fd::AsRawFd;
    // SAFETY: the commands of this file take only a number.
    match unsafe { libc::fcntl(file.as_raw_fd(), command, argument) } {
        ..0 => Err(io::Error::last_os_error()),
        result => Ok(result),
    }
}

#[cfg(not(target_os = "linux"))]
pub fn raise(_: &File) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

#[cfg(not(target_os = "linux"))]
pub fn is_untried(_: &File) -> bool {
    false
}

/// Returns how long Linux keeps a writer waiting, which is 45 seconds by default. It is zero if that is not known.
pub fn longest_wait() -> Duration {
    let setting = fs::read_to_string("/proc/sys/fs/lease-break-time").unwrap_or_default();
    Duration::from_secs(setting.trim().parse().unwrap_or(0))
}
