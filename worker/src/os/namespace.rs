//! Starts a process in a user namespace and a mount namespace of its own, in which some paths are covered.
//!
//! The process keeps its user, its process id and its network. It gives up every capability before its program starts,
//! so it cannot undo a mount, and in a namespace that it makes itself the kernel locks the mounts together. Linux lets no
//! process trace one of another user namespace, or follow its entries in `/proc`, without a capability there.
//!
//! All of this happens between `fork` and `exec`. A helper program would start outside the namespaces with the unit's
//! environment, and so with its `LD_PRELOAD`. The child of a process with threads must not allocate, so the parent
//! prepares a list of steps, each of which is a system call or two.

#![allow(unsafe_code)]

use std::ffi::{CStr, CString};
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::ptr::null;
use std::sync::Arc;

use libc::{
    MS_BIND, MS_NODEV, MS_NOEXEC, MS_NOSUID, MS_RDONLY, MS_REC, MS_REMOUNT, c_int, c_ulong,
};
use rustix::fs::{Mode, OFlags};

use crate::isolation::{Layer, LayerKind, PROGRAM_DESCRIPTOR, View};

/// A child can report only one number. So the number of the failed step, from 1, is multiplied by this and added to `errno`.
const STEP_FACTOR: i32 = 1 << 12;

/// One thing that the child does before its program starts.
enum Step {
    Unshare,
    /// Enters a namespace of another process.
    Join(OwnedFd),
    Write {
        file: &'static CStr,
        text: String,
    },
    /// Opens `path` under the number of `descriptor`. What is mounted must have been opened in the new namespace.
    Reopen {
        path: CString,
        descriptor: OwnedFd,
    },
    /// Makes a folder, unless it is there.
    MakeFolder(CString),
    /// Makes an empty file, unless it is there.
    MakeFile(CString),
    Mount(Mount),
    DropCapabilities,
    /// Lets the program inherit a file as [`PROGRAM_DESCRIPTOR`].
    PassProgram(OwnedFd),
    Enter(CString),
}

/// The arguments of `mount`.
struct Mount {
    /// A path if the mount is a bind, and otherwise the type of the file system.
    source: CString,
    target: CString,
    flags: c_ulong,
    options: &'static CStr,
    /// Whether it is no error if the target is not there.
    is_optional: bool,
}

/// The steps with which a command is being started.
pub struct Steps(Arc<Vec<Step>>);

impl Steps {
    /// Says what went wrong, if `error` is from one of the steps and not from the start of the program.
    pub fn explain(&self, error: &io::Error) -> Option<String> {
        let code = error.raw_os_error()?;
        let position = usize::try_from(code / STEP_FACTOR).ok()?.checked_sub(1)?;
        let cause = io::Error::from_raw_os_error(code % STEP_FACTOR);
        Some(format!(
            "cannot {}: {cause}",
            self.0.get(position)?.describe()
        ))
    }
}

/// Has `command` start in `folder`, and see the files as `view` describes them. `terminal` is the master
/// of its terminal, if it has one.
pub fn confine(
    command: &mut Command,
    view: &View,
    folder: &Path,
    terminal: Option<&OwnedFd>,
) -> io::Result<Steps> {
    let user = rustix::process::geteuid().as_raw();
    let group = rustix::process::getegid().as_raw();
    let write = |file, text| Step::Write { file, text };
    let mut steps = vec![
        Step::Unshare,
        write(c"/proc/self/setgroups", "deny".to_owned()),
        write(c"/proc/self/uid_map", format!("{user} {user} 1")),
        write(c"/proc/self/gid_map", format!("{group} {group} 1")),
    ];
    if let Some(master) = terminal {
        steps.push(Step::Mount(name_terminal(master)?));
    }
    // Every source is opened before the first mount can cover it.
    let mut mounts = Vec::new();
    let mut last_mounts = Vec::new();
    for layer in &view.layers {
        add_layer(layer, view, [&mut steps, &mut mounts, &mut last_mounts])
            .map_err(|error| io::Error::other(format!("{}: {error}", layer.path.display())))?;
    }
    steps.extend(mounts);
    steps.extend(last_mounts);
    if view.passes_program {
        steps.push(Step::PassProgram(File::open("/proc/self/exe")?.into()));
    }
    finish(command, steps, folder)
}

/// Has `command` start in `folder`, in the namespaces of the isolated process `pid`.
pub fn join(command: &mut Command, pid: u32, folder: &Path) -> io::Result<Steps> {
    let mut steps = Vec::new();
    // Linux refuses to join the user namespace that a process is in, so this fails if `pid` is not isolated.
    for kind in ["user", "mnt"] {
        steps.push(Step::Join(
            File::open(format!("/proc/{pid}/ns/{kind}"))?.into(),
        ));
    }
    finish(command, steps, folder)
}

