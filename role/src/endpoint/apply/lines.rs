//! Applies one edit from a model's reply to a file. The edit is a block that quotes the lines to
//! search for, and gives the lines that replace them.
//!
//! Models copy words well and white space badly. So a block that is not found exactly is looked for without regard to
//! indentation, and its replacement is indented as the file is. Lines that only look alike never match.

use muster_proto::text;

const BYTE_ORDER_MARK: char = '\u{feff}';

/// Whether `lines` hold only white space.
pub fn is_blank(lines: &[String]) -> bool {
    lines.iter().all(|line| line.trim().is_empty())
}

/// Returns the first line that is not blank, for a message.
pub fn first(lines: &[String]) -> String {
    let line = lines
        .iter()
        .map(|line| line.trim())
        .find(|line| !line.is_empty());
    text::clip(line.unwrap_or_default(), 100)
}

/// Whether the lines `old` are in `text`, at one place or more.
pub fn occur_in(text: &str, old: &[String]) -> bool {
    let old = without_blank_ends(old);
    !places(&split(text), old).is_empty() || text.contains(old.join("\n").trim())
}

/// Whether `new` has a line such as `# ... rest unchanged` in place of code, which `text` does not have itself.
pub fn leave_code_out(new: &[String], text: &str) -> bool {
    new.iter().any(|line| {
        let lower = line.to_lowercase();
        let has_ellipsis = lower.contains("...") || lower.contains('…');
        let has_words = ["rest of", "unchanged", "existing code", "same as before"]
            .iter()
            .any(|words| lower.contains(words));
        has_ellipsis && has_words && !text.contains(line.trim())
    })
}

/// Joins `lines` into a file with the line ends and the byte order mark of `model`.
pub fn join_like(model: &str, lines: &[String]) -> String {
    let mut joined = String::new();
    if model.starts_with(BYTE_ORDER_MARK) {
        joined.push(BYTE_ORDER_MARK);
    }
    for line in lines {
        joined += line.trim_start_matches(BYTE_ORDER_MARK);
        joined += line_end(model);
    }
    if !model.is_empty() && !model.ends_with('\n') {
        joined.truncate(joined.trim_end_matches(['\r', '\n']).len());
    }
    joined
}

/// Returns `text` with the lines `new` in place of `old`, which must be there once. An empty `old` appends.
pub fn replace(text: &str, old: &[String], new: &[String]) -> Result<String, String> {
    let lines = split(text);
    let wanted = without_blank_ends(old);
    let (start, replacement) = match places(&lines, wanted)[..] {
        _ if wanted.is_empty() => (lines.len(), new.to_vec()),
        [start] => {
            let new = if wanted.len() < old.len() {
                without_blank_ends(new)
            } else {
                new
            };
            (start, reindent(new, wanted, &lines[start..]))
        }
        [] => return replace_within_line(text, wanted, new),
        ref several => return Err(ambiguous(wanted, several.len())),
    };
    // The other lines keep their own line ends.
    let mut result =
        String::from(&text[..text.len() - text.trim_start_matches(BYTE_ORDER_MARK).len()]);
    result += &lines[..start].concat();
    if start > 0 && !result.ends_with('\n') {
        result += line_end(text);
    }
    for line in replacement {
        result += line.trim_start_matches(BYTE_ORDER_MARK);
        result += line_end(text);
    }
    Ok(result + &lines[start + wanted.len()..].concat())
}

/// Replaces a part of one line, which small models give in place of the whole line.
fn replace_within_line(text: &str, old: &[String], new: &[String]) -> Result<String, String> {
    if let ([old_part], [new_part]) = (old, without_blank_ends(new)) {
        let part = old_part.trim();
        // `rate = 0.1` is no part of `rate = 0.15`.
        let is_in_word = |letter: char| letter.is_alphanumeric() || "_.".contains(letter);
        let is_whole = |at: &usize| {
            !text[..*at].ends_with(is_in_word) && !text[at + part.len()..].starts_with(is_in_word)
        };
        let found: Vec<usize> = text
            .match_indices(part)
            .map(|(at, _)| at)
            .filter(is_whole)
            .collect();
        match found[..] {
            [] => {}
            [at] => return Ok([&text[..at], new_part.trim(), &text[at + part.len()..]].concat()),
            _ => return Err(ambiguous(old, found.len())),
        }
    }
    let is_missing = |line: &&String| !text.lines().any(|own| own.trim() == line.trim());
    Err(
        match old
            .iter()
            .filter(|line| !line.trim().is_empty())
            .find(is_missing)
        {
            Some(line) => format!(
                "there is no line `{}`; copy the SEARCH lines exactly",
                text::clip(line.trim(), 100)
            ),
            None => format!(
                "the SEARCH lines that begin with `{}` do not follow each other like that; leave none out",
                first(old)
            ),
        },
    )
}

fn ambiguous(old: &[String], count: usize) -> String {
    format!(
        "the SEARCH lines that begin with `{}` occur {count} times; add the lines around them",
        first(old)
    )
}

fn line_end(text: &str) -> &'static str {
    if text.contains("\r\n") { "\r\n" } else { "\n" }
}

/// Returns the lines of `text`, each with its line end.
fn split(text: &str) -> Vec<&str> {
    text.trim_start_matches(BYTE_ORDER_MARK)
        .split_inclusive('\n')
        .collect()
}

fn without_blank_ends(lines: &[String]) -> &[String] {
    let has_text = |line: &String| !line.trim().is_empty();
    match (
        lines.iter().position(has_text),
        lines.iter().rposition(has_text),
    ) {
        (Some(start), Some(end)) => &lines[start..=end],
        _ => &[],
    }
}

/// Returns where `wanted` begins in `lines`. Places with other indentation count only if none has the same.
fn places(lines: &[&str], wanted: &[String]) -> Vec<usize> {
    let comparing = |part: fn(&str) -> &str| -> Vec<usize> {
        let matches = |start: &usize| {
            let is_same = |(line, own): (&String, &&str)| {
                part(line.trim_start_matches(BYTE_ORDER_MARK)) == part(own)
            };
            wanted.iter().zip(&lines[*start..]).all(is_same)
        };
        (0..(lines.len() + 1).saturating_sub(wanted.len()))
            .filter(matches)
            .collect()
    };
    let exact = comparing(str::trim_end);
    if exact.is_empty() {
        comparing(str::trim)
    } else {
        exact
    }
}

fn indentation(line: &str) -> &str {
    &line[..line.len() - line.trim_start().len()]
}

/// Indents `new` as the file is. The block's `old` lines and the file's `found` lines show which indentation of the
/// model stands for which of the file.
fn reindent(new: &[String], old: &[String], found: &[&str]) -> Vec<String> {
    let mut pairs: Vec<(&str, &str)> = old
        .iter()
        .zip(found)
        .filter(|(line, _)| !line.trim().is_empty())
        .map(|(line, own)| (indentation(line), indentation(own)))
        .collect();
    // A model that drops the indentation only where it searches has given the replacement as it should be.
    let first_new = new
        .iter()
        .find(|line| !line.trim().is_empty())
        .map(|line| indentation(line));
    if first_new == pairs.first().map(|(_, own)| *own)
        && pairs.first().is_some_and(|(given, own)| given != own)
    {
        return new.to_vec();
    }
    pairs.sort_by_key(|(given, _)| std::cmp::Reverse(given.len()));
    let indent = |line: &String| match pairs.iter().find(|(given, _)| line.starts_with(given)) {
        Some((given, own)) if !line.trim().is_empty() => format!("{own}{}", &line[given.len()..]),
        _ => line.clone(),
    };
    new.iter().map(indent).collect()
}
