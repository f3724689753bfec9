//! A role that is one call to an OpenAI-compatible chat endpoint.

use std::time::Duration;

use muster_proto::role::{Answer, Endpoint, Task, last_object};
use muster_proto::{limits, text};
use serde_json::{Value, json};

use super::{AgentRun, Result};
use crate::snapshot::Snapshot;

/// The pauses double from the first, so these tries span about four minutes.
const TRIES: u32 = 10;
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(120);
/// A server that is not there is more often a wrong address than a busy one.
const TRIES_TO_CONNECT: u32 = 5;

enum Failure {
    /// With the pause that the server asks for.
    Passing(String, Option<Duration>),
    Unreachable(String),
    Refused(u16, String),
}

fn call(agent: &ureq::Agent, url: &str, key: Option<&str>, body: &Value) -> Result<Value, Failure> {
    let request = agent.post(url).header("content-type", "application/json");
    let request = key.into_iter().fold(request, |request, key| {
        request.header("authorization", format!("Bearer {}", key.trim()))
    });
    let mut response = request
        .send(body.to_string())
        .map_err(|error| Failure::Unreachable(error.to_string()))?;
    let asked = response
        .headers()
        .get("retry-after")
        .and_then(|it| it.to_str().ok()?.trim().parse().ok())
        .map(Duration::from_secs);
    let status = response.status();
    let read = response
        .body_mut()
        .with_config()
        .limit(16 * limits::MIB)
        .read_to_vec();
    let said = || {
        format!(
            "it answered {status}: {}",
            text::clip(
                String::from_utf8_lossy(read.as_deref().unwrap_or_default()).trim(),
                400
            )
        )
    };
    match status.as_u16() {
        200..300 => {
            let reply = read
                .as_ref()
                .ok()
                .and_then(|bytes| serde_json::from_slice::<Value>(bytes).ok());
            reply
                .filter(|it| it["choices"][0].is_object())
                .ok_or_else(|| {
                    Failure::Passing(
                        format!("its reply is cut off, or is no chat completion; {}", said()),
                        None,
                    )
                })
        }
        408 | 429 | 500.. => Err(Failure::Passing(said(), asked)),
        code => Err(Failure::Refused(code, said())),
    }
}

/// A server that refuses a schema is asked for any JSON, and then for plain text.
fn complete(endpoint: &Endpoint, mut body: Value) -> Result<Value> {
    let url = format!(
        "{}/chat/completions",
        endpoint
            .url
            .trim_end_matches('/')
            .trim_end_matches("/chat/completions")
    );
    let agent = crate::external_http::agent(&url, None)?;
    let key = endpoint
        .key_env
        .as_ref()
        .and_then(|name| std::env::var(name).ok());
    let mut tries = 0;
    loop {
        let (why, pause, most) = match call(&agent, &url, key.as_deref(), &body) {
            Ok(reply) => return Ok(reply),
            Err(Failure::Passing(why, pause)) => (why, pause, TRIES),
            Err(Failure::Unreachable(why)) => (why, None, TRIES_TO_CONNECT),
            Err(Failure::Refused(400 | 422, why))
                if !body["response_format"].is_null() && !is_about_length(&why) =>
            {
                tell!("muster: asking again with a plainer `response_format`, since {why}");
                let asked = body
                    .as_object_mut()
                    .and_then(|body| body.remove("response_format"))
                    .unwrap_or_default();
                (asked["type"] == "json_schema")
                    .then(|| body["response_format"] = json!({"type": "json_object"}));
                continue;
            }
            Err(Failure::Refused(code, why)) => {
                let remedy = match code {
                    401 | 403 => "check `key_env`, and that variable on the worker",
                    400 | 413 | 422 => {
                        "if the prompt is too long, give the role a smaller `context`"
                    }
                    _ => "check the role's `url` and `model`",
                };
                return Err(format!("{url} refuses: {why}; {remedy}").into());
            }
        };
        tries += 1;
        if tries >= most {
            return Err(format!("{url} failed {tries} times, last: {why}").into());
        }
        let pause = pause
            .unwrap_or(FIRST_PAUSE * 2_u32.pow(tries - 1))
            .min(LONGEST_PAUSE);
        tell!(
            "muster: trying again in {}: {why}",
            text::duration(pause.as_millis() as u64)
        );
        std::thread::sleep(pause);
    }
}

