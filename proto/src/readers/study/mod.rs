//! Reads a study's Markdown files: an idea's constraints, a plan's criteria, and a report's bullets.

mod plan;

use std::sync::LazyLock;

use regex::Regex;

pub use plan::{Aims, PlanCriteria, aims, criteria, hypothesis};

use super::PlanError;
use super::document::{self, Node};
use super::fields::unknown_field;
use crate::Refusal;
use crate::formats::limits;
use crate::formats::study::Budget;
use crate::util::text::is_same_text;

/// The YAML between two lines of `---` at the top, if there are such, and the text after it.
pub fn front_matter(text: &str) -> Result<(Option<Node>, &str), String> {
    let text = text.trim_start_matches('\u{feff}').trim_start();
    let mut lines = text.split_inclusive(['\n', '\r']);
    let Some(first) = lines.next().filter(|line| line.trim() == "---") else {
        return Ok((None, text));
    };
    let length: usize = lines
        .take_while(|line| !matches!(line.trim_end(), "---" | "..."))
        .map(str::len)
        .sum();
    let (yaml, rest) = text.split_at(first.len() + length);
    if rest.is_empty() {
        return Err("its front matter has no closing line of `---`".to_owned());
    }
    let body = rest.split_once(['\n', '\r']).map_or("", |(_, body)| body);
    if yaml[first.len()..].trim().is_empty() {
        return Ok((None, body));
    }
    let node = document::parse(yaml.as_bytes(), false)
        .map_err(|error| format!("its front matter, at {error}"))?;
    Ok((Some(node), body))
}

/// Reads the hard constraints from an idea's front matter. It refuses an idea that is empty, too
/// large or not text.
pub fn constraints(idea: &[u8]) -> Result<Vec<String>, Refusal> {
    let bad = |why: &str, remedy: &str| Refusal::bad_input(format!("the idea {why}"), remedy);
    if idea.len() as u64 > limits::STUDY_TEXT_BYTES {
        return Err(bad(
            "is larger than 1 MiB",
            "shorten it, and put long material beside the roles file",
        ));
    }
    let text = str::from_utf8(idea)
        .ok()
        .filter(|text| !text.contains('\0'))
        .ok_or_else(|| bad("is not UTF-8 text", "save it as UTF-8"))?;
    let (front, body) =
        front_matter(text).map_err(|why| bad(&format!("cannot be read: {why}"), "correct it"))?;
    if body.trim().is_empty() {
        return Err(bad("is empty", "write what is to be found out"));
    }
    // A constraint that a slip of the key let fall would bind nobody.
    let fields = front
        .iter()
        .flat_map(|front| front.fields().unwrap_or_default());
    let mut keys = fields
        .map(|field| &field.key)
        .filter(|key| *key != "constraints");
    if let Some(key) =
        keys.find(|key| strsim::damerau_levenshtein(&key.to_lowercase(), "constraints") <= 2)
    {
        return Err(bad(
            &format!("has `{key}` in its front matter"),
            "did you mean `constraints`?",
        ));
    }
    let items = front
        .iter()
        .flat_map(|front| front.get("constraints").map_or(&[][..], Node::items));
    let spelt = |item: &Node| match item.fields() {
        Ok(fields) => fields
            .iter()
            .map(|it| format!("{}: {}", it.key, it.node.to_param()))
            .collect::<Vec<_>>()
            .join(", "),
        Err(_) => item.to_param().trim().to_owned(),
    };
    let all: Vec<String> = items.filter(|item| !item.is_null()).map(spelt).collect();
    match all.len() > 40 || all.iter().any(|text| text.len() > 400) {
        true => Err(bad(
            "has more than 40 constraints, or one of more than 400 bytes",
            "put the rest into its text",
        )),
        false => Ok(all),
    }
}

/// Reads the `budget` of a roles file.
pub(super) fn budget(root: &Node) -> super::Result<Budget> {
    let mut budget = Budget::default();
    let Some(node) = root.given("budget") else {
        return Ok(budget);
    };
    for field in node.fields()? {
        let given = field.node.as_text().unwrap_or_default().replace('_', "");
        let amount = given
            .parse()
            .ok()
            .filter(|it: &f64| it.is_finite() && *it > 0.0);
        let bad = |wanted: &str, remedy: &str| {
            let message = format!("the budget's `{}` is not {wanted}", field.key);
            PlanError::new(field.line, message, remedy)
        };
        match (&field.key[..], amount) {
            ("tokens", Some(tokens)) if tokens.fract() == 0.0 => {
                budget.tokens = Some(tokens as u64)
            }
            ("tokens", _) => {
                return Err(bad("a whole number above 0", "write one such as 2_000_000"));
            }
            ("cost", Some(cost)) => budget.cost = Some(cost),
            ("cost", None) => {
                return Err(bad(
                    "a number above 0",
                    "write one such as 25.50, with no currency",
                ));
            }
            _ => unknown_field(field, &["tokens", "cost"])?,
        }
    }
    Ok(budget)
}

