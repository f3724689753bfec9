//! Converts the task files of marionette, another tool, into units that the role `agent` runs. docs/task-graphs.md
//! describes them.

use std::sync::Arc;

use super::document::{Node, Value};
use super::fields::FromNode;
use super::{PlanError, Result};
use crate::formats::limits;
use crate::formats::plan::{Block, Outline, Plan, Spec};
use crate::formats::role::{Assignment, Director, DirectorDecision, Roles, Task};
use crate::util::text::{self, is_same_text};

const PROMPT: &str = include_str!("marionette.md");
const DIRECTOR_PROMPT: &str = include_str!("director.md");
/// Where a task's own text begins in its prompt, so that its follow-ups can keep what is before.
const HEADING: &str = "\n# Your task: ";
const TOLD: [(&str, &str); 6] = [
    ("objective", "Objective"),
    ("hypothesis", "Hypothesis"),
    ("instructions", "Instructions"),
    ("files_to_read", "Files to read first"),
    ("acceptance_gate", "It is done when"),
    (
        "validation_command",
        "This command runs afterwards, and must pass",
    ),
];
const READ: [&str; 8] = [
    "graph_id",
    "task_id",
    "depends_on",
    "conflict_keys",
    "task_group_id",
    "timeout_minutes",
    "priority",
    "analyst_reasoning_effort",
];

/// marionette's ids may hold any character.
fn unit_id(given: &str) -> String {
    given
        .chars()
        .map(|it| {
            if it.is_ascii_alphanumeric() || it == '_' {
                it
            } else {
                '-'
            }
        })
        .collect()
}

fn field<T: FromNode>(task: &Node, key: &str) -> Result<Option<T>> {
    let named = |error: PlanError| PlanError {
        message: format!("in `{key}`: {}", error.message),
        ..error
    };
    task.get(key)
        .filter(|node| !node.is_null())
        .map(T::from_node)
        .transpose()
        .map_err(named)
}

fn describe(task: &Node, id: &str) -> String {
    let section = |(key, title): (&str, &str)| {
        let node = task.get(key).filter(|node| !node.items().is_empty())?;
        let mark = if matches!(node.value, Value::List(_)) {
            "- "
        } else {
            ""
        };
        Some(format!(
            "\n## {title}\n\n{}",
            node.items()
                .iter()
                .map(|it| format!("{mark}{}\n", it.to_param()))
                .collect::<String>()
        ))
    };
    let effort = task
        .get("analyst_reasoning_effort")
        .and_then(Node::as_text)
        .map(|it| format!("\nReasoning effort: {it}.\n"));
    format!(
        "{HEADING}{id}\n{}{}",
        TOLD.into_iter().filter_map(section).collect::<String>(),
        effort.unwrap_or_default()
    )
}

/// `template` has the role. Fields that mean nothing here are passed over, unless they look like a slip.
fn block(task: &Node, default_id: String, template: &Spec) -> Result<Block> {
    let known = || READ.into_iter().chain(TOLD.map(|(key, _)| key));
    for stray in task
        .fields()?
        .iter()
        .filter(|field| known().all(|key| key != field.key))
    {
        if let Some(key) = known().find(|key| strsim::damerau_levenshtein(key, &stray.key) <= 1) {
            return Err(PlanError::new(
                stray.line,
                format!("unknown field `{}`", stray.key),
                format!("did you mean `{key}`?"),
            ));
        }
    }
    if ["objective", "instructions"]
        .iter()
        .all(|key| task.get(key).is_none_or(Node::is_null))
    {
        return Err(PlanError::new(
            task.line,
            "this task has no `objective`",
            "add one; a plan with `units` is submitted without --roles",
        ));
    }
    // A model that must fill in every field leaves those empty that it does not need.
    let given_id = field::<String>(task, "task_id")?.filter(|id| !id.is_empty());
    let id = given_id.map_or(default_id, |id| unit_id(&id));
    let mut spec = template.clone();
    spec.locks = field::<Vec<String>>(task, "conflict_keys")?
        .into_iter()
        .flatten()
        .collect();
    spec.group = field(task, "task_group_id")?.or(spec.group);
    let word = task.get("priority").and_then(|it| {
        ["low", "medium", "high"]
            .iter()
            .position(|word| Some(*word) == it.as_text())
    });
    spec.priority = word
        .map_or_else(|| field(task, "priority"), |at| Ok(Some(at as i32 - 1)))?
        .unwrap_or(spec.priority);
    match field::<f64>(task, "timeout_minutes")? {
        Some(minutes) if !(0.001..1e7).contains(&minutes) => {
            return Err(PlanError::new(
                task.line,
                "`timeout_minutes` is not a length of time",
                "give a number above 0",
            ));
        }
        minutes => spec.timeout_ms = minutes.map(|it| (it * 60_000.0) as u64).or(spec.timeout_ms),
    }
    if let Some(role) = &mut spec.role {
        role.prompt = role
            .prompt
            .split(HEADING)
            .next()
            .unwrap_or_default()
            .to_owned()
            + &describe(task, &id);
        role.validation =
            field::<String>(task, "validation_command")?.filter(|script| !script.is_empty());
        role.effort = field(task, "analyst_reasoning_effort")?;
    }
    let mut needs: Vec<String> = field::<Vec<String>>(task, "depends_on")?
        .into_iter()
        .flatten()
        .map(|id| unit_id(&id))
        .collect();
    needs.sort();
    needs.dedup();
    Ok(Block {
        needs,
        ..Block::new(id, Arc::new(spec))
    })
}