fn finish(command: &mut Command, mut steps: Vec<Step>, folder: &Path) -> io::Result<Steps> {
    steps.push(Step::DropCapabilities);
    // From a folder that was entered before the mounts, `..` would lead under them.
    steps.push(Step::Enter(c_path(folder)?));
    let steps = Arc::new(steps);
    let in_child = steps.clone();
    let take_all = move || {
        for (number, step) in (1..).zip(in_child.iter()) {
            step.take().map_err(|error| {
                io::Error::from_raw_os_error(
                    number * STEP_FACTOR + error.raw_os_error().unwrap_or(0),
                )
            })?;
        }
        Ok(())
    };
    // SAFETY: the steps only make system calls. They allocate nothing and take no lock.
    unsafe { command.pre_exec(take_all) };
    Ok(Steps(steps))
}

/// Adds the steps for one layer to three lists: those before all mounts, the mounts, and those after them.
fn add_layer(
    layer: &Layer,
    view: &View,
    [first, mounts, last]: [&mut Vec<Step>; 3],
) -> io::Result<()> {
    let target = c_path(&layer.path)?;
    let mount = |source: &CStr, flags, options| Mount {
        source: source.to_owned(),
        target: target.clone(),
        flags,
        options,
        is_optional: false,
    };
    let is_within = |other: &Layer| other.path != layer.path && other.path.starts_with(&layer.path);
    match &layer.kind {
        LayerKind::Show {
            source,
            is_writable,
        } => {
            let descriptor =
                rustix::fs::open(source, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
            let opened = CString::new(format!("/proc/self/fd/{}", descriptor.as_raw_fd()))?;
            first.push(Step::Reopen {
                path: c_path(source)?,
                descriptor,
            });
            make_target(&layer.path, source.is_dir(), mounts)?;
            mounts.push(Step::Mount(mount(&opened, MS_BIND | MS_REC, c"")));
            if !is_writable {
                let flags = MS_REMOUNT | MS_BIND | MS_RDONLY | locked_flags(source)?;
                mounts.push(Step::Mount(mount(c"", flags, c"")));
            }
        }
        LayerKind::Memory => mounts.push(Step::Mount(mount(c"tmpfs", 0, c"mode=1777"))),
        LayerKind::Terminals => {
            mounts.push(Step::Mount(mount(
                c"devpts",
                0,
                c"newinstance,ptmxmode=666,mode=600",
            )));
        }
        // It stays writable until the mount points in it have been made.
        LayerKind::HideFolder if view.layers.iter().any(is_within) => {
            make_target(&layer.path, true, mounts)?;
            mounts.push(Step::Mount(mount(c"tmpfs", 0, c"mode=700")));
            last.push(Step::Mount(mount(
                c"",
                MS_REMOUNT | MS_BIND | MS_RDONLY,
                c"",
            )));
        }
        LayerKind::HideFolder => mounts.push(Step::Mount(Mount {
            is_optional: true,
            ..mount(c"tmpfs", MS_RDONLY, c"mode=700")
        })),
        LayerKind::HideFile => mounts.push(Step::Mount(Mount {
            is_optional: true,
            ..mount(c"/dev/null", MS_BIND, c"")
        })),
    }
    Ok(())
}

/// Returns the mount that shows a terminal as `/dev/console`. Its own name will be covered, and tmux needs one.
fn name_terminal(master: &OwnedFd) -> io::Result<Mount> {
    let mut number: libc::c_uint = 0;
    // SAFETY: this request writes one such number, and the pointer outlives the call.
    checked(unsafe { libc::ioctl(master.as_raw_fd(), libc::TIOCGPTN, &mut number) })?;
    Ok(Mount {
        source: CString::new(format!("/dev/pts/{number}"))?,
        target: c"/dev/console".to_owned(),
        flags: MS_BIND,
        options: c"",
        is_optional: true,
    })
}

/// Adds the steps that make a mount point, in case an earlier mount has covered it.
fn make_target(path: &Path, is_folder: bool, steps: &mut Vec<Step>) -> io::Result<()> {
    let mut partial = PathBuf::new();
    for part in path.components() {
        partial.push(part);
        steps.push(if is_folder || partial != path {
            Step::MakeFolder(c_path(&partial)?)
        } else {
            Step::MakeFile(c_path(&partial)?)
        });
    }
    Ok(())
}

/// Returns the flags of the mount that holds `path` which a user namespace may not clear, and so must repeat.
fn locked_flags(path: &Path) -> io::Result<c_ulong> {
    // These three have the same numbers in `statvfs` and in `mount`.
    Ok(rustix::fs::statvfs(path)?.f_flag.bits() as c_ulong & (MS_NOSUID | MS_NODEV | MS_NOEXEC))
}

fn c_path(path: &Path) -> io::Result<CString> {
    Ok(CString::new(path.as_os_str().as_bytes())?)
}

/// Turns the result of a system call into an error if it is negative.
fn checked(result: c_int) -> io::Result<()> {
    if result < 0 {
        Err(io::Error::last_os_error())
    } else {
        Ok(())
    }
}

impl Step {
    fn take(&self) -> io::Result<()> {
        // SAFETY, of each block: the call takes only numbers, and pointers to C strings that outlive it.
        match self {
            Step::Unshare => {
                checked(unsafe { libc::unshare(libc::CLONE_NEWUSER | libc::CLONE_NEWNS) })
            }
            Step::Join(namespace) => checked(unsafe { libc::setns(namespace.as_raw_fd(), 0) }),
            Step::Write { file, text } => {
                let file = rustix::fs::open(*file, OFlags::WRONLY, Mode::empty())?;
                Ok(rustix::io::write(file, text.as_bytes()).map(drop)?)
            }
            Step::Reopen { path, descriptor } => {
                let opened = rustix::fs::open(path.as_c_str(), OFlags::PATH, Mode::empty())?;
                checked(unsafe {
                    libc::dup3(opened.as_raw_fd(), descriptor.as_raw_fd(), libc::O_CLOEXEC)
                })
            }
            // If either of these is missing afterwards, the mount on it fails.
            Step::MakeFolder(path) => {
                rustix::fs::mkdir(path.as_c_str(), Mode::RWXU).ok();
                Ok(())
            }
            Step::MakeFile(path) => {
                rustix::fs::open(path.as_c_str(), OFlags::CREATE | OFlags::EXCL, Mode::RUSR).ok();
                Ok(())
            }
            Step::Mount(mount) => mount.make(),
            Step::DropCapabilities => drop_capabilities(),
            Step::PassProgram(program) => {
                checked(unsafe { libc::dup2(program.as_raw_fd(), PROGRAM_DESCRIPTOR) })
            }
            Step::Enter(folder) => Ok(rustix::process::chdir(folder.as_c_str())?),
        }
    }

    /// Returns the end of a sentence that begins with "cannot".
    fn describe(&self) -> String {
        match self {
            Step::Unshare => "make a user namespace".to_owned(),
            Step::Join(_) => "enter the unit's namespaces".to_owned(),
            Step::Write { file, .. } => format!("write {}", file.to_string_lossy()),
            Step::Reopen { path, .. } => format!("open {}", path.to_string_lossy()),
            Step::MakeFolder(path) | Step::MakeFile(path) => {
                format!("make {}", path.to_string_lossy())
            }
            Step::Mount(mount) => format!("mount on {}", mount.target.to_string_lossy()),
            Step::DropCapabilities => "give up capabilities".to_owned(),
            Step::PassProgram(_) => "pass on muster's own program".to_owned(),
            Step::Enter(folder) => format!("enter {}", folder.to_string_lossy()),
        }
    }
}

impl Mount {
    fn make(&self) -> io::Result<()> {
        let is_bind = self.flags & MS_BIND != 0;
        let kind = if is_bind {
            null()
        } else {
            self.source.as_ptr()
        };
        let options = self.options.as_ptr().cast();
        // SAFETY: each pointer is null, or leads to a C string that outlives the call.
        let result = unsafe {
            libc::mount(
                self.source.as_ptr(),
                self.target.as_ptr(),
                kind,
                self.flags,
                options,
            )
        };
        match checked(result) {
            Err(error) if self.is_optional && error.kind() == io::ErrorKind::NotFound => Ok(()),
            result => result,
        }
    }
}

/// Sees to it that no program that this process starts has a capability, even as root.
fn drop_capabilities() -> io::Result<()> {
    let prctl = |option: c_int, argument: c_ulong| {
        let unused: c_ulong = 0;
        // SAFETY: these options take only numbers.
        checked(unsafe { libc::prctl(option, argument, unused, unused, unused) })
    };
    for capability in 0.. {
        match prctl(libc::PR_CAPBSET_DROP, capability) {
            // The kernel knows no further one.
            Err(error) if error.raw_os_error() == Some(libc::EINVAL) => break,
            result => result?,
        }
    }
    prctl(libc::PR_SET_NO_NEW_PRIVS, 1)
}

/// Returns the files that this user's processes hold open, if they have a lock and are not isolated.
pub fn files_of_lock_holders() -> Vec<PathBuf> {
    let user_namespace =
        |process: &str| std::fs::read_link(format!("/proc/{process}/ns/user")).ok();
    let locks = procfs::locks().unwrap_or_default();
    let holders: std::collections::BTreeSet<i32> =
        locks.iter().filter_map(|lock| lock.pid).collect();
    let mut files = Vec::new();
    for pid in holders {
        if user_namespace(&pid.to_string()) == user_namespace("self") {
            let descriptors = std::fs::read_dir(format!("/proc/{pid}/fd"))
                .into_iter()
                .flatten()
                .flatten();
            files.extend(descriptors.filter_map(|entry| std::fs::read_link(entry.path()).ok()));
        }
    }
    files
}
