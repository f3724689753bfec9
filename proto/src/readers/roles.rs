//! Reads a roles file: who plays each role, what a study's experiment runs, and any field of a plan.

use std::collections::BTreeMap;

use super::document::{Field, Node};
use super::fields::{FromNode, given, unknown_field};
use super::plan_file::{PlanFile, UnitFields};
use super::{Options, PlanError, Result, SnapshotSource};
use crate::formats::plan::{Axis, Block, Cells, CheckError, Command, Plan, Spec};
use crate::formats::role::{Agent, Endpoint, Experiment, Price, Role, Roles, Task};
use crate::formats::study::Stage;
use crate::util::text::{self, is_same_text};

const ROLES: [&str; 10] = [
    "default", "planner", "coder", "runner", "analyst", "reviewer", "critic", "blind", "agent",
    "director",
];
const OWN_FIELDS: [&str; 5] = ["roles", "experiment", "prompts", "budget", "goal"];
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
const AGENT_FIELDS: [&str; 6] = ["model", "url", "key_env", "context", "options", "price"];
const TIMEOUT_MS: u64 = 2 * 3_600_000;
/// About 50,000 tokens.
const CONTEXT_BYTES: u64 = 200_000;
/// Every cell's receipt is read whenever a run has ended.
const CELLS: u64 = 10_000;
/// Gives a function that blames a failed check on `owner`, which stands on `line`.
pub(super) fn located(line: u32, owner: &str) -> impl Fn(CheckError) -> PlanError {
    move |flaw| PlanError::new(line, format!("{owner}: {}", flaw.message), flaw.remedy)
}

/// Reads the `defaults` of a roles file or of a campaign's file.
pub(super) fn defaults(root: &Node) -> Result<UnitFields> {
    match root.given("defaults") {
        Some(node) => unit_fields(node, "`defaults`", &["matrix", "run"]),
        None => Ok(UnitFields::default()),
    }
}

