//! W&B sweep files, taken as they are.

mod launch;

use rand::distr::weighted::WeightedIndex;

pub use launch::Launch;

use super::distribution::Distribution;
use super::document::{Node, Value};
use super::fields::{At, FromNode, Positive, fields, given, required};
use super::matrix::{Matrix, Values};
use super::source::PlanFile;
use super::{Cells, Command, Goal, Objective, Options, PlanError, Result, Spec, StopEarly};

fields! {
    SweepFile [] {
        program: String,
        name: String,
        method: String,
        metric: MetricFields,
        parameters: Node,
        early_terminate: Hyperband,
        command: Vec<String>,
        run_cap: Positive,
        entity: Node,
        project: Node,
        description: Node,
    }
}

fields! {
    MetricFields [] {
        name: String,
        goal: Goal,
        target: f64,
        impute: Node,
        imputewhilerunning: Node,
    }
}

fields! {
    Hyperband [] {
        r#type: String,
        min_iter: Positive,
        max_iter: Positive,
        s: Positive,
        eta: f64,
        strict: bool,
    }
}

pub fn is_sweep(root: &Node) -> bool {
    root.get("units").is_none() && (root.get("parameters").is_some() || root.get("method").is_some())
}

pub(super) struct Sweep {
    pub file: PlanFile,
    pub spec: Spec,
    pub cells: Cells,
    pub objective: Option<Objective>,
    pub warnings: Vec<String>,
}

pub(super) fn import(root: &Node, options: &Options) -> Result<Sweep> {
    let sweep = SweepFile::from_node(root)?;
    let line = sweep.method.as_ref().map_or(root.line, |method| method.line);
    let is_grid = match &required(sweep.method, line, "the sweep", "method")?[..] {
        "grid" => true,
        "random" => false,
        other => {
            return Err(PlanError::new(
                line,
                format!("the method `{other}` is not supported"),
                "use grid or random",
            ));
        }
    };
    let mut reader = Reader { is_grid, matrix: Matrix::at(line), launch: Launch::default() };
    reader.parameters(&required(sweep.parameters, root.line, "the sweep", "parameters")?, &[])?;
    let Reader { mut matrix, launch, .. } = reader;
    let count = options.count.or(given(sweep.run_cap).map(|cap| cap.0));
    if !is_grid {
        let endless =
            || PlanError::new(line, "a random sweep has no end", "add `run_cap: 20`, or pass --count 20");
        matrix.sample = Some((count.ok_or_else(endless)?, options.seed.unwrap_or(0)));
    }
    let cells = match (matrix.cells()?, count) {
        (cells, Some(count)) if u64::from(count) < cells.count() => cells.first(count.into()),
        (cells, _) => cells,
    };

    let mut warnings = Vec::new();
    let mut objective = None;
    if let Some(metric) = given(sweep.metric) {
        warnings.extend(metric.target.map(|_| "`metric.target` is not used: every cell runs".to_owned()));
        let goal = given(metric.goal).unwrap_or(Goal::Minimize);
        objective = Some(Objective { metric: required(metric.name, metric.line, "`metric`", "name")?, goal });
    }
    let mut spec = Spec::new(command(sweep.command, given(sweep.program), root.line)?);
    spec.stop_early =
        given(sweep.early_terminate).map(|rule| stop_early(rule, objective.as_ref())).transpose()?;
    spec.wandb = Some(Box::new(launch));
    Ok(Sweep { file: PlanFile { name: sweep.name, ..PlanFile::default() }, spec, cells, objective, warnings })
}

fn command(words: Option<At<Vec<String>>>, program: Option<String>, line: u32) -> Result<Command> {
    let line = words.as_ref().map_or(line, |words| words.line);
    let default = || ["${env}", "${interpreter}", "${program}", "${args}"].map(String::from).to_vec();
    let word = |word: String| match &word[..] {
        "${program}" => {
            required(program.clone().map(|value| At { line, value }), line, "the sweep", "program")
        }
        _ => launch::check_macro(&word).map(|()| word.clone()).map_err(|why| PlanError::split(line, &why)),
    };
    given(words).unwrap_or_else(default).into_iter().map(word).collect::<Result<_>>().map(Command::Exec)
}

