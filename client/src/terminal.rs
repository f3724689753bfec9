//! Escapes control characters in text for the terminal, and prints notes on standard error.

use std::fmt::Display;
use std::io::Write;

/// Returns `text` with its control characters spelt out, so that it cannot move the cursor.
pub fn plain(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for letter in text.chars() {
        if letter.is_control() {
            shown.extend(letter.escape_default())
        } else {
            shown.push(letter)
        }
    }
    shown
}

/// Prints a remark on standard error, where it never mixes with results or JSON.
pub fn note(remark: impl Display) {
    writeln!(std::io::stderr(), "note: {}", plain(&remark.to_string())).ok();
}