/// Returns a report as plain lines that end in `\n`. Text that was copied from a terminal or a web page
/// has colour codes or no-break spaces, behind which a bullet would be missed.
pub fn plain_lines(report: &str) -> String {
    static UNSEEN: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"\x1b\[[0-9;]*[A-Za-z]|[\x00\u{feff}]").expect("the pattern is valid")
    });
    let seen = UNSEEN.replace_all(report, "");
    seen.replace("\r\n", "\n")
        .replace('\r', "\n")
        .replace('\u{a0}', " ")
}

/// Whether an item of a report says only that there is nothing, as `none` or `n/a (see above)` do.
pub fn means_nothing(item: &str) -> bool {
    let first = item
        .split(['(', '（'])
        .next()
        .filter(|it| !it.trim().is_empty());
    let gist = first.unwrap_or(item);
    item.is_empty()
        || ["none", "null", "n/a"]
            .iter()
            .any(|word| is_same_text(gist, word))
}

/// The value of the last bullet `- name: value`, with the bullets indented below it. Names ignore case,
/// emphasis, and `_` or space. Items split at a `;` outside brackets, and one that [`means_nothing`] is left out.
pub fn bullet(report: &str, name: &str) -> Option<Vec<String>> {
    bullets(report, &[name]).pop()
}

/// The value of every bullet that has one of `names`, in the report's order. Each is read as by [`bullet`].
pub fn bullets(report: &str, names: &[&str]) -> Vec<Vec<String>> {
    let mut found: Vec<Vec<&str>> = Vec::new();
    // The indentation of the bullet that is being read.
    let mut open: Option<usize> = None;
    let report = plain_lines(report);
    for line in report.lines().filter(|line| !line.trim().is_empty()) {
        let depth = line.len() - line.trim_start().len();
        let item = line
            .trim_start()
            .strip_prefix(['-', '*', '+'])
            .and_then(|rest| rest.strip_prefix(char::is_whitespace));
        if let Some(values) = found.last_mut()
            && open.is_some_and(|outer| depth > outer)
        {
            values.push(item.unwrap_or(line));
        } else if let Some((key, value)) = item.and_then(|item| item.split_once([':', '：']))
            && names.iter().any(|name| is_same_text(key, name))
        {
            found.push(vec![value]);
            open = Some(depth);
        } else {
            open = None;
        }
    }
    found.iter().map(|values| split_items(values)).collect()
}

/// Splits `text` at each `;` that is outside brackets. A bracket that is never closed does not count.
fn split_outside_brackets(text: &str) -> Vec<&str> {
    // Where each `;` is. One is taken back when a bracket closes around it.
    let mut separators = Vec::new();
    // For each open bracket, how many of those came before it.
    let mut open = Vec::new();
    for (at, character) in text.char_indices() {
        match character {
            '(' | '[' | '{' | '（' => open.push(separators.len()),
            ')' | ']' | '}' | '）' => separators.truncate(open.pop().unwrap_or(usize::MAX)),
            ';' | '；' => separators.push(at..at + character.len_utf8()),
            _ => {}
        }
    }
    let mut items = Vec::new();
    let mut start = 0;
    for separator in separators {
        items.push(&text[start..separator.start]);
        start = separator.end;
    }
    items.push(&text[start..]);
    items
}

fn split_items(values: &[&str]) -> Vec<String> {
    values
        .iter()
        .flat_map(|value| split_outside_brackets(value))
        .map(|item| item.trim_matches(|it: char| it.is_whitespace() || it == '*' || it == '`'))
        .filter(|item| !means_nothing(item))
        .map(|item| crate::util::text::clip(item, 4_000))
        .take(50)
        .collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn items_are_not_split_inside_brackets() {
        let report = "- key_findings: 1.4 (sd 0.05; n [5; 6]); b) in [0; 1)； open (a; b";
        assert_eq!(
            super::bullet(report, "key_findings").unwrap(),
            ["1.4 (sd 0.05; n [5; 6])", "b) in [0; 1)", "open (a", "b"]
        );
    }

    #[test]
    fn a_bullet_is_found_behind_colour_codes_and_no_break_spaces() {
        let report = "# State\r\x1b[1;31m-\u{a0}next_focus: more\u{a0}seeds\x1b[0m\r  - a baseline\r- other: x";
        assert_eq!(
            super::bullet(report, "next_focus").unwrap(),
            ["more seeds", "a baseline"]
        );
    }

    #[test]
    fn constraints_are_read_with_any_line_ending() {
        for end in ["\n", "\r\n", "\r"] {
            let idea = ["---", "constraints:", "  - no test data", "---", "An idea"].join(end);
            assert_eq!(
                super::constraints(idea.as_bytes()).unwrap(),
                ["no test data"]
            );
        }
    }
}
