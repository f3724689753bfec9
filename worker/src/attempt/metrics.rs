//! Tells the keeper how to read an attempt's metrics. Once the command has ended, it adds the captured metrics and
//! those in `metrics.json`.

use std::fs;
use std::path::{Path, PathBuf};

use muster_proto::files::Tree;
use muster_proto::limits;
use muster_proto::plan::document::{self, Value};
use muster_proto::receipt::{Metric, Metrics};
use muster_proto::role::last_object;

use super::environment::path_text;
use super::workspace::{CHECKPOINT, METRICS_PIPE, OUT, SERIES, WORK};
use super::{Attempt, AttemptError};
use crate::keeper::metrics::{Capture, EarlierSeries, Settings, is_event_file, is_metric_name};
use crate::keeper::{Ended, Run};
use crate::link::Transfer;

const METRICS_FILE_BYTES: u64 = 1 << 20;

impl Attempt<'_> {
    /// Fetches the curves that this attempt continues: those of its checkpoint, or else of the attempt before.
    pub(super) fn fetch_earlier_series(
        &mut self,
        transfer: &Transfer<'_>,
    ) -> Result<Option<EarlierSeries>, AttemptError> {
        // The curves of a multi-node unit are those of node 0.
        if self.is_later_node() {
            return Ok(None);
        }
        let saved = self.restored.series;
        let Some(hash) = saved
            .map(|saved| saved.sha256)
            .or(self.grant.earlier_series)
        else {
            return Ok(None);
        };
        let series = self.scratch("earlier-series");
        match transfer.download(hash, None, fs::File::create(&series)?) {
            Err(AttemptError::Refused(refusal)) => {
                self.receipt.warnings.push(format!(
                    "the curves of earlier attempts are missing: {}",
                    refusal.message
                ));
                return Ok(None);
            }
            downloaded => downloaded?,
        }
        let is_resumed = self.grant.checkpoint.is_some();
        Ok(Some(EarlierSeries {
            series,
            is_resumed,
            saved_at_ms: saved.map(|saved| saved.saved_at_ms),
        }))
    }

    /// Tells the keeper, and the Python listeners, how to report metrics.
    pub(super) fn prepare_metrics(&mut self, run: &mut Run) {
        let spec = &self.grant.spec;
        // What an agent's own programs log is no result of its unit.
        let capture = (spec.capture && spec.role.is_none()).then(|| self.capture());
        if let Some(capture) = &capture {
            run.set("MUSTER_METRICS_PIPE", path_text(&capture.pipe));
        }
        run.metrics = Some(Settings {
            series: self.scratch(SERIES),
            patterns: spec.metrics.clone().into_iter().collect(),
            summary: spec.summary.clone(),
            rungs: spec
                .stop_early
                .as_ref()
                .map(|rule| (rule.metric.clone(), rule.rungs.clone())),
            is_sweep: spec.wandb.is_some(),
            earlier: self.earlier_series.take(),
            capture,
        });
    }

    fn capture(&self) -> Capture {
        let event_files = |tree: &Tree, root: &Path| -> Vec<(PathBuf, u64)> {
            let files = tree
                .files
                .iter()
                .filter(|file| is_event_file(file.path.as_str()));
            files
                .map(|file| (root.join(&file.path), file.size))
                .collect()
        };
        let submitted = event_files(&self.snapshot, &self.folder.join(WORK));
        Capture {
            pipe: self.folder.join(METRICS_PIPE),
            folders: [WORK, OUT, CHECKPOINT]
                .map(|name| self.folder.join(name))
                .into(),
            old_event_files: [
                submitted,
                event_files(&self.restored, &self.checkpoint.folder),
            ]
            .concat(),
        }
    }

    /// Returns the field `score`, or else `name`, of the last JSON object in the log.
    fn read_score(&self, name: &str, log_bytes: u64) -> Option<f64> {
        let mut tail = String::from_utf8_lossy(&self.log_tail(log_bytes)).into_owned();
        // Python writes these, and JSON has none of them.
        for word in ["NaN", "-Infinity", "Infinity"] {
            tail = tail.replace(word, "null");
        }
        let object = last_object(tail.as_bytes())?;
        object.get("score").or(object.get(name))?.as_f64()
    }

    /// Adds, to what the command printed, its `metrics.json`, its score, and last what was captured.
    pub(super) fn complete_metrics(&mut self, ended: &mut Ended, metrics_file: Option<&Path>) {
        if let Some(path) = metrics_file
            && let Err(warning) = read_metrics(path, &mut self.receipt.metrics)
        {
            self.receipt.warnings.push(warning);
        }
        if let Some(name) = &self.grant.spec.score_as
            && !self.receipt.metrics.contains_key(name)
            && let Some(score) = self.read_score(name, ended.log_bytes)
        {
            self.receipt.metrics.insert(name.clone(), Metric(score));
        }
        self.receipt.captured = add_captured(
            &mut self.receipt.metrics,
            std::mem::take(&mut ended.captured),
        );
    }
}

/// Adds the captured metrics that nothing else has reported, as far as there is room. Returns their names.
pub fn add_captured(metrics: &mut Metrics, mut captured: Metrics) -> Vec<String> {
    captured.retain(|name, _| !metrics.contains_key(name));
    captured.truncate(limits::METRICS.saturating_sub(metrics.len()));
    let names = captured.keys().cloned().collect();
    metrics.extend(captured);
    names
}

/// Adds the numbers in `metrics.json`, nested ones under dotted names. It is read as a plan is,
/// because Python writes `NaN`, which JSON does not have.
pub fn read_metrics(path: &Path, metrics: &mut Metrics) -> Result<(), String> {
    let root = read_object(path)
        .ok_or("metrics.json was not read: it must be one JSON object of up to 1 MiB")?;
    let mut pending = vec![(String::new(), &root)];
    while let Some((name, node)) = pending.pop() {
        match &node.value {
            Value::Map(fields) => {
                let dot = if name.is_empty() { "" } else { "." };
                pending.extend(
                    fields
                        .iter()
                        .rev()
                        .map(|field| (format!("{name}{dot}{}", field.key), &field.node)),
                );
            }
            Value::Text {
                text,
                quoted: false,
            } if is_metric_name(&name) && metrics.len() < limits::METRICS => {
                if let Ok(value) = text.parse() {
                    metrics.insert(name, Metric(value));
                }
            }
            _ => {}
        }
    }
    Ok(())
}

fn read_object(path: &Path) -> Option<document::Node> {
    if path.metadata().ok()?.len() > METRICS_FILE_BYTES {
        return None;
    }
    let root = document::parse(&fs::read(path).ok()?, false).ok()?;
    root.fields().is_ok().then_some(root)
}
