//! --against: compares each group of cells with a baseline, and says what the seeds can tell.
//!
//! All tests of one command are corrected together, before --best hides any of them.

mod comparison;
mod print;
mod repeats;
mod t_test;

use std::collections::HashSet;
use std::str::FromStr;

use indexmap::{IndexMap, IndexSet};
use muster_client::Client;
use muster_proto::api::UnitState;
use muster_proto::plan::Params;
use muster_proto::series::is_bookkeeping;
use muster_proto::{Refusal, text};

use super::filter::is_same_value;
use super::{Group, Results};
use comparison::{Comparison, Side, Verdict};
use repeats::Likeness;

/// The values that mark the baseline, as in `method=baseline`.
#[derive(Clone, Debug)]
pub struct Baseline(pub Params);

impl FromStr for Baseline {
    type Err = String;

    fn from_str(text: &str) -> Result<Baseline, String> {
        let mut params = Params::new();
        for piece in text.split(',') {
            match (piece.split_once('='), params.last_mut()) {
                (Some((key, value)), _) => {
                    params.insert(key.trim().to_owned(), value.to_owned());
                }
                (None, Some((_, value))) => *value = format!("{value},{piece}"),
                (None, None) => {
                    return Err("name a parameter and its value, as in method=baseline".to_owned());
                }
            }
        }
        Ok(Baseline(params))
    }
}

impl Baseline {
    /// Returns the baseline with each value spelt as the groups have it, or refuses one that none has.
    fn among(&self, groups: &[Group<'_>]) -> Result<Params, Refusal> {
        let mut found = Params::new();
        for (key, wanted) in &self.0 {
            let known: IndexSet<&String> =
                groups.iter().filter_map(|it| it.params.get(key)).collect();
            let same_number = || known.iter().find(|it| is_same_value(it, wanted));
            let Some(&value) = known.get(wanted).or_else(same_number) else {
                return Err(Refusal::bad_input(
                    format!("no cell has {key}={wanted}"),
                    text::suggest(wanted, known.iter().map(|value| value.as_str())),
                ));
            };
            found.insert(key.clone(), value.clone());
        }
        Ok(found)
    }
}

/// Every group's comparison with its baseline, for each metric.
pub struct Comparisons {
    rows: Vec<Comparison>,
    by: Vec<String>,
    /// How many tests the p-values are corrected for.
    tests: usize,
    is_filtered_by_outcome: bool,
}

/// The groups that are compared, and what is known of them whatever the metric.
struct Candidates<'a> {
    results: &'a Results,
    groups: Vec<Group<'a>>,
    likenesses: Vec<Likeness>,
    baseline: Params,
}

