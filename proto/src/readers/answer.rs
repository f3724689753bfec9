//! Reads an agent's answer to a task. The reasons for refusing one are written for the agent to read.

use serde::Serialize;
use serde_json::{Map, Value, json};

use crate::formats::role::{
    Analysis, Answer, Constraint, ConstraintStatus, Decision, Direction, DirectorDecision,
    GateDecision, Idea, Pruning, SELF_REPORTED, Task, TaskDecision, Verdict,
};
use crate::util::text::{self, is_same_text};

/// The most items that are kept of one list in an answer.
const ITEMS: usize = 50;
/// The most bytes that are kept of one item.
const ITEM_BYTES: usize = 4_000;
/// The most bytes that are kept of a claimed metric's name, which leaves room for what is added.
const CLAIMED_NAME_BYTES: usize = crate::formats::limits::METRIC_NAME_BYTES - 32;
/// The most bytes that are kept of a text that goes into a campaign's tree.
const TREE_TEXT_BYTES: usize = 1_000;

/// The last JSON object in `text` that is not part of another. If that one is broken, neither a part
/// of it nor an earlier one stands in for it.
pub fn last_object(text: &[u8]) -> Option<Value> {
    let mut found = None;
    let mut from = 0;
    let mut is_one_broken = false;
    while let Some(start) = memchr::memchr(b'{', &text[from..]).map(|at| from + at) {
        let mut values = serde_json::Deserializer::from_slice(&text[start..]).into_iter::<Value>();
        from = match values.next() {
            Some(Ok(value)) => {
                let is_part = is_one_broken && text[..start].trim_ascii_end().ends_with(b"\":");
                found = if is_part { found } else { Some(value) };
                start + values.byte_offset()
            }
            _ => {
                is_one_broken = true;
                found = found.filter(|_| !text[start + 1..].trim_ascii_start().starts_with(b"\""));
                start + 1
            }
        };
    }
    found
}

/// The metrics that the answer to a task of marionette claims, with names that mark them as claims.
pub fn self_reported_metrics(answer: &Value) -> Vec<(String, f64)> {
    let given = answer["metric_name"]
        .as_str()
        .map(str::trim)
        .filter(|name| !name.is_empty());
    let name =
        text::clip(given.unwrap_or("value"), CLAIMED_NAME_BYTES).replace(char::is_control, " ");
    let mut metrics = Vec::new();
    for (key, suffix) in [
        ("metric_value", ""),
        ("baseline_value", ".baseline"),
        ("delta", ".delta"),
    ] {
        let as_text = || answer[key].as_str()?.trim().parse().ok();
        if let Some(value) = answer[key].as_f64().or_else(as_text) {
            metrics.push((format!("{SELF_REPORTED}{name}{suffix}"), value));
        }
    }
    metrics
}

struct Fields<'a>(&'a Map<String, Value>);

