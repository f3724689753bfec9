//! Turns a finished unit into an input for the campaign's search. All scores are read here, from
//! receipts.

use muster_proto::api::UnitState;
use muster_proto::campaign::{CodeChange, Input, Purpose, Run};
use muster_proto::plan::campaign::{MEMORY_METRIC, matcher};
use muster_proto::receipt::Receipt;
use muster_proto::role::{self, ANSWER_FILE, Answer, RECORD_FILE, Record};
use muster_proto::{limits, text};

use super::move_builder::MoveBuilder;
use super::search::WorkKind;
use super::{Result, units};
use crate::queue::Job;
use crate::storage::files_below;

/// How many lines from the end of a log are quoted in the reason for a failure.
const QUOTED_LINES: usize = 4;
const QUOTED_BYTES: usize = 400;

/// How a unit ended, with the event of its receipt.
struct UnitResult {
    receipt: Option<(u64, Receipt)>,
    failure: Option<String>,
}

/// Reads the duration, the memory and the GPU model of a trial from its receipt.
fn run_details(result: &UnitResult, purpose: Purpose) -> Run {
    let mut run = Run::default();
    if let Some((_, receipt)) = &result.receipt {
        let reported = receipt.metrics.get(MEMORY_METRIC).map(|it| it.0 as u64);
        run.memory_mib = reported
            .or(receipt
                .gpus
                .iter()
                .filter_map(|gpu| gpu.peak_vram_mib)
                .max())
            .unwrap_or_default();
        run.duration_ms = receipt.duration_ms;
        run.shared = receipt.gpus.iter().any(|gpu| gpu.shared);
        run.gpu = receipt
            .gpus
            .first()
            .map(|gpu| gpu.model.clone())
            .filter(|_| purpose != Purpose::Holdout);
    }
    run
}

