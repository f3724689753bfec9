//! Turns a sweep's `early_terminate` into `stop_early`. Hyperband's brackets count how often the
//! metric was logged, and so do these rungs.

use super::known_fields;
use super::scalars::respelt;
use crate::formats::plan::{Objective, StopEarly};
use crate::readers::document::Node;
use crate::readers::fields::{FromNode, fields, given};
use crate::readers::{PlanError, Result};

/// W&B has this many brackets above `min_iter`.
const MOST_BRACKETS: usize = 100;
/// No run logs a metric more often than this.
const LAST_STEP: f64 = u32::MAX as f64;

fields! {
    Hyperband [] {
        r#type: String,
        min_iter: f64,
        max_iter: f64,
        s: f64,
        eta: f64,
        strict: bool,
    }
}

/// Makes the rule that stands for `early_terminate`. It gives no rule, and a note, for settings
/// with which W&B would stop no run either.
pub fn stop_early(
    node: &Node,
    objective: Option<&Objective>,
    notes: &mut Vec<String>,
) -> Result<Option<Box<StopEarly>>> {
    let line = node.line;
    let unused = |cause: &str| {
        format!("line {line}: no cell is stopped early, since `early_terminate` {cause}")
    };
    if node
        .get("type")
        .and_then(Node::as_text)
        .is_some_and(|kind| kind != "hyperband")
        || node.fields().is_err()
    {
        notes.push(unused("does not have `type: hyperband`"));
        return Ok(None);
    }
    let keys = ["type", "min_iter", "max_iter", "s", "eta", "strict"];
    let rule = Hyperband::from_node(&respelt(&known_fields(node, &keys, notes)?))?;
    let Some(Objective { metric, goal }) = objective.cloned() else {
        let remedy = "add `metric: {name: …, goal: …}`";
        return Err(PlanError::new(
            line,
            "`early_terminate` has no metric to go by",
            remedy,
        ));
    };
    let eta = given(rule.eta.clone()).unwrap_or(3.0);
    if eta <= 1.0 {
        return Err(PlanError::new(
            line,
            "an `eta` of 1 or less stops nothing",
            "use a larger one, such as 3",
        ));
    }
    let rungs = rungs(&rule, eta);
    if rungs.is_empty() {
        notes.push(unused(
            "has no brackets; give `min_iter`, or `s` and a `max_iter` of at least `eta`",
        ));
        return Ok(None);
    }
    let whole_eta = (eta.round() as u32).max(2);
    if f64::from(whole_eta) != eta {
        notes.push(format!(
            "line {line}: the brackets follow `eta: {eta}`, but at each the best one in {whole_eta} goes on"
        ));
    }
    if given(rule.strict) == Some(false) {
        notes.push(format!(
            "line {line}: `strict: false` is not used, so a cell is judged by its value at a bracket, \
             not by its best"
        ));
    }
    Ok(Some(Box::new(StopEarly {
        metric,
        goal,
        rungs,
        eta: whole_eta,
    })))
}

/// The steps at which cells are compared: down from `max_iter` if `s` is given too, or else up from
/// `min_iter`.
fn rungs(rule: &Hyperband, eta: f64) -> Vec<u64> {
    match (&rule.min_iter, &rule.max_iter, &rule.s) {
        (_, Some(last), Some(count)) => {
            brackets(last.value / eta, count.value as usize, |bracket| {
                bracket / eta
            })
        }
        (Some(first), ..) => brackets(first.value, MOST_BRACKETS, |bracket| bracket * eta),
        _ => Vec::new(),
    }
}

/// Up to `count` brackets, in rising order. As in W&B, each comes from the one before it, before that
/// was rounded down.
fn brackets(first: f64, count: usize, next: impl Fn(f64) -> f64) -> Vec<u64> {
    let exact = std::iter::successors(Some(first), |&bracket| Some(next(bracket)))
        .take(count.min(MOST_BRACKETS));
    let mut steps: Vec<u64> = exact
        .take_while(|&it| it >= 1.0)
        .filter(|&it| it <= LAST_STEP)
        .map(|it| it as u64)
        .collect();
    steps.sort_unstable();
    steps.dedup();
    steps
}
