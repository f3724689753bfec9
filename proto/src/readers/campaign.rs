//! Reads a campaign's file: the rules of its search, and the harness that measures a candidate.

use super::document::Node;
use super::fields::{At, FromNode, Millis, Positive, fields, given, required};
use super::plan_file::{PlanFile, UnitFields};
use super::roles::{PLAN_FIELDS, defaults, located, role, unit_fields, without};
use super::{PlanError, Result, SnapshotSource};
use crate::formats::campaign::{
    Approval, Budget, Harness, KeepRule, MEMORY_METRIC, RULES_VERSION, Rules, SEED_VARIABLES,
    trial_cells,
};
use crate::formats::plan::{Command, Goal, Objective, Params, Plan, Spec, globs};
use crate::formats::role::Agent;
use crate::util::text;

const CANDIDATES: u32 = 100;
/// A campaign's state is held in memory, and replayed at a start.
const MOST_CANDIDATES: u32 = 10_000;

fields! {
    /// The `metric` of a campaign's file, which says what to improve.
    MetricFields ["name", "goal"] {
        /// The metric's name.
        name: String,
        /// Whether lower or higher scores are better.
        goal: Goal,
    }
}

fields! {
    /// The `budget` of a campaign's file, which says when to stop.
    BudgetFields [] {
        /// The most candidates to try.
        candidates: Positive,
        /// The most trials to run.
        runs: Positive,
        /// How long the campaign may go on.
        time: Millis,
        /// The most GPU time that its trials may use, in hours.
        gpu_hours: f64,
        /// The score of the trunk at which it has done enough.
        target: f64,
    }
}

fields! {
    /// The fields of a campaign's file as users write them, less those that any plan has.
    CampaignFile ["metric", "evaluate"] {
        /// What to improve.
        metric: MetricFields,
        /// The unit that runs one trial, or just its command.
        evaluate: Node,
        /// The unit that grades what `evaluate` made.
        score: Node,
        /// The unit that must pass before a candidate's first trial.
        checks: Node,
        /// The unit that measures code at a promotion, with the `files` that only it gets.
        holdout: Node,
        /// The agent that writes candidates.
        propose: Node,
        /// Globs of the files that no candidate may change.
        protected: Vec<String>,
        /// Globs of the only files that a candidate may change.
        editable: Vec<String>,
        /// Globs of the files that `evaluate` must write.
        required_outputs: Vec<String>,
        /// The name of a file whose text is added to the proposer's brief.
        instructions: String,
        /// The rule that decides which candidates are kept. Default: confirmed.
        keep: String,
        /// How many noise floors a gain must exceed under `noise-floor`. Default: 1.
        multiple: f64,
        /// The limits at which the campaign stops.
        budget: BudgetFields,
        /// The most units that run at once, proposals included. Default: 1.
        parallel: Positive,
        /// The greatest depth of the idea tree. Default: 3.
        max_depth: Positive,
        /// After how many candidates in a row without a keep the campaign stops.
        stop_after: Positive,
        /// When a person is asked. Default: auto.
        approval: String,
    }
}

fn word<T: std::str::FromStr<Err = String>>(
    field: Option<At<String>>,
    key: &str,
    default: T,
) -> Result<T> {
    field.map_or(Ok(default), |At { line, value }| {
        value
            .replace('_', "-")
            .parse()
            .map_err(|remedy| PlanError::new(line, format!("`{key}` cannot be `{value}`"), remedy))
    })
}

fn above_zero(field: Option<At<f64>>, key: &str) -> Result<Option<f64>> {
    match field {
        Some(At { line, value }) if value <= 0.0 || value > 1e9 => Err(PlanError::new(
            line,
            format!("`{key}` cannot be {value}"),
            "give a number above 0",
        )),
        field => Ok(given(field)),
    }
}

fn patterns(field: Option<At<Vec<String>>>) -> Result<Vec<String>> {
    field.map_or(Ok(Vec::new()), |At { line, value }| {
        globs(&value, &Params::new())
            .map(|_| value)
            .map_err(|why| PlanError::split(line, &why))
    })
}

