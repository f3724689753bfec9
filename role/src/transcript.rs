//! Reads what an agent's command prints: its answer, what it has spent, and why it failed.
//!
//! Besides plain text it knows two formats. Claude Code ends with one `result` object, with
//! `--output-format json` or `stream-json`. Codex prints one event on each line, with `exec --json`.

use muster_proto::limits::ANSWER_BYTES;
use muster_proto::role::{COST_METRIC, TOKENS_METRIC, last_object};
use serde_json::Value;

use crate::meter::Usage;

/// A longer line is not read for events. It is the output of one of the agent's tools.
const LINE_BYTES: usize = 4 * ANSWER_BYTES;

/// The standard output of one run of a command.
#[derive(Default)]
pub struct Transcript {
    /// The end of the output.
    tail: Vec<u8>,
    /// The line that is not yet complete, up to [`LINE_BYTES`].
    line: Vec<u8>,
    /// Whether a line has held Claude Code's result.
    has_result: bool,
    /// Codex's newest message.
    message: Option<String>,
    /// What the agent gave as the cause of its failure.
    pub error: Option<String>,
}

impl Transcript {
    /// Takes the next part of the output, and returns the requests that it reports.
    pub fn read(&mut self, part: &[u8]) -> Vec<Usage> {
        self.tail.extend(part);
        if self.tail.len() > 4 * ANSWER_BYTES {
            self.tail.drain(..self.tail.len() - 2 * ANSWER_BYTES);
        }
        let mut requests = Vec::new();
        for piece in part.split_inclusive(|byte| *byte == b'\n') {
            if self.line.len() < LINE_BYTES {
                self.line.extend(piece);
            }
            if piece.ends_with(b"\n") {
                requests.extend(self.end_line());
            }
        }
        requests
    }

    /// Ends the output, and returns the requests that only its end reports.
    pub fn finish(&mut self) -> Vec<Usage> {
        let mut requests = Vec::from_iter(self.end_line());
        // The result is not a line of its own where it is indented, or is the last item of a list.
        if !self.has_result
            && let Some(object) = last_object(&self.tail).filter(is_claude_result)
        {
            requests.extend(self.read_event(&object));
        }
        requests
    }

    /// Returns the last JSON object that was printed, or that the agent's final text holds.
    pub fn answer(&self) -> Option<Value> {
        let object = last_object(&self.tail)?;
        if is_claude_result(&object) {
            return match object.get("structured_output").filter(|it| !it.is_null()) {
                Some(answer) => Some(answer.clone()),
                None => last_object(object["result"].as_str()?.as_bytes()),
            };
        }
        if is_codex_event(&object) {
            return last_object(self.message.as_ref()?.as_bytes());
        }
        Some(object)
    }

    fn end_line(&mut self) -> Option<Usage> {
        let line = std::mem::take(&mut self.line);
        let line = line.trim_ascii();
        match line.strip_prefix(b"METRIC ") {
            Some(pairs) => metric_usage(&String::from_utf8_lossy(pairs)),
            None => self.read_event(&serde_json::from_slice(line).ok()?),
        }
    }

    fn read_event(&mut self, event: &Value) -> Option<Usage> {
        let text = |value: &Value| value.as_str().map(str::to_owned);
        match event["type"].as_str()? {
            "result" => {
                self.has_result = true;
                let cause = text(&event["result"]).or(text(&event["subtype"]));
                self.error = cause.filter(|_| event["is_error"] == true);
                return Some(claude_usage(event));
            }
            "turn.completed" => {
                // Codex counts cached tokens in `input_tokens`, and reasoning in `output_tokens`.
                return Some(Usage {
                    input: event["usage"]["input_tokens"].as_u64(),
                    output: event["usage"]["output_tokens"].as_u64(),
                    ..Usage::default()
                });
            }
            "item.completed" if event["item"]["type"] == "agent_message" => {
                self.message = text(&event["item"]["text"]);
            }
            "turn.failed" => self.error = text(&event["error"]["message"]),
            _ => {}
        }
        None
    }
}

fn is_claude_result(object: &Value) -> bool {
    object["type"] == "result"
}

fn is_codex_event(object: &Value) -> bool {
    let kind = object["type"].as_str().unwrap_or_default();
    ["thread.", "turn.", "item."]
        .iter()
        .any(|prefix| kind.starts_with(prefix))
}

/// Sums the counts under `keys` in each of `objects`. There is no sum if none has such a count.
fn sum_of(objects: &[&Value], keys: &[&str]) -> Option<u64> {
    objects
        .iter()
        .flat_map(|object| keys.iter().filter_map(|key| object[*key].as_u64()))
        .reduce(u64::saturating_add)
}