/// Hyperband's brackets count how often the metric was logged, and so do these rungs.
fn stop_early(rule: Hyperband, objective: Option<&Objective>) -> Result<Box<StopEarly>> {
    let refuse = |message: &str, remedy: &str| Err(PlanError::new(rule.line, message, remedy));
    let Some(Objective { metric, goal }) = objective.cloned() else {
        return refuse("`early_terminate` has no metric to go by", "add `metric: {name: …, goal: …}`");
    };
    let eta = given(rule.eta).unwrap_or(3.0);
    if given(rule.r#type).is_some_and(|kind| kind != "hyperband") || eta < 2.0 || eta.fract() != 0.0 {
        return refuse(
            "only hyperband with a whole `eta` of 2 or more is supported",
            "correct `type` or `eta`",
        );
    }
    let rungs = match (given(rule.min_iter), given(rule.max_iter), given(rule.s)) {
        (_, Some(last), Some(brackets)) => {
            let steps = (1..=brackets.0.min(32) as i32)
                .rev()
                .map(|depth| (f64::from(last.0) / eta.powi(depth)) as u64);
            steps.filter(|&step| step > 0).collect()
        }
        (Some(first), ..) => StopEarly::rungs_from(first.0.into(), eta as u32),
        _ => return refuse("`early_terminate` has no brackets", "give `min_iter`, or `max_iter` and `s`"),
    };
    Ok(Box::new(StopEarly { metric, goal, rungs, eta: eta as u32 }))
}

struct Reader {
    is_grid: bool,
    matrix: Matrix,
    launch: Launch,
}

impl Reader {
    /// A nested parameter gets its path, joined by dots, as its key.
    fn parameters(&mut self, node: &Node, parents: &[String]) -> Result<()> {
        for field in node.fields()? {
            let path = [parents, std::slice::from_ref(&field.key)].concat();
            let key = path.join(".");
            if !matches!(field.node.value, Value::Map(_)) {
                let remedy = "write `value: …`, `values: […]`, or `min` and `max` under it";
                return Err(PlanError::new(
                    field.line,
                    format!("`{key}` does not say what it takes"),
                    remedy,
                ));
            }
            if let Some(nested) = field.node.get("parameters") {
                self.parameters(nested, &path)?;
                continue;
            }
            let value = self.values(&key, &field.node)?;
            if !parents.is_empty() {
                self.launch.paths.insert(key.clone(), path);
            }
            self.matrix.keys.insert(key, At { line: field.line, value });
        }
        Ok(())
    }

    fn values(&mut self, key: &str, node: &Node) -> Result<Values> {
        let refuse = |message: String, remedy: &str| PlanError::new(node.line, message, remedy);
        let listed = match (node.get("value"), node.get("values")) {
            (Some(only), _) => std::slice::from_ref(only),
            (_, Some(values)) if values.items().is_empty() => return Err(values.is_not("a list of values")),
            (_, Some(values)) => values.items(),
            _ if !self.is_grid => return Distribution::from_mapping(node).map(Values::Drawn),
            _ => {
                let endless = || {
                    refuse(format!("a grid cannot list every value of `{key}`"), "use `values`, or random")
                };
                return Distribution::from_mapping(node)?.values().map(Values::Listed).ok_or_else(endless);
            }
        };
        for field in node.fields()? {
            super::fields::unknown_field(field, &[]).or_else(|error| match &field.key[..] {
                "value" | "values" | "distribution" | "probabilities" => Ok(()),
                _ => Err(PlanError { remedy: "it does not go with `value` or `values`".to_owned(), ..error }),
            })?;
        }
        listed.iter().for_each(|value| self.launch.note_type(key, value));
        let values: Vec<String> = listed.iter().map(Node::to_param).collect();
        let Some(odds) = node.get("probabilities").filter(|_| !self.is_grid) else {
            return Ok(Values::Listed(values));
        };
        let odds = Some(Vec::<f64>::from_node(odds)?).filter(|odds| odds.len() == values.len());
        let unfit =
            || refuse(format!("the `probabilities` of `{key}` do not fit"), "give one for each value");
        Ok(Values::Weighted(values, odds.and_then(|odds| WeightedIndex::new(odds).ok()).ok_or_else(unfit)?))
    }
}