/// A command by itself stands for `{run: COMMAND}`.
fn as_mapping(node: Node) -> Node {
    if node.fields().is_ok() {
        node
    } else {
        Node {
            line: node.line,
            ..Node::map([("run", node)])
        }
    }
}

/// With `metric`, it is a unit whose output is read for that.
fn spec(
    key: &str,
    node: &Node,
    defaults: &UnitFields,
    metric: Option<&str>,
    cap: Option<u32>,
) -> Result<Spec> {
    let owner = format!("`{key}`");
    let mut spec = Spec::new(Command::Exec(Vec::new()));
    let mut own = unit_fields(node, &owner, &["matrix", "stop_early", "retries"])?;
    required(own.run.clone(), node.line, &owner, "run")?;
    defaults.clone().move_into(&mut spec)?;
    own.move_into(&mut spec)?;
    spec.retries = 0;
    spec.reuse = false;
    spec.score_as = metric.map(str::to_owned);
    for name in metric.into_iter().chain(metric.map(|_| MEMORY_METRIC)) {
        let line = format!(
            r"^\s*{}\s*:\s*([-+]?(?:[0-9.]+(?:[eE][-+]?[0-9]+)?|(?i:nan|inf)))\s*$",
            regex::escape(name)
        );
        spec.metrics.entry(name.to_owned()).or_insert(line);
    }
    let cells = (key != "checks").then(|| trial_cells("", "", 0));
    spec.env.extend(
        SEED_VARIABLES
            .iter()
            .filter(|_| cells.is_some())
            .map(|name| ((*name).to_owned(), "{{seed}}".to_owned())),
    );
    spec.check(cells.as_ref())
        .and_then(|()| spec.check_cap(cap))
        .map_err(located(node.line, &owner))?;
    Ok(spec)
}

fn rules(file: &mut CampaignFile, metric: &Objective) -> Result<Rules> {
    let limits = given(file.budget.take()).unwrap_or_default();
    let count = |field: Option<At<Positive>>| given(field).map(|it| it.0);
    let gpu_ms = above_zero(limits.gpu_hours, "gpu_hours")?.map(|hours| (hours * 3.6e6) as u64);
    let mut budget = Budget {
        candidates: count(limits.candidates),
        runs: count(limits.runs),
        time_ms: given(limits.time).map(|it| it.0),
        gpu_ms,
        target: given(limits.target),
    };
    let has_other = budget.runs.is_some() || budget.time_ms.is_some() || budget.gpu_ms.is_some();
    if *budget.candidates.get_or_insert(if has_other {
        MOST_CANDIDATES
    } else {
        CANDIDATES
    }) > MOST_CANDIDATES
    {
        return Err(PlanError::new(
            limits.line,
            format!("a campaign can have at most {MOST_CANDIDATES} candidates"),
            "lower `candidates`",
        ));
    }
    let keep = word(file.keep.take(), "keep", KeepRule::Confirmed)?;
    // Half of a budget may be kept back for a promotion.
    let least = 2 * match keep {
        KeepRule::Confirmed => 8,
        KeepRule::NoiseFloor | KeepRule::Manual => 6,
        KeepRule::Strict => 2,
    };
    if budget.runs.is_some_and(|runs| runs < least) {
        let message = format!("so few `runs` might all go to the baseline of the rule `{keep}`");
        return Err(PlanError::new(
            limits.line,
            message,
            format!("give it at least {least}"),
        ));
    }
    Ok(Rules {
        version: RULES_VERSION,
        metric: metric.metric.clone(),
        goal: metric.goal,
        keep,
        multiple: above_zero(file.multiple.take(), "multiple")?.unwrap_or(1.0),
        budget,
        parallel: count(file.parallel.take()).unwrap_or(1).min(1_000),
        max_depth: count(file.max_depth.take()).unwrap_or(3),
        stop_after: count(file.stop_after.take()),
        approval: word(file.approval.take(), "approval", Approval::Auto)?,
    })
}