impl Candidates<'_> {
    fn side(&self, position: usize, metric: &str) -> Side<'_> {
        let group = &self.groups[position];
        Side {
            group,
            likeness: &self.likenesses[position],
            sample: repeats::sample(group, &self.results.seeds, metric),
        }
    }

    /// Returns the positions of the groups of which the metric is expected. An evaluation is not asked
    /// for its training's metric, but a matrix whose cells have all failed is listed.
    fn expected_to_have(&self, metric: &str) -> Vec<usize> {
        let rows = || self.results.rows.iter();
        let reporting = rows().filter(|row| row.metric(metric).is_some());
        let reporting: HashSet<&str> = reporting.map(|row| row.matrix()).collect();
        let done = rows().filter(|row| row.unit.state == UnitState::Done);
        let with_done_cells: HashSet<&str> = done.map(|row| row.matrix()).collect();
        let is_expected = |unit: &str| reporting.contains(unit) || !with_done_cells.contains(unit);
        (0..self.groups.len())
            .filter(|&position| is_expected(self.groups[position].unit))
            .collect()
    }

    /// Finds the group with the baseline's values that agrees with this one in the other keys.
    /// It is in the same matrix, or else in the only matrix that has such a group.
    fn baseline_of(&self, group: &Group<'_>, positions: &[usize]) -> Option<usize> {
        let mut wanted = group.params.clone();
        wanted.extend(self.baseline.clone());
        let mut matching = positions.to_vec();
        matching.retain(|&position| self.groups[position].params == wanted);
        let in_same_matrix = matching
            .iter()
            .find(|&&it| self.groups[it].unit == group.unit);
        in_same_matrix
            .or(matching.first().filter(|_| matching.len() == 1))
            .copied()
    }

    fn other_differences(&self, side: &Side<'_>, baseline: &Side<'_>) -> Vec<String> {
        let (Likeness::Repeats(own), Likeness::Repeats(base)) = (side.likeness, baseline.likeness)
        else {
            return Vec::new();
        };
        let (Some(row), Some(base_row)) = (side.group.done().next(), baseline.group.done().next())
        else {
            return Vec::new();
        };
        let mut differences = self.results.varying_parameters(&[row, base_row]);
        differences.retain(|key| !self.baseline.contains_key(key));
        differences.extend((!own.has_same_code(base)).then(|| "code".to_owned()));
        differences.extend((!own.has_same_command(base)).then(|| "command".to_owned()));
        differences
    }

    /// Compares one metric. Each baseline is followed by the groups that are compared with it.
    fn compare(&self, metric: &str) -> Vec<Comparison> {
        let positions = self.expected_to_have(metric);
        let mut by_baseline = IndexMap::<Option<usize>, Vec<Comparison>>::new();
        for &position in &positions {
            let side = self.side(position, metric);
            let baseline = self.baseline_of(side.group, &positions);
            let mut comparison = Comparison::untested(&side, metric, (position, baseline));
            let family = by_baseline.entry(baseline).or_default();
            match baseline {
                Some(baseline) if baseline == position => {
                    comparison.verdict = Verdict::Baseline;
                    family.insert(0, comparison);
                    continue;
                }
                Some(baseline) => {
                    let baseline = self.side(baseline, metric);
                    comparison.test(&side, &baseline);
                    comparison.also_differs = self.other_differences(&side, &baseline);
                }
                None => {
                    let reason = "no single baseline has the same values of the other keys";
                    comparison.reason = Some(reason.to_owned());
                }
            }
            family.push(comparison);
        }
        by_baseline.into_values().flatten().collect()
    }

    /// Keeps the best groups, and the baselines with which they are compared.
    fn keep_best(&self, rows: &mut Vec<Comparison>) {
        let baselines: HashSet<usize> = rows.iter().filter_map(|row| row.positions.1).collect();
        let others = (0..self.groups.len()).filter(|position| !baselines.contains(position));
        let best = self
            .results
            .best_of(others, |&it, metric| self.groups[it].mean(metric));
        let of_best = rows.iter().filter(|row| best.contains(&row.positions.0));
        let needed: HashSet<usize> = of_best.filter_map(|row| row.positions.1).collect();
        rows.retain(|row| best.contains(&row.positions.0) || needed.contains(&row.positions.0));
    }
}

impl Results {
    /// Returns the metrics to test. Each one weakens the tests of the others, so the choice is narrow,
    /// and is the same in every format.
    fn tested_metrics(&self) -> Vec<&String> {
        let all = Vec::from_iter(&self.metrics);
        if self.has_chosen_metrics {
            return all;
        }
        if let Some(order) = &self.order {
            return vec![&order.metric];
        }
        let outcomes = Vec::from_iter(self.metrics.iter().filter(|name| !is_bookkeeping(name)));
        if outcomes.is_empty() { all } else { outcomes }
    }

    /// Compares the groups of `by`, which has all keys of the baseline.
    pub fn compare(
        &self,
        client: &Client,
        by: &[String],
        baseline: &Baseline,
        allows_mixed_code: bool,
    ) -> Result<Comparisons, Refusal> {
        let groups = self.groups(by);
        let baseline = baseline.among(&groups)?;
        let metrics = self.tested_metrics();
        if metrics.is_empty() {
            return Err(Refusal::wrong_state(
                "there is no metric to compare",
                "wait until cells have reported one, and name it in --columns if you use that",
            ));
        }
        let likeness = |group| Likeness::of(group, self, client, allows_mixed_code);
        let candidates = Candidates {
            results: self,
            likenesses: groups.iter().map(likeness).collect::<Result<_, _>>()?,
            groups,
            baseline,
        };
        let mut rows: Vec<Comparison> = metrics
            .iter()
            .flat_map(|it| candidates.compare(it))
            .collect();
        let p_values: Vec<f64> = rows.iter().filter_map(|row| Some(row.result?.p)).collect();
        let tested = rows.iter_mut().filter(|row| row.result.is_some());
        for (row, p_corrected) in tested.zip(t_test::holm(&p_values)) {
            row.judge(p_corrected);
        }
        if self.best.is_some() {
            candidates.keep_best(&mut rows);
        }
        Ok(Comparisons {
            rows,
            by: by.to_vec(),
            tests: p_values.len(),
            is_filtered_by_outcome: self.is_filtered_by_outcome,
        })
    }
}
