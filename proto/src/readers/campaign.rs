//! Reads a campaign's file: the rules of its search, and the harness that measures a candidate.

use super::document::Node;
use super::fields::{At, FromNode, Millis, Positive, fields, given, required};
use super::plan_file::{PlanFile, UnitFields};
use super::roles::{PLAN_FIELDS, defaults, located, role, suggest_among, unit_fields};
use super::{PlanError, Result, SnapshotSource};
use crate::formats::campaign::{
    Approval, Budget, Harness, KeepRule, MEMORY_METRIC, MinGain, RULES_VERSION, Rules,
    SEED_VARIABLES, trial_cells,
};
use crate::formats::plan::{
    Cells, CheckError, Command, Goal, Objective, Params, Plan, Spec, globs,
};

/// The most candidates of a campaign whose budget sets no other limit on its work.
const DEFAULT_CANDIDATES: u32 = 100;
/// The most candidates of any campaign. Its state is held in memory, and replayed at a start.
const MOST_CANDIDATES: u32 = 10_000;
/// The most secondary metrics. Each trial's values are in the ledger, and each is a column of the tree.
const MOST_SECONDARY: usize = 16;

fields! {
    /// The `metric` of a campaign's file, which says what to improve.
    MetricFields ["name", "goal"] {
        /// The metric's name.
        name: String,
        /// Whether lower or higher scores are better.
        goal: Goal,
        /// The other metrics that every run must report.
        secondary: Vec<String>,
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
        /// The tokens after which the proposer and the director get no more turns.
        tokens: f64,
        /// The cost after which the proposer and the director get no more turns.
        cost: f64,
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
        /// The agent that chooses which ideas to write and which to prune.
        direct: Node,
        /// How many turns the proposer gets to repair a candidate that crashes. Default: 1.
        repairs: u16,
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
        /// The least gain that counts: a number in the unit of the metric, or a percentage.
        min_gain: MinGain,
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

/// Reads the units of a campaign's file, which share its `defaults` and its cap on GPUs.
struct UnitReader<'a> {
    defaults: UnitFields,
    metric: &'a str,
    secondary: &'a [String],
    max_gpus: Option<u32>,
}

impl UnitReader<'_> {
    /// Reads the unit `checks`, which has no cell and gives no score.
    fn checks(&self, node: &Node) -> Result<Spec> {
        let spec = self.settings("`checks`", node)?;
        self.check(&spec, None)
            .map_err(located(node.line, "`checks`"))?;
        Ok(spec)
    }

    /// Reads a unit that is part of a trial. It gets a seed, and its output is read for the metric.
    fn trial(&self, key: &str, node: &Node) -> Result<Spec> {
        let owner = format!("`{key}`");
        let mut spec = self.settings(&owner, node)?;
        spec.score_as = Some(self.metric.to_owned());
        let secondary = self.secondary.iter().map(String::as_str);
        for name in [self.metric, MEMORY_METRIC].into_iter().chain(secondary) {
            let pattern = format!(
                r"^\s*{}\s*:\s*([-+]?(?:[0-9.]+(?:[eE][-+]?[0-9]+)?|(?i:nan|inf)))\s*$",
                regex::escape(name)
            );
            spec.metrics.entry(name.to_owned()).or_insert(pattern);
        }
        for name in SEED_VARIABLES {
            spec.env.insert(name.to_owned(), "{{seed}}".to_owned());
        }
        self.check(&spec, Some(&trial_cells("", "", 0)))
            .map_err(located(node.line, &owner))?;
        Ok(spec)
    }

    fn settings(&self, owner: &str, node: &Node) -> Result<Spec> {
        let mut own = unit_fields(node, owner, &["matrix", "stop_early", "retries"])?;
        required(own.run.clone(), node.line, owner, "run")?;
        let mut spec = Spec::new(Command::Exec(Vec::new()));
        self.defaults.clone().move_into(&mut spec)?;
        own.move_into(&mut spec)?;
        spec.retries = 0;
        spec.reuse = false;
        Ok(spec)
    }

    fn check(&self, spec: &Spec, cells: Option<&Cells>) -> Result<(), CheckError> {
        spec.check(cells)?;
        spec.check_cap(self.max_gpus)
    }
}

fn count(field: Option<At<Positive>>) -> Option<u32> {
    given(field).map(|number| number.0)
}

