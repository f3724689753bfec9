//! The flags that choose rows and columns, and the names that they may use.

use std::convert::Infallible;
use std::num::NonZeroUsize;

use indexmap::IndexSet;
use muster_proto::api::JobStatus;
use muster_proto::plan::{Goal, Objective};
use muster_proto::{Refusal, text};

use super::filter::Conditions;
use super::row::{Column, Row};
use super::{Results, matches_stars};

/// Reads one name of a list, which may have spaces around its commas.
pub fn trimmed(name: &str) -> Result<String, Infallible> {
    Ok(name.trim().to_owned())
}

/// The flags that choose the order, the grouping and the columns of results.
#[derive(Clone, Default, clap::Args)]
#[command(next_help_heading = "Results")]
pub struct TableOptions {
    /// Group cells by these parameters, and show n, mean, std and the 95% interval
    #[arg(long, value_delimiter = ',', value_parser = trimmed, value_name = "KEY,…")]
    pub by: Vec<String>,
    /// Order by this metric, lowest first
    #[arg(long, value_name = "METRIC")]
    pub sort: Option<String>,
    /// Highest first
    #[arg(long, requires = "sort")]
    pub desc: bool,
    /// Show these metrics; `*` stands for any text. Name a parameter too, and the table has no other column
    #[arg(long, value_delimiter = ',', value_parser = trimmed, value_name = "NAME,…")]
    pub columns: Vec<String>,
    /// Show every metric in the table
    #[arg(long, conflicts_with = "columns")]
    pub all_metrics: bool,
}

impl TableOptions {
    /// Returns the order that --sort and --desc ask for.
    pub(super) fn order(&self) -> Option<Objective> {
        let goal = if self.desc {
            Goal::Maximize
        } else {
            Goal::Minimize
        };
        self.sort.clone().map(|metric| Objective { metric, goal })
    }
}

/// The flags that choose among the rows, for `results` and for `plot`.
#[derive(Clone, Default, clap::Args)]
#[command(next_help_heading = "Choosing cells")]
pub struct RowOptions {
    /// Only cells that meet this, as in 'lr<0.01' or optimizer=adam,sgd. It may be repeated
    #[arg(long = "where", value_name = "CONDITION")]
    pub conditions: Vec<Conditions>,
    /// Only the best N cells or groups, by --sort or by the plan's own metric
    #[arg(long, value_name = "N")]
    pub best: Option<NonZeroUsize>,
    /// Make one row of a cell and the cells that follow it with `each`
    #[arg(long)]
    pub join: bool,
    /// The parameters that tell repeats apart [default: seed, and names that end in it]
    #[arg(long, value_delimiter = ',', value_parser = trimmed, value_name = "KEY,…")]
    pub seed: Vec<String>,
}

impl RowOptions {
    /// Lets `--where job=…` give a job's name, unless `job` is a parameter or a metric.
    pub fn name_jobs_by_id(&mut self, jobs: &[JobStatus], rows: &[Row]) -> Result<(), Refusal> {
        let has_own =
            |row: &Row| row.unit.params.contains_key("job") || row.metric("job").is_some();
        if rows.iter().any(has_own) {
            return Ok(());
        }
        self.conditions
            .iter_mut()
            .try_for_each(|it| it.name_jobs_by_id(jobs))
    }
}

impl Results {
    pub(super) fn unknown<'a>(
        &self,
        kind: &str,
        name: &str,
        known: impl IntoIterator<Item = &'a String>,
    ) -> Refusal {
        let subject = if self.has_several_jobs {
            "these jobs have"
        } else {
            "this job has"
        };
        Refusal::bad_input(
            format!("{subject} no {kind} `{name}`"),
            text::suggest(name, known.into_iter().map(String::as_str)),
        )
    }

    /// Refuses names that no row has, and a --best that nothing ranks.
    pub(super) fn check(&self, options: &TableOptions) -> Result<(), Refusal> {
        let keys = options.by.iter().filter(|key| *key != "job");
        for key in keys.chain(&self.seeds) {
            if !self.parameters.contains(key) {
                return Err(self.unknown("parameter", key, &self.parameters));
            }
        }
        // A job that has no metric yet may still report the ones that are asked for.
        if let Some(metric) = &options.sort
            && !self.metrics.is_empty()
            && !self.metrics.contains(metric)
        {
            return Err(self.unknown("metric", metric, &self.metrics));
        }
        if self.best.is_some() && self.order.is_none() {
            return Err(Refusal::bad_input(
                "nothing says which cells are best",
                "add --sort METRIC, and --desc if higher is better",
            ));
        }
        Ok(())
    }

    fn parameter_columns(&self) -> impl Iterator<Item = Column> {
        self.parameters.iter().cloned().map(Column::Parameter)
    }

    fn metric_columns(&self) -> impl Iterator<Item = Column> {
        self.metrics.iter().cloned().map(Column::Metric)
    }

    /// Returns the column with this name. A parameter goes before a metric of the same name.
    pub(super) fn column(&self, name: &str) -> Option<Column> {
        let mut all = self
            .parameter_columns()
            .chain(self.metric_columns())
            .chain(Column::OWN);
        all.find(|column| column.name() == name || column.full_name() == name)
    }

    /// Returns the metrics that match a pattern of --columns, or else the other columns that do.
    fn columns_matching(&self, pattern: &str) -> Vec<Column> {
        let matches = |column: &Column| {
            matches_stars(pattern, column.name()) || column.full_name() == pattern
        };
        let metrics: Vec<Column> = self.metric_columns().filter(matches).collect();
        if !metrics.is_empty() {
            return metrics;
        }
        let others = self.parameter_columns().chain(Column::OWN);
        others.filter(matches).collect()
    }

    /// Applies --columns.
    pub(super) fn choose_columns(&mut self, options: &TableOptions) -> Result<(), Refusal> {
        if options.columns.is_empty() || self.metrics.is_empty() {
            return Ok(());
        }
        let is_grouped = !options.by.is_empty();
        let mut chosen = IndexSet::new();
        for pattern in &options.columns {
            let matching = self.columns_matching(pattern);
            // A table of groups always has `n`.
            let is_count = is_grouped && pattern == "n";
            if matching.is_empty() && !is_count {
                let known = self.metrics.iter().chain(&self.parameters);
                return Err(self.unknown("metric", pattern, known));
            }
            chosen.extend(matching);
        }
        let varies_in_a_group = |column: &&Column| match column {
            Column::Parameter(key) => !options.by.contains(key),
            other => **other == Column::State,
        };
        if is_grouped && let Some(column) = chosen.iter().find(varies_in_a_group) {
            return Err(Refusal::bad_input(
                format!("a group has no one value of `{}`", column.name()),
                "with --by, --columns takes metrics and the keys of --by",
            ));
        }
        let metrics = chosen.iter().filter(|it| matches!(it, Column::Metric(_)));
        self.metrics = metrics.map(|column| column.name().to_owned()).collect();
        if self.metrics.len() < chosen.len() {
            self.exact_columns = Some(chosen);
        }
        Ok(())
    }

    /// Drops the columns that only rows which --where has dropped had, unless they were asked for.
    pub(super) fn drop_empty_columns(&mut self, options: &TableOptions) {
        if self.rows.is_empty() {
            return;
        }
        let units = || self.rows.iter().map(|row| &row.unit);
        self.parameters.retain(|key| {
            options.by.contains(key) || units().any(|it| it.params.contains_key(key))
        });
        if options.columns.is_empty() {
            self.metrics
                .retain(|name| units().any(|unit| unit.metrics.contains_key(name)));
        }
    }
}
