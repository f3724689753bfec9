//! What can be said of a job only while it runs: the time that it has left, and its running units' newest metrics.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::WorkerName;
use crate::formats::plan::Params;
use crate::formats::receipt::Metrics;
use crate::util::text;

/// An estimate of how long a job will still run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TimeLeft {
    /// The time until the last unit that could be estimated ends.
    pub ms: u64,
    /// How many unfinished units the estimate leaves out, because nothing tells how long they take.
    pub unknown_units: u32,
}

/// Writes no more digits than an estimate deserves, as in `about 40s left` or `at least 2h10m left`.
impl fmt::Display for TimeLeft {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let seconds = self.ms.div_ceil(1_000).max(1);
        let minutes = (seconds + 30) / 60;
        let time = match minutes {
            0..2 => format!("{seconds}s"),
            2..60 => format!("{minutes}m"),
            _ => text::duration(minutes * 60_000),
        };
        match self.unknown_units {
            0 => write!(f, "about {time} left"),
            _ => write!(f, "at least {time} left"),
        }
    }
}

/// A unit that runs now, with what it has reported so far.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RunningUnit {
    /// The unit's name.
    pub unit: String,
    /// The number of the attempt that runs.
    pub attempt: u32,
    /// The worker that runs it.
    pub worker: WorkerName,
    /// The worker of each node, if it has several.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub nodes: Vec<WorkerName>,
    /// The parameters of its cell.
    pub params: Params,
    /// The highest step of its metrics. It is absent until the attempt has reported one.
    pub step: Option<u64>,
    /// The newest value of each metric.
    pub metrics: Metrics,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_longer_time_is_written_with_fewer_digits() {
        let written = |ms, unknown_units| TimeLeft { ms, unknown_units }.to_string();
        assert_eq!(written(0, 0), "about 1s left");
        assert_eq!(written(74_200, 0), "about 75s left");
        assert_eq!(written(754_000, 0), "about 13m left");
        assert_eq!(written(3_590_000, 0), "about 1h00m left");
        assert_eq!(written(7_800_000, 2), "at least 2h10m left");
    }
}