impl MoveBuilder<'_> {
    fn last_lines(&self, receipt: &Receipt) -> Result<String> {
        let log = receipt
            .log
            .as_ref()
            .or(receipt.setup_log.as_ref())
            .map(|log| self.storage.get(log.sha256))
            .transpose()?
            .unwrap_or_default();
        let end = String::from_utf8_lossy(&log[log.len().saturating_sub(QUOTED_BYTES)..])
            .replace('\0', "");
        let lines: Vec<&str> = end
            .split(['\n', '\r'])
            .map(str::trim)
            .filter(|line| !line.is_empty() && !line.starts_with("muster: "))
            .collect();
        Ok(if lines.is_empty() {
            String::new()
        } else {
            format!(
                ", after printing: {}",
                lines[lines.len().saturating_sub(QUOTED_LINES)..].join(" | ")
            )
        })
    }

    fn unit_result(&self, job: &Job, unit: &str) -> Result<Option<UnitResult>> {
        if !job.has_block(unit) || units::is_open(job, unit) {
            return Ok(None);
        }
        let row = job.row(job.find(unit)?);
        let receipt = row
            .receipt
            .map(|event| self.storage.receipt(event).map(|receipt| (event, receipt)))
            .transpose()?;
        let printed = receipt
            .as_ref()
            .filter(|_| row.state != UnitState::Done)
            .map(|(_, receipt)| self.last_lines(receipt))
            .transpose()?;
        let failure = (row.state != UnitState::Done).then(|| {
            text::clip(&row.reason.unwrap_or(format!("it was {}", row.state)), 300)
                + &printed.unwrap_or_default()
        });
        Ok(Some(UnitResult { receipt, failure }))
    }

    /// Returns the search input that says how `work` ended, or `None` while it is still going on.
    pub fn outcome(&mut self, job: &Job, work: usize) -> Result<Option<Input>> {
        let Some(result) = self.unit_result(job, &units::name(&self.search, work))? else {
            return Ok(None);
        };
        Ok(Some(match (self.search.work_items[work].kind, result) {
            (WorkKind::Trial { purpose, .. }, result) => {
                return self.outcome_of_trial(job, work, purpose, result);
            }
            (WorkKind::Checks, UnitResult { failure: None, .. }) => Input::Passed { work },
            (
                WorkKind::Merge,
                UnitResult {
                    failure: None,
                    receipt: Some((_, receipt)),
                },
            ) => self.conclude_merge(
                work,
                self.merge_of(work)?,
                &self.storage.artifacts(&receipt)?,
            ),
            (
                WorkKind::Propose,
                UnitResult {
                    failure: None,
                    receipt: Some((_, receipt)),
                },
            ) => Input::Proposed {
                work,
                offer: self.proposed_change(work, &receipt)?,
            },
            (_, UnitResult { failure, .. }) => Input::Failed {
                work,
                why: failure.unwrap_or_default(),
                run: Run::default(),
            },
        }))
    }

    fn outcome_of_trial(
        &mut self,
        job: &Job,
        work: usize,
        purpose: Purpose,
        mut result: UnitResult,
    ) -> Result<Option<Input>> {
        let mut run = run_details(&result, purpose);
        if let Some((_, receipt)) = result
            .receipt
            .clone()
            .filter(|_| purpose != Purpose::Holdout && result.failure.is_none())
        {
            let files = self.storage.artifacts(&receipt)?;
            let is_missing = |glob: &&String| {
                !files
                    .iter()
                    .map(|file| file.path.as_str())
                    .any(matcher(std::slice::from_ref(glob)))
            };
            result.failure = self
                .harness
                .required_outputs
                .iter()
                .find(is_missing)
                .map(|glob| format!("it did not write {glob}"));
            if result.failure.is_none() && self.harness.score.is_some() {
                match self.unit_result(job, &units::score_name(work))? {
                    Some(scored) => {
                        result = UnitResult {
                            failure: scored.failure.map(|why| format!("`score` failed: {why}")),
                            ..scored
                        }
                    }
                    None if self.has_unit(&units::score_name(work)) => return Ok(None),
                    None => return self.launch_score(work, receipt).map(|()| None),
                }
            }
        }
        run.receipt = result.receipt.as_ref().map(|(event, _)| *event);
        let metric = &self.search.rules.metric;
        let receipt = result.receipt.map(|(_, receipt)| receipt);
        let why = match (
            result.failure,
            receipt
                .as_ref()
                .and_then(|receipt| receipt.metrics.get(metric)),
        ) {
            (Some(why), _) => why,
            (None, Some(value)) if value.0.is_finite() => {
                return Ok(Some(Input::Measured {
                    work,
                    value: value.0,
                    run,
                }));
            }
            (None, Some(value)) => format!("its {metric} is {value}"),
            (None, None) => format!(
                "it printed neither `METRIC {metric}=…` nor `{metric}: …`{}",
                receipt
                    .map(|it| self.last_lines(&it))
                    .transpose()?
                    .unwrap_or_default()
            ),
        };
        Ok(Some(Input::Failed { work, why, run }))
    }

    fn proposed_change(&mut self, work: usize, receipt: &Receipt) -> Result<CodeChange> {
        let files = self.storage.artifacts(receipt)?;
        let base = self.search.work_items[work].version;
        let read = |name: &str| {
            let file = files
                .iter()
                .find(|it| it.path.as_str() == name && !it.bulky && it.size <= 16 * limits::MIB);
            file.map(|it| self.storage.get(it.sha256))
                .transpose()
                .map(Option::unwrap_or_default)
        };
        let record: Record = serde_json::from_slice(&read(RECORD_FILE)?).unwrap_or_default();
        let (hypothesis, parent, lesson) = match Answer::read(
            role::Task::Propose,
            serde_json::from_slice(&read(ANSWER_FILE)?).ok().as_ref(),
            &[],
        ) {
            Ok(Answer::Proposal {
                hypothesis,
                parent,
                lesson,
            }) => (hypothesis, parent, lesson),
            _ => Default::default(),
        };
        let changed = files_below(role::FILES, &files);
        let mut tree = self.storage.tree(self.search.versions[base].code)?;
        let gone: std::collections::HashSet<&str> = changed
            .iter()
            .map(|it| it.path.as_str())
            .chain(record.removed.iter().map(String::as_str))
            .collect();
        tree.files.retain(|file| !gone.contains(file.path.as_str()));
        tree.files.extend(changed);
        let (offer, change) = self.describe_change(base, tree, hypothesis)?;
        let idle = change
            .files
            .is_empty()
            .then(|| self.last_lines(receipt))
            .transpose()?
            .map(|printed| format!("it changed nothing{printed}"));
        let unusable = record.unusable.map(|why| {
            format!(
                "its answer could not be used: {}",
                muster_proto::text::clip(&why, 400)
            )
        });
        Ok(CodeChange {
            parent,
            lesson,
            is_unusable: unusable.is_some(),
            fault: offer.fault.clone().or(unusable).or(idle),
            ..offer
        })
    }
}
