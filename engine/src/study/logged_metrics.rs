//! Finds a criterion's metric in the log of a run that printed no `METRIC` line for it.
//!
//! The forms are those that a campaign reads: a line `name: value`, and the last JSON object.

use muster_proto::receipt::Metric;
use muster_proto::role::last_object;

use super::Result;
use super::move_builder::MoveBuilder;
use super::results::CellResult;

/// How much of the end of a log is searched for a JSON object.
const JSON_TAIL_BYTES: usize = 64 << 10;

fn from_lines(log: &[u8], name: &str) -> Option<f64> {
    String::from_utf8_lossy(log)
        .rsplit(['\n', '\r'])
        .find_map(|line| {
            let value = line
                .trim()
                .strip_prefix(name)?
                .trim_start()
                .strip_prefix(':')?;
            value.trim().parse().ok()
        })
}

fn from_json(log: &[u8], name: &str) -> Option<f64> {
    let tail = &log[log.len().saturating_sub(JSON_TAIL_BYTES)..];
    let mut tail = String::from_utf8_lossy(tail).into_owned();
    // Python writes these, and JSON has none of them.
    for word in ["NaN", "-Infinity", "Infinity"] {
        tail = tail.replace(word, "null");
    }
    last_object(tail.as_bytes())?.get(name)?.as_f64()
}

impl MoveBuilder<'_> {
    /// Adds to each cell the metrics of the plan's criteria that only its log has.
    pub fn add_logged_metrics(&self, cells: &mut [CellResult]) -> Result<()> {
        let criteria = self.plan_criteria()?.readable;
        let mut wanted: Vec<&String> = criteria.iter().map(|it| &it.metric).collect();
        for cell in cells.iter_mut().filter(|cell| cell.counts()) {
            let lacks_one = wanted.iter().any(|name| !cell.metrics.contains_key(*name));
            let Some(log) = cell.log.filter(|_| lacks_one) else {
                continue;
            };
            let log = self.storage.get(log)?;
            for name in &wanted {
                if !cell.metrics.contains_key(*name)
                    && let Some(value) = from_lines(&log, name).or_else(|| from_json(&log, name))
                {
                    cell.metrics.insert((*name).clone(), Metric(value));
                }
            }
            // A metric that one cell lacks has no mean, so no more logs are read for it.
            wanted.retain(|name| cell.metrics.contains_key(*name));
        }
        Ok(())
    }
}
