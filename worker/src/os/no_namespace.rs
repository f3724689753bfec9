//! Stands in for `namespace.rs` on a system that is not Linux, where nothing can be isolated.

use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::isolation::View;

/// There are never any steps.
pub enum Steps {}

impl Steps {
    pub fn explain(&self, _: &io::Error) -> Option<String> {
        None
    }
}

pub fn confine(_: &mut Command, _: &View, _: &Path, _: Option<&OwnedFd>) -> io::Result<Steps> {
    Err(io::Error::other("only Linux has namespaces"))
}

pub fn join(_: &mut Command, _: u32, _: &Path) -> io::Result<Steps> {
    Err(io::Error::other("only Linux has namespaces"))
}

pub fn files_of_lock_holders() -> Vec<PathBuf> {
    Vec::new()
}
