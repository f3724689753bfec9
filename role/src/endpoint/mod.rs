//! An agent that is one call to an OpenAI-compatible chat endpoint. It is sent the files that it must read.
//!
//! A judge or a director answers with a JSON object. A proposer answers with edits in plain text, because models write
//! worse code inside JSON strings.

mod apply;
mod chat;
mod message;
mod proposal;

use std::io::Write;

use muster_client::snapshot::Snapshot;
use muster_proto::campaign::matcher;
use muster_proto::role::{Endpoint, last_object};
use muster_proto::text;
use serde_json::{Value, json};

use crate::meter::Usage;
use crate::prompt::Prompt;
use crate::{AgentRun, Reply, Result, files, log};
use apply::Workspace;
use chat::{Chat, Response};
use message::Message;
use proposal::Proposal;

/// The file of the memory that holds an endpoint's notes.
const NOTES_FILE: &str = "notes.md";
/// The most bytes of notes that are kept, and that are shown.
const NOTES_BYTES: usize = 8_000;
/// A message is not made shorter than this, since it would no longer say what to do.
const SHORTEST_MESSAGE_BYTES: usize = 1_500;
/// An answer that is cut off after fewer tokens, and not by the role's own limit, had no room beside the prompt.
const FEW_TOKENS: u64 = 512;

impl AgentRun {
    /// Sends the prompt and the files to the endpoint, and reads its reply.
    pub(crate) fn ask_endpoint(
        &mut self,
        endpoint: &Endpoint,
        prompt: &Prompt,
        code: &Snapshot,
    ) -> Result<Reply> {
        let (message, completion) = self.complete(endpoint, prompt, code)?;
        self.record_usage(&completion);
        let choice = &completion["choices"][0];
        let content = text_of(&choice["message"]["content"]);
        writeln!(std::io::stdout(), "{content}").ok();
        if choice["finish_reason"] == "length" {
            if has_run_out_of_context(endpoint, &completion) {
                self.shorten(&message);
            }
            let why = "it was cut off, so it must be briefer, or the limit on tokens in the role's `options` higher";
            return Ok(Reply::Malformed(why.to_owned()));
        }
        let content = without_reasoning(&content);
        if self.answers_with_edits() {
            return self.make_edits(content, &message, code);
        }
        let answer = last_object(content.as_bytes());
        if let Some(notes) = answer.as_ref().and_then(|answer| answer["notes"].as_str()) {
            self.keep_notes(notes)?;
        }
        Ok(Reply::Given(answer))
    }

    /// Returns the message that the server took, and its completion.
    fn complete(
        &mut self,
        endpoint: &Endpoint,
        prompt: &Prompt,
        code: &Snapshot,
    ) -> Result<(Message, Value)> {
        let chat = Chat::new(endpoint)?;
        let mut request = json!({"model": endpoint.model});
        if !self.answers_with_edits() {
            let schema =
                json!({"name": self.assignment.task, "strict": true, "schema": self.schema()});
            request["response_format"] = json!({"type": "json_schema", "json_schema": schema});
        }
        for (key, value) in &endpoint.options {
            request[key] = value.clone();
        }
        loop {
            let message = self.message(endpoint, prompt, code)?;
            request["messages"] = json!([{"role": "user", "content": message.text}]);
            match chat.complete(request.clone())? {
                Response::Completion(completion) => return Ok((message, completion)),
                Response::TooLong(why) => {
                    if !self.shorten(&message) {
                        return Err(why.into());
                    }
                }
            }
        }
    }

    /// Makes the next message shorter than this one, and returns whether that can be done. A study's judge is never
    /// shown less than its roles file says.
    fn shorten(&mut self, message: &Message) -> bool {
        let last = message
            .text
            .len()
            .min(self.message_bytes.unwrap_or(usize::MAX));
        if self.assignment.task.is_of_study() || last <= SHORTEST_MESSAGE_BYTES {
            return false;
        }
        let bytes = (last / 3 * 2).max(SHORTEST_MESSAGE_BYTES);
        log(format!(
            "the prompt is too long for the model, and is cut to {bytes} bytes"
        ));
        self.message_bytes = Some(bytes);
        true
    }

