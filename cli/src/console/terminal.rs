//! The user's own terminal: its size, its name, and its raw mode.

use std::io::{self, IsTerminal, Write};

use muster_proto::channel::Window;
use rustix::termios::{self, OptionalActions, Termios};

use crate::show;

/// Leaves the alternate screen, shows the cursor, and turns off colours, the mouse and bracketed paste.
const USUAL_MODES: &str =
    "\x1b[?1047l\x1b[?25h\x1b[0m\x1b[?1000l\x1b[?1002l\x1b[?1003l\x1b[?1006l\x1b[?2004l\r\n";

/// Returns the size of the user's terminal, if both standard input and standard output are one.
pub fn window() -> Option<Window> {
    let size = termios::tcgetwinsize(io::stdout()).ok()?;
    let window = match (size.ws_row, size.ws_col) {
        (0, _) | (_, 0) => Window::default(),
        (rows, columns) => Window { rows, columns },
    };
    io::stdin().is_terminal().then_some(window)
}

/// Returns the value of `TERM` for a command that is shown on the user's terminal.
pub fn name() -> Option<String> {
    window().and(std::env::var("TERM").ok())
}

/// Prints a line from muster itself, also while the terminal is raw.
pub fn announce(message: &str) {
    let message = show::plain(message);
    if io::stderr().is_terminal() {
        errln!("\r\nmuster: {message}\r");
    } else {
        errln!("muster: {message}");
    }
}

/// Undoes what a program that did not end by itself may have switched on.
pub fn undo_modes_of_programs() {
    if io::stdout().is_terminal() {
        io::stdout().write_all(USUAL_MODES.as_bytes()).ok();
    }
}

/// While it lives, every key reaches this process at once and as it is, also Ctrl-C.
pub struct RawMode {
    before: Termios,
}

impl RawMode {
    /// Makes the terminal on standard input raw.
    pub fn enter() -> io::Result<RawMode> {
        let before = termios::tcgetattr(io::stdin())?;
        let mut raw = before.clone();
        raw.make_raw();
        termios::tcsetattr(io::stdin(), OptionalActions::Drain, &raw)?;
        Ok(RawMode { before })
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        termios::tcsetattr(io::stdin(), OptionalActions::Drain, &self.before).ok();
    }
}
