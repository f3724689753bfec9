//! Finds the value of the `stop_early` metric at each rung, a step at which the pool may stop the
//! unit.

use std::time::{Duration, Instant};

use muster_proto::receipt::Metric;
use muster_proto::wire::Rung;

/// How long a rung is held back in case a better source reports the metric. A script may give a
/// value to its tracker and print another under the same name a moment later. The printed one
/// counts, so a tracker's first rung waits this long, or until the tracker reports again.
const HOLD: Duration = Duration::from_secs(1);

/// Tracks which rungs a metric's curve has reached, until they are reported.
#[derive(Default)]
pub struct Rungs {
    metric: Option<String>,
    all: Vec<u64>,
    /// How many of `all` the curve has passed.
    passed: usize,
    reached: Vec<Rung>,
    held_until: Option<Instant>,
}

impl Rungs {
    /// Takes the metric of `stop_early` and its rungs, if the unit has that rule.
    pub fn new(rule: Option<(String, Vec<u64>)>) -> Rungs {
        let (metric, all) = rule.unzip();
        Rungs {
            metric,
            all: all.unwrap_or_default(),
            ..Rungs::default()
        }
    }

    /// Whether this is the metric of `stop_early`.
    pub fn is_for(&self, name: &str) -> bool {
        self.metric.as_deref() == Some(name)
    }

    /// Forgets the rungs that were passed, because another source has taken the metric over.
    pub fn start_again(&mut self) {
        self.passed = 0;
        self.reached.clear();
    }

    /// Notes that the curve has `value` at `step`, which may reach a rung.
    pub fn pass(&mut self, step: u64, value: Metric) {
        let passed = self.all.partition_point(|&rung| rung <= step);
        // Of several rungs passed at once, this value belongs only to the last.
        if passed > self.passed {
            self.reached.push(Rung {
                step: self.all[passed - 1],
                value,
            });
            self.passed = passed;
        }
    }

    /// Holds back the reached rungs for [`HOLD`].
    pub fn hold(&mut self) {
        self.held_until = Some(Instant::now() + HOLD);
    }

    /// Ends the holding back.
    pub fn release(&mut self) {
        self.held_until = None;
    }

    /// Returns when the rungs that are held back will be released.
    pub fn release_at(&self) -> Option<Instant> {
        self.held_until
    }

    /// Returns the rungs that were reached since the last call, unless they are held back.
    pub fn take_reached(&mut self) -> Vec<Rung> {
        self.held_until.take_if(|until| *until <= Instant::now());
        if self.held_until.is_some() {
            Vec::new()
        } else {
            std::mem::take(&mut self.reached)
        }
    }
}
