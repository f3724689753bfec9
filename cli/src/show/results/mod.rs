//! A job's results: which rows and metrics they have, and in which order.

mod cells;
mod columns;
mod groups;
mod stats;

use std::cmp::Ordering;

use indexmap::{IndexMap, IndexSet};
use muster_proto::api::{UnitRow, UnitState};
use muster_proto::plan::{Goal, Objective};
use muster_proto::receipt::{Metric, Metrics};
use muster_proto::{Hash, JobId, Refusal, text};

use super::{Format, number};

/// The flags that choose the order, the grouping and the columns of results.
#[derive(Clone, Default, clap::Args)]
#[command(next_help_heading = "Results")]
pub struct TableOptions {
    /// Group cells by these parameters, and show n, mean, std and the 95% interval
    #[arg(long, value_delimiter = ',', value_name = "KEY,…")]
    pub by: Vec<String>,
    /// Order by this metric, lowest first
    #[arg(long, value_name = "METRIC")]
    pub sort: Option<String>,
    /// Highest first
    #[arg(long, requires = "sort")]
    pub desc: bool,
    /// Show these metrics in the table; `*` stands for any text [default: those that matter most]
    #[arg(long, value_delimiter = ',', value_name = "METRIC,…")]
    pub columns: Vec<String>,
    /// Show every metric in the table
    #[arg(long, conflicts_with = "columns")]
    pub all_metrics: bool,
}

impl TableOptions {
    /// Returns the order that --sort and --desc ask for.
    fn order(&self) -> Option<Objective> {
        let goal = if self.desc {
            Goal::Maximize
        } else {
            Goal::Minimize
        };
        self.sort.clone().map(|metric| Objective { metric, goal })
    }
}

/// A job's cells with their parameters and metrics, ready to print.
pub struct Results {
    /// The cells, the best first if there is an order.
    pub rows: Vec<UnitRow>,
    parameters: IndexSet<String>,
    metrics: IndexSet<String>,
    /// Every snapshot that made a row. More than one means that the code was changed by a retry.
    snapshots: IndexSet<Option<Hash>>,
    order: Option<Objective>,
    /// Whether the user has said which metrics to show.
    has_chosen_metrics: bool,
}

/// Returns the id of a cell's matrix, or the unit's own id if it is in none.
pub fn matrix_id(row: &UnitRow) -> &str {
    row.id.split('.').next().unwrap_or_default()
}

/// Returns metrics for JSON, which has no NaN or infinity.
pub fn finite(metrics: &Metrics) -> IndexMap<&String, Option<f64>> {
    metrics
        .iter()
        .map(|(name, value)| (name, value.finite()))
        .collect()
}

/// Orders two values, the better first. One that is missing or not finite comes last.
fn compare(goal: Goal, one: Option<f64>, other: Option<f64>) -> Ordering {
    let one = one.filter(|value| value.is_finite());
    let other = other.filter(|value| value.is_finite());
    match (one, other) {
        (Some(one), Some(other)) if goal == Goal::Minimize => one.total_cmp(&other),
        (Some(one), Some(other)) => other.total_cmp(&one),
        _ => other.is_some().cmp(&one.is_some()),
    }
}

fn sort_best_first(rows: &mut [UnitRow], objective: &Objective) {
    let value = |row: &UnitRow| row.metrics.get(&objective.metric)?.finite();
    // A cell that failed or was stopped has not had the same chance.
    let is_partial = |row: &UnitRow| row.state != UnitState::Done;
    rows.sort_by(|a, b| {
        let by_presence = value(a).is_none().cmp(&value(b).is_none());
        by_presence
            .then(is_partial(a).cmp(&is_partial(b)))
            .then(compare(objective.goal, value(a), value(b)))
    });
}