/// Improves the remedy for an unknown field of `mapping` that looks like one of `more_keys`, which
/// the failed reader did not know of.
pub(super) fn suggest_among(mut error: PlanError, mapping: &Node, more_keys: &[&str]) -> PlanError {
    for field in mapping.fields().unwrap_or_default() {
        if error.message == format!("unknown field `{}`", field.key)
            && let Some(near) = text::nearest(&field.key, more_keys)
        {
            error.remedy = format!("did you mean `{near}`?");
        }
    }
    error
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

fn bad_role(name: &str, node: &Node, what: &str, remedy: &str) -> PlanError {
    PlanError::new(node.line, format!("the role `{name}` {what}"), remedy)
}

fn text_field(node: &Node, key: &str) -> Result<Option<String>> {
    node.given(key).map(String::from_node).transpose()
}

/// Reads one player of the role `name`.
pub(super) fn role(name: &str, node: &Node, defaults: &UnitFields) -> Result<Role> {
    if node.fields().is_err() {
        let remedy = "write {run: COMMAND}, or {model: NAME, url: URL}";
        return Err(bad_role(name, node, "is not a mapping", remedy));
    }
    let owner = format!("the role `{name}`");
    let mut own = unit_fields(
        &node.without(&AGENT_FIELDS)?,
        &owner,
        &["matrix", "stop_early"],
    )
    .map_err(|error| suggest_among(error, node, &AGENT_FIELDS))?;
    let run = given(own.run.clone());
    let mut spec = Spec {
        kind: String::new(),
        timeout_ms: Some(TIMEOUT_MS),
        ..Spec::new(Command::Exec(Vec::new()))
    };
    defaults.clone().move_into(&mut spec)?;
    own.move_into(&mut spec)?;
    let agent = agent(name, node, run)?;
    if let Some(variable) = text_field(node, "key_env")? {
        spec.secrets.insert(variable);
    }
    if let Agent::Endpoint(endpoint) = &agent {
        spec.run = Command::Exec(vec![endpoint.url.clone()]);
    }
    // The type is filled in for each task, but the check needs one.
    let mut typed = spec.clone();
    if typed.kind.is_empty() {
        typed.kind = "role".to_owned();
    }
    typed.check(None).map_err(located(node.line, &owner))?;
    Ok(Role {
        agent,
        spec,
        price: price(name, node)?,
    })
}

fn price(name: &str, node: &Node) -> Result<Option<Price>> {
    let Some(given) = node.given("price") else {
        return Ok(None);
    };
    let amount = |key| {
        let amount = f64::from_node(given.given(key)?).ok()?;
        (0.0..1e9).contains(&amount).then_some(amount)
    };
    match (amount("input"), amount("output"), given.fields()) {
        (Some(input), Some(output), Ok([_, _])) => Ok(Some(Price { input, output })),
        _ => Err(bad_role(
            name,
            given,
            "has a `price` that is not two amounts",
            "write what a million tokens cost, as in {input: 0.5, output: 2}",
        )),
    }
}

/// Reads what plays a role: the command `run`, or else an endpoint.
fn agent(name: &str, node: &Node, run: Option<Command>) -> Result<Agent> {
    let model = text_field(node, "model")?.filter(|model| !model.trim().is_empty());
    let key_env = text_field(node, "key_env")?;
    let is_http = |url: &str| url.starts_with("http://") || url.starts_with("https://");
    match (run, text_field(node, "url")?, model) {
        (Some(run), None, model) => Ok(Agent::Command { run, model }),
        (None, Some(url), Some(model)) if is_http(&url) => Ok(Agent::Endpoint(Endpoint {
            model,
            url,
            key_env,
            context_bytes: context_bytes(name, node)?,
            options: request_options(name, node)?,
        })),
        (Some(_), Some(_), _) => Err(bad_role(
            name,
            node,
            "has both `run` and `url`",
            "remove one of them",
        )),
        _ => Err(bad_role(
            name,
            node,
            "is neither a command nor an endpoint",
            "give it `run`, or `model` and a `url` such as http://127.0.0.1:8080/v1",
        )),
    }
}

fn context_bytes(name: &str, node: &Node) -> Result<u64> {
    let Some(context) = text_field(node, "context")? else {
        return Ok(CONTEXT_BYTES);
    };
    match context.parse::<bytesize::ByteSize>() {
        Ok(size) if size.0 >= 1_000 => Ok(size.0),
        _ => Err(bad_role(
            name,
            node,
            "has a `context` that is not a size",
            "write one such as 100KB",
        )),
    }
}

fn request_options(name: &str, node: &Node) -> Result<serde_json::Map<String, serde_json::Value>> {
    let Some(options) = node.get("options") else {
        return Ok(serde_json::Map::new());
    };
    serde_json::from_str(&options.to_json()).map_err(|_| {
        bad_role(
            name,
            node,
            "has `options` that are not a mapping",
            "write them as in {temperature: 0}",
        )
    })
}

/// Reads the players of one role. Only the panels of judges have more than one.
fn players(field: &Field, defaults: &UnitFields) -> Result<Vec<Role>> {
    let name = &field.key[..];
    let mut players = Vec::new();
    for node in field.node.items() {
        players.push(role(name, node, defaults)?);
    }
    if ["critic", "blind"].contains(&name) {
        check_panel(name, field.line, &players)?;
    } else if players.len() != 1 {
        let message = format!("the role `{name}` has {} players", players.len());
        return Err(PlanError::new(field.line, message, "give it one"));
    }
    Ok(players)
}

/// Refuses a panel unless it has from two to eight judges, each with a model of its own.
fn check_panel(name: &str, line: u32, judges: &[Role]) -> Result<()> {
    let remedy = "list two or more, each with a `model` of its own";
    let models: Vec<&str> = judges
        .iter()
        .filter_map(|judge| judge.agent.model())
        .collect();
    for (position, model) in models.iter().enumerate() {
        if models[..position]
            .iter()
            .any(|earlier| is_same_text(earlier, model))
        {
            let message = format!("`{name}` names the model `{model}` twice");
            return Err(PlanError::new(line, message, remedy));
        }
    }
    if !(2..=8).contains(&judges.len()) || models.len() < judges.len() {
        let message = format!("`{name}` needs from two to eight distinct models");
        return Err(PlanError::new(line, message, remedy));
    }
    Ok(())
}

/// Reads `roles`: the players of each role, by its name.
fn roles(root: &Node, defaults: &UnitFields) -> Result<BTreeMap<String, Vec<Role>>> {
    let Some(listed) = root.given("roles") else {
        let remedy = "add `roles: {default: {run: COMMAND}}`";
        return Err(PlanError::new(root.line, "the file has no `roles`", remedy));
    };
    let mut roles = BTreeMap::new();
    for field in listed.fields()? {
        if ROLES.contains(&&field.key[..]) {
            roles.insert(field.key.clone(), players(field, defaults)?);
        } else {
            unknown_field(field, &ROLES)?;
        }
    }
    Ok(roles)
}

/// Reads `prompts`: by task, the name of the file that replaces its prompt.
fn prompts(root: &Node) -> Result<BTreeMap<String, String>> {
    let mut prompts = BTreeMap::new();
    let Some(listed) = root.given("prompts") else {
        return Ok(prompts);
    };
    for field in listed.fields()? {
        let task: Task = field.key.parse().map_err(|remedy| {
            PlanError::new(
                field.line,
                format!("there is no task `{}`", field.key),
                remedy,
            )
        })?;
        prompts.insert(task.to_string(), String::from_node(&field.node)?);
    }
    Ok(prompts)
}

/// Reads `experiment` for one stage, whose own fields are laid over the shared ones.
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
        Some(node.without(&["pilot", "main"])?),
        node.get(stage.as_str()).filter(|it| !it.is_null()).cloned(),
    ];
    defaults.clone().move_into(&mut spec)?;
    for layer in layers.iter().flatten() {
        let mut fields = unit_fields(layer, owner, &[])?;
        fields.move_into(&mut spec)?;
        matrix = given(fields.matrix).or(matrix);
    }
    let mut cells = Cells {
        axes: vec![Axis::single("stage".to_owned(), vec![stage.to_string()])],
    };
    if let Some(matrix) = matrix {
        let own = super::entries::cells(matrix, &Options::default())?;
        if own.count() > CELLS || own.keys().any(|key| key == "stage") {
            return Err(PlanError::new(
                node.line,
                format!("the matrix of {owner} has more than {CELLS} cells, or the key `stage`"),
                "make it smaller; the study sets {{stage}} itself",
            ));
        }
        cells.axes.extend(own.axes);
    }
    let mut block = Block::new(stage.to_string(), spec.clone().into());
    block.cells = Some(cells.clone().into());
    let mut plan = Plan::new("experiment".to_owned(), vec![block]);
    plan.max_gpus = max_gpus;
    plan.check(&[]).map_err(located(node.line, owner))?;
    Ok(Experiment { spec, cells })
}

