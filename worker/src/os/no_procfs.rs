//! Stands in for `procfs.rs` on a system without `/proc`, such as macOS. Nothing is known there of
//! other processes, so each function finds nothing.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::path::PathBuf;

use super::{Process, Usage};

pub fn all_with_parents() -> impl Iterator<Item = (u32, u32)> {
    std::iter::empty()
}

pub fn parent(_pid: u32) -> Option<u32> {
    None
}

pub fn read_process(_pid: u32) -> Option<Process> {
    None
}

pub fn processes_with_variable(_name: &str, _value: &OsStr) -> Vec<u32> {
    Vec::new()
}

pub fn variable(_pid: u32, _name: &str) -> Option<String> {
    None
}

pub fn namespace_ids(_pid: u32) -> Vec<u32> {
    Vec::new()
}

pub fn usage(_pid: u32) -> Option<Usage> {
    None
}

pub fn files_open_for_writing(_pids: &[u32]) -> HashSet<PathBuf> {
    HashSet::new()
}

pub fn memory_kib(_pids: &[u32]) -> u64 {
    0
}

pub fn available_memory_mib() -> Option<u64> {
    None
}
