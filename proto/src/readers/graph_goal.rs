//! Reads the `goal` of a roles file, towards which the director of a task graph works.

use super::document::Node;
use super::fields::{FromNode, Positive, fields, given, required};
use super::{PlanError, Result};
use crate::formats::plan::{Goal, Objective};
use crate::formats::role::GraphGoal;

const DEFAULT_ROUNDS: u32 = 10;
const DEFAULT_STOP_AFTER: u32 = 3;
/// The objective is part of each turn's prompt.
const OBJECTIVE_BYTES: usize = 4_000;

fields! {
    /// The `metric` of a goal.
    MetricFields ["name", "goal"] {
        /// The metric's name.
        name: String,
        /// Whether lower or higher values are better.
        goal: Goal,
    }
}

fields! {
    /// The `goal` of a roles file, as users write it.
    GoalFields [] {
        /// What the graph should achieve.
        objective: String,
        /// The metric by which progress is judged.
        metric: MetricFields,
        /// The value of the metric at which the graph has done enough.
        target: f64,
        /// How often the director may add tasks. Default: 10.
        rounds: Positive,
        /// After how many rounds in a row without progress the graph ends. Default: 3.
        stop_after: Positive,
    }
}

/// Reads the goal of a roles file. A file with a director has one, even if it gives none.
pub(super) fn read(root: &Node, has_director: bool) -> Result<Option<GraphGoal>> {
    let fields = match root.given("goal") {
        Some(node) if has_director => GoalFields::from_node(node)?,
        Some(node) => {
            let remedy = "add `director` under `roles`, or remove `goal`";
            return Err(PlanError::new(
                node.line,
                "nobody would work towards this `goal`",
                remedy,
            ));
        }
        None if has_director => GoalFields::default(),
        None => return Ok(None),
    };
    let line = fields.line;
    let goal = GraphGoal {
        objective: given(fields.objective).unwrap_or_default(),
        metric: given(fields.metric).map(objective).transpose()?,
        target: given(fields.target),
        rounds: given(fields.rounds).map_or(DEFAULT_ROUNDS, |rounds| rounds.0),
        stop_after: given(fields.stop_after).map_or(DEFAULT_STOP_AFTER, |rounds| rounds.0),
    };
    if goal.target.is_some() && goal.metric.is_none() {
        let remedy = "add one, as in `metric: {name: accuracy, goal: maximize}`";
        return Err(PlanError::new(
            line,
            "`goal` has a `target` but no `metric`",
            remedy,
        ));
    }
    if goal.objective.len() > OBJECTIVE_BYTES {
        let message = format!("the `objective` is longer than {OBJECTIVE_BYTES} bytes");
        return Err(PlanError::new(
            line,
            message,
            "put the details into a file, and name that",
        ));
    }
    Ok(Some(goal))
}

fn objective(fields: MetricFields) -> Result<Objective> {
    Ok(Objective {
        metric: required(fields.name, fields.line, "`metric`", "name")?,
        goal: required(fields.goal, fields.line, "`metric`", "goal")?,
    })
}
