//! Metrics from a command's output: `METRIC name=value step=N` lines, and the plan's regular expressions.

use std::borrow::Cow;

use memchr::memmem;
use muster_proto::receipt::Metric;
use regex::bytes::{Captures, Regex};

use super::recorder::Recorder;
use super::track::{Origin, Source};

const ESCAPE: u8 = 0x1b;
const KEYWORD: &str = "METRIC ";

/// Finds metrics in the lines that a command prints.
pub struct LineReader {
    patterns: Vec<(String, Regex)>,
    keyword: memmem::Finder<'static>,
    /// A loop would repeat a warning with other values, so only the first is given.
    has_warned: bool,
}

impl LineReader {
    /// Takes the plan's regular expressions, each with the name of its metric.
    pub fn new(patterns: &[(String, String)]) -> LineReader {
        // The pool has refused any plan whose patterns do not compile.
        let compile =
            |(name, pattern): &(String, String)| Some((name.clone(), Regex::new(pattern).ok()?));
        LineReader {
            patterns: patterns.iter().filter_map(compile).collect(),
            keyword: memmem::Finder::new(KEYWORD.trim_end()),
            has_warned: false,
        }
    }

    /// Records the metrics in one line of output.
    pub fn read(&mut self, line: &[u8], is_standard_output: bool, recorder: &mut Recorder) {
        let plain = line
            .trim_ascii()
            .strip_prefix(KEYWORD.as_bytes())
            .filter(|_| is_standard_output);
        let mistake = match plain {
            Some(rest) => read_plain(&without_escapes(&String::from_utf8_lossy(rest)), recorder),
            None => {
                if self.keyword.find(line).is_some() {
                    read_decorated(&without_escapes(&String::from_utf8_lossy(line)), recorder);
                }
                self.read_patterns(line, recorder)
            }
        };
        if let Some(mistake) = mistake.filter(|_| !self.has_warned) {
            self.has_warned = true;
            recorder.warn(mistake);
        }
    }

    /// Applies the plan's patterns to a line. Returns what is wrong with a value, if anything is.
    fn read_patterns(&self, line: &[u8], recorder: &mut Recorder) -> Option<String> {
        let is_coloured = !self.patterns.is_empty() && line.contains(&ESCAPE);
        let uncoloured =
            is_coloured.then(|| without_escapes(&String::from_utf8_lossy(line)).into_owned());
        let mut mistake = None;
        for (name, pattern) in &self.patterns {
            // People write a pattern for the line as they see it. One may also spell out the colours.
            let as_seen = uncoloured
                .as_ref()
                .and_then(|text| pattern.captures(text.as_bytes()));
            if let Some(groups) = as_seen.or_else(|| pattern.captures(line)) {
                mistake = read_match(name, &groups, recorder).or(mistake);
            }
        }
        mistake
    }
}

/// Reads what follows `METRIC` at the start of a line. Returns what is wrong with it, if anything is.
fn read_plain(rest: &str, recorder: &mut Recorder) -> Option<String> {
    match pairs(rest.trim_start()) {
        Some(pairs) => record(Origin::LINE, &pairs, recorder),
        None => Some(format!(
            "`METRIC {rest:.60}` was not read: write METRIC name=value"
        )),
    }
}

/// Reads a `METRIC` that a logger, a launcher or a progress bar has put text around. It gives no warning,
/// because the word may also stand in a line by chance.
fn read_decorated(line: &str, recorder: &mut Recorder) {
    for (at, _) in line.match_indices(KEYWORD) {
        let prefix = &line[..at];
        let is_within_a_word =
            prefix.ends_with(|letter: char| letter.is_alphabetic() || letter == '_');
        // A traceback and `set -x` show the code that prints the line.
        let is_code = prefix.trim_end_matches(['"', '\'']).ends_with("echo ")
            || ["(\"", "('", "(f\"", "(f'"]
                .iter()
                .any(|opening| prefix.ends_with(opening));
        if is_within_a_word || is_code {
            continue;
        }
        let mut rest = line[at + KEYWORD.len()..].trim_start();
        let mut pairs = Vec::new();
        while let Some((name, value, after)) = first_pair(rest) {
            // A logger that writes JSON closes its string right after the last value.
            let closing = value.find(['"', '\'']);
            let value = &value[..closing.unwrap_or(value.len())];
            if value.parse::<f64>().is_ok() {
                pairs.push((name, value));
            }
            rest = if closing.is_some() { "" } else { after };
        }
        let is_a_word =
            |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_lowercase());
        let is_within_a_sentence = prefix.split_whitespace().next_back().is_some_and(is_a_word)
            && rest.split_whitespace().next().is_some_and(is_a_word);
        if is_within_a_sentence {
            continue;
        }
        record(
            Origin {
                source: Source::DecoratedLine,
                rank: rank_in(prefix),
            },
            &pairs,
            recorder,
        );
    }
}

