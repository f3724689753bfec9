//! Reads a roles file: who plays each role, what a study's experiment runs, and any field of a plan.

use std::collections::BTreeMap;

use super::document::{Field, Node, Value};
use super::fields::{FromNode, given, unknown_field};
use super::plan_file::{PlanFile, UnitFields};
use super::{Options, PlanError, Result, SnapshotSource};
use crate::formats::plan::{Axis, Block, Cells, CheckError, Command, Plan, Spec};
use crate::formats::role::{Agent, Endpoint, Experiment, Role, Roles, Task};
use crate::formats::study::Stage;
use crate::util::text::{self, is_same_text};

const ROLES: [&str; 9] = [
    "default", "planner", "coder", "runner", "analyst", "reviewer", "critic", "blind", "agent",
];
const OWN_FIELDS: [&str; 3] = ["roles", "experiment", "prompts"];
pub(super) const PLAN_FIELDS: [&str; 9] = [
    "name",
    "code",
    "setup",
    "defaults",
    "max_parallel",
    "max_gpus",
    "notify",
    "attention",
    "max_follow_ups",
];
const AGENT_FIELDS: [&str; 5] = ["model", "url", "key_env", "context", "options"];
const TIMEOUT_MS: u64 = 2 * 3_600_000;
/// About 50,000 tokens.
const CONTEXT_BYTES: u64 = 200_000;
/// Every cell's receipt is read whenever a run has ended.
const CELLS: u64 = 10_000;
pub(super) fn without(node: &Node, keys: &[&str]) -> Result<Node> {
    let fields = node
        .fields()?
        .iter()
        .filter(|field| !keys.contains(&&field.key[..]))
        .cloned()
        .collect();
    Ok(Node {
        line: node.line,
        value: Value::Map(fields),
    })
}

pub(super) fn located(line: u32, owner: &str) -> impl Fn(CheckError) -> PlanError {
    move |flaw| PlanError::new(line, format!("{owner}: {}", flaw.message), flaw.remedy)
}

pub(super) fn defaults(root: &Node) -> Result<UnitFields> {
    let given = root.get("defaults").filter(|it| !it.is_null());
    given.map_or(Ok(UnitFields::default()), |it| {
        unit_fields(it, "`defaults`", &["matrix", "run"])
    })
}

/// Reads unit fields, of which those that tie units together make no sense here.
pub(super) fn unit_fields(node: &Node, owner: &str, refused: &[&str]) -> Result<UnitFields> {
    let is_refused = |field: &&Field| {
        ["id", "needs", "each", "when", "reuse"]
            .iter()
            .chain(refused)
            .any(|it| *it == field.key)
    };
    match node.fields()?.iter().find(is_refused) {
        Some(field) => Err(PlanError::new(
            field.line,
            format!("{owner} cannot have `{}`", field.key),
            "remove it",
        )),
        None => UnitFields::from_node(node),
    }
}

