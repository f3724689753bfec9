//! A job's results: a row for each cell, or for each group of cells.

use std::cmp::Ordering;
use std::io;

use indexmap::{IndexMap, IndexSet};
use muster_proto::api::{UnitRow, UnitState};
use muster_proto::plan::{Goal, Objective, Params};
use muster_proto::receipt::{Metric, Metrics};
use muster_proto::{Hash, JobId, Refusal, text};
use serde::Serialize;
use serde_json::json;

use super::stats::Spread;
use super::{Format, Table, columns, number};

#[derive(Clone, Default, clap::Args)]
#[command(next_help_heading = "Results")]
pub struct Layout {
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

pub struct Results {
    pub rows: Vec<UnitRow>,
    keys: IndexSet<String>,
    metrics: IndexSet<String>,
    /// Every snapshot that made a row. More than one means that the code was changed by a retry.
    codes: IndexSet<Option<Hash>>,
    order: Option<Objective>,
    /// Whether the user has said which metrics to show.
    has_chosen_metrics: bool,
}

#[derive(Serialize)]
struct Group<'a> {
    unit: &'a str,
    params: Params,
    /// The cells that are done. Only they count.
    n: usize,
    metrics: IndexMap<&'a str, Spread>,
    snapshots: IndexSet<Option<Hash>>,
}

/// The id of a row's matrix, or its own.
pub fn block(row: &UnitRow) -> &str {
    row.id.split('.').next().unwrap_or_default()
}

/// For JSON, which has no NaN or infinity.
pub fn finite(metrics: &Metrics) -> IndexMap<&String, Option<f64>> {
    metrics
        .iter()
        .map(|(name, value)| (name, value.finite()))
        .collect()
}

