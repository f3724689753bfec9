//! The results of one or more jobs: which rows and columns they have, and in which order.
//!
//! The flags apply in this order: --join, --where, --by, --sort, --against and --best.

mod against;
mod cells;
mod columns;
mod digits;
mod filter;
mod groups;
mod join;
mod options;
mod row;
mod stats;
mod summaries;

use std::cmp::Ordering;
use std::collections::HashMap;
use std::fmt::Display;

use indexmap::{IndexMap, IndexSet};
use muster_proto::api::{UnitRow, UnitState};
use muster_proto::plan::{Goal, Objective};
use muster_proto::receipt::{Metric, Metrics};
use muster_proto::{Hash, JobId, Refusal, text};

pub use against::Baseline;
pub use groups::Group;
pub use join::Leaders;
pub use options::{RowOptions, TableOptions, trimmed};
pub use row::{Row, count_versions, each_run_once, matrix_id};
pub use stats::t_for_95;

use super::{Format, number};
use row::Column;

/// Cells with their parameters and metrics, ready to print.
pub struct Results {
    /// The cells, the best first if there is an order.
    pub rows: Vec<Row>,
    parameters: IndexSet<String>,
    /// The parameters that tell the repeats of an experiment apart.
    seeds: Vec<String>,
    metrics: IndexSet<String>,
    /// Every snapshot that made a row.
    snapshots: IndexSet<Option<Hash>>,
    order: Option<Objective>,
    /// How many of the best cells or groups are wanted, if not all.
    best: Option<usize>,
    /// The columns of the table, if --columns names more than metrics.
    exact_columns: Option<IndexSet<Column>>,
    /// Whether the user has said which metrics to show.
    has_chosen_metrics: bool,
    /// Whether several jobs were asked for, even if only one has rows.
    has_several_jobs: bool,
    /// Whether --where has chosen rows by a metric or by their state.
    is_filtered_by_outcome: bool,
    /// How many confirming runs of a search --best has left out.
    unranked_runs: usize,
}

/// Returns metrics for JSON, which has no NaN or infinity.
pub fn finite(metrics: &Metrics) -> IndexMap<&String, Option<f64>> {
    metrics
        .iter()
        .map(|(name, value)| (name, value.finite()))
        .collect()
}

/// Orders two values, the better first. One that is missing or not finite comes last.
fn best_first(goal: Goal, one: Option<f64>, other: Option<f64>) -> Ordering {
    let one = one.filter(|value| value.is_finite());
    let other = other.filter(|value| value.is_finite());
    match (one, other) {
        (Some(one), Some(other)) if goal == Goal::Minimize => one.total_cmp(&other),
        (Some(one), Some(other)) => other.total_cmp(&one),
        _ => other.is_some().cmp(&one.is_some()),
    }
}

fn sort_best_first(rows: &mut [Row], objective: &Objective) {
    let value = |row: &Row| row.unit.metrics.get(&objective.metric)?.finite();
    // A cell that failed or was stopped has not had the same chance.
    let is_partial = |row: &Row| row.unit.state != UnitState::Done;
    rows.sort_by(|a, b| {
        let by_presence = value(a).is_none().cmp(&value(b).is_none());
        by_presence
            .then(a.is_confirming.cmp(&b.is_confirming))
            .then(is_partial(a).cmp(&is_partial(b)))
            .then(best_first(objective.goal, value(a), value(b)))
    });
}

/// Whether `name` matches a pattern in which each `*` stands for any text.
fn matches_stars(pattern: &str, name: &str) -> bool {
    let mut parts = pattern.split('*');
    let rest = name.strip_prefix(parts.next().unwrap_or_default());
    let Some(end) = parts.next_back() else {
        return pattern == name;
    };
    let after = |rest, part| Some(str::split_once(rest, part)?.1);
    rest.and_then(|rest| parts.try_fold(rest, after))
        .is_some_and(|rest| rest.ends_with(end))
}

/// Returns each name once, and copies only those, since a job may have a million rows.
fn distinct<'a>(names: impl Iterator<Item = &'a String>) -> IndexSet<String> {
    let names: IndexSet<&String> = names.collect();
    names.into_iter().cloned().collect()
}

/// Formats a metric's value. Only CSV has every digit.
fn format_value(format: Format, value: f64) -> String {
    if format == Format::Csv {
        Metric(value).to_string()
    } else {
        number(value)
    }
}

impl Results {
    /// Takes one job's cells, and any other unit with metrics. Unless `options` says otherwise they are
    /// ordered by `objective`, if the plan has one.
    pub fn of_job(
        job: JobId,
        units: Vec<UnitRow>,
        options: &TableOptions,
        objective: Option<Objective>,
    ) -> Result<Results, Refusal> {
        let rows = Row::all_of(job, units);
        Results::new(rows, false, options, &RowOptions::default(), objective)
    }

