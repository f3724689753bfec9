//! Escapes control characters in text for the terminal, and prints notes on standard error.

use std::fmt::Display;
use std::io::Write;

pub use muster_proto::text::plain;

/// Prints a remark on standard error, where it never mixes with results or JSON.
pub fn note(remark: impl Display) {
    writeln!(std::io::stderr(), "note: {}", plain(&remark.to_string())).ok();
}
