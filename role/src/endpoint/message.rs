//! Writes the one message that an endpoint gets: the files that it is shown, its notes and its prompt.

use std::collections::HashSet;
use std::fs;
use std::path::PathBuf;

use muster_client::snapshot::{self, Snapshot};
use muster_proto::files::File;
use muster_proto::role::{CONTEXT_IN_SNAPSHOT, Endpoint, Task};
use muster_proto::text;

use super::NOTES_BYTES;
use crate::prompt::Prompt;
use crate::{AgentRun, Result};

/// The text of a request.
#[derive(Default)]
pub struct Message {
    pub text: String,
    /// The paths of the files that it quotes in full.
    pub whole_files: Vec<String>,
}

/// A file that the endpoint should see.
struct Shown {
    /// Its path in the snapshot.
    name: String,
    place: PathBuf,
    size: u64,
    /// Whether the endpoint may edit it.
    is_editable: bool,
}

impl AgentRun {
    /// Writes the message. Once the server has found one too long, the task has at most a third of the room, the notes
    /// an eighth, and the files the rest.
    pub(super) fn message(
        &self,
        endpoint: &Endpoint,
        prompt: &Prompt,
        code: &Snapshot,
    ) -> Result<Message> {
        let room = self
            .message_bytes
            .unwrap_or(usize::MAX)
            .saturating_sub(prompt.form.len());
        let files = self.files_to_show(code)?;
        let file_bytes: u64 = files.iter().map(|file| file.size + 200).sum();
        let notes = self.notes(room / 8)?;
        let unused = room.saturating_sub(file_bytes as usize + notes.len());
        let task = without_middle(&prompt.task, unused.max(room / 3));
        let file_room = room.saturating_sub(task.len() + notes.len());
        let (mut message, left_out) =
            quote(&files, file_room.min(endpoint.context_bytes as usize))?;
        if self.assignment.task == Task::CodeReview
            && let Some(path) = left_out.too_long.first()
        {
            let needed = file_bytes.div_ceil(1000);
            return Err(format!("{path} does not fit into the reviewer's `context`, and unread code cannot pass; raise that to {needed}KB").into());
        }
        let names = [left_out.too_long, left_out.not_text].concat();
        if !names.is_empty() {
            message.text += &format!(
                "Left out, as too long or not text: {}.\n\n",
                text::some_of(names, 20)
            );
        }
        message.text += &[task, notes, prompt.form.clone()].concat();
        Ok(message)
    }

    /// Returns the files to show, the most needed first.
    fn files_to_show(&self, code: &Snapshot) -> Result<Vec<Shown>> {
        let in_code = |file: &File, is_editable| Shown {
            name: file.path.to_string(),
            place: self.work.join(&file.path),
            size: file.size,
            is_editable,
        };
        let mut files = Vec::new();
        if self.answers_with_edits() {
            let may_edit = self.may_edit();
            let editable = code
                .tree
                .files
                .iter()
                .filter(|file| may_edit(file.path.as_str()));
            files.extend(editable.map(|file| in_code(file, true)));
            // The prompt quotes the command that measures the code, and so names the files that matter most.
            files.sort_by_cached_key(|file| {
                (!self.assignment.prompt.contains(&file.name), file.size)
            });
        }
        let mut context = Vec::new();
        if self.assignment.task.is_of_campaign() {
            context = snapshot::take_standalone(&self.context)?.tree.files;
        }
        for wanted in &self.assignment.shown {
            for file in &code.tree.files {
                if is_named_by(wanted, file.path.as_str()) {
                    files.push(in_code(file, false));
                }
            }
            for file in &context {
                let name = format!("{CONTEXT_IN_SNAPSHOT}/{}", file.path);
                if is_named_by(wanted, &name) {
                    let place = self.context.join(&file.path);
                    files.push(Shown {
                        name,
                        place,
                        size: file.size,
                        is_editable: false,
                    });
                }
            }
        }
        let mut seen = HashSet::new();
        files.retain(|file| seen.insert(file.name.clone()));
        Ok(files)
    }

    /// Returns a section with the text of the role's memory, which is empty if that is.
    fn notes(&self, room: usize) -> Result<String> {
        if !self.assignment.task.has_memory() {
            return Ok(String::new());
        }
        let mut notes = String::new();
        for file in snapshot::take_standalone(&self.memory)?.tree.files {
            if let Ok(text) = String::from_utf8(fs::read(self.memory.join(&file.path))?) {
                notes += text.trim();
                notes += "\n";
            }
        }
        if notes.trim().is_empty() {
            return Ok(String::new());
        }
        Ok(format!(
            "\n## Your notes\n\n{}\n",
            text::clip(notes.trim(), room.min(NOTES_BYTES))
        ))
    }
}

/// Whether `wanted` is the file at `path`, or a folder above it.
fn is_named_by(wanted: &str, path: &str) -> bool {
    path.strip_prefix(wanted.trim_end_matches('/'))
        .is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// The names of the files that a message does not quote.
#[derive(Default)]
struct LeftOut {
    too_long: Vec<String>,
    not_text: Vec<String>,
}

/// Quotes as many of `files` as fit into `room` bytes. If the first one that may be edited does not fit, its start is
/// quoted, so that a proposer always has something to change.
fn quote(files: &[Shown], room: usize) -> Result<(Message, LeftOut)> {
    let mut message = Message::default();
    let mut left_out = LeftOut::default();
    for file in files {
        let name = &file.name;
        let Ok(content) = String::from_utf8(fs::read(&file.place)?) else {
            left_out.not_text.push(name.clone());
            continue;
        };
        if message.text.len() + content.len() <= room {
            let content = content.strip_suffix('\n').unwrap_or(&content);
            message.text += &format!("<file path=\"{name}\">\n{content}\n</file>\n\n");
            message.whole_files.push(name.clone());
        } else if file.is_editable && message.text.is_empty() {
            let start = &content[..content.floor_char_boundary(room)];
            let start = start.rsplit_once('\n').map_or(start, |(lines, _)| lines);
            message.text += &format!(
                "<file path=\"{name}\">\n{start}\n</file>\nThat is only the start of {name}.\n\n"
            );
        } else {
            left_out.too_long.push(name.clone());
        }
    }
    Ok((message, left_out))
}

/// Cuts `text` to about `room` bytes. Its start says what to do, and its end has the user's own instructions.
fn without_middle(text: &str, room: usize) -> String {
    if text.len() <= room {
        return text.to_owned();
    }
    let start = &text[..text.floor_char_boundary(room / 3 * 2)];
    let end = &text[text.ceil_char_boundary(text.len() - room / 3)..];
    format!("{start}\n[…]\n{end}")
}