    /// Does the same for the rows of one or several jobs, and keeps those that `choice` asks for.
    pub fn new(
        mut rows: Vec<Row>,
        has_several_jobs: bool,
        options: &TableOptions,
        choice: &RowOptions,
        objective: Option<Objective>,
    ) -> Result<Results, Refusal> {
        let is_result = |row: &Row| !row.unit.params.is_empty() || !row.unit.metrics.is_empty();
        if rows.iter().any(is_result) {
            rows.retain(is_result);
        }
        if has_several_jobs {
            groups::unify_spellings(&mut rows);
        }
        let parameters = distinct(rows.iter().flat_map(|row| row.unit.params.keys()));
        let mut results = Results {
            seeds: groups::seed_keys(&parameters, &choice.seed),
            parameters,
            metrics: distinct(rows.iter().flat_map(|row| row.unit.metrics.keys())),
            rows,
            snapshots: IndexSet::new(),
            order: options.order().or(objective),
            best: choice.best.map(usize::from),
            exact_columns: None,
            has_chosen_metrics: options.all_metrics || !options.columns.is_empty(),
            has_several_jobs,
            is_filtered_by_outcome: false,
            unranked_runs: 0,
        };
        results.check(options)?;
        results.keep_where(&choice.conditions)?;
        results.choose_columns(options)?;
        results.leave_out_confirming_runs();
        if !choice.conditions.is_empty() {
            results.drop_empty_columns(options);
        }
        if let Some(order) = &results.order {
            sort_best_first(&mut results.rows, order);
        }
        results.snapshots = results.rows.iter().map(|row| row.unit.snapshot).collect();
        Ok(results)
    }

    /// The best of a leader's seeds is luck, so --best ranks confirming runs only if there are no other rows.
    fn leave_out_confirming_runs(&mut self) {
        let confirming = self.rows.iter().filter(|row| row.is_confirming).count();
        if self.best.is_some() && confirming < self.rows.len() {
            self.rows.retain(|row| !row.is_confirming);
            self.unranked_runs = confirming;
        }
    }

    /// Says what the ranking has left out, and warns if it mixes a training with its evaluation.
    pub fn notes_on_ranking(&self) -> Vec<String> {
        let mut notes = Vec::new();
        if self.unranked_runs > 0 {
            notes.push(format!(
                "--best leaves out a search's {}; name their matrix after the job to rank them",
                text::count(self.unranked_runs, "confirming run")
            ));
        }
        if let Some(Objective { metric, .. }) = &self.order
            && let Some((one, other)) = self.matrices_with_the_same_cells(metric)
        {
            notes.push(format!(
                "`{one}` and `{other}` both report `{metric}`, and are ranked together; name one of them after the job, or add --join if one follows the other"
            ));
        }
        notes
    }

    /// Returns two matrices that report `metric` for the same parameters.
    fn matrices_with_the_same_cells(&self, metric: &str) -> Option<(&str, &str)> {
        let mut first_matrices = HashMap::new();
        for row in &self.rows {
            if row.is_confirming || row.unit.params.is_empty() || row.metric(metric).is_none() {
                continue;
            }
            let params = Vec::from_iter(&row.unit.params);
            let first = *first_matrices.entry(params).or_insert(row.matrix());
            if first != row.matrix() {
                return Some((first, row.matrix()));
            }
        }
        None
    }

    /// Keeps what --best asks for of cells or groups that are in order. One without a finite value never ranks.
    pub fn best_of<T>(
        &self,
        ranked: impl IntoIterator<Item = T>,
        value: impl Fn(&T, &str) -> Option<f64>,
    ) -> Vec<T> {
        let ranked = ranked.into_iter();
        let (Some(count), Some(order)) = (self.best, &self.order) else {
            return ranked.collect();
        };
        let ranks = |item: &T| value(item, &order.metric).is_some_and(f64::is_finite);
        ranked.filter(ranks).take(count).collect()
    }

    /// Returns the metrics that a table shows. Only a table for a screen leaves some out by itself.
    fn shown_metrics(&self, format: Format, is_grouped: bool) -> IndexSet<String> {
        if format != Format::Table || self.has_chosen_metrics {
            return self.metrics.clone();
        }
        let room = if is_grouped {
            columns::TABLE_OF_GROUPS
        } else {
            columns::TABLE_OF_CELLS
        };
        columns::choose(
            &self.metrics,
            &self.rows,
            self.order.as_ref().map(|order| &order.metric),
            room,
        )
    }

    /// Says how to see the metrics that a table has left out.
    pub fn note_on_hidden_metrics(
        &self,
        job: impl Display,
        format: Format,
        is_grouped: bool,
    ) -> Option<String> {
        let shown = self.shown_metrics(format, is_grouped);
        let hidden: Vec<&String> = self.metrics.difference(&shown).collect();
        (!hidden.is_empty()).then(|| {
            format!(
                "{} not shown ({}); `muster results {job} --all-metrics` shows all, and --columns chooses",
                text::count(hidden.len(), "more metric"),
                text::some_of(&hidden, 3)
            )
        })
    }

    /// Whether any row has a metric.
    pub fn has_metrics(&self) -> bool {
        !self.metrics.is_empty()
    }

    fn has_several_snapshots(&self) -> bool {
        count_versions(self.snapshots.iter().copied()) > 1
    }

    fn has_unfinished_rows(&self) -> bool {
        let is_unfinished = |row: &Row| row.unit.state != UnitState::Done;
        self.rows.iter().any(is_unfinished)
    }

    /// Returns a warning if the rows were not all made by the same code.
    pub fn note_on_snapshots(&self) -> Option<String> {
        let versions = count_versions(self.snapshots.iter().copied());
        self.has_several_snapshots().then(|| {
            format!(
                "these rows come from {versions} versions of the code; the `code` column says which made each"
            )
        })
    }
}