/// The rank in a prefix of PyTorch (`[rank1]:`), torchrun (`[default1]:`), MPI (`[1,1]<stdout>:`) or Slurm (`1: `).
fn rank_in(prefix: &str) -> u32 {
    let prefix = prefix.to_lowercase();
    let leading_number = |text: &str| {
        let digits = text
            .trim_start_matches([' ', ':', '=', '_'])
            .split(|letter: char| !letter.is_ascii_digit())
            .next()?;
        digits.parse().ok()
    };
    let named = ["rank", "[default", "[1,"]
        .iter()
        .find_map(|label| leading_number(prefix.split_once(label)?.1));
    named
        .or_else(|| prefix.trim().strip_suffix(':')?.parse().ok())
        .unwrap_or(0)
}

/// `line` without the control sequences that colour it or move the cursor.
fn without_escapes(line: &str) -> Cow<'_, str> {
    let mut parts = line.split("\x1b[");
    let first = Cow::Borrowed(parts.next().unwrap_or_default());
    parts.fold(first, |text, part| {
        text + part
            .split_once(|letter: char| letter.is_ascii_alphabetic())
            .map_or("", |(_, after)| after)
    })
}

/// Records the pairs of one line. Returns what is wrong with a value, if anything is.
fn record(origin: Origin, pairs: &[(&str, &str)], recorder: &mut Recorder) -> Option<String> {
    let is_step = |name: &str| name == "step" && pairs.len() > 1;
    let step = pairs
        .iter()
        .find(|(name, _)| is_step(name))
        .and_then(|(_, step)| parse_step(step));
    let mut mistake = None;
    for (name, value) in pairs.iter().filter(|(name, _)| !is_step(name)) {
        mistake = record_one(origin, name, value, step, recorder).or(mistake);
    }
    mistake
}

fn parse_step(text: &str) -> Option<u64> {
    text.replace([',', '_'], "")
        .trim()
        .parse::<f64>()
        .ok()
        .map(|step| step as u64)
}

fn record_one(
    origin: Origin,
    name: &str,
    text: &str,
    step: Option<u64>,
    recorder: &mut Recorder,
) -> Option<String> {
    let Ok(value) = text.parse() else {
        return Some(format!(
            "the metric {name:.60}={text:.60} was not read: it is not a number"
        ));
    };
    recorder.point(origin, name, Metric(value), step);
    None
}

/// Records one match of a pattern. The value is the group `value`, or else the first group that is
/// not `step`, or else the whole match.
fn read_match(name: &str, groups: &Captures<'_>, recorder: &mut Recorder) -> Option<String> {
    let step = groups.name("step");
    let first = groups
        .get(1)
        .filter(|group| Some(*group) != step)
        .or(step.and(groups.get(2)));
    let value = String::from_utf8_lossy(
        groups
            .name("value")
            .or(first)
            .or(step)
            .or(groups.get(0))?
            .as_bytes(),
    );
    let step = step.and_then(|step| parse_step(&String::from_utf8_lossy(step.as_bytes())));
    record_one(
        Origin::LINE,
        name,
        value.trim().trim_end_matches([',', '.', '%']),
        step,
        recorder,
    )
}

/// The `name=value` pairs of a line, if it has nothing else.
fn pairs(mut rest: &str) -> Option<Vec<(&str, &str)>> {
    let mut pairs = Vec::new();
    while !rest.is_empty() {
        let (name, value, after) = first_pair(rest)?;
        pairs.push((name, value));
        rest = after;
    }
    Some(pairs)
}

/// The name and the value with which `text` begins, and the rest. A name with spaces stands in double quotes.
fn first_pair(text: &str) -> Option<(&str, &str, &str)> {
    let (name, after) = match text.strip_prefix('"') {
        Some(quoted) => quoted.split_once("\"=")?,
        None => text
            .split_once('=')
            .filter(|(name, _)| !name.trim_end().contains(char::is_whitespace))?,
    };
    let after = after.trim_start();
    let (value, after) = after.split_once(char::is_whitespace).unwrap_or((after, ""));
    Some((
        name.trim_end(),
        value.trim_end_matches(','),
        after.trim_start(),
    ))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(ProptestConfig { failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn pairs_are_read_as_written(
            given in prop::collection::vec(("[a-zé/_]{1,5}( [a-z=]{1,3})?", "[-0-9.e]{1,6}"), 1..5),
            (equals, gap) in ("= ?", ",?[ \t]{1,2}"),
            noise in "[a1 =\",é]{0,20}",
        ) {
            let quoted = |name: &str| if name.contains(' ') { format!("\"{name}\"") } else { name.to_owned() };
            let line: String = given.iter().map(|(name, value)| format!("{}{equals}{value}{gap}", quoted(name))).collect();
            prop_assert_eq!(super::pairs(&line), Some(given.iter().map(|(name, value)| (&name[..], &value[..])).collect()));
            prop_assert!(super::pairs(&noise).is_none_or(|pairs| pairs.len() <= noise.matches('=').count()));
        }
    }
}
