//! Compares one metric of one group with its baseline's, and gives the verdict.

use muster_proto::api::UnitState;
use muster_proto::plan::Params;
use serde::Serialize;

use super::repeats::{Likeness, Sample};
use super::t_test::{Estimate, TTest};
use crate::show::results::Group;

/// With fewer seeds the spread is hardly known, and a t-test rests on nothing but its assumptions.
const SEEDS_FOR_A_TEST: usize = 3;
/// With fewer seeds a test misses even large differences, so that finding none means little.
const SEEDS_FOR_A_FAIR_CHANCE: usize = 5;
const SIGNIFICANCE: f64 = 0.05;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Baseline,
    Higher,
    Lower,
    NoClearDifference,
    TooFewSeeds,
    NoVariance,
    NotTested,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Method {
    Paired,
    Welch,
}

/// One metric of one group, beside its baseline's.
#[derive(Serialize)]
pub struct Comparison {
    pub unit: String,
    pub params: Params,
    pub metric: String,
    /// How many cells are done and have the metric.
    pub n: usize,
    pub failed: usize,
    pub stopped: usize,
    pub unfinished: usize,
    pub mean: Option<f64>,
    pub difference: Option<f64>,
    pub test: Option<Method>,
    /// How many seeds a paired test has.
    pub pairs: Option<usize>,
    #[serde(flatten)]
    pub result: Option<TTest>,
    pub p_corrected: Option<f64>,
    pub verdict: Verdict,
    /// Why there is no test.
    pub reason: Option<String>,
    /// What else sets the group apart from its baseline: other parameters, `code` or `command`.
    pub also_differs: Vec<String>,
    /// The number of pairs, or the size of the smaller sample.
    #[serde(skip)]
    pub seeds: usize,
    /// The positions of the group and of its baseline among the groups.
    #[serde(skip)]
    pub positions: (usize, Option<usize>),
}

/// One side of a comparison.
pub struct Side<'a> {
    pub group: &'a Group<'a>,
    pub likeness: &'a Likeness,
    pub sample: Result<Sample, String>,
}

impl Side<'_> {
    /// Returns the seeds' values if they can be tested, and otherwise why not, in words that go on from "the cells".
    fn testable(&self) -> Result<&Sample, &str> {
        if let Likeness::Mixed(reason) = self.likeness {
            return Err(reason);
        }
        let sample = self.sample.as_ref().map_err(String::as_str)?;
        if sample.values().any(|value| !value.is_finite()) {
            return Err("include one whose value is not finite");
        }
        Ok(sample)
    }
}

impl Comparison {
    pub fn untested(
        side: &Side<'_>,
        metric: &str,
        positions: (usize, Option<usize>),
    ) -> Comparison {
        let group = side.group;
        let count = |states: [UnitState; 2]| {
            let rows = group.rows.iter();
            rows.filter(|row| states.contains(&row.unit.state)).count()
        };
        let values = match side.testable() {
            Ok(sample) => sample.values().copied().collect(),
            Err(_) => group.values(metric),
        };
        Comparison {
            unit: group.unit.to_owned(),
            params: group.params.clone(),
            metric: metric.to_owned(),
            n: values.len(),
            failed: count([UnitState::Failed, UnitState::Blocked]),
            stopped: count([UnitState::Skipped, UnitState::Cancelled]),
            unfinished: count([UnitState::Pending, UnitState::Running]),
            mean: (!values.is_empty()).then(|| values.iter().sum::<f64>() / values.len() as f64),
            difference: None,
            test: None,
            pairs: None,
            result: None,
            p_corrected: None,
            verdict: Verdict::NotTested,
            reason: None,
            also_differs: Vec::new(),
            seeds: 0,
            positions,
        }
    }

    /// Tests the difference, or says why that cannot be done. A test's verdict waits for the correction.
    pub fn test(&mut self, side: &Side<'_>, baseline: &Side<'_>) {
        let (own, base) = match (side.testable(), baseline.testable()) {
            (Ok(own), Ok(base)) => (own, base),
            (Err(reason), _) => {
                self.reason = Some(format!("the cells {reason}"));
                return;
            }
            (_, Err(reason)) => {
                self.reason = Some(format!("the baseline's cells {reason}"));
                return;
            }
        };
        let (method, seeds, estimate) = estimate(own, base);
        self.seeds = seeds;
        self.difference = (seeds > 0).then_some(estimate.difference);
        if seeds < SEEDS_FOR_A_TEST {
            self.verdict = Verdict::TooFewSeeds;
            self.reason = Some(format!(
                "a test needs {SEEDS_FOR_A_TEST} seeds that are done, in the group and in its baseline"
            ));
            return;
        }
        self.result = estimate.test();
        if self.result.is_some() {
            self.test = Some(method);
            self.pairs = (method == Method::Paired).then_some(seeds);
            return;
        }
        self.verdict = Verdict::NoVariance;
        let reason = if own.values().all(|value| *value == own[0]) {
            "every seed gave the same value, so chance cannot be measured; check that the command uses its seed"
        } else {
            "the difference is the same for every seed, so chance cannot be measured"
        };
        self.reason = Some(reason.to_owned());
    }

    pub fn judge(&mut self, p_corrected: f64) {
        self.p_corrected = Some(p_corrected);
        self.verdict = match (p_corrected < SIGNIFICANCE, self.difference > Some(0.0)) {
            (true, true) => Verdict::Higher,
            (true, false) => Verdict::Lower,
            _ if self.seeds < SEEDS_FOR_A_FAIR_CHANCE => Verdict::TooFewSeeds,
            _ => Verdict::NoClearDifference,
        };
    }
}

/// Pairs the seeds that both samples have, if they are enough for a test and most of the smaller sample.
/// Returns the method, the number of seeds on which it rests, and the estimate.
fn estimate(own: &Sample, base: &Sample) -> (Method, usize, Estimate) {
    let shared = own
        .iter()
        .filter_map(|(seed, value)| Some((*value, *base.get(seed)?)));
    let (own_shared, base_shared): (Vec<f64>, Vec<f64>) = shared.unzip();
    let pairs = own_shared.len();
    let smaller = own.len().min(base.len());
    if pairs >= SEEDS_FOR_A_TEST && 2 * pairs > smaller {
        return (
            Method::Paired,
            pairs,
            Estimate::paired(&own_shared, &base_shared),
        );
    }
    let values = |sample: &Sample| Vec::from_iter(sample.values().copied());
    (
        Method::Welch,
        smaller,
        Estimate::unpaired(&values(own), &values(base)),
    )
}
