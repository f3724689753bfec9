//! Pseudo-terminals, for the commands that a person works in.

use std::io;
use std::os::fd::{AsFd, FromRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::ptr::null_mut;

use muster_proto::channel::Window;
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::termios::{self, InputModes, OptionalActions, Winsize};

/// The signals by which a terminal controls its programs. A worker that was started with `nohup`, or in the
/// background, ignores some, and its children would inherit that.
const TERMINAL_SIGNALS: [i32; 6] = [
    libc::SIGHUP,
    libc::SIGINT,
    libc::SIGQUIT,
    libc::SIGTSTP,
    libc::SIGTTIN,
    libc::SIGTTOU,
];

/// Has `command` start in a session of its own, on a new terminal. Returns that terminal's master.
#[allow(unsafe_code)]
pub fn start_on_terminal(command: &mut Command, window: Window) -> io::Result<OwnedFd> {
    let (master, slave) = open()?;
    resize(&master, window)?;
    // So that Backspace takes a whole character out of a line.
    let mut settings = termios::tcgetattr(&slave)?;
    settings.input_modes |= InputModes::IUTF8;
    termios::tcsetattr(&slave, OptionalActions::Now, &settings)?;
    command
        .stdin(slave.try_clone()?)
        .stdout(slave.try_clone()?)
        .stderr(slave);
    let take_terminal = || -> io::Result<()> {
        rustix::process::setsid()?;
        rustix::process::ioctl_tiocsctty(rustix::stdio::stdin())?;
        for signal in TERMINAL_SIGNALS {
            // SAFETY: the default action runs no code of this process.
            unsafe { libc::signal(signal, libc::SIG_DFL) };
        }
        Ok(())
    };
    // SAFETY: `take_terminal` only makes system calls. It allocates nothing and takes no lock.
    unsafe { command.pre_exec(take_terminal) };
    Ok(master)
}

/// Sets the size of a terminal. If that changes it, the program in its foreground gets WINCH.
pub fn resize(master: impl AsFd, window: Window) -> io::Result<()> {
    let size = Winsize {
        ws_row: window.rows,
        ws_col: window.columns,
        ws_xpixel: 0,
        ws_ypixel: 0,
    };
    Ok(termios::tcsetwinsize(master, size)?)
}

/// Returns the master and the slave of a new terminal.
#[allow(unsafe_code)]
fn open() -> io::Result<(OwnedFd, OwnedFd)> {
    let mut master = -1;
    let mut slave = -1;
    // SAFETY: both pointers outlive the call, the others may be null, and nothing else owns the new descriptors.
    let (master, slave) = unsafe {
        if libc::openpty(&mut master, &mut slave, null_mut(), null_mut(), null_mut()) != 0 {
            return Err(io::Error::last_os_error());
        }
        (OwnedFd::from_raw_fd(master), OwnedFd::from_raw_fd(slave))
    };
    fcntl_setfd(&master, FdFlags::CLOEXEC)?;
    fcntl_setfd(&slave, FdFlags::CLOEXEC)?;
    Ok((master, slave))
}
