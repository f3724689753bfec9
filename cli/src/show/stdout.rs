//! Standard output, whose reader may go away, as `head` does.
//!
//! A command's exit code must not depend on that. So what is written after the reader has gone is dropped,
//! and the command goes on to its end. Only a command that does nothing but print stops at once.

use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering};

static ONLY_PRINTS: AtomicBool = AtomicBool::new(false);

/// From now on a closed pipe is an error, with which the command ends quietly.
pub fn stop_when_reader_goes() {
    ONLY_PRINTS.store(true, Ordering::Relaxed);
}

/// Whether `error` only says that the reader of a command which does nothing but print has gone.
pub fn reader_has_gone(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::BrokenPipe && ONLY_PRINTS.load(Ordering::Relaxed)
}

/// Standard output, which drops what is written after its reader has gone.
pub struct Stdout;

fn unless_closed<T>(result: io::Result<T>, pretended: T) -> io::Result<T> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe && !reader_has_gone(&error) => {
            Ok(pretended)
        }
        result => result,
    }
}

impl Write for Stdout {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        unless_closed(io::stdout().write(bytes), bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        unless_closed(io::stdout().flush(), ())
    }
}