/// Makes the director that the roles file names, if it names one. `task` has the role of its tasks.
fn director(roles: &Roles, task: &Spec) -> Option<Director> {
    let goal = roles.goal.clone()?;
    let role = roles.players(Task::DirectGraph).first()?;
    let own_prompt = roles.prompts.get(Task::DirectGraph.as_str());
    let prompt = own_prompt
        .map_or(DIRECTOR_PROMPT, String::as_str)
        .to_owned();
    Some(Director {
        turn: role.spec_for(Assignment::new(
            Task::DirectGraph,
            role.agent.clone(),
            prompt,
        )),
        task: task.clone(),
        goal,
    })
}

/// Returns what a task's unit was asked to do, without the words that all tasks share. There is
/// none for a unit that is no task.
pub fn task_text(spec: &Spec) -> Option<&str> {
    let (_, own) = spec.role.as_ref()?.prompt.split_once(HEADING)?;
    Some(own.split_once('\n')?.1.trim())
}

/// Makes units of the tasks in a director's answer. There are none unless it goes on.
pub fn directed_tasks(answer: &Node, emitter: &str, director: &Director) -> Result<Vec<Block>> {
    let decision = answer
        .get("decision")
        .and_then(Node::as_text)
        .unwrap_or_default();
    if !is_same_text(decision, DirectorDecision::Continue.as_str()) {
        return Ok(Vec::new());
    }
    follow_ups(answer, emitter, &director.task)
}

/// Makes a plan of a file that has one task or a list of them, and gives the outline of each entry.
/// `existing` are the units of the job to which it is added.
pub fn import(
    root: &Node,
    roles: &Roles,
    default_name: &str,
    existing: &[Outline],
) -> Result<(Plan, Vec<Outline>)> {
    roles.check_players(&[Task::Free])?;
    if !roles.budget.is_unlimited() {
        let message = "the roles file has a `budget`, which only a study keeps to";
        return Err(PlanError::new(
            0,
            message,
            "remove it from the roles of a task graph",
        ));
    }
    let tasks = root.get("tasks").unwrap_or(root).items();
    let role = &roles.players(Task::Free)[0];
    let prompt = roles
        .prompts
        .get(Task::Free.as_str())
        .map_or(PROMPT, |own| own)
        .to_owned();
    let template = role.spec_for(Assignment::new(Task::Free, role.agent.clone(), prompt));
    let numbered = tasks.iter().zip(existing.len() + 1..);
    let units = numbered
        .map(|(task, number)| block(task, format!("task-{number}"), &template))
        .collect::<Result<_>>()?;
    let graph = [root]
        .into_iter()
        .chain(tasks)
        .find_map(|it| field::<String>(it, "graph_id").transpose())
        .transpose()?;
    let plan = Plan {
        name: graph.unwrap_or_else(|| default_name.to_owned()),
        units,
        director: director(roles, &template).map(Box::new),
        ..roles.plan.clone()
    };
    let line = |at: Option<usize>| at.and_then(|at| tasks.get(at)).map_or(0, |task| task.line);
    let outlines = plan.check(existing).map_err(|flaw| {
        PlanError::new(
            line(flaw.block),
            flaw.message.replace("`needs`", "`depends_on`"),
            flaw.remedy,
        )
    })?;
    Ok((plan, outlines))
}

/// Makes units of the `next_task` and `next_tasks` of an answer. They keep the role and the
/// settings of their emitter.
pub fn follow_ups(answer: &Node, emitter: &str, spec: &Spec) -> Result<Vec<Block>> {
    let is_task = spec
        .role
        .as_ref()
        .is_some_and(|role| role.task == Task::Free);
    let tasks = ["next_task", "next_tasks"]
        .into_iter()
        .filter_map(|key| answer.get(key).filter(|_| is_task))
        .flat_map(Node::items);
    // A chain of them must not outgrow a name.
    let stem = match emitter.len() + 8 > limits::NAME_BYTES {
        true => format!(
            "{}{:.8}",
            unit_id(&text::clip(emitter, 32)),
            crate::Hash::of(emitter.as_bytes())
        ),
        false => emitter.to_owned(),
    };
    tasks
        .zip(1..)
        .map(|(task, number)| block(task, format!("{stem}-{number}"), spec))
        .collect()
}
