//! Reads what Linux's `/proc` says of processes and of memory. A process that has ended, or that
//! may not be read, counts as absent.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::io::Read;
use std::path::PathBuf;

use procfs::process::{FDPermissions, FDTarget, Process as ProcEntry};
use procfs::{Current, Meminfo};
use rustix::process::Signal;

use super::{Process, Usage};

fn open(pid: u32) -> Option<ProcEntry> {
    ProcEntry::new(pid as i32).ok()
}

fn all() -> impl Iterator<Item = ProcEntry> {
    procfs::process::all_processes()
        .into_iter()
        .flatten()
        .flatten()
}

/// Returns the id of each process of the machine, with the id of its parent.
pub fn all_with_parents() -> impl Iterator<Item = (u32, u32)> {
    all().filter_map(|entry| Some((entry.pid as u32, entry.stat().ok()?.ppid as u32)))
}

/// Returns the id of a process's parent.
pub fn parent(pid: u32) -> Option<u32> {
    Some(open(pid)?.stat().ok()?.ppid as u32)
}

/// Returns the facts about a process, or `None` if it has ended.
pub fn read_process(pid: u32) -> Option<Process> {
    let entry = open(pid)?;
    // The crate's `status` fails on a name that is not UTF-8, while its `stat` does not.
    let stat = entry.stat().ok()?;
    if matches!(stat.state, 'Z' | 'X') {
        return None;
    }
    let handles = |signal: Signal| stat.sigcatch & (1 << (signal.as_raw() - 1)) != 0;
    let handles_faults = [Signal::BUS, Signal::SEGV, Signal::FPE]
        .into_iter()
        .all(handles);
    Some(Process {
        pid,
        parent: stat.ppid as u32,
        arguments: arguments(&entry)?,
        handles_term: handles(Signal::TERM),
        has_handlers_of_a_data_loader: handles_faults && !handles(Signal::ILL),
        name: stat.comm,
    })
}

/// Returns a process's command line. The crate's `cmdline` fails on one that is not UTF-8.
fn arguments(entry: &ProcEntry) -> Option<Vec<String>> {
    let mut bytes = Vec::new();
    entry
        .open_relative("cmdline")
        .ok()?
        .read_to_end(&mut bytes)
        .ok()?;
    let line = String::from_utf8_lossy(&bytes);
    Some(line.split_terminator('\0').map(str::to_owned).collect())
}

/// Returns the other processes that were started with this variable in their environment.
pub fn processes_with_variable(name: &str, value: &OsStr) -> Vec<u32> {
    let mut found = Vec::new();
    for entry in all() {
        let pid = entry.pid as u32;
        let environment = entry.environ().unwrap_or_default();
        let has_variable = environment
            .get(OsStr::new(name))
            .is_some_and(|own| own == value);
        if has_variable && pid != std::process::id() {
            found.push(pid);
        }
    }
    found
}

/// Returns the value with which a process was started for this variable.
pub fn variable(pid: u32, name: &str) -> Option<String> {
    let mut environment = open(pid)?.environ().ok()?;
    environment.remove(OsStr::new(name))?.into_string().ok()
}

/// Returns the numbers on one line of a process's `status`. The crate's `status` fails on a name that is not UTF-8.
fn status_numbers(pid: u32, label: &str) -> Vec<u64> {
    let bytes = std::fs::read(format!("/proc/{pid}/status")).unwrap_or_default();
    let status = String::from_utf8_lossy(&bytes);
    let line = status.lines().find_map(|line| line.strip_prefix(label));
    let words = line.unwrap_or_default().split_whitespace();
    words.filter_map(|word| word.parse().ok()).collect()
}

/// Returns a process's id in each of its PID namespaces, the outermost first.
pub fn namespace_ids(pid: u32) -> Vec<u32> {
    let ids = status_numbers(pid, "NSpid:");
    ids.into_iter().map(|id| id as u32).collect()
}

/// Returns what a process has used so far.
pub fn usage(pid: u32) -> Option<Usage> {
    let stat = open(pid)?.stat().ok()?;
    let ticks = stat.utime + stat.stime + (stat.cutime + stat.cstime).unsigned_abs();
    Some(Usage {
        peak_kib: *status_numbers(pid, "VmHWM:").first()?,
        cpu_ms: ticks * 1000 / procfs::ticks_per_second(),
    })
}

/// Returns the files that these processes have open for writing.
pub fn files_open_for_writing(pids: &[u32]) -> HashSet<PathBuf> {
    let mut files = HashSet::new();
    for descriptors in pids.iter().filter_map(|&pid| open(pid)?.fd().ok()) {
        for descriptor in descriptors.flatten() {
            if descriptor.mode().contains(FDPermissions::WRITE)
                && let FDTarget::Path(path) = descriptor.target
            {
                files.insert(path);
            }
        }
    }
    files
}

/// Returns the memory that only these processes keep in use. Pages that they share count once, and
/// mapped files not at all, since the kernel can drop those.
pub fn memory_kib(pids: &[u32]) -> u64 {
    let mut bytes = 0;
    for rollup in pids
        .iter()
        .filter_map(|&pid| open(pid)?.smaps_rollup().ok())
    {
        for totals in rollup.memory_map_rollup {
            for field in ["Pss_Anon", "Pss_Shmem"] {
                bytes += totals.extension.map.get(field).unwrap_or(&0);
            }
        }
    }
    bytes >> 10
}

/// Returns how much memory programs could still take without swapping.
pub fn available_memory_mib() -> Option<u64> {
    Some(Meminfo::current().ok()?.mem_available? >> 20)
}

#[cfg(test)]
mod tests {
    use std::fs::File;
    use std::io::BufRead;
    use std::os::unix::ffi::OsStrExt;
    use std::process::{Command, Stdio};

    use super::*;

    #[test]
    fn a_process_is_read_although_its_name_arguments_and_environment_are_not_utf8() {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap();
        let odd = OsStr::from_bytes(b"a) (\xff");
        std::os::unix::fs::symlink("/bin/sh", root.join(odd)).unwrap();
        let mut child = Command::new(root.join(odd))
            .args(["-c", "trap : TERM; echo ready; read line"])
            .arg(odd)
            .env("ODD", root.join(odd))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(File::create(root.join("errors")).unwrap())
            .spawn()
            .unwrap();
        let pid = child.id();
        let mut output = std::io::BufReader::new(child.stdout.take().unwrap());
        output.read_line(&mut String::new()).unwrap();

        let process = read_process(pid).unwrap();
        assert_eq!(process.name, "a) (\u{fffd}");
        assert_eq!(process.arguments[3], process.name);
        assert!(process.handles_term && !process.has_handlers_of_a_data_loader);
        assert_eq!(parent(pid), Some(std::process::id()));
        assert!(all_with_parents().any(|pair| pair == (pid, std::process::id())));
        assert_eq!(
            processes_with_variable("ODD", root.join(odd).as_os_str()),
            [pid]
        );
        assert!(files_open_for_writing(&[pid]).contains(&root.join("errors")));
        assert!((1..100 << 10).contains(&memory_kib(&[pid])));

        drop(child.stdin.take());
        child.wait().unwrap();
        assert!(read_process(pid).is_none());
    }
}