pub(super) fn role(name: &str, node: &Node, defaults: &UnitFields) -> Result<Role> {
    let owner = format!("the role `{name}`");
    let line = node.line;
    let wrong = |what: &str, remedy: &str| PlanError::new(line, format!("{owner} {what}"), remedy);
    node.fields().map_err(|_| {
        wrong(
            "is not a mapping",
            "write {run: COMMAND}, or {model: NAME, url: URL}",
        )
    })?;
    let text_of = |key| {
        node.get(key)
            .filter(|it| !it.is_null())
            .map(String::from_node)
            .transpose()
    };
    let mut spec = Spec {
        kind: String::new(),
        timeout_ms: Some(TIMEOUT_MS),
        ..Spec::new(Command::Exec(Vec::new()))
    };
    let own = unit_fields(
        &without(node, &AGENT_FIELDS)?,
        &owner,
        &["matrix", "stop_early"],
    )
    .map_err(|error| {
        let slip = node
            .fields()
            .unwrap_or_default()
            .iter()
            .find(|it| error.message == format!("unknown field `{}`", it.key));
        let remedy = slip
            .map(|it| text::suggest(&it.key, AGENT_FIELDS))
            .filter(|it| it.starts_with("did"));
        PlanError {
            remedy: remedy.unwrap_or(error.remedy),
            ..error
        }
    })?;
    let has_run = own.run.is_some();
    [defaults.clone(), own]
        .iter_mut()
        .try_for_each(|fields| fields.move_into(&mut spec))?;
    let model = text_of("model")?.filter(|it| !it.trim().is_empty());
    let key_env = text_of("key_env")?;
    spec.secrets.extend(key_env.clone());
    let agent = match (has_run, text_of("url")?, model) {
        (true, None, model) => Agent::Command {
            run: spec.run.clone(),
            model,
        },
        (false, Some(url), Some(model))
            if url.starts_with("http://") || url.starts_with("https://") =>
        {
            let context = text_of("context")?.map(|it| {
                it.parse::<bytesize::ByteSize>()
                    .ok()
                    .filter(|size| size.0 >= 1_000)
            });
            let context_bytes = context
                .map_or(Some(CONTEXT_BYTES), |size| Some(size?.0))
                .ok_or_else(|| {
                    wrong(
                        "has a `context` that is not a size",
                        "write one such as 100KB",
                    )
                })?;
            let options = node.get("options").map_or(Ok(Default::default()), |it| {
                serde_json::from_str(&it.to_json())
            });
            let options = options.map_err(|_| {
                wrong(
                    "has `options` that are not a mapping",
                    "write them as in {temperature: 0}",
                )
            })?;
            spec.run = Command::Exec(vec![url.clone()]);
            Agent::Endpoint(Endpoint {
                model,
                url,
                key_env,
                context_bytes,
                options,
            })
        }
        (true, Some(_), _) => return Err(wrong("has both `run` and `url`", "remove one of them")),
        _ => {
            return Err(wrong(
                "is neither a command nor an endpoint",
                "give it `run`, or `model` and a `url` such as http://127.0.0.1:8080/v1",
            ));
        }
    };
    let kind = if spec.kind.is_empty() {
        "role".to_owned()
    } else {
        spec.kind.clone()
    };
    Spec {
        kind,
        ..spec.clone()
    }
    .check(None)
    .map_err(located(line, &owner))?;
    Ok(Role { agent, spec })
}

/// A panel has at least two judges, each of a model of its own.
fn seats(field: &Field, defaults: &UnitFields) -> Result<Vec<Role>> {
    let name = &field.key[..];
    let line = field.line;
    let all: Vec<Role> = field
        .node
        .items()
        .iter()
        .map(|node| role(name, node, defaults))
        .collect::<Result<_>>()?;
    let models: Vec<&str> = all.iter().filter_map(|role| role.agent.model()).collect();
    let twice = models
        .iter()
        .enumerate()
        .find(|(at, model)| models[..*at].iter().any(|other| is_same_text(other, model)));
    let remedy = "list two or more, each with a `model` of its own";
    match (["critic", "blind"].contains(&name), twice) {
        (false, _) if all.len() != 1 => Err(PlanError::new(
            line,
            format!("the role `{name}` has {} players", all.len()),
            "give it one",
        )),
        (true, Some((_, model))) => Err(PlanError::new(
            line,
            format!("`{name}` names the model `{model}` twice"),
            remedy,
        )),
        (true, _) if !(2..=8).contains(&all.len()) || models.len() < all.len() => {
            Err(PlanError::new(
                line,
                format!("`{name}` needs from two to eight distinct models"),
                remedy,
            ))
        }
        _ => Ok(all),
    }
}

fn experiment(
    node: &Node,
    stage: Stage,
    defaults: &UnitFields,
    max_gpus: Option<u32>,
) -> Result<Experiment> {
    let mut spec = Spec::new(Command::Exec(Vec::new()));
    let mut matrix = None;
    let owner = "`experiment`";
    let layers = [
        Some(without(node, &["pilot", "main"])?),
        node.get(stage.as_str()).filter(|it| !it.is_null()).cloned(),
    ];
    defaults.clone().move_into(&mut spec)?;
    for layer in layers.iter().flatten() {
        let mut fields = unit_fields(layer, owner, &[])?;
        fields.move_into(&mut spec)?;
        matrix = given(fields.matrix).or(matrix);
    }
    let own = matrix
        .map(|matrix| super::resolve::cells(matrix, &Options::default()))
        .transpose()?;
    if own
        .as_ref()
        .is_some_and(|cells| cells.count() > CELLS || cells.keys().any(|key| key == "stage"))
    {
        let message =
            format!("the matrix of {owner} has more than {CELLS} cells, or the key `stage`");
        return Err(PlanError::new(
            node.line,
            message,
            "make it smaller; the study sets {{stage}} itself",
        ));
    }
    let mut axes = vec![Axis::single("stage".to_owned(), vec![stage.to_string()])];
    axes.extend(own.into_iter().flat_map(|cells| cells.axes));
    let block = Block {
        cells: Some(Cells { axes: axes.clone() }.into()),
        ..Block::new(stage.to_string(), spec.clone().into())
    };
    Plan {
        max_gpus,
        ..Plan::new("experiment".to_owned(), vec![block])
    }
    .check(&[])
    .map_err(located(node.line, owner))?;
    Ok(Experiment {
        spec,
        cells: Cells { axes },
    })
}

