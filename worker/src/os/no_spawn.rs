//! Stands in for Linux's cheaper way to start a command, on other systems.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::fd::BorrowedFd;
use std::path::Path;

/// Starts nothing, so that the standard library's way is taken.
pub fn spawn_quickly(
    _argv: &[String],
    _variables: &BTreeMap<&OsStr, &OsStr>,
    _folder: &Path,
    _streams: [BorrowedFd<'_>; 3],
) -> Option<u32> {
    None
}
