//! Works out the command of a W&B sweep's cells, from the file's `program` and `command` or from the command that
//! follows `--`.

use super::launch::{MACROS, macro_name};
use super::scalars::Scalar;
use crate::formats::plan::{Command, template};
use crate::readers::document::Node;
use crate::readers::fields::FromNode;
use crate::readers::{PlanError, Result};
use crate::util::text;

const DEFAULT: [&str; 4] = ["${env}", "${interpreter}", "${program}", "${args}"];

/// Works out the command of a sweep's cells. `given` is the command that followed `--`.
pub fn of_sweep(root: &Node, given: Option<Command>, notes: &mut Vec<String>) -> Result<Command> {
    let program = root
        .get("program")
        .filter(|node| !node.is_null())
        .map(String::from_node)
        .transpose()?;
    let command = root.get("command").filter(|node| !node.items().is_empty());
    let line = command.unwrap_or(root).line;
    let own_words = match command {
        Some(command) => command.items().iter().map(word).collect::<Result<_>>()?,
        None if program.is_some() => DEFAULT.map(String::from).to_vec(),
        None => Vec::new(),
    };
    let words = match given {
        None if own_words.is_empty() => return Err(no_program(line)),
        None => own_words,
        Some(Command::Exec(words)) => with_arguments(words, &own_words, notes),
        Some(script) => {
            if !own_words.is_empty() {
                notes.push(
                    "the script after `--` replaces the sweep's command, and gets no arguments"
                        .to_owned(),
                );
            }
            return Ok(script);
        }
    };
    let mut checked = Vec::new();
    for word in words {
        match macro_name(&word) {
            Some("program") => checked.push(program.clone().ok_or_else(|| no_program(line))?),
            Some(name) if !MACROS.contains(&name) => notes.push(unknown_macro(name, line)?),
            _ => checked.push(word),
        }
    }
    Ok(Command::Exec(checked))
}

/// A word as the agent passes it, which is Python's `str` of its value.
fn word(node: &Node) -> Result<String> {
    match Scalar::of(node) {
        Scalar::Null => Ok("None".to_owned()),
        Scalar::Bool(value) => Ok(if value { "True" } else { "False" }.to_owned()),
        Scalar::Number(number) => Ok(number),
        Scalar::NonFinite(name) => Ok(name.to_owned()),
        Scalar::Text => String::from_node(node),
    }
}

/// A program that the file starts with arguments needs them under any other command too. A file with
/// no command is for a function that reads `wandb.config`, and its script may reject arguments.
fn with_arguments(
    mut words: Vec<String>,
    own_words: &[String],
    notes: &mut Vec<String>,
) -> Vec<String> {
    if own_words.is_empty() {
        return words;
    }
    let is_arguments =
        |word: &&String| macro_name(word).is_some_and(|name| name.starts_with("args"));
    let names_parameters = words
        .iter()
        .any(|word| is_arguments(&word) || template::names(word).next().is_some());
    if !names_parameters {
        words.extend(own_words.iter().find(is_arguments).cloned());
    }
    notes.push(format!(
        "the command after `--` replaces the sweep's own, and each cell runs `{}`",
        words.join(" ")
    ));
    words
}

fn no_program(line: u32) -> PlanError {
    let remedy = "put the command after the file, as in `muster run sweep.yaml -- python train.py`, \
                  or add `program: train.py`";
    PlanError::new(line, "the sweep has no `program`", remedy)
}

/// The agent drops a macro that it does not know. A misspelt one is refused instead, because every
/// cell would otherwise run without its parameters.
fn unknown_macro(name: &str, line: u32) -> Result<String> {
    if let Some(near) = text::nearest(name, &[MACROS, &["program"]].concat()) {
        return Err(PlanError::new(
            line,
            format!("`${{{name}}}` is not a macro"),
            format!("did you mean `{near}`?"),
        ));
    }
    Ok(format!(
        "line {line}: `${{{name}}}` is not a macro and is left out, as under `wandb agent`; write \
         `${{envvar:NAME}}` for an environment variable"
    ))
}