fn tokens(field: Option<At<f64>>) -> Result<Option<u64>> {
    match field {
        Some(At { line, value }) if value < 1.0 || value.fract() != 0.0 => Err(PlanError::new(
            line,
            format!("`tokens` cannot be {value}"),
            "give a whole number above 0, such as 2000000 or 2e6",
        )),
        field => Ok(given(field).map(|tokens| tokens as u64)),
    }
}

/// Reads the names of the secondary metrics, which must differ from each other and from `main`.
fn secondary(field: Option<At<Vec<String>>>, main: &str) -> Result<Vec<String>> {
    let Some(At { line, value: names }) = field else {
        return Ok(Vec::new());
    };
    if names.len() > MOST_SECONDARY {
        let message = format!("a campaign can have at most {MOST_SECONDARY} secondary metrics");
        return Err(PlanError::new(line, message, "list fewer"));
    }
    for (position, name) in names.iter().enumerate() {
        if name.trim().is_empty() || name.contains(',') {
            let message = format!("`{name}` is not the name of a metric");
            return Err(PlanError::new(
                line,
                message,
                "write a list, such as [seconds, params]",
            ));
        }
        if name == main || names[..position].contains(name) {
            let message = format!("the metric `{name}` is named twice");
            return Err(PlanError::new(line, message, "remove it from `secondary`"));
        }
    }
    Ok(names)
}

fn budget(fields: BudgetFields) -> Result<Budget> {
    let gpu_ms = above_zero(fields.gpu_hours, "gpu_hours")?.map(|hours| (hours * 3.6e6) as u64);
    let runs = count(fields.runs);
    let time_ms = given(fields.time).map(|time| time.0);
    let has_other_limit = runs.is_some() || time_ms.is_some() || gpu_ms.is_some();
    let candidates = match count(fields.candidates) {
        Some(candidates) => candidates,
        None if has_other_limit => MOST_CANDIDATES,
        None => DEFAULT_CANDIDATES,
    };
    if candidates > MOST_CANDIDATES {
        let message = format!("a campaign can have at most {MOST_CANDIDATES} candidates");
        return Err(PlanError::new(fields.line, message, "lower `candidates`"));
    }
    Ok(Budget {
        candidates: Some(candidates),
        runs,
        time_ms,
        gpu_ms,
        tokens: tokens(fields.tokens)?,
        cost: above_zero(fields.cost, "cost")?,
        target: given(fields.target),
    })
}

/// Refuses a budget, on `line`, whose runs could all be spent on the baseline.
fn check_runs(budget: &Budget, keep: KeepRule, line: u32) -> Result<()> {
    // Half of a budget may be kept back for a promotion.
    let least = 2 * match keep {
        KeepRule::Confirmed => 8,
        KeepRule::NoiseFloor | KeepRule::Manual => 6,
        KeepRule::Strict => 2,
    };
    if budget.runs.is_some_and(|runs| runs < least) {
        let message = format!("so few `runs` might all go to the baseline of the rule `{keep}`");
        return Err(PlanError::new(
            line,
            message,
            format!("give it at least {least}"),
        ));
    }
    Ok(())
}

/// Takes the rules of the search out of a campaign's file.
fn rules(file: &mut CampaignFile) -> Result<Rules> {
    let metric = required(file.metric.take(), file.line, "the campaign", "metric")?;
    let name = required(metric.name, metric.line, "`metric`", "name")?;
    let goal = required(metric.goal, metric.line, "`metric`", "goal")?;
    let budget_fields = given(file.budget.take()).unwrap_or_default();
    let budget_line = budget_fields.line;
    let budget = budget(budget_fields)?;
    let keep = word(file.keep.take(), "keep", KeepRule::Confirmed)?;
    check_runs(&budget, keep, budget_line)?;
    Ok(Rules {
        version: RULES_VERSION,
        secondary: secondary(metric.secondary, &name)?,
        repairs: given(file.repairs.take()).map_or(1, u32::from),
        metric: name,
        goal,
        keep,
        multiple: above_zero(file.multiple.take(), "multiple")?.unwrap_or(1.0),
        min_gain: given(file.min_gain.take()),
        budget,
        parallel: count(file.parallel.take()).unwrap_or(1).min(1_000),
        max_depth: count(file.max_depth.take()).unwrap_or(3),
        stop_after: count(file.stop_after.take()),
        approval: word(file.approval.take(), "approval", Approval::Auto)?,
    })
}