impl Fields<'_> {
    fn get(&self, key: &str) -> Option<&Value> {
        self.0.get(key).filter(|value| !value.is_null())
    }

    fn choice<T: Copy + std::fmt::Display>(&self, key: &str, choices: &[T]) -> Result<T, String> {
        let given = self.get(key).and_then(Value::as_str).unwrap_or_default();
        let names = || text::some_of(choices.iter().map(T::to_string), 10);
        let found = choices
            .iter()
            .copied()
            .find(|choice| is_same_text(given, &choice.to_string()));
        found.ok_or_else(|| format!("`{key}` must be one of: {}", names()))
    }

    /// One text stands for a list of it, and `none` for an empty list.
    fn list(&self, key: &str) -> Vec<String> {
        let items = self.get(key).map_or(&[][..], |value| {
            value
                .as_array()
                .map_or(std::slice::from_ref(value), |it| it)
        });
        let texts = items.iter().filter(|item| !item.is_null()).map(|item| {
            item.as_str()
                .map_or_else(|| item.to_string(), str::to_owned)
        });
        let said = texts.filter(|text| !text.trim().is_empty() && !is_same_text(text, "none"));
        said.take(ITEMS)
            .map(|text| text::clip(&text.trim().replace('\0', ""), ITEM_BYTES))
            .collect()
    }

    fn text(&self, key: &str) -> String {
        self.list(key).join("; ")
    }

    fn rating(&self, key: &str) -> Result<Option<f64>, String> {
        let read = |value: &Value| {
            value
                .as_f64()
                .or_else(|| value.as_str()?.trim().parse().ok())
        };
        let checked = |value| {
            read(value)
                .filter(|it| (1.0..=10.0).contains(it))
                .ok_or(format!("`{key}` must be a number from 1 to 10"))
        };
        self.get(key).map(checked).transpose()
    }

    fn review(&self, required: &[String]) -> Result<Answer, String> {
        self.0
            .get("blockers")
            .ok_or("`blockers` must be there, as an empty list if there is none")?;
        let constraint = |item: &Value| {
            let item = Fields(
                item.as_object()
                    .ok_or("each of `constraints` must be an object with `text` and `status`")?,
            );
            Ok::<_, String>(Constraint {
                text: item.text("text"),
                status: item.choice("status", ConstraintStatus::ALL)?,
            })
        };
        let listed = self
            .get("constraints")
            .map(|it| it.as_array().ok_or("`constraints` must be a list"))
            .transpose()?;
        let constraints: Vec<Constraint> = listed
            .into_iter()
            .flatten()
            .map(constraint)
            .collect::<Result<_, _>>()?;
        match required
            .iter()
            .find(|text| !constraints.iter().any(|it| is_same_text(&it.text, text)))
        {
            Some(missing) => Err(format!(
                "`constraints` must have an entry whose `text` is exactly: {missing}"
            )),
            None => Ok(Answer::Review {
                blockers: self.list("blockers"),
                warnings: self.list("warnings"),
                constraints,
            }),
        }
    }

    fn tree_text(&self, key: &str) -> String {
        text::clip(&self.text(key), TREE_TEXT_BYTES)
    }

    /// Reads a flag, which is false if it is absent.
    fn flag(&self, key: &str) -> Result<bool, String> {
        match self.text(key).to_lowercase().as_str() {
            "true" | "yes" => Ok(true),
            "false" | "no" | "" => Ok(false),
            _ => Err(format!("`{key}` must be true or false")),
        }
    }

    /// Reads a list of objects, each of which must have the field `main`. A text stands for an
    /// object with only that field.
    fn objects(&self, key: &str, main: &str) -> Result<Vec<Map<String, Value>>, String> {
        let items = match self.get(key) {
            None => &[][..],
            Some(Value::Array(items)) => items,
            Some(_) => return Err(format!("`{key}` must be a list")),
        };
        let mut objects = Vec::new();
        for item in items.iter().take(ITEMS) {
            let object = match item {
                Value::Object(object) => object.clone(),
                text => Map::from_iter([(main.to_owned(), text.clone())]),
            };
            if Fields(&object).text(main).is_empty() {
                return Err(format!("each of `{key}` must have a `{main}`"));
            }
            objects.push(object);
        }
        Ok(objects)
    }

    fn direction(&self) -> Result<Direction, String> {
        if !["ideas", "prune", "stop"]
            .iter()
            .any(|key| self.0.contains_key(*key))
        {
            return Err("it must have `ideas`, as an empty list if there is none".to_owned());
        }
        let idea = |object| Idea {
            hypothesis: Fields(object).tree_text("hypothesis"),
            parent: Some(Fields(object).tree_text("parent")).filter(|key| !key.is_empty()),
        };
        let pruning = |object| Pruning {
            key: Fields(object).tree_text("key"),
            reason: Fields(object).tree_text("reason"),
        };
        let ideas = self.objects("ideas", "hypothesis")?;
        let prune = self.objects("prune", "key")?;
        Ok(Direction {
            ideas: ideas.iter().map(idea).collect(),
            prune: prune.iter().map(pruning).collect(),
            lesson: self.tree_text("lesson"),
            stop: self.flag("stop")?,
        })
    }

    fn graph_direction(&self) -> Result<Answer, String> {
        let decision = self.choice("decision", DirectorDecision::ALL)?;
        let has_tasks = !(self.list("next_tasks").is_empty() && self.list("next_task").is_empty());
        if decision == DirectorDecision::Continue && !has_tasks {
            return Err("`continue` needs at least one task in `next_tasks`".to_owned());
        }
        Ok(Answer::GraphDirection {
            decision,
            summary: self.text("summary"),
        })
    }

    fn analysis(&self) -> Result<Analysis, String> {
        let known = ["decision", "key_findings", "next_focus", "stop_reason"];
        known
            .iter()
            .find(|key| self.0.contains_key(**key))
            .ok_or("it must have `decision` and `key_findings`")?;
        Ok(Analysis {
            decision: self.get("decision").map_or(Ok(Decision::Continue), |_| {
                self.choice("decision", Decision::ALL)
            })?,
            key_findings: self.list("key_findings"),
            next_focus: self.list("next_focus"),
            stop_reason: self.text("stop_reason"),
            phase_2_skipped_reason: self.text("phase_2_skipped_reason"),
            self_rating: self.rating("self_rating")?,
        })
    }
}

fn gate_decisions(task: Task) -> Vec<GateDecision> {
    GateDecision::ALL
        .iter()
        .copied()
        .filter(|it| *it != GateDecision::Rerun || task == Task::RunGate)
        .collect()
}

