//! Starts a plain command with as few system calls as Linux allows.
//!
//! The standard library's way adds about a fifth to the cost of a short command: glibc's `posix_spawn` maps a stack and
//! asks after all 64 signals, and with a `PATH` of the command's own the library copies the whole keeper with `fork`.

use std::collections::BTreeMap;
use std::ffi::{OsStr, c_char, c_int, c_void};
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::io::retry_on_intr;
use rustix::process::{Pid, WaitOptions, waitpid};

/// The signals that a keeper handles, and PIPE, which every Rust program ignores.
const CHANGED_SIGNALS: [c_int; 4] = [libc::SIGTERM, libc::SIGUSR1, libc::SIGCHLD, libc::SIGPIPE];

/// The stack of the new process until it has become the command. It only makes system calls.
#[repr(align(16))]
struct Stack(MaybeUninit<[u8; 32 << 10]>);

/// A list of C strings in one buffer.
#[derive(Default)]
struct Strings {
    bytes: Vec<u8>,
    starts: Vec<usize>,
}

impl Strings {
    /// Adds the string that is made of `parts`. Gives nothing if one of them holds a NUL.
    fn push(&mut self, parts: &[&[u8]]) -> Option<()> {
        self.starts.push(self.bytes.len());
        for part in parts {
            if part.contains(&0) {
                return None;
            }
            self.bytes.extend_from_slice(part);
        }
        self.bytes.push(0);
        Some(())
    }

    /// Returns a pointer to each string, and then a null pointer.
    fn pointers(&self) -> Vec<*const c_char> {
        let strings = self.starts.iter();
        let pointers = strings.map(|&start| self.bytes[start..].as_ptr().cast());
        pointers.chain([std::ptr::null()]).collect()
    }
}

/// All that the new process needs. It shares the keeper's memory, and so must not allocate.
struct Prepared<'a> {
    /// The files that may be the program, in the order of `PATH`.
    candidates: &'a [*const c_char],
    argv: &'a [*const c_char],
    environment: &'a [*const c_char],
    folder: *const c_char,
    streams: [c_int; 3],
    signal_mask: MaybeUninit<libc::sigset_t>,
    has_failed: AtomicBool,
}

/// Starts `argv` in `folder`, as the leader of a new process group, and returns its id. `streams` become its standard input,
/// output and error. If it gives nothing, nothing has run, and the standard library's way will start it or say why it cannot.
pub fn spawn_quickly(
    argv: &[String],
    variables: &BTreeMap<&OsStr, &OsStr>,
    folder: &Path,
    streams: [BorrowedFd<'_>; 3],
) -> Option<u32> {
    let candidates = candidates(argv.first()?, variables.get(OsStr::new("PATH")).copied())?;
    let mut arguments = Strings::default();
    for word in argv {
        arguments.push(&[word.as_bytes()])?;
    }
    let mut environment = Strings::default();
    for (name, value) in variables {
        environment.push(&[name.as_bytes(), b"=", value.as_bytes()])?;
    }
    let folder = std::ffi::CString::new(folder.as_os_str().as_bytes()).ok()?;
    let mut prepared = Prepared {
        candidates: &candidates.pointers()[..candidates.starts.len()],
        argv: &arguments.pointers(),
        environment: &environment.pointers(),
        folder: folder.as_ptr(),
        streams: streams.map(|stream| stream.as_raw_fd()),
        signal_mask: MaybeUninit::zeroed(),
        has_failed: AtomicBool::new(false),
    };
    let child = start(&mut prepared)?;
    if prepared.has_failed.load(Ordering::SeqCst) {
        retry_on_intr(|| waitpid(Some(child), WaitOptions::empty())).ok();
        return None;
    }
    Some(child.as_raw_pid() as u32)
}

/// Lists the paths at which `program` is looked for.
fn candidates(program: &str, search_path: Option<&OsStr>) -> Option<Strings> {
    let mut paths = Strings::default();
    if program.contains('/') {
        paths.push(&[program.as_bytes()])?;
        return Some(paths);
    }
    for folder in search_path?.as_bytes().split(|&byte| byte == b':') {
        let folder = if folder.is_empty() { b"." } else { folder };
        paths.push(&[folder, b"/", program.as_bytes()])?;
    }
    Some(paths)
}

/// Makes the new process, and returns once that has become the command or has failed to.
#[allow(unsafe_code)]
fn start(prepared: &mut Prepared<'_>) -> Option<Pid> {
    let mut stack = Stack(MaybeUninit::uninit());
    let mut all_signals = MaybeUninit::<libc::sigset_t>::zeroed();
    // SAFETY: with CLONE_VFORK this thread sleeps for as long as the child uses `stack` and `prepared`. Signals
    // are blocked until the child has reset their handlers, so none of the keeper's handlers runs there.
    let pid = unsafe {
        libc::sigfillset(all_signals.as_mut_ptr());
        let usual_mask = prepared.signal_mask.as_mut_ptr();
        libc::pthread_sigmask(libc::SIG_SETMASK, all_signals.as_ptr(), usual_mask);
        let pid = libc::clone(
            become_command,
            stack.0.as_mut_ptr().add(1).cast(),
            libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD,
            std::ptr::from_mut(prepared).cast(),
        );
        let usual_mask = prepared.signal_mask.as_ptr();
        libc::pthread_sigmask(libc::SIG_SETMASK, usual_mask, std::ptr::null_mut());
        pid
    };
    Pid::from_raw(pid.max(0))
}

/// Runs in the new process. It returns only if that cannot become the command.
#[allow(unsafe_code)]
extern "C" fn become_command(prepared: *mut c_void) -> c_int {
    // SAFETY: `start` passes a `Prepared` whose pointers are valid, and these functions only make system calls.
    unsafe {
        let prepared = &*prepared.cast::<Prepared<'_>>();
        let mut is_ready = libc::setpgid(0, 0) == 0 && libc::chdir(prepared.folder) == 0;
        for (number, stream) in (0..).zip(prepared.streams) {
            is_ready &= stream > libc::STDERR_FILENO && libc::dup2(stream, number) == number;
        }
        for signal in CHANGED_SIGNALS {
            libc::signal(signal, libc::SIG_DFL);
        }
        let usual_mask = prepared.signal_mask.as_ptr();
        libc::pthread_sigmask(libc::SIG_SETMASK, usual_mask, std::ptr::null_mut());
        for &path in prepared.candidates.iter().take_while(|_| is_ready) {
            libc::execve(path, prepared.argv.as_ptr(), prepared.environment.as_ptr());
            let cause = *libc::__errno_location();
            if !matches!(cause, libc::ENOENT | libc::ENOTDIR | libc::EACCES) {
                break;
            }
        }
        prepared.has_failed.store(true, Ordering::SeqCst);
    }
    127
}