/// The globs under `key` in a mapping.
fn patterns_in(mapping: &Node, key: &str) -> Result<Vec<String>> {
    match mapping.fields()?.iter().find(|field| field.key == key) {
        Some(field) => patterns(At::read(field)?),
        None => Ok(Vec::new()),
    }
}

fn harness(file: CampaignFile, plan: Plan, units: &UnitReader) -> Result<Harness> {
    let section = |field: Option<At<Node>>| given(field).map(as_mapping);
    let evaluate = as_mapping(required(
        file.evaluate,
        file.line,
        "the campaign",
        "evaluate",
    )?);
    let mut harness = Harness::new(
        plan,
        units.trial("evaluate", &evaluate.without(&["required_outputs"])?)?,
    );
    if let Some(node) = section(file.score) {
        harness.score = Some(units.trial("score", &node)?);
    }
    if let Some(node) = section(file.checks) {
        harness.checks = Some(units.checks(&node)?);
    }
    if let Some(node) = section(file.holdout) {
        harness.holdout = Some(units.trial("holdout", &node.without(&["files"])?)?);
        harness.held_out = patterns_in(&node, "files")?;
    }
    if let Some(node) = section(file.propose) {
        harness.propose = Some(role("propose", &node, &units.defaults)?);
    }
    if let Some(node) = section(file.direct) {
        harness.direct = Some(role("direct", &node, &units.defaults)?);
    }
    harness.protected = patterns(file.protected)?;
    harness.editable = patterns(file.editable)?;
    harness.required_outputs = patterns(file.required_outputs)?;
    harness
        .required_outputs
        .extend(patterns_in(&evaluate, "required_outputs")?);
    harness
        .evaluate
        .outputs
        .extend(harness.required_outputs.clone());
    harness.instructions = given(file.instructions).unwrap_or_default();
    Ok(harness)
}

/// Refuses a budget that nothing would spend, and a director that has nobody to direct.
fn check_harness(root: &Node, rules: &Rules, harness: &Harness) -> Result<()> {
    let line = |key| root.get(key).map_or(0, |node| node.line);
    if rules.budget.gpu_ms.is_some() && harness.evaluate.ask.gpus == 0 {
        return Err(PlanError::new(
            line("budget"),
            "`gpu_hours` would never run out, since `evaluate` asks for no GPU",
            "give `evaluate` `gpus: 1`, or use `time`",
        ));
    }
    if harness.propose.is_none() && harness.direct.is_some() {
        return Err(PlanError::new(
            line("direct"),
            "`direct` only chooses ideas, and there is no proposer to write them",
            "add `propose`",
        ));
    }
    if harness.propose.is_none() && rules.budget.limits_spending() {
        return Err(PlanError::new(
            line("budget"),
            "`tokens` and `cost` count what the proposer spends, and there is none",
            "add `propose`, or remove those limits",
        ));
    }
    Ok(())
}

/// Reads a campaign's file into its rules, its harness and the folder of its code.
pub fn read(root: &Node, default_name: &str) -> Result<(Rules, Harness, SnapshotSource)> {
    let own = root.without(&PLAN_FIELDS)?;
    let mut file =
        CampaignFile::from_node(&own).map_err(|error| suggest_among(error, &own, &PLAN_FIELDS))?;
    let own_keys: Vec<&str> = own.fields()?.iter().map(|field| &field.key[..]).collect();
    let mut plan_file = PlanFile::from_node(&root.without(&own_keys)?)?;
    let mut plan = Plan::new(default_name.to_owned(), Vec::new());
    plan_file.move_into(&mut plan)?;
    let rules = rules(&mut file)?;
    plan.objective = Some(Objective {
        metric: rules.metric.clone(),
        goal: rules.goal,
    });
    let units = UnitReader {
        defaults: defaults(root)?,
        metric: &rules.metric,
        secondary: &rules.secondary,
        max_gpus: plan.max_gpus,
    };
    let harness = harness(file, plan, &units)?;
    check_harness(root, &rules, &harness)?;
    Ok((rules, harness, SnapshotSource::named(given(plan_file.code))))
}
