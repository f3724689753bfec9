//! Prints results with a row for each group of cells.

use std::io;

use indexmap::{IndexMap, IndexSet};
use muster_proto::plan::Params;
use muster_proto::{Hash, JobId};
use serde::Serialize;

use super::groups::Group;
use super::row::{Column, short_hash};
use super::stats::Spread;
use super::{Results, format_value};
use crate::show::{self, Format, Table, number};

/// A group's row.
#[derive(Serialize)]
struct Summary<'a> {
    unit: &'a str,
    params: &'a Params,
    /// How many runs are done. Only they count, and one that was reused counts once.
    n: usize,
    metrics: IndexMap<&'a str, Spread>,
    snapshots: IndexSet<Option<Hash>>,
    /// The jobs that its cells come from, if several were asked for.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    jobs: Vec<JobId>,
}

impl Summary<'_> {
    fn text(&self, column: &Column) -> String {
        match column {
            Column::Job => Vec::from_iter(self.jobs.iter().map(JobId::to_string)).join("+"),
            Column::Code => Vec::from_iter(self.snapshots.iter().map(short_hash)).join("+"),
            Column::Unit => self.unit.to_owned(),
            other => show::or_empty(self.params.get(other.name())),
        }
    }
}

impl Results {
    /// Groups the cells by the parameters `by`, and prints up to `limit` groups. JSON has them all.
    pub fn print_groups(&self, by: &[String], format: Format, limit: usize) -> io::Result<()> {
        let groups = self.best_of(self.groups(by), Group::mean);
        let summaries: Vec<Summary<'_>> = groups.iter().map(|it| self.summary(it)).collect();
        if format == Format::Json {
            return show::json(&summaries);
        }
        let mut metrics = self.shown_metrics(format, true);
        metrics.retain(|name| {
            summaries
                .iter()
                .any(|summary| summary.metrics.contains_key(name.as_str()))
        });
        let keys = self.key_columns(by, &groups);
        let has_code = self.shows(&Column::Code, self.has_several_snapshots());

        let mut headings: Vec<String> = keys.iter().map(|key| key.name().to_owned()).collect();
        headings.push("n".to_owned());
        headings.extend(
            metrics
                .iter()
                .flat_map(|name| spread_headings(format, name)),
        );
        headings.extend(has_code.then(|| "code".to_owned()));
        let mut table = Table::new(headings);
        for summary in summaries.iter().take(limit) {
            let mut line: Vec<String> = keys.iter().map(|key| summary.text(key)).collect();
            line.push(summary.n.to_string());
            for name in &metrics {
                line.extend(format_spread(format, summary.metrics.get(name.as_str())));
            }
            line.extend(has_code.then(|| summary.text(&Column::Code)));
            table.row(line);
        }
        if format == Format::Latex {
            outln!("% Each metric is the mean of n cells, with their standard deviation.")?;
        }
        table.print_as(format)
    }

    /// Whether a table of groups has a column. --columns decides if it names more than metrics.
    fn shows(&self, column: &Column, by_default: bool) -> bool {
        let exact = self.exact_columns.as_ref();
        exact.map_or(by_default, |columns| columns.contains(column))
    }

    /// Returns the columns that say which group a row is of.
    fn key_columns(&self, by: &[String], groups: &[Group<'_>]) -> Vec<Column> {
        let mut columns = Vec::new();
        if self.has_several_jobs
            && !by.iter().any(|key| key == "job")
            && self.shows(&Column::Job, true)
        {
            columns.push(Column::Job);
        }
        if self.shows(
            &Column::Unit,
            groups.iter().any(|it| it.unit != groups[0].unit),
        ) {
            columns.push(Column::Unit);
        }
        columns.extend(by.iter().cloned().map(Column::Parameter));
        columns
    }

    fn summary<'a>(&'a self, group: &'a Group<'a>) -> Summary<'a> {
        let mut metrics = IndexMap::new();
        for name in &self.metrics {
            let values = group.values(name);
            if !values.is_empty() {
                metrics.insert(name.as_str(), Spread::of(&values));
            }
        }
        let mut jobs = Vec::new();
        if self.has_several_jobs {
            jobs.extend(group.rows.iter().map(|row| row.job));
            jobs.sort();
            jobs.dedup();
        }
        Summary {
            unit: group.unit,
            params: &group.params,
            n: group.runs().count(),
            metrics,
            snapshots: group.runs().map(|row| row.unit.snapshot).collect(),
            jobs,
        }
    }
}

fn spread_headings(format: Format, metric: &str) -> Vec<String> {
    match format {
        Format::Csv => Vec::from(["mean", "std", "ci95"].map(|part| format!("{metric}_{part}"))),
        Format::Latex => vec![metric.to_owned()],
        _ => vec![format!("{metric} mean"), "std".to_owned(), "95%".to_owned()],
    }
}

fn format_spread(format: Format, spread: Option<&Spread>) -> Vec<String> {
    if format == Format::Latex {
        return vec![spread.map(plus_or_minus).unwrap_or_default()];
    }
    let Some(&Spread { n, mean, std, ci95 }) = spread else {
        return vec![String::new(); 3];
    };
    if n == 1 {
        vec![format_value(format, mean), String::new(), String::new()]
    } else if format == Format::Csv {
        Vec::from([mean, std, ci95].map(|value| format_value(format, value)))
    } else {
        vec![
            number(mean),
            two_digits(std),
            format!("±{}", two_digits(ci95)),
        ]
    }
}

/// Formats a mean and its standard deviation as papers do: the deviation to two digits, and the mean to the same place.
fn plus_or_minus(&Spread { mean, std, .. }: &Spread) -> String {
    if !std.is_finite() {
        return number(mean);
    }
    if !(1e-5..1e6).contains(&std) {
        return format!("{} ± {}", number(mean), two_digits(std));
    }
    let decimals = (1.0 - std.log10().floor()).max(0.0) as usize;
    format!("{mean:.decimals$} ± {std:.decimals$}")
}

/// Formats a spread, which is not known to more than two digits.
fn two_digits(value: f64) -> String {
    number(format!("{value:.1e}").parse().unwrap_or(value))
}
