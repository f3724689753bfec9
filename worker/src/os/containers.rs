//! Finds the processes of units' containers, which may be children of a daemon.
//!
//! A container's first process has a variable that names the container, and that name holds the id of its keeper.

use std::time::{Duration, Instant};

use rustix::process::Signal;

use super::{descendants, procfs, signal};

/// The variable that holds a container's name.
pub const NAME_VARIABLE: &str = "MUSTER_CONTAINER";
/// A process that KILL has not ended by then is stuck in the kernel.
const KILL_TIMEOUT: Duration = Duration::from_secs(30);

/// Returns the name of a container of this keeper.
pub fn name(keeper: u32, id: u64) -> String {
    format!("muster-{keeper}-{id:016x}")
}

fn keeper_in(name: &str) -> Option<u32> {
    name.split('-').nth(1)?.parse().ok()
}

/// Returns the processes above `pid`. The keeper of a container counts as being above all that runs in it.
pub fn ancestors(pid: u32) -> Vec<u32> {
    let parents = std::iter::successors(procfs::parent(pid), |&pid| procfs::parent(pid));
    let mut found: Vec<u32> = parents.take(64).collect();
    let mut line = std::iter::once(pid).chain(found.iter().copied());
    let keeper = line.find_map(|pid| keeper_in(&procfs::variable(pid, NAME_VARIABLE)?));
    found.extend(keeper);
    found
}

/// Returns the processes that carry a name which `is_meant`, and those below them. Each comes after its parent.
pub fn processes(is_meant: impl Fn(&str) -> bool) -> Vec<u32> {
    let has_name = |pid| procfs::variable(pid, NAME_VARIABLE).is_some_and(|name| is_meant(&name));
    let marked: Vec<(u32, u32)> = procfs::all_with_parents()
        .filter(|&(pid, _)| has_name(pid))
        .collect();
    let mut found = Vec::new();
    for &(pid, parent) in &marked {
        if !found.contains(&pid) && marked.iter().all(|&(other, _)| other != parent) {
            found.push(pid);
            found.extend(descendants(pid, &[]));
        }
    }
    found
}

/// Returns the id that a process has in its container. A process in this one's own PID namespace has none.
pub fn inner_id(pid: u32) -> Option<u32> {
    let own_depth = procfs::namespace_ids(std::process::id()).len();
    procfs::namespace_ids(pid).get(own_depth).copied()
}

/// Kills the container of a keeper that has been lost, and waits for its end.
pub fn kill_those_of(keeper: u32) {
    let deadline = Instant::now() + KILL_TIMEOUT;
    loop {
        let pids = processes(|name| keeper_in(name) == Some(keeper));
        if pids.is_empty() || deadline <= Instant::now() {
            return;
        }
        signal(&pids, Signal::KILL);
        std::thread::sleep(Duration::from_millis(20));
    }
}