/// Whether `name` matches a pattern in which each `*` stands for any text.
fn matches_stars(pattern: &str, name: &str) -> bool {
    let glob = pattern
        .split('*')
        .map(globset::escape)
        .collect::<Vec<_>>()
        .join("*");
    globset::Glob::new(&glob).is_ok_and(|glob| glob.compile_matcher().is_match(name))
}

/// Returns the metrics that match the patterns of --columns, in the order of the patterns.
fn select_metrics(
    metrics: &IndexSet<String>,
    patterns: &[String],
) -> Result<IndexSet<String>, Refusal> {
    let mut selected = IndexSet::new();
    for pattern in patterns {
        let matching: Vec<&String> = metrics
            .iter()
            .filter(|name| matches_stars(pattern, name))
            .collect();
        if matching.is_empty() {
            return Err(unknown("metric", pattern, metrics));
        }
        selected.extend(matching.into_iter().cloned());
    }
    Ok(selected)
}

fn unknown(kind: &str, name: &str, known: &IndexSet<String>) -> Refusal {
    Refusal::bad_input(
        format!("this job has no {kind} `{name}`"),
        text::suggest(name, known.iter().map(String::as_str)),
    )
}

/// Returns each name once, and copies only those, since a job may have a million rows.
fn distinct<'a>(names: impl Iterator<Item = &'a String>) -> IndexSet<String> {
    let names: IndexSet<&String> = names.collect();
    names.into_iter().cloned().collect()
}

fn short_hash(snapshot: &Option<Hash>) -> String {
    snapshot.map_or("none".to_owned(), |hash| format!("{hash:.8}"))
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
    /// Takes the cells, and any other unit with metrics. Unless `options` says otherwise they are
    /// ordered by `objective`, if the plan has one.
    pub fn new(
        mut rows: Vec<UnitRow>,
        options: &TableOptions,
        objective: Option<Objective>,
    ) -> Result<Results, Refusal> {
        let is_result = |row: &UnitRow| !row.params.is_empty() || !row.metrics.is_empty();
        if rows.iter().any(is_result) {
            rows.retain(is_result);
        }
        let parameters = distinct(rows.iter().flat_map(|row| row.params.keys()));
        let mut metrics = distinct(rows.iter().flat_map(|row| row.metrics.keys()));
        if let Some(key) = options.by.iter().find(|key| !parameters.contains(*key)) {
            return Err(unknown("parameter", key, &parameters));
        }
        // A job that has no metric yet may still report the ones that are asked for.
        if !metrics.is_empty() {
            if let Some(metric) = &options.sort
                && !metrics.contains(metric)
            {
                return Err(unknown("metric", metric, &metrics));
            }
            if !options.columns.is_empty() {
                metrics = select_metrics(&metrics, &options.columns)?;
            }
        }
        let order = options.order().or(objective);
        if let Some(order) = &order {
            sort_best_first(&mut rows, order);
        }
        Ok(Results {
            snapshots: rows.iter().map(|row| row.snapshot).collect(),
            rows,
            parameters,
            metrics,
            order,
            has_chosen_metrics: options.all_metrics || !options.columns.is_empty(),
        })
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
        job: JobId,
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
        self.snapshots.len() > 1
    }

    /// Returns the parameters by which to group repeats with different seeds, if there are such repeats.
    pub fn parameters_but_seed(&self) -> Option<Vec<String>> {
        let is_repeat = |key: &str| key == "seed" || key == "hydra.job.num";
        let others: Vec<String> = self
            .parameters
            .iter()
            .filter(|key| !is_repeat(key))
            .cloned()
            .collect();
        (self.parameters.contains("seed") && !others.is_empty() && self.has_metrics())
            .then_some(others)
    }

    /// Returns a warning if the rows were not all made by the same code.
    pub fn note_on_snapshots(&self) -> Option<String> {
        let versions = self.snapshots.len();
        self.has_several_snapshots().then(|| {
            format!(
                "these rows come from {versions} versions of the code; the `code` column says which made each"
            )
        })
    }
}