/// Better first. What is missing or not finite never ranks, and comes last.
fn compare(goal: Goal, one: Option<f64>, other: Option<f64>) -> Ordering {
    match (
        one.filter(|it| it.is_finite()),
        other.filter(|it| it.is_finite()),
    ) {
        (Some(one), Some(other)) if goal == Goal::Minimize => one.total_cmp(&other),
        (Some(one), Some(other)) => other.total_cmp(&one),
        (one, other) => other.is_some().cmp(&one.is_some()),
    }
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

fn short(code: &Option<Hash>) -> String {
    code.map_or("none".to_owned(), |hash| format!("{hash:.8}"))
}

impl Results {
    /// Takes the cells, and any other unit with metrics. Unless `layout` says otherwise they are
    /// ordered by `objective`, if the plan has one.
    pub fn new(
        mut rows: Vec<UnitRow>,
        layout: &Layout,
        objective: Option<Objective>,
    ) -> Result<Results, Refusal> {
        let is_result = |row: &UnitRow| !row.params.is_empty() || !row.metrics.is_empty();
        if rows.iter().any(is_result) {
            rows.retain(is_result);
        }
        let keys: IndexSet<String> = rows
            .iter()
            .flat_map(|row| row.params.keys())
            .collect::<IndexSet<_>>()
            .into_iter()
            .cloned()
            .collect();
        let mut metrics: IndexSet<String> = rows
            .iter()
            .flat_map(|row| row.metrics.keys())
            .collect::<IndexSet<_>>()
            .into_iter()
            .cloned()
            .collect();
        let unknown = |name: &String, what: &str, known: &IndexSet<String>| {
            Refusal::bad_input(
                format!("this job has no {what} `{name}`"),
                text::suggest(name, known.iter().map(String::as_str)),
            )
        };
        if let Some(key) = layout.by.iter().find(|key| !keys.contains(*key)) {
            return Err(unknown(key, "parameter", &keys));
        }
        if let Some(metric) = layout
            .sort
            .as_ref()
            .filter(|metric| !metrics.is_empty() && !metrics.contains(*metric))
        {
            return Err(unknown(metric, "metric", &metrics));
        }
        if !layout.columns.is_empty() && !metrics.is_empty() {
            let mut chosen = IndexSet::new();
            for pattern in &layout.columns {
                let matching: Vec<&String> = metrics
                    .iter()
                    .filter(|name| matches_stars(pattern, name))
                    .collect();
                if matching.is_empty() {
                    return Err(unknown(pattern, "metric", &metrics));
                }
                chosen.extend(matching.into_iter().cloned());
            }
            metrics = chosen;
        }
        let goal = if layout.desc {
            Goal::Maximize
        } else {
            Goal::Minimize
        };
        let order = layout
            .sort
            .clone()
            .map(|metric| Objective { metric, goal })
            .or(objective);
        let codes = rows.iter().map(|row| row.snapshot).collect();
        if let Some(Objective { metric, goal }) = &order {
            // A cell that failed or was stopped has not had the same chance.
            let key = |row: &UnitRow| {
                (
                    row.metrics.get(metric).and_then(|value| value.finite()),
                    row.state != UnitState::Done,
                )
            };
            rows.sort_by(|a, b| {
                let (a, a_is_partial) = key(a);
                let (b, b_is_partial) = key(b);
                (a.is_none(), a_is_partial)
                    .cmp(&(b.is_none(), b_is_partial))
                    .then(compare(*goal, a, b))
            });
        }
        let has_chosen_metrics = layout.all_metrics || !layout.columns.is_empty();
        Ok(Results {
            rows,
            keys,
            metrics,
            codes,
            order,
            has_chosen_metrics,
        })
    }

    /// The metrics that a table shows. Only a table for a screen leaves some out by itself.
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

    pub fn has_metrics(&self) -> bool {
        !self.metrics.is_empty()
    }

    /// The parameters by which repeats with different seeds would be grouped.
    pub fn keys_but_seed(&self) -> Option<Vec<String>> {
        let others: Vec<String> = self
            .keys
            .iter()
            .filter(|key| !["seed", "hydra.job.num"].contains(&key.as_str()))
            .cloned()
            .collect();
        (self.keys.contains("seed") && !others.is_empty() && self.has_metrics()).then_some(others)
    }

    fn value(format: Format, value: f64) -> String {
        if format == Format::Csv {
            Metric(value).to_string()
        } else {
            number(value)
        }
    }

    /// The metric by which the rows are ordered, if rounding would hide a difference that ordered them.
    fn blurred_metric(&self) -> Option<&String> {
        let metric = &self.order.as_ref()?.metric;
        let values: Vec<&Metric> = self
            .rows
            .iter()
            .filter_map(|row| row.metrics.get(metric))
            .collect();
        values
            .windows(2)
            .any(|pair| pair[0] != pair[1] && number(pair[0].0) == number(pair[1].0))
            .then_some(metric)
    }

    pub fn print_cells(&self, format: Format, most: usize) -> io::Result<()> {
        if format == Format::Json {
            let row = |it: &UnitRow| json!({"unit": it.id, "state": it.state, "params": it.params, "metrics": finite(&it.metrics), "snapshot": it.snapshot});
            return super::json(&self.rows.iter().map(row).collect::<Vec<_>>());
        }
        let has_code = self.codes.len() > 1;
        let is_own = |name: &String| ["unit", "state", "code"].contains(&&name[..]);
        let heading = |kind: &str, name: &String, clashes: bool| {
            if clashes {
                format!("{kind}:{name}")
            } else {
                name.clone()
            }
        };
        let keys = self
            .keys
            .iter()
            .map(|key| heading("param", key, is_own(key)));
        let shown = self.shown_metrics(format, false);
        let metrics = shown
            .iter()
            .map(|name| heading("metric", name, is_own(name) || self.keys.contains(name)));
        let last = ["state"]
            .into_iter()
            .chain(has_code.then_some("code"))
            .map(str::to_owned);
        let mut table = Table::new(
            ["unit".to_owned()]
                .into_iter()
                .chain(keys)
                .chain(metrics)
                .chain(last),
        );
        let exact = self.blurred_metric();
        for row in self.rows.iter().take(most) {
            let params = self
                .keys
                .iter()
                .map(|key| row.params.get(key).cloned().unwrap_or_default());
            let metrics = shown.iter().map(|name| match row.metrics.get(name) {
                None => String::new(),
                Some(value) if Some(name) == exact => value.to_string(),
                Some(value) => Self::value(format, value.0),
            });
            let last = [row.state.to_string()]
                .into_iter()
                .chain(has_code.then(|| short(&row.snapshot)));
            table.row(
                [row.id.clone()]
                    .into_iter()
                    .chain(params)
                    .chain(metrics)
                    .chain(last),
            );
        }
        table.print_as(format)
    }

    fn groups(&self, by: &[String]) -> Vec<Group<'_>> {
        let mut members = IndexMap::<(&str, Vec<&String>), Vec<&UnitRow>>::new();
        for row in &self.rows {
            if let Some(values) = by.iter().map(|key| row.params.get(key)).collect() {
                members
                    .entry((block(row), values))
                    .or_default()
                    .extend((row.state == UnitState::Done).then_some(row));
            }
        }
        let mut groups: Vec<Group<'_>> = Vec::new();
        for ((unit, values), done) in members {
            let of = |name: &String| {
                done.iter()
                    .filter_map(|row| row.metrics.get(name))
                    .map(|value| value.0)
                    .collect::<Vec<_>>()
            };
            let metrics = self
                .metrics
                .iter()
                .map(|name| (name.as_str(), Spread::of(&of(name))))
                .filter(|(_, it)| it.n > 0)
                .collect();
            let params = by
                .iter()
                .cloned()
                .zip(values.into_iter().cloned())
                .collect();
            groups.push(Group {
                unit,
                params,
                n: done.len(),
                metrics,
                snapshots: done.iter().map(|row| row.snapshot).collect(),
            });
        }
        if let Some(Objective { metric, goal }) = &self.order {
            let mean =
                |group: &Group<'_>| group.metrics.get(metric.as_str()).map(|spread| spread.mean);
            groups.sort_by(|a, b| compare(*goal, mean(a), mean(b)));
        }
        groups
    }

    pub fn print_groups(&self, by: &[String], format: Format, most: usize) -> io::Result<()> {
        let groups = self.groups(by);
        if format == Format::Json {
            return super::json(&groups);
        }
        let has_unit = groups.iter().any(|group| group.unit != groups[0].unit);
        let has_code = self.codes.len() > 1;
        let metrics = self.shown_metrics(format, true);
        let shown: Vec<&String> = metrics
            .iter()
            .filter(|name| {
                groups
                    .iter()
                    .any(|it| it.metrics.contains_key(name.as_str()))
            })
            .collect();
        let columns = shown.iter().flat_map(|name| match format {
            Format::Csv => ["mean", "std", "ci95"].map(|part| format!("{name}_{part}")),
            _ => [format!("{name} mean"), "std".to_owned(), "95%".to_owned()],
        });
        let first = has_unit
            .then(|| "unit".to_owned())
            .into_iter()
            .chain(by.iter().cloned())
            .chain(["n".to_owned()]);
        let mut table = Table::new(
            first
                .chain(columns)
                .chain(has_code.then(|| "code".to_owned())),
        );
        for group in groups.iter().take(most) {
            let cells = |name: &&String| match group.metrics.get(name.as_str()) {
                None => Default::default(),
                Some(it) if it.n == 1 => {
                    [Self::value(format, it.mean), String::new(), String::new()]
                }
                Some(it) if format == Format::Csv => {
                    [it.mean, it.std, it.ci95].map(|value| Self::value(format, value))
                }
                Some(it) => [
                    number(it.mean),
                    rough(it.std),
                    format!("±{}", rough(it.ci95)),
                ],
            };
            let first = has_unit
                .then(|| group.unit.to_owned())
                .into_iter()
                .chain(group.params.values().cloned());
            let code = has_code.then(|| {
                group
                    .snapshots
                    .iter()
                    .map(short)
                    .collect::<Vec<_>>()
                    .join("+")
            });
            table.row(
                first
                    .chain([group.n.to_string()])
                    .chain(shown.iter().flat_map(cells))
                    .chain(code),
            );
        }
        table.print_as(format)
    }

    /// What a reader must know before comparing rows.
    pub fn caveat(&self) -> Option<String> {
        let versions = self.codes.len();
        (versions > 1).then(|| {
            format!(
                "these rows come from {versions} versions of the code; the `code` column says which made each"
            )
        })
    }
}

/// A spread is not known to more than two digits.
fn rough(value: f64) -> String {
    number(format!("{value:.1e}").parse().unwrap_or(value))
}
