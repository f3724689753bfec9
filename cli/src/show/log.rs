//! Extracts the last lines of a log, and makes them safe to print on a terminal.

use muster_client::log::Log;
use muster_proto::Refusal;

const TAIL_BYTES: u64 = 16 << 10;
/// Of a longer line, only the end is shown.
const LINE_LETTERS: usize = 400;

/// Returns up to `count` of a log's last lines, as they would have been left on a screen.
pub fn last_lines(log: Log<'_>, count: usize) -> Result<Vec<String>, Refusal> {
    let bytes = log.tail(TAIL_BYTES)?.bytes;
    let text = String::from_utf8_lossy(&bytes);
    let mut lines: Vec<String> = text
        .trim_end()
        .lines()
        .rev()
        .take(count)
        .map(as_on_screen)
        .collect();
    lines.reverse();
    Ok(lines)
}

fn as_on_screen(line: &str) -> String {
    // A progress bar draws itself again and again after a carriage return.
    let last_drawn = line
        .rsplit('\r')
        .find(|drawn| !drawn.is_empty())
        .unwrap_or_default();
    let shown = super::plain(&without_colours(&last_drawn.replace('\t', "    ")));
    match shown.chars().count().saturating_sub(LINE_LETTERS) {
        0 => shown,
        excess => format!("…{}", String::from_iter(shown.chars().skip(excess))),
    }
}

fn without_colours(line: &str) -> String {
    let mut parts = line.split("\x1b[");
    let first = parts.next().unwrap_or_default();
    let text = parts.map(|part| {
        part.split_once(|letter: char| letter.is_ascii_alphabetic())
            .map_or(part, |(_, text)| text)
    });
    [first].into_iter().chain(text).collect()
}