impl Roles {
    /// Reads a roles file, and also gives the folder whose files its units get.
    pub fn read(root: &Node) -> Result<(Roles, SnapshotSource)> {
        let known: Vec<&str> = OWN_FIELDS.into_iter().chain(PLAN_FIELDS).collect();
        for field in root.fields()? {
            if !known.contains(&&field.key[..]) {
                unknown_field(field, &known)?;
            }
        }
        let mut file = PlanFile::from_node(&root.without(&OWN_FIELDS)?)?;
        let mut plan = Plan::new(String::new(), Vec::new());
        file.move_into(&mut plan)?;
        let defaults = defaults(root)?;
        let roles = roles(root, &defaults)?;
        let prompts = prompts(root)?;
        let mut experiments = None;
        if let Some(node) = root.given("experiment") {
            experiments = Some([
                experiment(node, Stage::Pilot, &defaults, plan.max_gpus)?,
                experiment(node, Stage::Main, &defaults, plan.max_gpus)?,
            ]);
        }
        let roles = Roles {
            goal: super::graph_goal::read(root, roles.contains_key("director"))?,
            plan,
            roles,
            experiments,
            prompts,
            support: None,
            budget: super::study::budget(root)?,
        };
        Ok((roles, SnapshotSource::named(given(file.code))))
    }

    /// Refuses a file in which nobody can play one of `tasks`.
    pub fn check_players(&self, tasks: &[Task]) -> Result<()> {
        for &task in tasks {
            let name = task.role();
            let edits = task.edits().is_some() || task == Task::Free;
            let Some(player) = self.players(task).first() else {
                let message = format!("nobody plays the role `{name}`");
                return Err(PlanError::new(
                    0,
                    message,
                    format!("add `{name}` under `roles`"),
                ));
            };
            if edits && matches!(player.agent, Agent::Endpoint(_)) {
                return Err(PlanError::new(
                    0,
                    format!("the role `{name}` edits files, which an endpoint cannot"),
                    format!("give `{name}` an agent's command as `run`"),
                ));
            }
        }
        Ok(())
    }

    /// Refuses a file that lacks a role or the experiment of a study that the pool carries out by
    /// itself.
    pub fn check_for_study(&self) -> Result<()> {
        let mut tasks = Task::ALL.to_vec();
        tasks.retain(|task| task.is_of_study());
        self.check_players(&tasks)?;
        if self.experiments.is_none() {
            let remedy = "add `experiment: {run: 'python3 code/main.py --stage {{stage}}'}`";
            return Err(PlanError::new(0, "the file has no `experiment`", remedy));
        }
        Ok(())
    }
}