    /// Makes the edits of a proposer's reply, either all or none.
    fn make_edits(&self, content: &str, message: &Message, code: &Snapshot) -> Result<Reply> {
        let workspace = Workspace {
            root: &self.work,
            files: code
                .tree
                .files
                .iter()
                .map(|file| file.path.as_str())
                .collect(),
            shown_whole: &message.whole_files,
            may_edit: &self.may_edit(),
        };
        let proposal = match Proposal::read(content) {
            Ok(proposal) => proposal,
            Err(why) => return Ok(Reply::Malformed(why)),
        };
        self.keep_notes(&proposal.notes)?;
        match workspace.edited(&proposal.edits) {
            Ok(edited) => workspace.write(&edited)?,
            Err(why) => return Ok(Reply::Malformed(why)),
        }
        Ok(Reply::Given(Some(proposal.answer.into())))
    }

    /// Gives a test of whether the proposer may edit the file at a path.
    fn may_edit(&self) -> impl Fn(&str) -> bool + use<> {
        let is_all_editable = self.assignment.editable.is_empty();
        let is_editable = matcher(&self.assignment.editable);
        let is_protected = matcher(&self.assignment.protected);
        move |path| (is_all_editable || is_editable(path)) && !is_protected(path)
    }

    /// Replaces the endpoint's notes, unless the new ones are empty.
    fn keep_notes(&self, notes: &str) -> Result<()> {
        if self.assignment.task.has_memory() && !notes.trim().is_empty() {
            let kept = text::clip(notes.trim(), NOTES_BYTES);
            files::replace(&self.memory.join(NOTES_FILE), kept.as_bytes())?;
        }
        Ok(())
    }

    /// Notes which model answered, and adds what the request has spent.
    fn record_usage(&mut self, completion: &Value) {
        let record = &mut self.record;
        if let Some(model) = completion["model"].as_str()
            && !model.is_empty()
        {
            record.model = Some(text::clip(model, 200));
        }
        let reported = &completion["usage"];
        let usage = Usage {
            input: reported["prompt_tokens"].as_u64(),
            output: reported["completion_tokens"].as_u64(),
            total: reported["total_tokens"].as_u64(),
            cost: reported["cost"].as_f64(),
        };
        for (tokens, sum) in [
            (usage.input, &mut record.prompt_tokens),
            (usage.output, &mut record.completion_tokens),
        ] {
            if let Some(tokens) = tokens {
                *sum = Some(tokens.saturating_add(sum.unwrap_or_default()));
            }
        }
        self.meter.add(usage);
    }
}

/// Whether an answer was cut off because the prompt left it too little of the model's context.
fn has_run_out_of_context(endpoint: &Endpoint, completion: &Value) -> bool {
    let limit = ["max_tokens", "max_completion_tokens"]
        .iter()
        .find_map(|key| endpoint.options.get(*key)?.as_u64());
    let written = completion["usage"]["completion_tokens"].as_u64();
    written.is_some_and(|tokens| tokens < limit.unwrap_or(FEW_TOKENS).min(FEW_TOKENS))
}

/// Returns what follows a model's reasoning. The opening tag may be missing, since some servers put it into the prompt.
fn without_reasoning(content: &str) -> &str {
    let tags = [
        ("<think>", "</think>"),
        ("<thinking>", "</thinking>"),
        ("<reasoning>", "</reasoning>"),
        ("[THINK]", "[/THINK]"),
    ];
    let mut rest = content;
    for (opening, closing) in tags {
        match rest.split_once(closing) {
            // Code that an edit quotes may hold the tag too.
            Some((before, _))
                if !before.trim_start().starts_with(opening) && proposal::has_edit(before) => {}
            Some((_, after)) => rest = after,
            None if rest.trim_start().starts_with(opening) => return "",
            None => {}
        }
    }
    rest
}

/// Returns the text of a message's content, which is a string or a list of parts.
fn text_of(content: &Value) -> String {
    match content {
        Value::String(text) => text.clone(),
        Value::Array(parts) => parts
            .iter()
            .filter_map(|part| part["text"].as_str())
            .collect(),
        _ => String::new(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reasoning_is_dropped_but_a_tag_in_an_edit_is_not() {
        assert_eq!(
            without_reasoning("<think>a.py\n<<<<<<< SEARCH\n</think>done"),
            "done"
        );
        assert_eq!(without_reasoning("with no opening tag</think>done"), "done");
        assert_eq!(without_reasoning(" <thinking>{\"never\": \"closed\"}"), "");
        let edit = "a.py\n<<<<<<< SEARCH\nend = '</think>'\n";
        assert_eq!(without_reasoning(edit), edit);
    }
}
