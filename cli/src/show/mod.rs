//! Formats and prints the output of commands. This file has the shared helpers for JSON, numbers, times and paths.
//!
//! Text that comes from users is escaped, so that it cannot move the cursor, start a spreadsheet formula or become
//! markup.

mod bar;
pub mod campaign;

pub mod follow;
pub mod job;
mod latex;
pub mod log;
pub mod plot;
pub mod progress;
pub mod results;
pub mod running;
pub mod search;

pub mod stdout;
pub mod study;
mod table;

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::path::Path;

use muster_proto::{Refusal, text};
use serde::Serialize;

pub use muster_client::terminal::{note, plain};
pub use muster_proto::text::{for_markdown, rounded as number};
pub use stdout::Stdout;
pub use table::{Format, Table, for_spreadsheet};

/// Prints a value as JSON: indented on a terminal, and otherwise on one line.
pub fn json(value: &impl Serialize) -> io::Result<()> {
    let mut out = io::BufWriter::new(Stdout);
    if io::stdout().is_terminal() {
        serde_json::to_writer_pretty(&mut out, value)?;
    } else {
        serde_json::to_writer(&mut out, value)?;
    }
    writeln!(out)?;
    out.flush()
}

/// Prints each remark as a note on standard error.
pub fn notes(notes: impl IntoIterator<Item = impl Display>) {
    for remark in notes {
        note(remark);
    }
}

/// Returns the name of a state, in its colour on a terminal.
pub fn state(state: &str) -> String {
    let colour = match state {
        "done" | "up" => 32,
        "failed" | "lost" | "quarantined" => 31,
        "blocked" | "cancelled" | "draining" => 33,
        _ => 36,
    };
    let is_wanted = io::stdout().is_terminal()
        && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    if is_wanted {
        format!("\x1b[{colour}m{state}\x1b[0m")
    } else {
        state.to_owned()
    }
}

/// Formats names and values as in `lr=1e-3 seed=0`.
pub fn pairs<V: ToString>(pairs: impl IntoIterator<Item = (impl AsRef<str>, V)>) -> String {
    let pair = |(key, value): (_, V)| {
        format!(
            "{}={}",
            AsRef::<str>::as_ref(&key),
            text::shell_word(&value.to_string())
        )
    };
    pairs.into_iter().map(pair).collect::<Vec<_>>().join(" ")
}

/// Formats a time in the local time zone.
pub fn time(at: muster_proto::Timestamp) -> String {
    at.to_zoned_datetime(jiff::tz::TimeZone::system())
        .strftime("%F %T")
        .to_string()
}

/// Formats a value that may be absent, in which case the text is empty.
pub fn or_empty(value: Option<impl Display>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

/// Formats a command's words as they would be typed in a shell.
pub fn command_line(words: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let words: Vec<String> = words
        .into_iter()
        .map(|word| text::shell_word(word.as_ref()))
        .collect();
    words.join(" ")
}

/// Formats a folder's path as it would be typed from the current folder.
pub fn display_folder(folder: &str) -> String {
    let current = std::env::current_dir().unwrap_or_default();
    let relative = Path::new(folder).strip_prefix(current).ok();
    let typed = match relative.and_then(Path::to_str) {
        None => folder,
        Some("") => ".",
        Some(relative) => relative,
    };
    plain(&text::shell_word(typed))
}

/// Refuses to have a report written over a file that is not an earlier report.
pub fn check_replaceable(file: &Path) -> Result<(), Refusal> {
    let is_document = file
        .extension()
        .is_some_and(|extension| extension == "html" || extension == "htm" || extension == "md");
    let has_content = file
        .metadata()
        .is_ok_and(|found| found.is_file() && found.len() > 0);
    if has_content && !is_document {
        return Err(Refusal::bad_input(
            format!("{} exists, and is not a report", file.display()),
            "name a new file",
        ));
    }
    Ok(())
}