impl Answer {
    /// Reads the JSON that a role gave for `task`, or tells the role what is wrong with it.
    /// `constraints` are those of the idea's front matter.
    pub fn read(
        task: Task,
        given: Option<&Value>,
        constraints: &[String],
    ) -> Result<Answer, String> {
        if task.edits().is_some() {
            return Ok(Answer::Files);
        }
        if task == Task::Propose {
            let said = given
                .and_then(Value::as_object)
                .cloned()
                .unwrap_or_default();
            let [hypothesis, parent, lesson] = ["hypothesis", "parent", "lesson"]
                .map(|key| text::clip(&Fields(&said).text(key), TREE_TEXT_BYTES));
            return Ok(Answer::Proposal {
                hypothesis,
                parent: Some(parent).filter(|it| !it.is_empty()),
                lesson,
            });
        }
        let fields = Fields(
            given
                .and_then(Value::as_object)
                .ok_or("there is no JSON object in it")?,
        );
        Ok(match task {
            Task::CodeReview => fields.review(constraints)?,
            Task::Analyse => Answer::Analysis(fields.analysis()?),
            Task::Direct => Answer::Direction(fields.direction()?),
            Task::DirectGraph => fields.graph_direction()?,
            Task::Critique => Answer::Critique {
                verdict: fields.choice("verdict", Verdict::ALL)?,
                required_next_focus: fields.list("required_next_focus"),
            },
            Task::BlindReview => Answer::Blind {
                rating: fields
                    .rating("rating")?
                    .ok_or("it must have a `rating` from 1 to 10")?,
                weaknesses: fields.list("weaknesses"),
            },
            Task::Free => Answer::Free {
                decision: fields.choice("decision", TaskDecision::ALL)?,
                summary: fields.text("summary"),
            },
            _ => Answer::Gate {
                decision: fields.choice("decision", &gate_decisions(task))?,
                reasons: fields.list("reasons"),
                required_changes: fields.list("required_changes"),
            },
        })
    }

    /// The JSON Schema of a task's answer, in the subset that servers' strict modes take. Reasons come
    /// before verdicts, so that a model has written them when it decides.
    pub fn schema(task: Task) -> Option<Value> {
        fn choice<T: Serialize>(all: &[T]) -> Value {
            json!({"type": "string", "enum": all})
        }
        let object = |properties: Value| {
            let required: Vec<&String> = properties
                .as_object()
                .into_iter()
                .flat_map(Map::keys)
                .collect();
            json!({"type": "object", "properties": properties, "required": required, "additionalProperties": false})
        };
        let text = json!({"type": "string"});
        let list = json!({"type": "array", "items": text});
        let rating = json!({"type": "integer", "enum": (1..=10).collect::<Vec<_>>()});
        Some(object(match task {
            _ if task.edits().is_some() => return None,
            Task::CodeReview => {
                let constraint =
                    object(json!({"text": text, "status": choice(ConstraintStatus::ALL)}));
                json!({"constraints": {"type": "array", "items": constraint}, "warnings": list, "blockers": list})
            }
            Task::Analyse => json!({
                "key_findings": list, "next_focus": list, "decision": choice(Decision::ALL), "stop_reason": text,
                "phase_2_skipped_reason": text, "self_rating": rating,
            }),
            Task::Propose => json!({"hypothesis": text, "parent": text, "lesson": text}),
            Task::Direct => {
                let idea = object(json!({"hypothesis": text, "parent": text}));
                let pruning = object(json!({"key": text, "reason": text}));
                json!({
                    "lesson": text, "ideas": {"type": "array", "items": idea},
                    "prune": {"type": "array", "items": pruning}, "stop": {"type": "boolean"},
                })
            }
            Task::Critique => json!({"required_next_focus": list, "verdict": choice(Verdict::ALL)}),
            Task::BlindReview => json!({"weaknesses": list, "rating": rating}),
            Task::DirectGraph => {
                let task = object(json!({
                    "task_id": text, "objective": text, "instructions": text, "acceptance_gate": text,
                    "validation_command": text, "depends_on": list,
                }));
                json!({"summary": text, "decision": choice(DirectorDecision::ALL), "next_tasks": {"type": "array", "items": task}})
            }
            Task::Free => {
                let number = json!({"type": ["number", "null"]});
                json!({
                    "summary": text, "metric_name": {"type": ["string", "null"]}, "metric_value": number,
                    "baseline_value": number, "delta": number,
                    "decision": choice(TaskDecision::ALL), "next_tasks": {"type": "array", "items": {"type": "object"}},
                })
            }
            _ => {
                json!({"reasons": list, "required_changes": list, "decision": choice(&gate_decisions(task))})
            }
        }))
    }
}
