//! The state of one metric during an attempt: the source whose values count, the position of its curve, and its
//! running summaries.

use muster_proto::plan::Aggregate;
use muster_proto::receipt::Metric;
use muster_proto::series::Sample;
use serde::Deserialize;

/// A way in which a script reports a metric. Where it uses several for one name, the first of these counts.
///
/// A framework comes before the trackers, because they get their values from it, often with no step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Source {
    /// A line of standard output that begins with `METRIC`, or a line that a pattern of the plan matches.
    Line,
    /// `METRIC` on standard error, or behind a prefix.
    DecoratedLine,
    Trainer,
    Lightning,
    Wandb,
    Mlflow,
    Tensorboard,
}

/// The source and the process that reported a value. Of the origins that report a metric, only the
/// one that sorts first counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Origin {
    pub source: Source,
    /// Its place in a training of several processes.
    pub rank: u32,
}

impl Origin {
    /// The origin of a plain `METRIC` line, which comes before all others.
    pub const LINE: Origin = Origin {
        source: Source::Line,
        rank: 0,
    };
}

/// Running summaries of a metric's values.
#[derive(Clone, Copy, Default)]
struct Totals {
    count: u64,
    sum: f64,
    min: f64,
    max: f64,
    last: f64,
}

impl Totals {
    fn add(&mut self, Metric(value): Metric) {
        if self.count == 0 {
            self.min = value;
            self.max = value;
        } else {
            // `min` and `max` pass over NaN, unless all values are NaN.
            self.min = self.min.min(value);
            self.max = self.max.max(value);
        }
        self.count += 1;
        self.sum += value;
        self.last = value;
    }
}

/// The state of one metric: its origin, the position of its curve, and its summaries.
#[derive(Default)]
pub struct Track {
    /// Absent until this attempt has added a point.
    pub origin: Option<Origin>,
    /// The curve of earlier attempts, and whether this attempt resumes from where that ends.
    earlier: Vec<Sample>,
    is_resumed: bool,
    /// How many points `origin` has added.
    pub reports: u64,
    /// The points of the whole curve, those of earlier attempts too.
    pub length: u64,
    /// The newest point, if the script gave it a step.
    pub newest: Option<(u64, Metric)>,
    totals: Totals,
    /// A final value that was stated apart from the curve, as with `wandb.summary`.
    final_value: Option<(Origin, Metric)>,
    /// The summaries that W&B's `define_metric` asks for. Each becomes a metric of its own.
    pub extra_summaries: Vec<Aggregate>,
}

impl Track {
    /// Returns the track of a metric that earlier attempts have reported.
    pub fn continuing(earlier: Vec<Sample>, is_resumed: bool) -> Track {
        let mut track = Track {
            earlier,
            is_resumed,
            ..Track::default()
        };
        track.rewind_to(u64::MAX);
        track
    }

    /// The points of earlier attempts that come before `step`.
    pub fn earlier_before(&self, step: u64) -> impl Iterator<Item = &Sample> {
        self.earlier.iter().filter(move |sample| sample.step < step)
    }

    /// Forgets all but the points of earlier attempts that come before `step`.
    pub fn rewind_to(&mut self, step: u64) {
        let mut totals = Totals::default();
        // An attempt that began afresh is another training, whose best value is not this one's.
        if self.is_resumed {
            for sample in self.earlier_before(step) {
                totals.add(sample.value);
            }
        }
        self.totals = totals;
        self.length = self.earlier_before(step).count() as u64;
    }

    /// The step of the next point if the script gives none.
    pub fn next_implicit_step(&self) -> u64 {
        let resumed_at = self
            .earlier
            .last()
            .filter(|_| self.is_resumed)
            .map_or(0, |sample| sample.step);
        resumed_at.saturating_add(self.reports + 1)
    }

    /// Counts a new point of the curve.
    pub fn add(&mut self, origin: Origin, value: Metric) {
        self.origin = Some(origin);
        self.reports += 1;
        self.length += 1;
        self.totals.add(value);
        self.final_value
            .take_if(|(reporter, _)| origin <= *reporter);
    }

    /// Sets a final value apart from the curve, unless a better origin has reported the metric.
    pub fn set_final_value(&mut self, origin: Origin, value: Metric) {
        let others = self
            .origin
            .into_iter()
            .chain(self.final_value.map(|(reporter, _)| reporter));
        if others.min().is_none_or(|best| origin <= best) {
            self.final_value = Some((origin, value));
        }
    }

    /// Whether the values that count were printed, as opposed to captured from a tracker.
    pub fn is_printed(&self) -> bool {
        self.origin
            .is_some_and(|origin| origin.source == Source::Line)
    }

    /// Whether any of its curve belongs to this attempt's result.
    pub fn has_curve(&self) -> bool {
        self.totals.count > 0
    }

    /// Returns the metric's result, summarised as `aggregate` says.
    pub fn value(&self, aggregate: Aggregate) -> Option<Metric> {
        let Totals {
            count,
            sum,
            min,
            max,
            last,
        } = self.totals;
        let final_value = self.final_value.map(|(_, value)| value);
        match aggregate {
            _ if count == 0 => final_value,
            Aggregate::Last => final_value.or(Some(Metric(last))),
            Aggregate::Min => Some(Metric(min)),
            Aggregate::Max => Some(Metric(max)),
            Aggregate::Mean => Some(Metric(sum / count as f64)),
        }
    }
}
