//! Reads the reply of a proposer that is an endpoint: its edits, its hypothesis and its notes.
//!
//! Models keep to the form only roughly. So markers may be longer or shorter, blocks may stand in code fences, a path may
//! be decorated or missing, and a whole file may come in a fence. The reasons for refusing a reply are written for the model.

use muster_proto::role::last_object;
use serde_json::{Map, Value};

/// The fields of a proposer's answer, which a reply gives as lines such as `HYPOTHESIS: …`.
const FIELDS: [&str; 3] = ["hypothesis", "parent", "lesson"];

/// What to do to a file.
#[derive(Debug, PartialEq)]
pub enum Change {
    /// Some lines are replaced with others.
    Replace { old: Vec<String>, new: Vec<String> },
    /// The file gets these lines and no others.
    Write(Vec<String>),
    /// The lines of a code fence, which may be a whole file or only an illustration.
    Fence(Vec<String>),
}

/// One edit of a reply.
#[derive(Debug, PartialEq)]
pub struct Edit {
    /// The path that the reply gives for it. It has not been checked.
    pub path: Option<String>,
    pub change: Change,
}

/// A proposer's reply, taken apart.
#[derive(Debug, Default)]
pub struct Proposal {
    pub edits: Vec<Edit>,
    /// The fields of the proposer's answer that the reply gives.
    pub answer: Map<String, Value>,
    /// The new notes. They are empty if the old ones stay.
    pub notes: String,
}

/// Whether an edit begins in `text`.
pub fn has_edit(text: &str) -> bool {
    text.lines()
        .any(|line| is_search(line) || file_tag(line).is_some())
}

fn is_marker(line: &str, sign: char, word: &str) -> bool {
    let line = line.trim();
    let rest = line.trim_start_matches(sign);
    line.len() - rest.len() >= 3
        && rest
            .trim()
            .trim_end_matches(['>', ':'])
            .eq_ignore_ascii_case(word)
}

fn is_search(line: &str) -> bool {
    is_marker(line, '<', "SEARCH")
}

fn is_replace(line: &str) -> bool {
    is_marker(line, '>', "REPLACE") || is_marker(line, '>', "") && line.trim().len() >= 5
}

/// Returns the length of the run of backticks with which a line opens or closes a code fence.
fn fence_length(line: &str) -> Option<usize> {
    let line = line.trim();
    let rest = line.trim_start_matches('`');
    Some(line.len() - rest.len()).filter(|length| *length >= 3 && !rest.contains('`'))
}

/// Returns the path in a line such as `<file path="a.py">`.
fn file_tag(line: &str) -> Option<&str> {
    let attribute = line.trim().strip_prefix("<file ")?.strip_suffix('>')?;
    Some(
        attribute
            .split_once('=')?
            .1
            .trim()
            .trim_matches(['"', '\'']),
    )
}

/// Returns the path that a line of prose names, as in `**train.py**`, `File: train.py` or ``Change `train.py`:``.
fn path_in(line: &str) -> Option<String> {
    let decoration = |letter: char| letter.is_whitespace() || "*`#:\"'".contains(letter);
    let bare = line.trim_matches(decoration);
    let labelled = bare.split_once(':').filter(|(label, _)| {
        ["file", "path", "filename"]
            .contains(&label.trim_matches(decoration).to_lowercase().as_str())
    });
    if let Some((_, path)) = labelled {
        return Some(path.trim_matches(decoration).to_owned());
    }
    let is_word = !bare.is_empty() && !bare.contains(char::is_whitespace);
    if is_word {
        return Some(bare.to_owned());
    }
    let mut quoted = line.split('`').skip(1).step_by(2);
    quoted
        .find(|word| word.contains('.') && !word.contains([' ', '(', '=']))
        .map(str::to_owned)
}

fn owned(lines: &[&str]) -> Vec<String> {
    lines.iter().map(|line| (*line).to_owned()).collect()
}

