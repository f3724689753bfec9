//! Puts cells in groups, such as those that differ only in their seed.

use std::collections::HashMap;

use indexmap::{IndexMap, IndexSet};
use muster_proto::api::UnitState;
use muster_proto::plan::{Objective, Params};
use muster_proto::text;

use super::filter::is_same_value;
use super::row::{Column, Row, each_run_once};
use super::{Results, best_first};

/// The parameter in which a Hydra cell gets its own number. It says nothing of the experiment.
const CELL_NUMBER: &str = "hydra.job.num";

/// The cells that have the same values of some parameters, and whose matrices have the same id.
pub struct Group<'a> {
    pub unit: &'a str,
    pub params: Params,
    pub rows: Vec<&'a Row>,
}

impl<'a> Group<'a> {
    /// Returns the cells that are done. Only they count in a mean.
    pub fn done(&self) -> impl Iterator<Item = &'a Row> {
        let rows = self.rows.iter().copied();
        rows.filter(|row| row.unit.state == UnitState::Done)
    }

    /// Returns the cells that are done, without those that only reuse another's run.
    pub fn runs(&self) -> impl Iterator<Item = &'a Row> {
        each_run_once(self.done())
    }

    /// Returns a metric's value in each run that is done.
    pub fn values(&self, metric: &str) -> Vec<f64> {
        let reporting = self.done().filter(|row| row.metric(metric).is_some());
        each_run_once(reporting)
            .filter_map(|row| row.metric(metric))
            .collect()
    }

    pub fn mean(&self, metric: &str) -> Option<f64> {
        let values = self.values(metric);
        (!values.is_empty()).then(|| values.iter().sum::<f64>() / values.len() as f64)
    }
}

/// Whether a parameter's name says that it is a seed, as `seed`, `trainer.seed` and `data_seed` do.
fn is_named_like_a_seed(key: &str) -> bool {
    let key = key.to_lowercase();
    let last_word = key.rsplit(|it: char| !it.is_alphanumeric()).next();
    last_word == Some("seed") || key.ends_with("random_state") || key.ends_with("seed_everything")
}

/// Returns the parameters that tell repeats apart: those that were named, or else those that look like seeds.
pub fn seed_keys(parameters: &IndexSet<String>, named: &[String]) -> Vec<String> {
    if !named.is_empty() {
        return named.to_vec();
    }
    let seeds = parameters.iter().filter(|key| is_named_like_a_seed(key));
    seeds.cloned().collect()
}

/// Spells a number that one job wrote as `1e-3` and another as `0.001` as the first job did, so that
/// their cells can share a group. Without an exponent, two spellings may differ on purpose, as
/// the versions `3.1` and `3.10` do.
pub fn unify_spellings(rows: &mut [Row]) {
    let mut first_spellings = HashMap::new();
    for row in rows {
        for (key, value) in &mut row.unit.params {
            let Ok(number) = value.parse::<f64>() else {
                continue;
            };
            let (job, first) = first_spellings
                .entry((key.clone(), number.to_bits()))
                .or_insert_with(|| (row.job, value.clone()));
            let has_exponent = first.contains(['e', 'E']) || value.contains(['e', 'E']);
            if *job != row.job && has_exponent && is_same_value(first, value) {
                value.clone_from(first);
            }
        }
    }
}

impl Results {
    /// Returns the column for a key of --by, which is a parameter or `job`.
    pub(super) fn key_column(&self, key: &str) -> Column {
        if key == "job" && !self.parameters.contains(key) {
            Column::Job
        } else {
            Column::Parameter(key.to_owned())
        }
    }

    /// Groups the cells that have all of the keys `by`. The best group is first, if there is an order.
    pub fn groups(&self, by: &[String]) -> Vec<Group<'_>> {
        let mut groups = self.groups_with_gaps(by);
        groups.retain(|group| by.iter().all(|key| group.params.contains_key(key)));
        groups
    }

    /// Groups all cells. A group lacks the keys that its cells lack.
    pub fn groups_with_gaps(&self, by: &[String]) -> Vec<Group<'_>> {
        let columns: Vec<Column> = by.iter().map(|key| self.key_column(key)).collect();
        let mut members = IndexMap::<_, Vec<&Row>>::new();
        for row in &self.rows {
            let values: Vec<_> = columns.iter().map(|column| row.text(column)).collect();
            members.entry((row.matrix(), values)).or_default().push(row);
        }
        let mut groups = Vec::new();
        for ((unit, values), rows) in members {
            let pairs = by.iter().zip(values);
            let params = pairs.filter_map(|(key, value)| Some((key.clone(), value?)));
            groups.push(Group {
                unit,
                params: params.collect(),
                rows,
            });
        }
        if let Some(Objective { metric, goal }) = &self.order {
            groups.sort_by(|a, b| best_first(*goal, a.mean(metric), b.mean(metric)));
            groups.sort_by_key(|group| group.rows[0].is_confirming);
        }
        groups
    }

    /// Returns the parameters, other than seeds, in which some of `rows` differ.
    pub fn varying_parameters(&self, rows: &[&Row]) -> Vec<String> {
        let varies = |key: &String| {
            let differ =
                |pair: &[&Row]| pair[0].unit.params.get(key) != pair[1].unit.params.get(key);
            rows.windows(2).any(differ)
        };
        let keys = self.parameters.iter();
        keys.filter(|key| !self.seeds.contains(key) && *key != CELL_NUMBER && varies(key))
            .cloned()
            .collect()
    }

    /// Returns the parameters by which to group repeats with different seeds, if there are such repeats.
    pub fn parameters_but_seed(&self) -> Option<Vec<String>> {
        let others: Vec<String> = self
            .parameters
            .iter()
            .filter(|key| *key != "seed" && *key != CELL_NUMBER)
            .cloned()
            .collect();
        (self.parameters.contains("seed") && !others.is_empty() && self.has_metrics())
            .then_some(others)
    }

    /// Says how many cells are in no group, which is easy to miss when jobs have different parameters.
    pub fn note_on_ungrouped_cells(&self, by: &[String]) -> Option<String> {
        let lacks_a_key = |row: &&Row| {
            by.iter()
                .any(|key| row.text(&self.key_column(key)).is_none())
        };
        let count = self.rows.iter().filter(lacks_a_key).count();
        (self.has_several_jobs && count > 0).then(|| {
            format!(
                "left out for want of a parameter of --by: {}; `--by job` compares whole jobs",
                text::count(count, "row")
            )
        })
    }

    /// Warns if a group counts one cell several times, because several jobs ran it.
    pub fn note_on_repeated_cells(&self, by: &[String]) -> Option<String> {
        if !self.has_several_jobs {
            return None;
        }
        let mut repeated = 0;
        for group in self.groups(by) {
            let mut first_jobs = HashMap::new();
            for row in group.runs() {
                let mut params = Vec::from_iter(&row.unit.params);
                params.sort();
                repeated += usize::from(*first_jobs.entry(params).or_insert(row.job) != row.job);
            }
        }
        (repeated > 0).then(|| {
            format!(
                "counted again, with the same parameters as in another job: {}; add `job` to --by to keep the jobs apart",
                text::count(repeated, "cell")
            )
        })
    }
}
