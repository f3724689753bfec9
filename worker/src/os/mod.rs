//! The code that depends on the operating system. Without Linux's `/proc` and subreapers, as on
//! macOS, a unit's processes are known only by their process group.

pub mod containers;
#[cfg_attr(not(target_os = "linux"), path = "no_namespace.rs")]
pub mod namespace;
pub mod network;
mod processes;
#[cfg_attr(not(target_os = "linux"), path = "no_procfs.rs")]
mod procfs;
#[cfg_attr(not(target_os = "linux"), path = "no_spawn.rs")]
mod spawn;
pub mod write_barrier;

use std::fs;
use std::os::unix::net::UnixStream;

pub use self::procfs::{
    available_memory_mib, files_open_for_writing, memory_kib, processes_with_variable,
    read_process, usage,
};
pub use processes::{
    Process, Reaped, Usage, become_subreaper, descendants, is_running, reap, signal, signal_unit,
};
pub use spawn::spawn_quickly;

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

/// Gives `copy` the bytes of `original` without writing them, as btrfs and XFS can.
#[cfg_attr(not(target_os = "linux"), allow(unused_variables))]
pub fn clone_file(original: &fs::File, copy: &fs::File) -> std::io::Result<()> {
    #[cfg(target_os = "linux")]
    return Ok(rustix::fs::ioctl_ficlone(copy, original)?);
    #[cfg(not(target_os = "linux"))]
    Err(std::io::ErrorKind::Unsupported.into())
}

/// Returns an id that changes with each boot, if the system has one. It is stored, and compared by
/// other releases, so it keeps its final newline, which the `procfs` crate would trim.
pub fn boot_id() -> Option<String> {
    fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()
}

/// Returns a text that tells this machine, or container, from others.
pub fn machine_id() -> String {
    format!("{} {}", host_name(), boot_id().unwrap_or_default().trim())
}

/// Whether one process is at the other end of both sockets. Only Linux tells, and elsewhere it is assumed.
pub fn have_same_peer(one: &UnixStream, other: &UnixStream) -> bool {
    #[cfg(target_os = "linux")]
    let peer = |socket| Some(rustix::net::sockopt::socket_peercred(socket).ok()?.pid);
    #[cfg(not(target_os = "linux"))]
    let peer = |_| Some(());
    peer(one).is_some() && peer(one) == peer(other)
}
