//! Completes an assignment's prompt with what only the worker knows: the paths of this turn, and the form of the answer.
//!
//! Paths are given literally. Claude Code asks for permission for any command that holds a variable, and an agent's
//! tools for reading and writing files expand none.

use std::path::Path;

use muster_proto::role::{ANSWER_FILE, Agent, Answer};

use crate::AgentRun;

/// The variables that name a path of any unit. A prompt may also quote them from the command of an experiment, where
/// they must stay variables. So they are explained, and not replaced.
const UNIT_PATHS: [&str; 5] = [
    "MUSTER_OUT",
    "MUSTER_IN",
    "MUSTER_INPUTS",
    "MUSTER_DATA",
    "MUSTER_CHECKPOINT",
];

/// What an agent is told in one request.
pub struct Prompt {
    /// The task and its circumstances. It may be shortened for a model with a small context.
    pub task: String,
    /// How to answer, and what was wrong with the last answer.
    pub form: String,
}

impl Prompt {
    /// Returns all of its text.
    pub fn whole(&self) -> String {
        format!("{}{}", self.task, self.form)
    }
}

impl AgentRun {
    /// Returns the prompt. `refusal` says why the last answer was refused, if there was one.
    pub(crate) fn prompt(&self, refusal: Option<&str>) -> Prompt {
        let task = match self.assignment.agent {
            Agent::Command { .. } => self.task_with_paths(),
            Agent::Endpoint(_) => self.assignment.prompt.clone(),
        };
        let mut form = self.form();
        if let Some(why) = refusal {
            form += &format!(
                "\n## Your last answer was refused\n\nThe reason: {why}. Mend that, and answer again.\n"
            );
        }
        Prompt { task, form }
    }

    fn task_with_paths(&self) -> String {
        let task = self.assignment.task;
        let answer = format!("/{ANSWER_FILE}");
        let mut text = replace_variable(&self.assignment.prompt, "MUSTER_OUT", &answer, &self.out);
        if task.has_memory() {
            text = replace_variable(&text, "MUSTER_MEMORY", "", &self.memory);
            text += &format!(
                "\n## Memory\n\nThe folder `{}` is yours from turn to turn. Read it first, and note there what you will want to know.\n",
                self.memory.display()
            );
        }
        if task.is_of_campaign() {
            text = replace_variable(&text, "MUSTER_CONTEXT", "", &self.context);
            if has_entries(&self.context) {
                text += &format!(
                    "\n## Earlier candidates\n\nThe folder `{}` has the diffs, the metrics and the ends of the logs of earlier candidates. Read it before you decide.\n",
                    self.context.display()
                );
            }
        }
        if task.is_of_graph()
            && let Some(inputs) = std::env::var_os("MUSTER_IN")
            && has_entries(Path::new(&inputs))
        {
            text += &format!(
                "\n## Earlier tasks\n\nThe answers of the tasks before yours are in `{}/*/{ANSWER_FILE}`. Beside each is `changes.patch`, with its changes.\n",
                inputs.display()
            );
        }
        let paths = explain_paths(&text, |name| std::env::var(name).ok());
        text + &paths
    }

    fn form(&self) -> String {
        if self.answers_with_edits() {
            return include_str!("endpoint/edits.md").to_owned();
        }
        let place = match self.assignment.agent {
            Agent::Command { .. } => format!("Write it to `{}`, or print it last", self.out.join(ANSWER_FILE).display()),
            Agent::Endpoint(_) if self.assignment.task.has_memory() => {
                "Its `notes` replace your notes, which you get again in your next turn. Leave them empty to keep the old ones. Reply with it and nothing else".to_owned()
            }
            Agent::Endpoint(_) => "Reply with it and nothing else".to_owned(),
        };
        match self.schema() {
            Some(schema) => format!(
                "\n## Your answer\n\nIt is one JSON object. {place}. Its schema:\n\n{schema}\n"
            ),
            None => String::new(),
        }
    }

    /// Returns the JSON Schema of the answer. An endpoint has no folder to write to, so its answer brings its notes.
    pub(crate) fn schema(&self) -> Option<serde_json::Value> {
        let task = self.assignment.task;
        let mut schema = Answer::schema(task)?;
        if task.has_memory() && matches!(self.assignment.agent, Agent::Endpoint(_)) {
            schema["properties"]["notes"] = serde_json::json!({"type": "string"});
            schema["required"].as_array_mut()?.push("notes".into());
        }
        Some(schema)
    }
}

fn has_entries(folder: &Path) -> bool {
    folder
        .read_dir()
        .is_ok_and(|mut entries| entries.next().is_some())
}

/// Puts `path` in the place of `$NAME` and `${NAME}`, wherever `suffix` follows.
fn replace_variable(text: &str, name: &str, suffix: &str, path: &Path) -> String {
    let literal = format!("{}{suffix}", path.display());
    let text = text.replace(&format!("${{{name}}}{suffix}"), &literal);
    let plain = format!("${name}{suffix}");
    let mut replaced = String::new();
    let mut done = 0;
    for at in occurrences(&text, &plain) {
        replaced += &text[done..at];
        replaced += &literal;
        done = at + plain.len();
    }
    replaced + &text[done..]
}

/// Returns where `word` stands in `text`, other than as the start of a longer name.
fn occurrences<'a>(text: &'a str, word: &'a str) -> impl Iterator<Item = usize> {
    let is_in_name = |letter: char| letter.is_ascii_alphanumeric() || letter == '_';
    text.match_indices(word)
        .map(|(at, _)| at)
        .filter(move |at| !text[at + word.len()..].starts_with(is_in_name))
}

/// Returns a section with the value of each of [`UNIT_PATHS`] that `text` names. It is empty if `text` names none.
fn explain_paths(text: &str, value_of: impl Fn(&str) -> Option<String>) -> String {
    let mut list = String::new();
    for name in UNIT_PATHS {
        if occurrences(text, name).next().is_some()
            && let Some(path) = value_of(name)
        {
            list += &format!("- `{name}` is `{path}`\n");
        }
    }
    if list.is_empty() {
        return list;
    }
    format!(
        "\n## Paths\n\nIn your own commands and tools, write these paths in place of the variables. They hold for this turn only, so code that runs later must read the variables.\n\n{list}"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_variable_is_replaced_in_both_spellings_but_not_in_a_longer_name() {
        let text = "$MUSTER_MEMORY/a ${MUSTER_MEMORY}b $MUSTER_MEMORY_MB $MUSTER_MEMORY";
        assert_eq!(
            replace_variable(text, "MUSTER_MEMORY", "", Path::new("/m")),
            "/m/a /mb $MUSTER_MEMORY_MB /m"
        );
    }

    #[test]
    fn only_the_variables_that_a_prompt_names_are_explained() {
        let value_of = |name: &str| Some(format!("/{}", name.to_lowercase()));
        let section = explain_paths(
            "run `train --to $MUSTER_OUT --list ${MUSTER_INPUTS}`",
            value_of,
        );
        assert!(section.ends_with(
            "\n\n- `MUSTER_OUT` is `/muster_out`\n- `MUSTER_INPUTS` is `/muster_inputs`\n"
        ));
        assert_eq!(explain_paths("no variable", value_of), "");
    }
}
