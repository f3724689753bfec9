//! Reads a W&B sweep file, unchanged, as a plan with one matrix.
//!
//! W&B warns of what its schema lacks, and creates the sweep all the same. So here too an unknown key
//! gets a note, and a file is refused only if its cells cannot be worked out.

mod cells;
mod command;
mod hyperband;
mod launch;
mod parameters;
pub mod released;
mod scalars;

use super::document::{self, Node, Value};
use super::fields::{At, FromNode};
use super::plan_file::PlanFile;
use super::search::SearchFields;
use super::{Options, Result};
use crate::formats::plan::{Cells, Command, Goal, Objective, Spec};
use crate::formats::search::Search;
use crate::util::text;

/// The id of a sweep's matrix.
pub(super) const UNIT_ID: &str = "sweep";

/// The keys of a sweep file that are used, and then those that mean something only to W&B's server.
const KEYS: &[&str] = &[
    "program",
    "command",
    "method",
    "parameters",
    "metric",
    "early_terminate",
    "run_cap",
    "name",
    "description",
    "entity",
    "project",
    "controller",
    "apiVersion",
    "kind",
];

const METRIC_KEYS: &[&str] = &[
    "name",
    "goal",
    "target",
    "impute",
    "impute_while_running",
    "imputewhilerunning",
];

/// A job's name has at most 200 bytes, and a character at most 4.
const NAME_CHARACTERS: usize = 50;

/// Whether a document is a W&B sweep file: it has `parameters` or `method`, and no `units`.
pub fn is_sweep(root: &Node) -> bool {
    root.get("units").is_none()
        && (root.get("parameters").is_some() || root.get("method").is_some())
}

/// Reads a plan or a sweep file, with notes for its author. As under W&B, a sweep file may repeat a key.
pub fn parse(bytes: &[u8], is_json: bool) -> Result<(Node, Vec<String>)> {
    let error = match document::parse(bytes, is_json) {
        Ok(root) => return Ok((root, Vec::new())),
        Err(error) => error,
    };
    match document::parse_with_repeats(bytes) {
        Ok((root, replaced)) if is_sweep(&root) => {
            let note = |it: &document::Field| {
                format!(
                    "line {}: `{}` is given again later, and only the last counts",
                    it.line, it.key
                )
            };
            Ok((root, replaced.iter().map(note).collect()))
        }
        _ => Err(error),
    }
}

pub(super) struct Sweep {
    pub file: PlanFile,
    pub spec: Spec,
    pub cells: Cells,
    pub objective: Option<Objective>,
    pub search: Option<Search>,
    /// How many leaders the search confirms.
    pub top: u32,
    pub warnings: Vec<String>,
}

/// `flags` holds what the command line says of the search.
pub(super) fn import(root: &Node, flags: SearchFields, options: &Options) -> Result<Sweep> {
    let mut notes = Vec::new();
    let sweep = known_fields(root, KEYS, &mut notes)?;
    let parameters = cells::read(&sweep, &mut notes)?;
    let objective = match sweep.get("metric").filter(|node| !node.is_null()) {
        Some(metric) => objective(metric, &mut notes)?,
        None => None,
    };
    let launch = parameters.launch.clone();
    let cells::SweepCells { cells, search, top } =
        parameters.cells(&sweep, objective.as_ref(), flags, options, &mut notes)?;
    let given_command = options.unit.iter().find(|(key, _)| *key == "run");
    let given_command = given_command
        .map(|(_, node)| Command::from_node(node))
        .transpose()?;
    let mut spec = Spec::new(command::of_sweep(&sweep, given_command, &mut notes)?);
    if let Some(rule) = sweep.get("early_terminate").filter(|node| !node.is_null()) {
        spec.stop_early = hyperband::stop_early(rule, objective.as_ref(), &mut notes)?;
    }
    spec.wandb = Some(Box::new(launch));
    let name = field::<String>(&sweep, "name")?.and_then(job_name);
    Ok(Sweep {
        file: PlanFile {
            name,
            ..PlanFile::default()
        },
        spec,
        cells,
        objective,
        search,
        top,
        warnings: notes,
    })
}

fn objective(metric: &Node, notes: &mut Vec<String>) -> Result<Option<Objective>> {
    let Some(name) = metric.get("name").filter(|name| !name.is_null()) else {
        notes.push(format!(
            "line {}: `metric` has no `name` and is passed over; \
             write `metric: {{name: loss, goal: minimize}}`",
            metric.line
        ));
        return Ok(None);
    };
    let metric = known_fields(metric, METRIC_KEYS, notes)?;
    let goal = match field::<Goal>(&metric, "goal") {
        Ok(goal) => goal.map_or(Goal::Minimize, |goal| goal.value),
        Err(error) => {
            notes.push(format!(
                "line {}: `goal` is neither `minimize` nor `maximize`, so lower values count as better, as \
                 under W&B; write `goal: maximize` if higher ones are",
                error.line
            ));
            Goal::Minimize
        }
    };
    Ok(Some(Objective {
        metric: String::from_node(name)?,
        goal,
    }))
}

/// W&B allows any text as a sweep's name, and a job's name is one short line.
fn job_name(name: At<String>) -> Option<At<String>> {
    let mut value = name
        .value
        .split(char::is_control)
        .find(|line| !line.trim().is_empty())?
        .to_owned();
    if value.len() > 4 * NAME_CHARACTERS {
        value = value.chars().take(NAME_CHARACTERS).collect();
    }
    Some(At { value, ..name })
}

fn field<T: FromNode>(mapping: &Node, key: &str) -> Result<Option<At<T>>> {
    mapping
        .fields()?
        .iter()
        .find(|field| field.key == key)
        .map_or(Ok(None), At::read)
}

/// `mapping` with only its `known` keys. Each other key gets a note, unless it is for an editor or an anchor.
fn known_fields(mapping: &Node, known: &[&str], notes: &mut Vec<String>) -> Result<Node> {
    let mut kept = Vec::new();
    for field in mapping.fields()? {
        if known.contains(&field.key.as_str()) {
            kept.push(field.clone());
            continue;
        }
        let Err(unknown) = crate::readers::fields::unknown_field(field, known) else {
            continue;
        };
        // A key that begins with a no-break space was meant to be indented, and passing over it would lose it.
        if field.key.starts_with(char::is_whitespace) {
            return Err(unknown);
        }
        let mut note = format!(
            "line {}: `{}` is not used here, and is passed over",
            field.line, field.key
        );
        if let Some(near) = text::nearest(&field.key, known) {
            note = format!("{note}; did you mean `{near}`?");
        }
        notes.push(note);
    }
    Ok(Node {
        line: mapping.line,
        value: Value::Map(kept),
    })
}