/// Reads a campaign's file into its rules, its harness and the folder of its code.
pub fn read(root: &Node, default_name: &str) -> Result<(Rules, Harness, SnapshotSource)> {
    let is_plans = |key: &str| PLAN_FIELDS.contains(&key);
    let own_keys: Vec<&str> = root
        .fields()?
        .iter()
        .map(|field| &field.key[..])
        .filter(|key| !is_plans(key))
        .collect();
    let mut file = CampaignFile::from_node(&without(root, &PLAN_FIELDS)?).map_err(|error| {
        let slip = own_keys
            .iter()
            .find(|key| error.message == format!("unknown field `{key}`"))
            .map(|key| text::suggest(key, PLAN_FIELDS));
        PlanError {
            remedy: slip
                .filter(|it| it.starts_with("did"))
                .unwrap_or(error.remedy),
            ..error
        }
    })?;
    let mut plan_file = PlanFile::from_node(&without(root, &own_keys)?)?;
    let mut plan = Plan::new(default_name.to_owned(), Vec::new());
    plan_file.move_into(&mut plan)?;
    let named = required(file.metric.take(), root.line, "the campaign", "metric")?;
    let metric = Objective {
        metric: required(named.name, named.line, "`metric`", "name")?,
        goal: required(named.goal, named.line, "`metric`", "goal")?,
    };
    let rules = rules(&mut file, &metric)?;
    let name = Some(&metric.metric[..]);
    let cap = plan.max_gpus;

    let defaults = defaults(root)?;
    let section = |field: Option<At<Node>>| given(field).map(as_mapping);
    let evaluate = as_mapping(required(
        file.evaluate,
        root.line,
        "the campaign",
        "evaluate",
    )?);
    let holdout = section(file.holdout);
    let list_in = |node: &Node, key: &str| {
        node.fields()?
            .iter()
            .find(|it| it.key == key)
            .map_or(Ok(None), At::read)
            .and_then(patterns)
    };
    let mut harness = Harness {
        evaluate: spec(
            "evaluate",
            &without(&evaluate, &["required_outputs"])?,
            &defaults,
            name,
            cap,
        )?,
        score: section(file.score)
            .map(|node| spec("score", &node, &defaults, name, cap))
            .transpose()?,
        checks: section(file.checks)
            .map(|node| spec("checks", &node, &defaults, None, cap))
            .transpose()?,
        holdout: holdout
            .as_ref()
            .map(|node| spec("holdout", &without(node, &["files"])?, &defaults, name, cap))
            .transpose()?,
        propose: section(file.propose)
            .map(|node| role("propose", &node, &defaults))
            .transpose()?,
        held_out: holdout
            .as_ref()
            .map(|node| list_in(node, "files"))
            .transpose()?
            .unwrap_or_default(),
        protected: patterns(file.protected)?,
        editable: patterns(file.editable)?,
        required_outputs: [
            patterns(file.required_outputs)?,
            list_in(&evaluate, "required_outputs")?,
        ]
        .concat(),
        instructions: given(file.instructions).unwrap_or_default(),
        plan: Plan {
            objective: Some(metric.clone()),
            ..plan
        },
        held_out_files: None,
        own_files: Vec::new(),
        history: Vec::new(),
        file: None,
        commit: None,
    };
    harness
        .evaluate
        .outputs
        .extend(harness.required_outputs.clone());
    let line = |key| root.get(key).map_or(0, |node| node.line);
    if harness
        .propose
        .as_ref()
        .is_some_and(|role| matches!(role.agent, Agent::Endpoint(_)))
    {
        return Err(PlanError::new(
            line("propose"),
            "a proposer edits files, which an endpoint cannot",
            "give `propose` an agent's command as `run`",
        ));
    }
    if rules.budget.gpu_ms.is_some() && harness.evaluate.ask.gpus == 0 {
        return Err(PlanError::new(
            line("budget"),
            "`gpu_hours` would never run out, since `evaluate` asks for no GPU",
            "give `evaluate` `gpus: 1`, or use `time`",
        ));
    }
    Ok((rules, harness, SnapshotSource::named(given(plan_file.code))))
}
