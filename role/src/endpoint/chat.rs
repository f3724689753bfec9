//! Sends a request to an OpenAI-compatible chat endpoint, and repeats it while the server is busy.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use muster_proto::role::Endpoint;
use muster_proto::{limits, text};
use serde_json::{Value, json};

use crate::{Result, log};

const LONGEST_PAUSE: Duration = Duration::from_secs(120);
/// The pauses double from the first, so ten tries span about four minutes.
const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(500))
    .with_max_delay(LONGEST_PAUSE)
    .with_max_times(9);
/// A server that is not there is more often a wrong address than a busy one.
const TRIES_TO_CONNECT: u32 = 5;

/// Why one request failed.
enum RequestError {
    /// The server is busy or failing, and may have said when to try again.
    Transient {
        why: String,
        retry_after: Option<Duration>,
    },
    /// The server did not answer.
    Unreachable { why: String },
    /// The server does not take the request as it is.
    Rejected { status: u16, why: String },
}

/// What a server made of a request.
pub enum Response {
    /// The model has answered.
    Completion(Value),
    /// The prompt does not fit into the model's context. This holds the message for a turn that fails of it.
    TooLong(String),
}

/// A client of one chat endpoint.
pub struct Chat {
    agent: ureq::Agent,
    url: String,
    key: Option<String>,
}

impl Chat {
    pub fn new(endpoint: &Endpoint) -> Result<Chat> {
        let base = endpoint
            .url
            .trim_end_matches('/')
            .trim_end_matches("/chat/completions");
        let url = format!("{base}/chat/completions");
        Ok(Chat {
            agent: muster_net::http::agent(&url, None)?,
            url,
            key: endpoint
                .key_env
                .as_ref()
                .and_then(|name| std::env::var(name).ok()),
        })
    }

    /// Returns the server's completion for `request`.
    pub fn complete(&self, mut request: Value) -> Result<Response> {
        let url = &self.url;
        let mut pauses = BACKOFF.build();
        let mut tries = 0;
        loop {
            let (why, pause) = match self.send(&request) {
                Ok(completion) => return Ok(Response::Completion(completion)),
                Err(RequestError::Rejected { status, why }) if is_about_length(status, &why) => {
                    let remedy = "give the role a smaller `context`";
                    return Ok(Response::TooLong(format!("{url} refuses: {why}; {remedy}")));
                }
                Err(RequestError::Rejected { status, why }) => {
                    if rename_token_limit(&mut request, &why) {
                        log("asking again with `max_completion_tokens` in place of `max_tokens`");
                        continue;
                    }
                    if !may_be_about_format(&request, status) {
                        return Err(format!("{url} refuses: {why}; {}", remedy(status)).into());
                    }
                    log(format!(
                        "asking again with a plainer `response_format`, since {why}"
                    ));
                    simplify_format(&mut request);
                    continue;
                }
                Err(RequestError::Transient { why, retry_after }) => {
                    (why, pauses.next().map(|pause| retry_after.unwrap_or(pause)))
                }
                Err(RequestError::Unreachable { why }) if tries + 1 < TRIES_TO_CONNECT => {
                    (why, pauses.next())
                }
                Err(RequestError::Unreachable { why }) => (why, None),
            };
            tries += 1;
            let Some(pause) = pause else {
                return Err(format!("{url} failed {tries} times, last: {why}").into());
            };
            log(format!(
                "trying again in {}: {why}",
                text::duration(pause.as_millis() as u64)
            ));
            std::thread::sleep(pause);
        }
    }

    fn send(&self, body: &Value) -> Result<Value, RequestError> {
        let mut request = self
            .agent
            .post(&self.url)
            .header("content-type", "application/json");
        if let Some(key) = &self.key {
            request = request.header("authorization", format!("Bearer {}", key.trim()));
        }
        let mut response =
            request
                .send(body.to_string())
                .map_err(|error| RequestError::Unreachable {
                    why: error.to_string(),
                })?;
        let status = response.status();
        let retry_after = response
            .headers()
            .get("retry-after")
            .and_then(|seconds| seconds.to_str().ok()?.trim().parse().ok())
            .map(|seconds| Duration::from_secs(seconds).min(LONGEST_PAUSE));
        let body = response.body_mut().with_config().limit(16 * limits::MIB);
        let bytes = body.read_to_vec().unwrap_or_default();
        let why = format!(
            "it answered {status}: {}",
            text::clip(String::from_utf8_lossy(&bytes).trim(), 400)
        );
        match status.as_u16() {
            200..300 => match serde_json::from_slice::<Value>(&bytes) {
                Ok(completion) if completion["choices"][0].is_object() => Ok(completion),
                _ => Err(RequestError::Transient {
                    why: format!("its reply is cut off, or is no chat completion; {why}"),
                    retry_after: None,
                }),
            },
            // Some servers answer a prompt that is too long with 500, and waiting would not help.
            500 if is_about_length(500, &why) => Err(RequestError::Rejected { status: 500, why }),
            408 | 429 | 500.. => Err(RequestError::Transient { why, retry_after }),
            status => Err(RequestError::Rejected { status, why }),
        }
    }
}

/// Whether the server has rejected the request because the prompt is too long.
fn is_about_length(status: u16, why: &str) -> bool {
    // These are the words of llama.cpp, OpenAI, vLLM, Anthropic and Gemini.
    let phrases = [
        "context size",
        "context length",
        "context_length",
        "context window",
        "maximum model length",
        "prompt is too long",
        "maximum number of tokens",
    ];
    let why = why.to_lowercase();
    status == 413 || phrases.iter().any(|phrase| why.contains(phrase))
}

/// Whether the server may have rejected the request for its `response_format`.
fn may_be_about_format(request: &Value, status: u16) -> bool {
    matches!(status, 400 | 422) && !request["response_format"].is_null()
}

/// Gives `max_tokens` the name that OpenAI's reasoning models require, if the server asks for that. Returns whether
/// the request has changed.
fn rename_token_limit(request: &mut Value, why: &str) -> bool {
    if !why.contains("max_completion_tokens") {
        return false;
    }
    let Some(limit) = request
        .as_object_mut()
        .and_then(|fields| fields.remove("max_tokens"))
    else {
        return false;
    };
    request["max_completion_tokens"] = limit;
    true
}

/// Asks for any JSON in place of a schema, and for plain text in place of any JSON.
fn simplify_format(request: &mut Value) {
    let format = request
        .as_object_mut()
        .and_then(|fields| fields.remove("response_format"));
    if format.is_some_and(|format| format["type"] == "json_schema") {
        request["response_format"] = json!({"type": "json_object"});
    }
}

fn remedy(status: u16) -> &'static str {
    match status {
        401 | 403 => "check `key_env`, and that variable on the worker",
        400 | 422 => {
            "check the role's `options`, and if the prompt is too long, give it a smaller `context`"
        }
        _ => "check the role's `url` and `model`",
    }
}
