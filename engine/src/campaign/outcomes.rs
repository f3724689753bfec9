//! Turns a finished unit into an input for the campaign's search. All scores are read here, from
//! receipts.

use std::collections::BTreeMap;

use muster_proto::api::UnitState;
use muster_proto::campaign::{Input, Purpose, Run};
use muster_proto::plan::campaign::{MEMORY_METRIC, matcher};
use muster_proto::receipt::Receipt;
use muster_proto::{Hash, text};

use super::move_builder::MoveBuilder;
use super::search::WorkKind;
use super::{Result, diff, units};
use crate::queue::Job;

/// How much of the end of a candidate's log is stored for proposers.
const TAIL_BYTES: usize = 12_000;
/// How many lines from the end of a log are quoted in the reason for a failure.
const QUOTED_LINES: usize = 4;
const QUOTED_BYTES: usize = 400;

/// How a unit ended, with the event of its receipt.
struct UnitResult {
    receipt: Option<(u64, Receipt)>,
    failure: Option<String>,
}

/// Reads the metrics `names` from the receipts of a trial's `evaluate` and `score`, of which the
/// later counts first. The error is the first name that has no finite value.
pub fn secondary_metrics<'a>(
    names: &'a [String],
    receipts: &[&Receipt],
) -> Result<BTreeMap<String, f64>, &'a str> {
    let mut values = BTreeMap::new();
    for name in names {
        let reported = receipts.iter().rev().find_map(|it| it.metrics.get(name));
        let value = reported.and_then(|it| it.finite()).ok_or(name.as_str())?;
        values.insert(name.clone(), value);
    }
    Ok(values)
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
    /// Returns the last `bytes` of a unit's log, or of its setup's log if it never began.
    fn end_of_log(&self, receipt: &Receipt, bytes: usize) -> Result<String> {
        let Some(log) = receipt.log.as_ref().or(receipt.setup_log.as_ref()) else {
            return Ok(String::new());
        };
        let log = self.storage.get(log.sha256)?;
        Ok(String::from_utf8_lossy(&log[log.len().saturating_sub(bytes)..]).replace('\0', ""))
    }

    /// Returns a clause that quotes the last lines of a unit's log. It is empty if the log is.
    pub fn last_lines(&self, receipt: &Receipt) -> Result<String> {
        let end = self.end_of_log(receipt, QUOTED_BYTES)?;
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
        let kind = self.search.work_items[work].kind;
        if let WorkKind::Trial { purpose, .. } = kind {
            return self.outcome_of_trial(job, work, purpose, result);
        }
        let (event, receipt) = result.receipt.unzip();
        Ok(Some(match (kind, result.failure, receipt) {
            (WorkKind::Checks, None, _) => Input::Passed { work },
            (WorkKind::Merge, None, Some(receipt)) => {
                let artifacts = self.storage.artifacts(&receipt)?;
                self.conclude_merge(work, self.merge_of(work)?, &artifacts)
            }
            (WorkKind::Propose | WorkKind::Direct, None, Some(receipt)) => {
                self.outcome_of_turn(work, &receipt)?
            }
            (_, failure, receipt) => {
                let run = Run {
                    receipt: event,
                    log_tail: self.store_log_tail(work, receipt.as_slice())?,
                    ..Run::default()
                };
                Input::Failed {
                    work,
                    why: failure.unwrap_or_default(),
                    run,
                }
            }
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
        let mut receipts = Vec::from_iter(result.receipt.iter().map(|(_, it)| it.clone()));
        if let Some(receipt) = receipts.first().cloned()
            && purpose != Purpose::Holdout
            && result.failure.is_none()
        {
            result.failure = self.missing_output(&receipt)?;
            if result.failure.is_none() && self.harness.score.is_some() {
                let Some(scored) = self.result_of_score(job, work, receipt)? else {
                    return Ok(None);
                };
                receipts.extend(scored.receipt.iter().map(|(_, it)| it.clone()));
                result = scored;
            }
        }
        run.receipt = result.receipt.as_ref().map(|(event, _)| *event);
        run.log_tail = self.store_log_tail(work, &receipts)?;
        let value = match self.score_in(result)? {
            Ok(value) => value,
            Err(why) => return Ok(Some(Input::Failed { work, why, run })),
        };
        if purpose != Purpose::Holdout {
            match self.secondary_of(&receipts) {
                Ok(secondary) => run.secondary = secondary,
                Err(why) => return Ok(Some(Input::Failed { work, why, run })),
            }
        }
        Ok(Some(Input::Measured { work, value, run }))
    }

    /// Says which of the required outputs a trial did not write, if there is one.
    fn missing_output(&self, receipt: &Receipt) -> Result<Option<String>> {
        let files = self.storage.artifacts(receipt)?;
        let is_missing = |glob: &&String| {
            let matches = matcher(std::slice::from_ref(glob));
            !files.iter().any(|file| matches(file.path.as_str()))
        };
        let missing = self.harness.required_outputs.iter().find(is_missing);
        Ok(missing.map(|glob| format!("it did not write {glob}")))
    }

    /// Returns how the unit that scores a trial ended. It adds that unit if there is none yet.
    fn result_of_score(
        &mut self,
        job: &Job,
        work: usize,
        trial: Receipt,
    ) -> Result<Option<UnitResult>> {
        let unit = units::score_name(work);
        if !self.has_unit(&unit) {
            self.launch_score(work, trial)?;
        }
        Ok(self.unit_result(job, &unit)?.map(|scored| UnitResult {
            failure: scored.failure.map(|why| format!("`score` failed: {why}")),
            ..scored
        }))
    }

    /// Returns the score in the result of a trial's last unit, or why it has none.
    fn score_in(&self, result: UnitResult) -> Result<Result<f64, String>> {
        let metric = &self.search.rules.metric;
        let receipt = match (result.failure, result.receipt) {
            (None, Some((_, receipt))) => receipt,
            (failure, _) => return Ok(Err(failure.unwrap_or("it left no receipt".to_owned()))),
        };
        Ok(match receipt.metrics.get(metric) {
            Some(value) => value
                .finite()
                .ok_or_else(|| format!("its {metric} is {value}")),
            None => Err(format!(
                "it printed neither `METRIC {metric}=…` nor `{metric}: …`{}",
                self.last_lines(&receipt)?
            )),
        })
    }

    /// Returns the trial's secondary metrics, or why it counts as a crash without them.
    fn secondary_of(&self, receipts: &[Receipt]) -> Result<BTreeMap<String, f64>, String> {
        let receipts: Vec<&Receipt> = receipts.iter().collect();
        secondary_metrics(&self.search.rules.secondary, &receipts)
            .map_err(|name| format!("it reported no finite value of the secondary metric `{name}`"))
    }

    /// Stores the end of the logs in `receipts`, if a proposer may read those of this work. That is
    /// so only for a candidate's checks and screening trials, which see nothing held out.
    fn store_log_tail(&mut self, work: usize, receipts: &[Receipt]) -> Result<Option<Hash>> {
        let item = &self.search.work_items[work];
        let is_readable = item.kind == WorkKind::Checks || item.purpose() == Some(Purpose::Screen);
        if !is_readable || item.candidate.is_none() {
            return Ok(None);
        }
        let mut tail = String::new();
        for (position, receipt) in receipts.iter().enumerate() {
            let end = self.end_of_log(receipt, 4 * TAIL_BYTES)?;
            // A progress bar redraws its line, of which only the last state is worth reading.
            let lines = end
                .lines()
                .filter_map(|line| line.rsplit('\r').find(|it| !it.is_empty()));
            let lines: String = lines.map(|line| format!("{line}\n")).collect();
            if position > 0 && !lines.is_empty() {
                tail += "[the log of `score`]\n";
            }
            tail += diff::last_lines(&lines, TAIL_BYTES / receipts.len());
        }
        if tail.is_empty() {
            return Ok(None);
        }
        Ok(Some(self.put(tail.into_bytes())))
    }
}
