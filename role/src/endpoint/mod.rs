//! An agent that is one call to an OpenAI-compatible chat endpoint. It is sent the files that it must read.

mod chat;

use std::collections::HashSet;
use std::io::Write;

use muster_client::snapshot::Snapshot;
use muster_proto::files::File;
use muster_proto::role::{Answer, Endpoint, Task, last_object};
use muster_proto::text;
use serde_json::{Value, json};

use crate::{AgentRun, Reply, Result};
use chat::Chat;

impl AgentRun {
    /// Sends the prompt and the files to the endpoint. Its answer is the last JSON object in the reply.
    pub(crate) fn ask_endpoint(
        &mut self,
        endpoint: &Endpoint,
        prompt: &str,
        code: &Snapshot,
    ) -> Result<Reply> {
        let task = self.assignment.task;
        let schema = json!({"name": task, "strict": true, "schema": Answer::schema(task)});
        let mut request = json!({"model": endpoint.model, "response_format": {"type": "json_schema", "json_schema": schema}});
        for (key, value) in &endpoint.options {
            request[key] = value.clone();
        }
        let message = self.quote_files(endpoint, code)? + prompt;
        request["messages"] = json!([{"role": "user", "content": message}]);
        let completion = Chat::new(endpoint)?.complete(request)?;
        self.record_usage(&completion);
        let choice = &completion["choices"][0];
        let content = text_of(&choice["message"]["content"]);
        writeln!(std::io::stdout(), "{content}").ok();
        if choice["finish_reason"] == "length" {
            let why =
                "it was cut off, so it must be briefer, or the role's `options.max_tokens` higher";
            return Ok(Reply::Malformed(why.to_owned()));
        }
        let after_thinking = content.rsplit("</think>").next().unwrap_or_default();
        Ok(Reply::Given(last_object(after_thinking.as_bytes())))
    }

    /// Returns the files that the assignment names. A name that ends in `/` stands for all files below it.
    fn files_to_show<'a>(&self, code: &'a Snapshot) -> Vec<&'a File> {
        let mut files = Vec::new();
        for name in &self.assignment.shown {
            files.extend(code.tree.files.iter().filter(|file| {
                let path = file.path.as_str();
                path == name || (name.ends_with('/') && path.starts_with(name))
            }));
        }
        files
    }

    /// Returns the text of the files that the role is shown, as far as the endpoint's context has room.
    fn quote_files(&self, endpoint: &Endpoint, code: &Snapshot) -> Result<String> {
        let files = self.files_to_show(code);
        let mut quoted = String::new();
        let mut left_out = Vec::new();
        let mut seen = HashSet::new();
        for file in files.iter().filter(|file| seen.insert(&file.path)) {
            let path = &file.path;
            match String::from_utf8(std::fs::read(self.work.join(path))?) {
                Ok(content) if (quoted.len() + content.len()) as u64 <= endpoint.context_bytes => {
                    quoted += &format!("<file path=\"{path}\">\n{content}\n</file>\n\n");
                }
                Ok(_) if self.assignment.task == Task::CodeReview => {
                    let bytes: u64 = files.iter().map(|file| file.size + 200).sum();
                    let needed = bytes.div_ceil(1000);
                    return Err(format!("{path} does not fit into the reviewer's `context`, and unread code cannot pass; raise that to {needed}KB").into());
                }
                _ => left_out.push(path.as_str()),
            }
        }
        if !left_out.is_empty() {
            quoted += &format!(
                "Left out, as too long or not text: {}.\n\n",
                text::some_of(left_out, 20)
            );
        }
        Ok(quoted)
    }

    /// Notes which model answered, and adds the tokens that it used.
    fn record_usage(&mut self, completion: &Value) {
        let record = &mut self.record;
        if let Some(model) = completion["model"].as_str()
            && !model.is_empty()
        {
            record.model = Some(text::clip(model, 200));
        }
        for (key, sum) in [
            ("prompt_tokens", &mut record.prompt_tokens),
            ("completion_tokens", &mut record.completion_tokens),
        ] {
            if let Some(tokens) = completion["usage"][key].as_u64() {
                *sum = Some(tokens.saturating_add(sum.unwrap_or_default()));
            }
        }
    }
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