/// Returns `lines` without a code fence that encloses all of them.
fn unfenced<'a>(lines: &'a [&'a str]) -> &'a [&'a str] {
    match lines {
        [first, inner @ .., last]
            if fence_length(first).is_some()
                && fence_length(last).is_some()
                && inner
                    .iter()
                    .all(|line| fence_length(line) < fence_length(first)) =>
        {
            inner
        }
        _ => lines,
    }
}

/// Reads a reply line by line.
#[derive(Default)]
struct Reader {
    proposal: Proposal,
    /// The path that the last line of prose named.
    path: Option<String>,
    /// All that is not an edit or notes.
    prose: String,
    /// Whether a fence is open whose lines are read as if it were not there.
    is_in_fence: bool,
}

impl Reader {
    /// Reads the item that begins with the first of `lines`, and returns how many lines it has.
    fn read_item(&mut self, lines: &[&str]) -> Result<usize, String> {
        let line = lines[0];
        if is_search(line) {
            return self.read_block(lines);
        }
        if let Some(path) = file_tag(line) {
            return self.read_file(path, lines);
        }
        if let Some(length) = fence_length(line) {
            return self.read_fence(length, lines);
        }
        if line.trim_start().starts_with("<notes>") {
            let end = lines
                .iter()
                .position(|line| line.contains("</notes>"))
                .unwrap_or(0);
            let notes = lines[..=end].join("\n").replacen("<notes>", "", 1);
            self.proposal.notes = notes
                .split("</notes>")
                .next()
                .unwrap_or_default()
                .to_owned();
            return Ok(end + 1);
        }
        self.read_prose(line);
        Ok(1)
    }

    fn read_prose(&mut self, line: &str) {
        self.prose += line;
        self.prose += "\n";
        let decoration = [' ', '*', '#', '`', '-'];
        if let Some((label, text)) = line.split_once(':') {
            let label = label.trim_matches(decoration).to_lowercase();
            if FIELDS.contains(&label.as_str()) {
                let text = text.trim_start_matches([' ', '*']).trim_end();
                self.proposal.answer.insert(label, text.into());
                return;
            }
        }
        if !line.trim().is_empty() {
            self.path = path_in(line);
        }
    }

    fn read_block(&mut self, lines: &[&str]) -> Result<usize, String> {
        let end = lines.iter().position(|line| is_replace(line));
        let inner = end
            .map(|end| &lines[1..end])
            .filter(|inner| !inner.iter().any(|line| is_search(line)));
        let inner = inner.ok_or("a SEARCH block does not end with the line `>>>>>>> REPLACE`")?;
        // The code itself may have a line of equals signs, so the exact marker counts first.
        let divider = inner.iter().position(|line| line.trim() == "=======");
        let divider = divider
            .or_else(|| inner.iter().position(|line| is_marker(line, '=', "")))
            .ok_or("a SEARCH block has no line `=======` between the old lines and the new")?;
        let old = owned(unfenced(&inner[..divider]));
        let new = owned(unfenced(&inner[divider + 1..]));
        self.add(self.path.clone(), Change::Replace { old, new });
        Ok(inner.len() + 2)
    }

    fn read_file(&mut self, path: &str, lines: &[&str]) -> Result<usize, String> {
        let end = lines.iter().position(|line| line.trim() == "</file>");
        let inner = &lines[1..end.unwrap_or(lines.len())];
        // Some models use the tag only to name the file of their blocks.
        if inner.iter().any(|line| is_search(line)) {
            self.path = Some(path.to_owned());
            return Ok(1);
        }
        if end.is_none() {
            return Err(format!(
                "the text of {path} does not end with the line `</file>`"
            ));
        }
        self.add(Some(path.to_owned()), Change::Write(owned(unfenced(inner))));
        Ok(inner.len() + 2)
    }

    fn read_fence(&mut self, length: usize, lines: &[&str]) -> Result<usize, String> {
        if std::mem::take(&mut self.is_in_fence) {
            return Ok(1);
        }
        let label = lines[0].trim().trim_start_matches('`');
        if let Some(path) = label
            .rsplit([' ', ':'])
            .next()
            .filter(|word| word.contains('.'))
        {
            self.path = Some(path.to_owned());
        }
        let is_closing = |line: &&str| {
            fence_length(line) >= Some(length) && line.trim().chars().all(|letter| letter == '`')
        };
        let end = lines[1..].iter().position(is_closing);
        let inner = &lines[1..end.map_or(lines.len(), |end| end + 1)];
        let text = inner.join("\n");
        let is_answer =
            serde_json::from_str::<Value>(&text).is_ok_and(|json| json.get("hypothesis").is_some());
        if end.is_none() || is_answer || has_edit(&text) {
            self.is_in_fence = true;
            return Ok(1);
        }
        let path = self.path.take();
        self.add(path, Change::Fence(owned(inner)));
        Ok(inner.len() + 2)
    }

    fn add(&mut self, path: Option<String>, change: Change) {
        self.proposal.edits.push(Edit { path, change });
    }
}

impl Proposal {
    /// Reads a reply, or says which of its blocks is not complete.
    pub fn read(reply: &str) -> Result<Proposal, String> {
        let lines: Vec<&str> = reply.lines().collect();
        let mut reader = Reader::default();
        let mut at = 0;
        while at < lines.len() {
            at += reader.read_item(&lines[at..])?;
        }
        let mut proposal = reader.proposal;
        let object = last_object(reader.prose.as_bytes()).unwrap_or_default();
        for field in FIELDS {
            if let Some(value) = object.get(field) {
                proposal.answer.entry(field).or_insert(value.clone());
            }
        }
        // Beside real edits, a fence only illustrates them.
        let is_fence = |edit: &Edit| matches!(edit.change, Change::Fence(_));
        if !proposal.edits.iter().all(is_fence) {
            proposal.edits.retain(|edit| !is_fence(edit));
        }
        Ok(proposal)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_fields_and_the_notes_are_read_from_the_prose_only() {
        let reply = "**Hypothesis:** a lower rate\r\nPARENT: 1.2\r\n<notes>one\r\ntwo</notes>\r\n<file path=\"a\">\r\nlesson: no\r\n</file>";
        let proposal = Proposal::read(reply).unwrap();
        assert_eq!(
            Value::from(proposal.answer),
            json!({"hypothesis": "a lower rate", "parent": "1.2"})
        );
        assert_eq!(proposal.notes, "one\ntwo");
    }

    #[test]
    fn a_json_answer_is_no_edit() {
        let proposal = Proposal::read("```json\n{\"hypothesis\": \"h\"}\n```").unwrap();
        assert_eq!(proposal.answer["hypothesis"], "h");
        assert_eq!(proposal.edits, []);
    }

    #[test]
    fn an_incomplete_block_is_refused_with_what_it_lacks() {
        for (reply, lack) in [
            ("<<<<<<< SEARCH\na\n=======\nb", ">>>>>>> REPLACE"),
            (
                "<<<<<<< SEARCH\na\n=======\n<<<<<<< SEARCH\nb\n=======\n>>>>>>> REPLACE",
                ">>>>>>> REPLACE",
            ),
            ("<<<<<<< SEARCH\na\n>>>>>>> REPLACE", "======="),
            ("<file path=\"a\">\nb", "</file>"),
        ] {
            assert!(Proposal::read(reply).unwrap_err().contains(lack), "{reply}");
        }
    }
}
