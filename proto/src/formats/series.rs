//! The series of a unit's metrics: every value that it has reported, as one line of JSON each.
//!
//! A series only grows while its attempt runs, so that it can be sent in parts. A point can still
//! replace earlier ones, as when a resumed attempt repeats some steps. The series that a receipt
//! names has the replaced points taken out.

use std::io::{self, BufRead, BufReader, Read};

use indexmap::IndexMap;

use crate::formats::receipt::{Metric, Point};

/// One value of a curve.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sample {
    /// The step to which the value belongs.
    pub step: u64,
    /// The value that was reported.
    pub value: Metric,
    /// When it was reported, if its step only counts the reports. See [`Point::at_ms`].
    pub at_ms: Option<i64>,
}

/// The samples of each metric, in the order in which they were reported.
pub type Curves = IndexMap<String, Vec<Sample>>;

/// Reads a series. A line that is not a point is skipped: a live series may end in half a line.
pub fn read(series: impl Read) -> io::Result<Curves> {
    let mut curves = Curves::new();
    for line in BufReader::new(series).split(b'\n') {
        let line = line?;
        let Ok(point) = serde_json::from_slice::<Point<'_>>(&line) else {
            continue;
        };
        let curve = curves.entry(point.name.into_owned()).or_default();
        if let Some(first_replaced) = point.replaces_from {
            curve.retain(|sample| sample.step < first_replaced);
        }
        curve.push(Sample {
            step: point.step,
            value: point.value,
            at_ms: point.at_ms,
        });
    }
    Ok(curves)
}

/// Whether a metric measures how fast a run was, so that it differs between two equal runs.
pub fn is_timing(name: &str) -> bool {
    words(name).any(|word| {
        [
            "runtime",
            "time",
            "timestamp",
            "second",
            "seconds",
            "sec",
            "throughput",
            "speed",
            "eta",
            "mfu",
        ]
        .contains(&word.as_str())
    })
}

/// Whether a metric describes the progress of a training, and not how good its model is.
pub fn is_bookkeeping(name: &str) -> bool {
    const PROGRESS: &[&str] = &[
        "epoch",
        "step",
        "steps",
        "iter",
        "iteration",
        "lr",
        "rate",
        "norm",
        "flos",
        "seen",
        "tokens",
    ];
    let is_error_rate =
        words(name).any(|word| word == "error" || word == "success" || word == "win");
    let last = words(name).last().unwrap_or_default();
    // Lightning appends `_step` and `_epoch` to the name of a metric that it logs both ways.
    let is_lightning_suffix = words(name).count() > 1
        && (last == "epoch" || last == "step")
        && !name.contains(['/', '.']);
    let is_progress = PROGRESS.contains(&last.as_str()) && !is_lightning_suffix && !is_error_rate;
    is_timing(name) || is_progress || name.ends_with("global_step") || name.starts_with("lr-")
}

fn words(name: &str) -> impl Iterator<Item = String> {
    name.split(|letter: char| !letter.is_alphanumeric())
        .map(str::to_lowercase)
}
