//! Reads a unit's `search`, and makes the cells of the searched matrix and of its confirmation.

use std::collections::HashSet;
use std::sync::Arc;

use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;

use super::fields::{At, Positive, fields, given, required};
use super::matrix::{Matrix, Values};
use super::{Options, PlanError, Result};
use crate::formats::limits;
use crate::formats::plan::{Axis, Block, Cells, Goal, Objective, Spec};
use crate::formats::search::{Confirm, SEED_KEY, Search, Space};

/// The line of a field that only flags have given.
const COMMAND_LINE: u32 = 0;

fields! {
    /// Chooses each cell of the matrix from the results of those before it.
    SearchFields ["metric", "goal", "count"] {
        /// The metric by which cells are ranked.
        metric: String,
        /// Which way is better.
        goal: Goal,
        /// How many cells to run.
        count: Positive,
        /// The seed of the draws. Default: 0.
        seed: u64,
        /// No more cells start once one is done with a value at least this good.
        target: f64,
        /// Runs the best cells again on fresh seeds, given as {{seed}} and $MUSTER_SEED.
        confirm: ConfirmFields,
    }
}

fields! {
    /// The best of many noisy cells is partly luck. Fresh seeds show how much.
    ConfirmFields [] {
        /// How many of the best cells are run again. Default: 3.
        top: Positive,
        /// On how many seeds each of them runs. Default: 5.
        seeds: Positive,
    }
}

/// A search, with the cells of its matrix and how many of them its confirmation runs again.
pub struct ReadSearch {
    pub search: Search,
    pub cells: Cells,
    pub top: u32,
    pub notes: Vec<String>,
}

impl SearchFields {
    /// Takes each field from `self`, or else from `other`.
    pub fn or(self, other: SearchFields) -> SearchFields {
        let confirm = match (self.confirm, other.confirm) {
            (Some(own), Some(At { value: other, line })) => Some(At {
                line,
                value: ConfirmFields {
                    line,
                    top: own.value.top.or(other.top),
                    seeds: own.value.seeds.or(other.seeds),
                },
            }),
            (own, other) => own.or(other),
        };
        SearchFields {
            line: other.line,
            metric: self.metric.or(other.metric),
            goal: self.goal.or(other.goal),
            count: self.count.or(other.count),
            seed: self.seed.or(other.seed),
            target: self.target.or(other.target),
            confirm,
        }
    }

    /// Makes the search of `matrix`, which belongs to the unit `id`.
    pub fn read(self, id: &str, mut matrix: Matrix, options: &Options) -> Result<ReadSearch> {
        let line = self.line;
        if line == COMMAND_LINE && self.metric.is_none() {
            let flags = if self.target.is_some() {
                "--target needs"
            } else {
                "--confirm-top and --confirm-seeds need"
            };
            let remedy = "add --minimize METRIC or --maximize METRIC";
            return Err(PlanError::new(
                line,
                format!("{flags} a metric to go by"),
                remedy,
            ));
        }
        let count = options.count.or(given(self.count).map(|count| count.0));
        let count = check_count(count, line)?;
        let objective = Objective {
            metric: required(self.metric, line, "`search`", "metric")?,
            goal: required(self.goal, line, "`search`", "goal")?,
        };
        let seed = options.seed.or(given(self.seed)).unwrap_or(0);
        let (top, confirm) = match given(self.confirm) {
            Some(confirm) => confirm.read(id, &mut matrix)?,
            None => (0, None),
        };
        let space = matrix.space()?;
        let mut notes = Vec::new();
        if space.size() < count.into() {
            notes.push(format!(
                "the matrix of `{id}` has only {} points, and none runs twice",
                space.size()
            ));
        }
        let count = space.size().min(count.into()) as u32;
        Ok(ReadSearch {
            cells: first_cells(&space, count, seed, matrix.line)?,
            top: top.min(count),
            notes,
            search: Search {
                unit: id.to_owned(),
                objective,
                target: given(self.target),
                seed,
                space,
                confirm,
            },
        })
    }
}

fn check_count(count: Option<u32>, line: u32) -> Result<u32> {
    match count {
        None => Err(PlanError::new(
            line,
            "nothing says how many cells the search runs",
            match line {
                COMMAND_LINE => "pass --count 60",
                _ => "add `count: 60` to `search`, or pass --count 60",
            },
        )),
        Some(count) if count > limits::SEARCH_CELLS => Err(PlanError::new(
            line,
            format!(
                "the search has {count} cells, and the limit is {}",
                limits::SEARCH_CELLS
            ),
            "run fewer, or draw them at random",
        )),
        Some(count) => Ok(count),
    }
}

