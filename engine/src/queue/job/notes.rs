//! Collects notes for a job's owner from its receipts: warnings, kept files and missing metrics.

use std::collections::BTreeMap;

use muster_proto::api::JobState;
use muster_proto::receipt::{Outcome, Receipt};
use muster_proto::text;
use serde::{Deserialize, Serialize};

use super::{Job, UnitIndex};

/// The most notes of one kind, and the most file names in one note.
const SHOWN: usize = 3;
const METRICS_SHOWN: usize = 8;

/// What has been found in the receipts of the units that are done.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Findings {
    /// The first unit that left files uncollected, and some of those files.
    uncollected: Option<(UnitIndex, Vec<String>)>,
    /// The first unit that was done with warnings, and its warnings.
    warnings: Option<(UnitIndex, Vec<String>)>,
    kept: KeptTotals,
    /// The metrics that the plan names.
    named_metrics: BTreeMap<String, NamedMetric>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct KeptTotals {
    units: u64,
    files: u64,
    bytes: u64,
    bytes_on_workers: u64,
    /// Example file names, from the first unit that kept any.
    examples: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum NamedMetric {
    Reported,
    /// No unit has reported it. `unit` is the first that should have, and `instead` what that one did report.
    Missing {
        unit: UnitIndex,
        #[serde(rename = "naming")]
        used_as: MetricUse,
        instead: Vec<String>,
    },
}

/// Where a plan names a metric.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
enum MetricUse {
    Pattern,
    Summary,
    Goal,
}

impl Job {
    /// Takes in the receipt of a unit that is done, or that was stopped early.
    pub(super) fn note_findings(&mut self, index: UnitIndex, receipt: &Receipt) {
        let findings = &mut self.findings;
        if findings.uncollected.is_none() && !receipt.uncollected.is_empty() {
            findings.uncollected = Some((index, receipt.uncollected.clone()));
        }
        if findings.warnings.is_none() && !receipt.warnings.is_empty() {
            findings.warnings = Some((index, receipt.warnings.clone()));
        }
        if receipt.kept.files.count() > 0 {
            let totals = &mut findings.kept;
            totals.units += 1;
            totals.files += receipt.kept.files.count();
            totals.bytes += receipt.kept.files.size();
            totals.bytes_on_workers += receipt.kept.files.bulky_size();
            if totals.examples.is_empty() {
                totals.examples.clone_from(&receipt.kept.largest);
            }
        }
        // A driver has its own rules for a metric that is missing.
        if !self.is_steered(index) && receipt.outcome == Outcome::Succeeded {
            self.note_metrics(index, receipt);
        }
    }

    fn note_metrics(&mut self, index: UnitIndex, receipt: &Receipt) {
        let position = self.unit(index).block as usize;
        let block = &mut self.blocks[position];
        block.has_metrics = block.has_metrics.max(Some(!receipt.metrics.is_empty()));

        let spec = self.spec(index).clone();
        let is_cell = self.block_of(index).cells.is_some();
        let objective = self
            .plan
            .objective
            .as_ref()
            .filter(|_| spec.wandb.is_some() && is_cell);
        let goals = objective
            .map(|it| &it.metric)
            .into_iter()
            .chain(spec.stop_early.as_ref().map(|it| &it.metric));
        let patterns = spec.metrics.keys().map(|name| (name, MetricUse::Pattern));
        let summaries = spec.summary.keys().map(|name| (name, MetricUse::Summary));
        for (name, used_as) in patterns
            .chain(summaries)
            .chain(goals.map(|name| (name, MetricUse::Goal)))
        {
            let named = &mut self.findings.named_metrics;
            if receipt.metrics.contains_key(name) {
                named.insert(name.clone(), NamedMetric::Reported);
            } else if !named.contains_key(name) {
                let instead = closest_names(name, receipt);
                named.insert(
                    name.clone(),
                    NamedMetric::Missing {
                        unit: index,
                        used_as,
                        instead,
                    },
                );
            }
        }
    }

    /// The notes on what its finished units did.
    pub(super) fn notes_on_results(&self) -> Vec<String> {
        let has_stopped = self.state() != JobState::Running;
        let mut notes = Vec::new();
        if let Some((index, files)) = &self.findings.uncollected {
            notes.push(format!(
                "{} left files that nothing collected ({}); write them to $MUSTER_OUT, or name them in `outputs`",
                self.unit_name(*index),
                text::some_of(files, SHOWN)
            ));
        }
        if let Some((index, warnings)) = &self.findings.warnings {
            let unit = self.unit_name(*index);
            notes.extend(
                warnings
                    .iter()
                    .take(SHOWN)
                    .map(|warning| format!("{unit}: {warning}")),
            );
        }
        let missing = self.findings.named_metrics.iter();
        notes.extend(
            missing
                .filter_map(|(name, it)| self.missing_metric_note(name, it, has_stopped))
                .take(SHOWN),
        );
        if has_stopped {
            notes.extend(self.silent_matrix_note());
            notes.extend(self.kept_note());
            notes.extend(self.reuse_note());
        }
        notes
    }

    /// Says how many units did not run, because an earlier receipt stood in for them.
    fn reuse_note(&self) -> Option<String> {
        let reasons = self
            .histories
            .values()
            .filter_map(|it| it.reason.as_deref());
        let reused = reasons.filter(|it| it.starts_with("reused from ")).count();
        (reused > 0).then(|| {
            format!(
                "reused {reused} of {}; `muster units {}` says from where",
                text::count(self.units.len(), "unit"),
                self.id
            )
        })
    }

    fn missing_metric_note(
        &self,
        name: &str,
        metric: &NamedMetric,
        has_stopped: bool,
    ) -> Option<String> {
        let NamedMetric::Missing {
            unit,
            used_as,
            instead,
        } = metric
        else {
            return None;
        };
        // A single unit may have the name only from `defaults`, while the units that report it are still to run.
        if !has_stopped && self.block_of(*unit).cells.is_none() {
            return None;
        }
        let logs = format!("muster logs {} {}", self.id, self.unit_name(*unit));
        let place = match used_as {
            MetricUse::Pattern => {
                return Some(format!(
                    "the pattern for `{name}` in `metrics` found no number in any line; compare it with `{logs}`"
                ));
            }
            MetricUse::Summary => "`summary` names",
            MetricUse::Goal => "cells are ranked by",
        };
        let remedy = if instead.is_empty() {
            format!(
                "have the script print `METRIC {name}=VALUE`, or add a `metrics` pattern for it"
            )
        } else {
            format!(
                "use one of the names that were reported: {}",
                instead.join(", ")
            )
        };
        Some(format!(
            "{place} `{name}`, but no unit has reported that metric; {remedy}"
        ))
    }

    /// Returns a note about a matrix that reported no metric. A matrix that other units depend on
    /// is exempt, since it may only prepare their inputs.
    fn silent_matrix_note(&self) -> Option<String> {
        let block = self.blocks.iter().find(|block| {
            let is_last = block.dependants.is_empty() && block.followers.is_empty();
            block.cells.is_some() && block.has_metrics == Some(false) && is_last
        })?;
        let id = &block.source().id;
        Some(format!(
            "no metrics came from `{id}`; a script reports one through its tracker, by printing `METRIC name=1.5`, \
             or through a pattern such as --metrics 'loss=loss: (\\S+)'; `muster logs {} {id}.0` shows its output",
            self.id
        ))
    }

    fn kept_note(&self) -> Option<String> {
        let totals = &self.findings.kept;
        if totals.units == 0 || !self.dropped.is_empty() {
            return None;
        }
        let mut note = format!(
            "kept {} ({}) from the working folder of {}, such as {}; `muster get {}` brings them",
            text::count(totals.files, "file"),
            text::bytes(totals.bytes),
            text::count(totals.units, "unit"),
            totals.examples.join(", "),
            self.id
        );
        if totals.bytes_on_workers > 0 {
            note += &format!(
                ". Of those, {} stayed on the workers, and `muster gc {} --keep-best N` frees that",
                text::bytes(totals.bytes_on_workers),
                self.id
            );
        }
        Some(note)
    }
}

/// The metrics of a receipt whose names are most like `wanted`.
fn closest_names(wanted: &str, receipt: &Receipt) -> Vec<String> {
    let words: Vec<&str> = wanted
        .split(|letter: char| !letter.is_alphanumeric())
        .collect();
    let mut names: Vec<&String> = receipt.metrics.keys().collect();
    names.sort_by_key(|name| words.iter().filter(|word| !name.contains(**word)).count());
    names.into_iter().take(METRICS_SHOWN).cloned().collect()
}