impl Roles {
    /// Reads a roles file, and also gives the folder whose files its units get.
    pub fn read(root: &Node) -> Result<(Roles, SnapshotSource)> {
        let known: Vec<&str> = OWN_FIELDS.into_iter().chain(PLAN_FIELDS).collect();
        root.fields()?
            .iter()
            .filter(|field| !known.contains(&&field.key[..]))
            .try_for_each(|field| unknown_field(field, &known))?;
        let mut file = PlanFile::from_node(&without(root, &OWN_FIELDS)?)?;
        let mut plan = Plan::new(String::new(), Vec::new());
        file.move_into(&mut plan)?;
        let defaults = defaults(root)?;
        let section = |key| root.get(key).filter(|it| !it.is_null());
        let listed = section("roles").ok_or_else(|| {
            PlanError::new(
                root.line,
                "the file has no `roles`",
                "add `roles: {default: {run: COMMAND}}`",
            )
        })?;
        let mut roles = BTreeMap::new();
        let mut prompts = BTreeMap::new();
        for field in listed.fields()? {
            match ROLES.contains(&&field.key[..]) {
                true => drop(roles.insert(field.key.clone(), seats(field, &defaults)?)),
                false => unknown_field(field, &ROLES)?,
            }
        }
        for field in section("prompts").map_or(Ok(&[][..]), Node::fields)? {
            let unknown = |remedy| {
                PlanError::new(
                    field.line,
                    format!("there is no task `{}`", field.key),
                    remedy,
                )
            };
            prompts.insert(
                field.key.parse::<Task>().map_err(unknown)?.to_string(),
                String::from_node(&field.node)?,
            );
        }
        let both = |node| {
            Ok::<_, PlanError>([
                experiment(node, Stage::Pilot, &defaults, plan.max_gpus)?,
                experiment(node, Stage::Main, &defaults, plan.max_gpus)?,
            ])
        };
        let experiments = section("experiment").map(both).transpose()?;
        Ok((
            Roles {
                plan,
                roles,
                experiments,
                prompts,
                support: None,
            },
            SnapshotSource::named(given(file.code)),
        ))
    }

    /// Refuses a file in which nobody can play one of `tasks`.
    pub fn check_players(&self, tasks: &[Task]) -> Result<()> {
        for &task in tasks {
            let name = task.role();
            let edits = task.edits().is_some() || task == Task::Free;
            let (message, remedy) = match self.players(task).first().map(|role| &role.agent) {
                None => (
                    format!("nobody plays the role `{name}`"),
                    format!("add `{name}` under `roles`"),
                ),
                Some(Agent::Endpoint(_)) if edits => (
                    format!("the role `{name}` edits files, which an endpoint cannot"),
                    format!("give `{name}` an agent's command as `run`"),
                ),
                Some(_) => continue,
            };
            return Err(PlanError::new(0, message, remedy));
        }
        Ok(())
    }

    /// Refuses a file that lacks a role or the experiment of a study that the pool carries out by
    /// itself.
    pub fn check_for_study(&self) -> Result<()> {
        self.check_players(
            &Task::ALL
                .iter()
                .copied()
                .filter(|task| ![Task::Free, Task::Propose].contains(task))
                .collect::<Vec<_>>(),
        )?;
        let remedy = "add `experiment: {run: 'python3 code/main.py --stage {{stage}}'}`";
        self.experiments
            .as_ref()
            .map(drop)
            .ok_or_else(|| PlanError::new(0, "the file has no `experiment`", remedy))
    }
}