impl ConfirmFields {
    /// Gives the matrix its one seed, and returns the number of leaders with the seeds that follow.
    fn read(self, id: &str, matrix: &mut Matrix) -> Result<(u32, Option<Confirm>)> {
        let line = self.line;
        let top = given(self.top).map_or(3, |top| top.0);
        let seeds = given(self.seeds).map_or(5, |seeds| seeds.0);
        if top.saturating_mul(seeds) > limits::CONFIRMING_CELLS {
            let message = format!(
                "the confirmation runs {top} cells on {seeds} seeds, and the limit is {} runs",
                limits::CONFIRMING_CELLS
            );
            let remedy = match line {
                COMMAND_LINE => "lower --confirm-top or --confirm-seeds",
                _ => "lower `top` or `seeds`",
            };
            return Err(PlanError::new(line, message, remedy));
        }
        let value = Values::Listed(vec!["0".to_owned()]);
        let own = matrix.keys.entry(SEED_KEY.to_owned());
        let own = own.or_insert(At { line, value });
        let searched_seed: Option<u32> = match &own.value {
            Values::Listed(values) if values.len() == 1 => values[0].parse().ok(),
            _ => None,
        };
        let searched_seed = searched_seed.map(u64::from).ok_or_else(|| {
            PlanError::new(
                own.line,
                "the confirmation chooses fresh seeds, so `seed` cannot be searched",
                "remove `seed` from the matrix, or give it one whole number",
            )
        })?;
        let confirm = Confirm {
            unit: format!("{id}-confirm"),
            seeds: (1..=seeds)
                .map(|it| searched_seed + u64::from(it))
                .collect(),
        };
        Ok((top, Some(confirm)))
    }
}

/// Makes `count` cells. The first are drawn at random, since there are no results to go by yet.
fn first_cells(space: &Space, count: u32, seed: u64, line: u32) -> Result<Cells> {
    let mut rng = ChaCha8Rng::seed_from_u64(seed);
    let mut taken = HashSet::new();
    let mut rows = Vec::new();
    for _ in 0..(count / 4).clamp(4, 10).min(count) {
        let Some(point) = space.draw_new(&taken, &mut rng) else {
            break;
        };
        rows.push(point.iter().cloned().map(Some).collect());
        taken.insert(point);
    }
    if rows.is_empty() || space.dimensions.is_empty() {
        let remedy = "give it values, or exclude less";
        return Err(PlanError::new(line, "this matrix has no cells", remedy));
    }
    Ok(padded(space, rows, count as usize))
}

/// Makes `count` cells of `rows` and of cells that have no values yet.
fn padded(space: &Space, mut rows: Vec<Vec<Option<String>>>, count: usize) -> Cells {
    let keys: Vec<String> = space.keys().cloned().collect();
    rows.resize(count, vec![None; keys.len()]);
    Cells {
        axes: vec![Axis { keys, rows }],
    }
}

impl ReadSearch {
    /// Refuses a `stop_early` that would stop the very cells which the search looks for.
    pub fn check_goal(&self, spec: &Spec, line: u32) -> Result<()> {
        let Objective { metric, goal } = &self.search.objective;
        let rule = spec.stop_early.as_ref();
        if rule.is_none_or(|rule| rule.metric != *metric || rule.goal == *goal) {
            return Ok(());
        }
        let (sought, kept) = match goal {
            Goal::Minimize => ("lowest", "highest"),
            Goal::Maximize => ("highest", "lowest"),
        };
        Err(PlanError::new(
            line,
            format!(
                "the search looks for the {sought} `{metric}`, but `stop_early` keeps the cells with the {kept}"
            ),
            "give both the same `goal`",
        ))
    }
}

/// Gives the searched unit among `blocks` its seed, and adds the unit that confirms its `top` leaders.
pub fn add_confirmation(search: &Search, top: u32, blocks: &mut Vec<Block>) {
    let searched = blocks.iter_mut().find(|it| it.id == search.unit);
    let Some((searched, confirm)) = searched.zip(search.confirm.as_ref()) else {
        return;
    };
    let spec = Arc::make_mut(&mut searched.spec);
    spec.env
        .insert("MUSTER_SEED".to_owned(), format!("{{{{{SEED_KEY}}}}}"));
    let mut confirming = searched.clone();
    confirming.id.clone_from(&confirm.unit);
    // A mean over only the seeds that were not stopped would be lucky again.
    Arc::make_mut(&mut confirming.spec).stop_early = None;
    let count = top as usize * confirm.seeds.len();
    confirming.cells = Some(Arc::new(padded(&search.space, Vec::new(), count)));
    blocks.push(confirming);
}
