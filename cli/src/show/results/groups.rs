//! Prints results with a row for each group of cells, such as those that differ only in their seed.

use std::io;

use indexmap::{IndexMap, IndexSet};
use muster_proto::Hash;
use muster_proto::api::{UnitRow, UnitState};
use muster_proto::plan::{Objective, Params};
use serde::Serialize;

use super::stats::Spread;
use super::{Results, compare, format_value, matrix_id, short_hash};
use crate::show::{self, Format, Table, number};

/// The cells of one matrix that have the same values of some parameters.
#[derive(Serialize)]
struct Group<'a> {
    unit: &'a str,
    params: Params,
    /// How many of the cells are done. Only they count.
    n: usize,
    metrics: IndexMap<&'a str, Spread>,
    snapshots: IndexSet<Option<Hash>>,
}

impl Results {
    /// Groups the cells by the parameters `by`, and prints up to `limit` groups. JSON has them all.
    pub fn print_groups(&self, by: &[String], format: Format, limit: usize) -> io::Result<()> {
        let groups = self.groups(by);
        if format == Format::Json {
            return show::json(&groups);
        }
        let has_several_matrices = groups.iter().any(|group| group.unit != groups[0].unit);
        let mut metrics = self.shown_metrics(format, true);
        metrics.retain(|name| {
            groups
                .iter()
                .any(|group| group.metrics.contains_key(name.as_str()))
        });

        let mut headings = Vec::new();
        if has_several_matrices {
            headings.push("unit".to_owned());
        }
        headings.extend_from_slice(by);
        headings.push("n".to_owned());
        headings.extend(
            metrics
                .iter()
                .flat_map(|name| spread_headings(format, name)),
        );
        if self.has_several_snapshots() {
            headings.push("code".to_owned());
        }

        let mut table = Table::new(headings);
        for group in groups.iter().take(limit) {
            let mut line = Vec::new();
            if has_several_matrices {
                line.push(group.unit.to_owned());
            }
            line.extend(group.params.values().cloned());
            line.push(group.n.to_string());
            for name in &metrics {
                line.extend(format_spread(format, group.metrics.get(name.as_str())));
            }
            if self.has_several_snapshots() {
                line.push(Vec::from_iter(group.snapshots.iter().map(short_hash)).join("+"));
            }
            table.row(line);
        }
        table.print_as(format)
    }

    fn groups(&self, by: &[String]) -> Vec<Group<'_>> {
        let mut members = IndexMap::<(&str, Vec<&String>), Vec<&UnitRow>>::new();
        for row in &self.rows {
            let Some(values) = by.iter().map(|key| row.params.get(key)).collect() else {
                continue;
            };
            // A group is listed even if none of its cells is done.
            let done = members.entry((matrix_id(row), values)).or_default();
            if row.state == UnitState::Done {
                done.push(row);
            }
        }
        let mut groups = Vec::new();
        for ((unit, values), done) in members {
            groups.push(Group {
                unit,
                params: by
                    .iter()
                    .cloned()
                    .zip(values.into_iter().cloned())
                    .collect(),
                n: done.len(),
                metrics: self.spreads(&done),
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

    /// Sums up each metric that any of `rows` has.
    fn spreads(&self, rows: &[&UnitRow]) -> IndexMap<&str, Spread> {
        let mut spreads = IndexMap::new();
        for name in &self.metrics {
            let values: Vec<f64> = rows
                .iter()
                .filter_map(|row| Some(row.metrics.get(name)?.0))
                .collect();
            if !values.is_empty() {
                spreads.insert(name.as_str(), Spread::of(&values));
            }
        }
        spreads
    }
}

fn spread_headings(format: Format, metric: &str) -> [String; 3] {
    match format {
        Format::Csv => ["mean", "std", "ci95"].map(|part| format!("{metric}_{part}")),
        _ => [format!("{metric} mean"), "std".to_owned(), "95%".to_owned()],
    }
}

fn format_spread(format: Format, spread: Option<&Spread>) -> [String; 3] {
    let Some(&Spread { n, mean, std, ci95 }) = spread else {
        return Default::default();
    };
    if n == 1 {
        [format_value(format, mean), String::new(), String::new()]
    } else if format == Format::Csv {
        [mean, std, ci95].map(|value| format_value(format, value))
    } else {
        [
            number(mean),
            two_digits(std),
            format!("±{}", two_digits(ci95)),
        ]
    }
}

/// Formats a spread, which is not known to more than two digits.
fn two_digits(value: f64) -> String {
    number(format!("{value:.1e}").parse().unwrap_or(value))
}