/// Reads Claude Code's result. `modelUsage` counts before `usage`, which leaves out subagents.
fn claude_usage(result: &Value) -> Usage {
    let by_model = result["modelUsage"].as_object();
    let models: Vec<&Value> = by_model.into_iter().flat_map(|it| it.values()).collect();
    let main = [&result["usage"]];
    let model_input = [
        "inputTokens",
        "cacheCreationInputTokens",
        "cacheReadInputTokens",
    ];
    let main_input = [
        "input_tokens",
        "cache_creation_input_tokens",
        "cache_read_input_tokens",
    ];
    Usage {
        input: sum_of(&models, &model_input).or(sum_of(&main, &main_input)),
        output: sum_of(&models, &["outputTokens"]).or(sum_of(&main, &["output_tokens"])),
        total: None,
        cost: result["total_cost_usd"].as_f64(),
    }
}

/// Reads `tokens=…` and `cost=…` among the pairs of a `METRIC` line.
fn metric_usage(pairs: &str) -> Option<Usage> {
    let value = |name: &str| {
        let mut words = pairs.split_whitespace();
        let text = words.find_map(|word| word.strip_prefix(name)?.strip_prefix('='))?;
        let number: f64 = text.trim_end_matches(',').parse().ok()?;
        (number.is_finite() && number >= 0.0).then_some(number)
    };
    let usage = Usage {
        total: value(TOKENS_METRIC).map(|tokens| tokens as u64),
        cost: value(COST_METRIC),
        ..Usage::default()
    };
    (usage != Usage::default()).then_some(usage)
}

#[cfg(test)]
mod tests {
    use muster_proto::role::Spending;
    use serde_json::json;

    use super::*;

    /// Reads `output` in parts that end in the middle of lines.
    fn read(output: &str) -> (Transcript, Spending) {
        let mut transcript = Transcript::default();
        let mut requests = Vec::new();
        for part in output.as_bytes().chunks(7) {
            requests.extend(transcript.read(part));
        }
        requests.extend(transcript.finish());
        let mut sum = Spending::default();
        for request in requests {
            sum.add(request.spending(None));
        }
        (transcript, sum)
    }

    #[test]
    fn metric_lines_add_up() {
        let (transcript, sum) = read(
            "METRIC tokens=10 cost=0.25\r\n{\"a\": 1}\nMETRIC loss=3\nsaid METRIC cost=9\nMETRIC tokens=5",
        );
        assert_eq!(
            sum,
            Spending {
                tokens: Some(15),
                cost: Some(0.25)
            }
        );
        assert_eq!(transcript.answer(), Some(json!({"a": 1})));
    }

    #[test]
    fn claude_codes_result_is_counted_once_on_a_line_indented_or_in_a_list() {
        let result = json!({
            "type": "result", "is_error": false, "result": "Done.\n```json\n{\"rating\": 7}\n```", "total_cost_usd": 0.5,
            "usage": {"input_tokens": 1, "cache_read_input_tokens": 20, "cache_creation_input_tokens": 300, "output_tokens": 4000},
        });
        let list = json!([{"type": "system"}, result]);
        for output in [
            format!("{result}\n"),
            format!("{result:#}"),
            list.to_string(),
        ] {
            let (transcript, sum) = read(&output);
            assert_eq!(
                sum,
                Spending {
                    tokens: Some(4321),
                    cost: Some(0.5)
                }
            );
            assert_eq!(transcript.answer(), Some(json!({"rating": 7})));
            assert_eq!(transcript.error, None);
        }
    }

    #[test]
    fn claude_codes_subagents_and_its_failures_are_counted() {
        let result = json!({
            "type": "result", "subtype": "error_max_turns", "is_error": true, "usage": {"input_tokens": 1},
            "modelUsage": {"a": {"inputTokens": 1, "outputTokens": 2}, "b": {"cacheReadInputTokens": 30, "outputTokens": 400}},
        });
        let (transcript, sum) = read(&result.to_string());
        assert_eq!(sum.tokens, Some(433));
        assert_eq!(transcript.error.as_deref(), Some("error_max_turns"));
    }

    #[test]
    fn codexs_last_message_holds_its_answer() {
        let item = |item: Value| json!({"type": "item.completed", "item": item});
        let events = [
            json!({"type": "thread.started", "thread_id": "t"}),
            item(json!({"type": "agent_message", "text": "{\"rating\": 1}"})),
            item(json!({"type": "command_execution", "aggregated_output": "METRIC cost=7\n"})),
            item(json!({"type": "agent_message", "text": "So: {\"rating\": 8}"})),
            json!({"type": "turn.completed", "usage": {"input_tokens": 100, "cached_input_tokens": 90, "output_tokens": 5}}),
        ];
        let (transcript, sum) = read(&events.map(|event| format!("{event}\n")).concat());
        assert_eq!(
            sum,
            Spending {
                tokens: Some(105),
                cost: None
            }
        );
        assert_eq!(transcript.answer(), Some(json!({"rating": 8})));
    }

    #[test]
    fn a_failed_turn_of_codex_has_a_cause_and_no_answer() {
        let (transcript, _) = read(r#"{"type": "turn.failed", "error": {"message": "no quota"}}"#);
        assert_eq!(transcript.error.as_deref(), Some("no quota"));
        assert_eq!(transcript.answer(), None);
    }
}
