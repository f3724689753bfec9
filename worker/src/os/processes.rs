//! Finds, signals and reaps the processes of units.

use std::collections::HashMap;

use rustix::process::{Pid, Signal};

use super::procfs;

/// The facts about a process that decide when it gets TERM.
pub struct Process {
    pub pid: u32,
    pub parent: u32,
    /// The short name that `ps` shows.
    pub name: String,
    pub arguments: Vec<String>,
    pub handles_term: bool,
    /// Whether its signal handlers are those of a data loader. PyTorch gives each worker of a
    /// DataLoader handlers for BUS, SEGV and FPE. Python's `faulthandler`, Go and Java handle those
    /// too, but also ILL.
    pub has_handlers_of_a_data_loader: bool,
}

/// What a running process has used so far.
pub struct Usage {
    /// The most memory that it has had at once.
    pub peak_kib: u64,
    /// Its CPU time, with that of the children that it has reaped.
    pub cpu_ms: u64,
}

/// Whether a process has not yet ended. One that only waits for its parent to collect it has.
pub fn is_running(pid: u32) -> bool {
    procfs::read_process(pid).is_some()
}

/// Returns the processes below `root`, leaving out the trees of `spared`. Each comes after its parent.
pub fn descendants(root: u32, spared: &[u32]) -> Vec<u32> {
    let mut children = HashMap::<u32, Vec<u32>>::new();
    for (pid, parent) in procfs::all_with_parents() {
        if !spared.contains(&pid) {
            children.entry(parent).or_default().push(pid);
        }
    }
    let mut found = children.remove(&root).unwrap_or_default();
    let mut next = 0;
    while let Some(pid) = found.get(next) {
        if let Some(more) = children.remove(pid) {
            found.extend(more);
        }
        next += 1;
    }
    found
}

/// Makes this process a subreaper. Orphans among its descendants become its children, so that none
/// can leave its tree.
pub fn become_subreaper() -> std::io::Result<()> {
    #[cfg(target_os = "linux")]
    rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
    Ok(())
}

/// Sends a signal to each of these processes that is still there.
pub fn signal(pids: &[u32], signal: Signal) {
    for pid in pids.iter().filter_map(|&pid| Pid::from_raw(pid as i32)) {
        // It may have ended meanwhile.
        rustix::process::kill_process(pid, signal).ok();
    }
}

/// Signals every process of a unit. The caller is its keeper, and `leader` its first process.
pub fn signal_unit(leader: u32, sent: Signal) {
    match Pid::from_raw(leader as i32).filter(|_| !cfg!(target_os = "linux")) {
        Some(group) => drop(rustix::process::kill_process_group(group, sent)),
        None => signal(&descendants(std::process::id(), &[]), sent),
    }
}

/// The result of [`reap`].
pub enum Reaped {
    Child {
        pid: u32,
        status: std::process::ExitStatus,
        cpu_us: u64,
        peak_kib: u64,
    },
    /// There are children, and all still run.
    NoneYet,
    NoChildren,
}

/// Collects one child that has ended, with what it and its own reaped children used.
#[allow(unsafe_code)]
pub fn reap() -> Reaped {
    use std::os::unix::process::ExitStatusExt;
    let mut status = 0;
    // SAFETY: `rusage` is plain integers, for which zero is valid, and both pointers outlive the call.
    let (pid, usage) = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        (
            libc::wait4(-1, &mut status, libc::WNOHANG, &mut usage),
            usage,
        )
    };
    let micros = |time: libc::timeval| time.tv_sec as u64 * 1_000_000 + time.tv_usec as u64;
    match pid {
        0 => Reaped::NoneYet,
        ..0 => Reaped::NoChildren,
        _ => Reaped::Child {
            pid: pid as u32,
            status: std::process::ExitStatus::from_raw(status),
            cpu_us: micros(usage.ru_utime) + micros(usage.ru_stime),
            peak_kib: usage.ru_maxrss as u64 / if cfg!(target_os = "macos") { 1024 } else { 1 },
        },
    }
}
