//! Output for people. Users' text stays text: it cannot move the cursor, start a formula or become markup.

pub mod campaign;
mod columns;
pub mod job;
pub mod log;
pub mod results;
pub mod stats;
pub mod stdout;
pub mod study;
mod table;

use std::io::{self, IsTerminal, Write};

use serde::Serialize;

pub use muster_client::terminal::{note, plain};
pub use stdout::Stdout;
pub use table::{Format, Table, for_markdown, for_spreadsheet};

pub fn json(value: &impl Serialize) -> io::Result<()> {
    let mut out = io::BufWriter::new(Stdout);
    match io::stdout().is_terminal() {
        true => serde_json::to_writer_pretty(&mut out, value)?,
        false => serde_json::to_writer(&mut out, value)?,
    }
    writeln!(out)?;
    out.flush()
}

pub fn notes(notes: impl IntoIterator<Item = impl std::fmt::Display>) {
    for remark in notes {
        note(remark);
    }
}

/// A state, in its colour on a terminal.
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

/// `lr=1e-3 seed=0`.
pub fn pairs<V: ToString>(pairs: impl IntoIterator<Item = (impl AsRef<str>, V)>) -> String {
    let pair = |(key, value): (_, V)| {
        format!(
            "{}={}",
            AsRef::<str>::as_ref(&key),
            muster_proto::text::shell_word(&value.to_string())
        )
    };
    pairs.into_iter().map(pair).collect::<Vec<_>>().join(" ")
}

/// Five significant digits, for a table on a screen.
pub fn number(value: f64) -> String {
    let size = value.abs();
    if !value.is_finite() || (value.fract() == 0.0 && size < 1e15) {
        muster_proto::receipt::Metric(value).to_string()
    } else if !(1e-4..1e9).contains(&size) {
        format!("{value:.4e}")
    } else {
        let digits = format!(
            "{value:.*}",
            (4 - size.log10().floor() as i32).max(1) as usize
        );
        digits
            .trim_end_matches('0')
            .trim_end_matches('.')
            .to_owned()
    }
}

/// In the local time zone.
pub fn time(at: muster_proto::Timestamp) -> String {
    at.to_zoned_datetime(jiff::tz::TimeZone::system())
        .strftime("%F %T")
        .to_string()
}

/// A report may replace an earlier one, and nothing else.
pub fn check_replaceable(file: &std::path::Path) -> Result<(), muster_proto::Refusal> {
    let is_document = file
        .extension()
        .is_some_and(|it| it == "html" || it == "htm" || it == "md");
    match file
        .metadata()
        .is_ok_and(|found| found.is_file() && found.len() > 0)
        && !is_document
    {
        true => Err(muster_proto::Refusal::bad_input(
            format!("{} exists, and is not a report", file.display()),
            "name a new file",
        )),
        false => Ok(()),
    }
}
