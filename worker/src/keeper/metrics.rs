//! Metrics from a command's output: `METRIC name=value step=N` lines, and the plan's regular expressions.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use muster_proto::files::to_json;
use muster_proto::limits;
use muster_proto::receipt::{Metric, Metrics, Point};
use muster_proto::wire::Rung;
use regex::bytes::Regex;

use super::{Ended, Run};

pub(super) struct Reader {
    patterns: Vec<(String, Regex)>,
    last: Metrics,
    /// How often each was reported, which is its step where the line gives none.
    reports: HashMap<String, u64>,
    series_path: PathBuf,
    series: Option<BufWriter<File>>,
    series_bytes: u64,
    /// The metric of `stop_early`, and the rungs that are still ahead.
    rungs: Option<(String, Vec<u64>)>,
    pub reached: Vec<Rung>,
    fault: Option<io::Error>,
    /// Only the first, since a loop would repeat it.
    warning: Option<String>,
}

pub fn is_metric_name(name: &str) -> bool {
    (1..=limits::METRIC_NAME_BYTES).contains(&name.len()) && !name.contains(char::is_control)
}

/// The `name=value` pairs of a line. A name with spaces stands in double quotes.
fn pairs(mut rest: &str) -> Option<Vec<(&str, &str)>> {
    let mut pairs = Vec::new();
    while !rest.is_empty() {
        let (name, after) = match rest.strip_prefix('"') {
            Some(quoted) => quoted.split_once("\"=")?,
            None => {
                rest.split_once('=').filter(|(name, _)| !name.trim_end().contains(char::is_whitespace))?
            }
        };
        let after = after.trim_start();
        let (value, after) = after.split_once(char::is_whitespace).unwrap_or((after, ""));
        pairs.push((name.trim_end(), value.trim_end_matches(',')));
        rest = after.trim_start();
    }
    Some(pairs)
}

impl Reader {
    pub fn new(run: &Run, series_path: PathBuf) -> Reader {
        // The pool has refused any plan whose patterns do not compile.
        let compiled =
            run.patterns.iter().filter_map(|(name, pattern)| Some((name.clone(), Regex::new(pattern).ok()?)));
        Reader {
            patterns: compiled.collect(),
            last: Metrics::new(),
            reports: HashMap::new(),
            series_path,
            series: None,
            series_bytes: 0,
            rungs: run.rungs.clone(),
            reached: Vec::new(),
            fault: None,
            warning: None,
        }
    }

    pub fn has_patterns(&self) -> bool {
        !self.patterns.is_empty()
    }

    pub fn line(&mut self, line: &[u8], is_standard_output: bool) {
        if let Some(rest) = line.trim_ascii().strip_prefix(b"METRIC ").filter(|_| is_standard_output) {
            let rest = String::from_utf8_lossy(rest);
            let Some(pairs) = pairs(rest.trim_start()) else {
                return self.warn(format!("`METRIC {rest:.60}` was not read: write METRIC name=value"));
            };
            let is_step = |name: &str| name == "step" && pairs.len() > 1;
            let step =
                pairs.iter().find(|(name, _)| is_step(name)).and_then(|(_, step)| step.parse::<f64>().ok());
            for (name, value) in pairs.iter().filter(|(name, _)| !is_step(name)) {
                self.record(name, value, step.map(|step| step as u64));
            }
            return;
        }
        for at in 0..self.patterns.len() {
            let (name, pattern) = &self.patterns[at];
            if let Some(found) = pattern.captures(line).and_then(|groups| groups.get(1).or(groups.get(0))) {
                self.record(
                    &name.clone(),
                    String::from_utf8_lossy(found.as_bytes()).trim().trim_end_matches([',', '.', '%']),
                    None,
                );
            }
        }
    }

    fn warn(&mut self, warning: String) {
        self.warning.get_or_insert(warning);
    }

    fn record(&mut self, name: &str, text: &str, step: Option<u64>) {
        let Ok(value) = text.parse().map(Metric) else {
            return self.warn(format!("the metric {name:.60}={text:.60} was not read: it is not a number"));
        };
        if !is_metric_name(name) || (self.last.len() >= limits::METRICS && !self.last.contains_key(name)) {
            let limits = format!(
                "{} metrics with names of up to {} bytes",
                limits::METRICS,
                limits::METRIC_NAME_BYTES
            );
            return self.warn(format!("the metric {name:.60} was not kept: a unit may report {limits}"));
        }
        self.last.insert(name.to_owned(), value);
        let reports = self.reports.entry(name.to_owned()).or_default();
        *reports += 1;
        let step = step.unwrap_or(*reports);
        if let Some((_, ahead)) = self.rungs.as_mut().filter(|(metric, _)| metric == name) {
            // Of several rungs passed at once, as after a checkpoint, this value belongs only to the last.
            let passed = ahead.drain(..ahead.partition_point(|&rung| rung <= step)).next_back();
            self.reached.extend(passed.map(|step| Rung { step, value }));
        }
        if let Err(error) =
            self.write(&Point { name: name.into(), step, value, at_ms: None, replaces_from: None })
        {
            self.fault.get_or_insert(error);
        }
    }

    fn write(&mut self, point: &Point<'_>) -> io::Result<()> {
        if self.series_bytes > limits::SERIES_BYTES {
            self.warn(
                "the series of its metrics was cut at 64 MiB; their last values still count".to_owned(),
            );
            return Ok(());
        }
        let series = match &mut self.series {
            Some(series) => series,
            none => none.insert(BufWriter::new(File::create(&self.series_path)?)),
        };
        let line = to_json(point);
        self.series_bytes += line.len() as u64 + 1;
        series.write_all(&line)?;
        series.write_all(b"\n")
    }

    /// The series is sent to the pool while it grows.
    pub fn flush(&mut self) {
        self.fault = self.fault.take().or(self.series.as_mut().and_then(|series| series.flush().err()));
    }

    pub fn finish(mut self, ended: &mut Ended) {
        self.flush();
        ended.fault =
            ended.fault.take().or(self.fault.map(|error| format!("its metrics cannot be written: {error}")));
        (ended.metrics, ended.has_series) = (self.last, self.series.is_some());
        ended.warnings.extend(self.warning);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(ProptestConfig { failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn pairs_are_read_as_written(
            given in prop::collection::vec(("[a-zé/_]{1,5}( [a-z=]{1,3})?", "[-0-9.e]{1,6}"), 1..5),
            (equals, gap) in ("= ?", ",?[ \t]{1,2}"),
            noise in "[a1 =\",é]{0,20}",
        ) {
            let quoted = |name: &str| if name.contains(' ') { format!("\"{name}\"") } else { name.to_owned() };
            let line: String = given.iter().map(|(name, value)| format!("{}{equals}{value}{gap}", quoted(name))).collect();
            prop_assert_eq!(super::pairs(&line), Some(given.iter().map(|(name, value)| (&name[..], &value[..])).collect()));
            prop_assert!(super::pairs(&noise).is_none_or(|pairs| pairs.len() <= noise.matches('=').count()));
        }
    }
}
