//! The code that depends on the operating system. Without Linux's `/proc` and subreapers, as on
//! macOS, a unit's processes are known only by their process group.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::path::PathBuf;

use rustix::process::{Pid, Signal};

/// Returns the machine's host name.
pub fn host_name() -> String {
    rustix::system::uname()
        .nodename()
        .to_string_lossy()
        .into_owned()
}

/// Returns the machine's memory in MiB, or its container's limit if that is lower.
#[allow(unsafe_code)]
pub fn memory_mib() -> u64 {
    // SAFETY: sysconf takes no pointers.
    let physical = unsafe {
        libc::sysconf(libc::_SC_PHYS_PAGES) as u64 * libc::sysconf(libc::_SC_PAGESIZE) as u64
    };
    let limits = [
        "/sys/fs/cgroup/memory.max",
        "/sys/fs/cgroup/memory/memory.limit_in_bytes",
    ];
    let limits = limits
        .iter()
        .filter_map(|path| fs::read_to_string(path).ok()?.trim().parse::<u64>().ok());
    limits.fold(physical, u64::min) >> 20
}

/// Milliseconds on a clock that cannot jump, and that all processes of the machine share.
pub fn monotonic_ms() -> u64 {
    let now = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
    now.tv_sec as u64 * 1_000 + now.tv_nsec as u64 / 1_000_000
}

/// Makes all that was written to the file system of `path` durable.
pub fn sync_file_system(path: &std::path::Path) -> std::io::Result<()> {
    #[cfg(target_os = "linux")]
    rustix::fs::syncfs(fs::File::open(path)?)?;
    #[cfg(not(target_os = "linux"))]
    rustix::fs::sync();
    Ok(())
}

/// Returns an id that changes with each boot, if the system has one.
pub fn boot_id() -> Option<String> {
    fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()
}

/// Makes this process a subreaper. Orphans among its descendants become its children, so that none
/// can leave its tree.
pub fn become_subreaper() -> std::io::Result<()> {
    #[cfg(target_os = "linux")]
    rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
    Ok(())
}

fn processes() -> impl Iterator<Item = u32> {
    fs::read_dir("/proc")
        .into_iter()
        .flatten()
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
}

pub fn parent(pid: u32) -> Option<u32> {
    // The name, in parentheses, may hold anything. The state and the parent follow it.
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    let after_name = stat.rsplit(|byte| *byte == b')').next()?;
    str::from_utf8(after_name)
        .ok()?
        .split_whitespace()
        .nth(1)?
        .parse()
        .ok()
}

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

impl Process {
    /// Reads a process's facts from `/proc`. Returns `None` for a process that has ended.
    pub fn read(pid: u32) -> Option<Process> {
        let status =
            String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/status")).ok()?).into_owned();
        let field = |name: &str| {
            status
                .lines()
                .find_map(|line| line.strip_prefix(name))
                .map(str::trim)
        };
        if field("State:")?.starts_with(['Z', 'X']) {
            return None;
        }
        let handled = u64::from_str_radix(field("SigCgt:")?, 16).ok()?;
        let handles = |signal: Signal| handled >> (signal.as_raw() - 1) & 1 == 1;
        let command_line = fs::read(format!("/proc/{pid}/cmdline")).ok()?;
        Some(Process {
            pid,
            parent: field("PPid:")?.parse().ok()?,
            name: field("Name:")?.to_owned(),
            arguments: String::from_utf8_lossy(&command_line)
                .split_terminator('\0')
                .map(str::to_owned)
                .collect(),
            handles_term: handles(Signal::TERM),
            has_handlers_of_a_data_loader: [Signal::BUS, Signal::SEGV, Signal::FPE]
                .into_iter()
                .all(handles)
                && !handles(Signal::ILL),
        })
    }
}

/// Whether a process has not yet ended. One that only waits for its parent to collect it has.
pub fn is_running(pid: u32) -> bool {
    Process::read(pid).is_some()
}

/// The files that these processes have open for writing.
pub fn files_open_for_writing(pids: &[u32]) -> HashSet<PathBuf> {
    let descriptors = pids
        .iter()
        .filter_map(|pid| fs::read_dir(format!("/proc/{pid}/fd")).ok())
        .flatten()
        .flatten();
    // The permissions of a descriptor's link show how it was opened.
    let is_for_writing = |entry: &fs::DirEntry| {
        entry
            .metadata()
            .is_ok_and(|link| !link.permissions().readonly())
    };
    descriptors
        .filter(is_for_writing)
        .filter_map(|entry| fs::read_link(entry.path()).ok())
        .collect()
}

/// The processes below `root`, leaving out the trees of `spared`. Each comes after its parent.
pub fn descendants(root: u32, spared: &[u32]) -> Vec<u32> {
    let mut children = HashMap::<u32, Vec<u32>>::new();
    for (pid, parent) in processes()
        .filter(|pid| !spared.contains(pid))
        .filter_map(|pid| Some((pid, parent(pid)?)))
    {
        children.entry(parent).or_default().push(pid);
    }
    let mut found = children.remove(&root).unwrap_or_default();
    let mut next = 0;
    while let Some(pid) = found.get(next) {
        let more = children.remove(pid);
        found.extend(more.into_iter().flatten());
        next += 1;
    }
    found
}

/// The other processes that were started with this variable in their environment.
pub fn processes_with_variable(name: &str, value: &std::ffi::OsStr) -> Vec<u32> {
    let entry = [name.as_bytes(), b"=", value.as_encoded_bytes()].concat();
    let has_variable = |pid: &u32| {
        fs::read(format!("/proc/{pid}/environ"))
            .is_ok_and(|all| all.split(|byte| *byte == 0).any(|found| found == entry))
    };
    processes()
        .filter(|pid| *pid != std::process::id())
        .filter(has_variable)
        .collect()
}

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

/// The memory that only these processes keep in use. Pages that they share count once, and mapped
/// files not at all, since the kernel can drop those.
pub fn memory_kib(pids: &[u32]) -> u64 {
    let of = |pid: &u32| {
        let text = fs::read_to_string(format!("/proc/{pid}/smaps_rollup")).unwrap_or_default();
        let lines = text
            .lines()
            .filter(|line| line.starts_with("Pss_Anon:") || line.starts_with("Pss_Shmem:"));
        lines
            .filter_map(|line| line.split_whitespace().nth(1)?.parse::<u64>().ok())
            .sum::<u64>()
    };
    pids.iter().map(of).sum()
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