/// In the words of llama.cpp, and of OpenAI and vLLM.
fn is_about_length(refusal: &str) -> bool {
    ["context size", "context length"]
        .iter()
        .any(|words| refusal.contains(words))
}

impl AgentRun {
    /// The files that the role is shown, as far as there is room.
    fn exhibits(&self, endpoint: &Endpoint, given: &Snapshot) -> Result<String> {
        let mut text = String::new();
        let mut left_out = Vec::new();
        let mut seen = std::collections::HashSet::new();
        let named = |name: &String| {
            given
                .tree
                .files
                .iter()
                .filter(|it| {
                    it.path.as_str() == name
                        || (name.ends_with('/') && it.path.as_str().starts_with(name))
                })
                .collect::<Vec<_>>()
        };
        for file in self
            .assignment
            .shown
            .iter()
            .flat_map(named)
            .filter(|file| seen.insert(&file.path))
        {
            match String::from_utf8(std::fs::read(self.work.join(&file.path))?) {
                Ok(content) if (text.len() + content.len()) as u64 <= endpoint.context_bytes => {
                    text += &format!("<file path=\"{}\">\n{content}\n</file>\n\n", file.path)
                }
                Ok(_) if self.assignment.task == Task::CodeReview => {
                    let needed = self
                        .assignment
                        .shown
                        .iter()
                        .flat_map(named)
                        .map(|it| it.size + 200)
                        .sum::<u64>()
                        .div_ceil(1000);
                    return Err(format!("{} does not fit into the reviewer's `context`, and unread code cannot pass; raise that to {needed}KB", file.path).into());
                }
                _ => left_out.push(file.path.as_str()),
            }
        }
        Ok(if left_out.is_empty() {
            text
        } else {
            format!(
                "{text}Left out, as too long or not text: {}.\n\n",
                text::some_of(left_out, 20)
            )
        })
    }

    /// The inner error is a reason to ask again.
    pub(super) fn ask_endpoint(
        &mut self,
        endpoint: &Endpoint,
        prompt: &str,
        given: &Snapshot,
    ) -> Result<Result<Option<Value>, String>> {
        let schema = json!({"name": self.assignment.task, "strict": true, "schema": Answer::schema(self.assignment.task)});
        let mut body = json!({"model": endpoint.model, "response_format": {"type": "json_schema", "json_schema": schema}});
        endpoint
            .options
            .iter()
            .for_each(|(key, value)| body[key] = value.clone());
        body["messages"] =
            json!([{"role": "user", "content": self.exhibits(endpoint, given)? + prompt}]);
        let reply = complete(endpoint, body)?;
        let record = &mut self.record;
        record.model = reply["model"]
            .as_str()
            .filter(|it| !it.is_empty())
            .map(|it| text::clip(it, 200))
            .or(record.model.take());
        for (key, sum) in [
            ("prompt_tokens", &mut record.prompt_tokens),
            ("completion_tokens", &mut record.completion_tokens),
        ] {
            *sum = reply["usage"][key]
                .as_u64()
                .map(|more| more.saturating_add(sum.unwrap_or_default()))
                .or(*sum);
        }
        let choice = &reply["choices"][0];
        let parts = choice["message"]["content"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(|part| part["text"].as_str());
        let content: String = choice["message"]["content"]
            .as_str()
            .into_iter()
            .chain(parts)
            .collect();
        say!("{content}")?;
        if choice["finish_reason"] == "length" {
            return Ok(Err(
                "it was cut off, so it must be briefer, or the role's `options.max_tokens` higher"
                    .to_owned(),
            ));
        }
        Ok(Ok(last_object(
            content
                .rsplit("</think>")
                .next()
                .unwrap_or_default()
                .as_bytes(),
        )))
    }
}
