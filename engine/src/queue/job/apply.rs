//! Applies ledger events to a job. Nothing here may make a decision, because old ledgers are
//! replayed through this code.

use std::collections::HashMap;
use std::sync::Arc;

use muster_proto::access::ADMIN;
use muster_proto::api::{Counts, JobState, UnitState};
use muster_proto::attention::AlertKind;
use muster_proto::ledger::{Event, PlanRef, Verdict};
use muster_proto::plan::{Patch, Plan, Spec};
use muster_proto::receipt::{Outcome, Receipt, Revision};
use muster_proto::{Hash, Timestamp, WorkerName};

use super::{Job, LeaseRecord, Source, StopCause, UnitHistory, UnitIndex};
use crate::driver::JobDriver;
use crate::queue::InconsistentLedger;
use crate::queue::bad_cards::cards_of;

/// The duration under which an attempt counts as quick. Its slot spends much of its time waiting
/// for the next lease.
const QUICK_MS: u64 = 50;

fn loaded_plan(plan: &PlanRef) -> Result<&Arc<Plan>, InconsistentLedger> {
    plan.body
        .as_ref()
        .ok_or_else(|| InconsistentLedger(format!("the plan {} was not loaded", plan.hash)))
}

impl Job {
    /// Creates a job from its `job_submitted` event.
    pub fn submitted(at: Timestamp, event: &Event) -> Result<Job, InconsistentLedger> {
        let Event::JobSubmitted {
            job,
            name,
            plan,
            snapshot,
            folder,
            git,
            owner,
            trace,
            ..
        } = event
        else {
            return Err(InconsistentLedger(
                "a job's first event is not its submission".to_owned(),
            ));
        };
        let mut job = Job {
            id: *job,
            name: name.clone(),
            submitted: at,
            updated: at,
            owner: owner.as_deref().unwrap_or(ADMIN).to_owned(),
            trace: *trace,
            rounds: 0,
            moving_since: Some(at),
            plan: loaded_plan(plan)?.clone(),
            blocks: Vec::new(),
            blocks_by_id: Arc::default(),
            units: Vec::new(),
            histories: Default::default(),
            specs: Vec::new(),
            shapes: Vec::new(),
            shapes_by_ask: HashMap::new(),
            snapshots: Vec::new(),
            sources: Default::default(),
            folder: folder.clone(),
            counts: Counts::default(),
            ready: Default::default(),
            awaiting_reuse_check: Default::default(),
            leases: Default::default(),
            last_grant_seq: 0,
            last_grant_by_class: Default::default(),
            holders: Vec::new(),
            held: None,
            cancelled: false,
            steering: None,
            steered_open: 0,
            steered_ends: 0,
            driver: None,
            follow_ups: 0,
            groups: Default::default(),
            was_reported_stuck: false,
            notify_failure: None,
            dropped: Default::default(),
            uploaded_kept_bytes: 0,
            findings: Default::default(),
        };
        job.add_snapshot(*snapshot, folder, git);
        job.add_units(loaded_plan(plan)?, 0)?;
        Ok(job)
    }

    /// Applies one of the job's later events, which has the sequence number `seq`.
    pub fn apply(
        &mut self,
        seq: u64,
        at: Timestamp,
        event: &Event,
    ) -> Result<(), InconsistentLedger> {
        if let Event::Attention {
            call,
            unit,
            message,
            ..
        } = event
        {
            return self.record_alert(at, *call, unit.as_deref(), message);
        }
        self.updated = at;
        self.was_reported_stuck = false;
        match event {
            Event::Grouped { .. } => {}
            Event::Steered { steering, .. } => {
                let driver = JobDriver::after(self.driver.take(), steering)
                    .map_err(|refusal| InconsistentLedger(refusal.message))?;
                self.driver = Some(driver);
                self.steering = Some((**steering).clone());
            }
            Event::ReviewRequested { unit, review, .. } => {
                let leased = self.leased_mut(unit)?;
                leased.reviews = review.number;
                leased.response = None;
                leased.open_review = review.pauses().then(|| ((**review).clone(), at));
            }
            Event::ReviewAnswered { unit, response, .. } => {
                let leased = self.leased_mut(unit)?;
                leased.open_review = None;
                leased.response = Some(response.clone());
            }
            Event::UnitsAdded {
                plan,
                emitter: Some(unit),
                ..
            } => {
                let emitter = self.unit_named(unit)?;
                let first = self.blocks.len() as u32;
                self.add_units(loaded_plan(plan)?, self.unit(emitter).snapshot)?;
                self.link_follow_ups(emitter, first);
            }
            Event::JobSettled { round, .. } => (self.rounds, self.moving_since) = (*round, None),
            Event::UnitsAdded {
                plan,
                snapshot,
                folder,
                git,
                ..
            } => {
                self.add_snapshot(*snapshot, folder, git);
                self.add_units(loaded_plan(plan)?, self.snapshots.len() as u32 - 1)?;
            }
            Event::Leased { unit, lease, .. } => self.lease(self.unit_named(unit)?, seq, lease)?,
            Event::LeaseReturned { unit, .. } => self.return_lease(self.unit_named(unit)?)?,
            Event::LeaseExpired {
                unit,
                counted,
                may_return,
                verdict,
                reason,
                ..
            } => {
                let index = self.unit_named(unit)?;
                if *may_return {
                    self.remember_expired(index, seq, *counted);
                }
                self.end_lease(index, Some(*verdict), Some(reason), |job, index| {
                    let history = job.history_mut(index);
                    history.has_lost_lease = true;
                    history.expiries += u8::from(*counted);
                })?;
            }
            Event::Receipt {
                verdict,
                reason,
                receipt,
                ..
            } => {
                let cards = cards_of(&self.leased_mut(&receipt.unit)?.lease);
                if receipt.checkpoint.is_some() {
                    self.note_checkpoint_work(
                        self.unit_named(&receipt.unit)?,
                        Some(receipt.duration_ms),
                    );
                }
                self.end_lease(
                    self.unit_named(&receipt.unit)?,
                    Some(*verdict),
                    reason.as_ref(),
                    |job, index| {
                        job.record_receipt(index, seq, *verdict, receipt);
                        if *verdict == Verdict::Again
                            && receipt.outcome == Outcome::Failed
                            && !cards.is_empty()
                        {
                            job.history_mut(index).failed_on.push(cards);
                        }
                    },
                )?;
            }
            Event::ProgressSaved { unit, tree, .. } => {
                let index = self.unit_named(unit)?;
                self.note_checkpoint_work(index, None);
                self.history_mut(index).checkpoint = Some(*tree);
            }
            Event::RungReached {
                unit,
                step,
                value,
                stop,
                ..
            } => {
                let index = self.unit_named(unit)?;
                let block = self.unit(index).block as usize;
                self.blocks[block]
                    .rungs
                    .entry(*step)
                    .or_default()
                    .insert(index, *value);
                if let Some((leased, reason)) = self.leases.get_mut(&index).zip(stop.clone()) {
                    leased.stop_cause = Some(StopCause::Outranked(reason));
                }
            }
            Event::Reused {
                unit,
                receipt,
                attempt,
                from,
                ..
            } => {
                let index = self.unit_named(unit)?;
                self.update_unit(index, UnitState::Done, |job| {
                    job.push_receipt(index, *attempt, *receipt);
                    job.history_mut(index).reason = Some(format!("reused from {from}"));
                });
            }
            Event::NothingToReuse { unit, .. } => {
                let index = self.unit_named(unit)?;
                self.update_unit(index, UnitState::Pending, |job| {
                    job.unit_mut(index).is_reuse_checked = true
                });
            }
            Event::FailureVoided {
                unit, worker, gpu, ..
            } => self.void_failure(self.unit_named(unit)?, worker, gpu.as_deref()),
            Event::Retried {
                unit,
                cancelled,
                snapshot,
                folder,
                git,
                keep_checkpoint,
                drop_checkpoint,
                set,
                ..
            } => {
                self.folder = folder.clone().or(self.folder.take());
                if *drop_checkpoint {
                    self.drop_checkpoints(self.selected(unit)?, *cancelled);
                }
                self.retry(
                    self.selected(unit)?,
                    unit.is_some(),
                    *cancelled,
                    set.as_deref(),
                );
                if snapshot.is_some() {
                    self.add_snapshot(*snapshot, folder, git);
                    for index in self.unit_indexes() {
                        self.give_newest_code(index, *keep_checkpoint);
                    }
                }
            }
            Event::Cancelled { unit, .. } => {
                self.cancelled |= unit.is_none();
                for index in self.selected(unit)? {
                    self.cancel(index);
                }
            }
            Event::Held { reason, .. } => self.held = Some(reason.clone()),
            Event::Resumed { .. } => self.held = None,
            Event::ArtifactsDropped { receipts, .. } => self.dropped.extend(receipts),
            other => {
                return Err(InconsistentLedger(format!(
                    "{other:?} is not a later event of a job"
                )));
            }
        }
        if self.moving_since.is_none() && self.state() == JobState::Running {
            self.moving_since = Some(at);
        }
        Ok(())
    }

    fn add_snapshot(
        &mut self,
        snapshot: Option<Hash>,
        folder: &Option<String>,
        git: &Option<Revision>,
    ) {
        if folder.is_some() || git.is_some() {
            let source = Source {
                folder: folder.clone(),
                git: git.clone(),
            };
            self.sources.insert(self.snapshots.len() as u32, source);
        }
        self.snapshots.push(snapshot);
    }

    fn unit_named(&self, unit: &str) -> Result<UnitIndex, InconsistentLedger> {
        self.find(unit)
            .map_err(|refusal| InconsistentLedger(refusal.message))
    }

    fn leased_mut(&mut self, unit: &str) -> Result<&mut LeaseRecord, InconsistentLedger> {
        let index = self.unit_named(unit)?;
        self.leases
            .get_mut(&index)
            .ok_or_else(|| InconsistentLedger(format!("{unit} has no lease")))
    }

    fn record_alert(
        &mut self,
        at: Timestamp,
        call: AlertKind,
        unit: Option<&str>,
        message: &str,
    ) -> Result<(), InconsistentLedger> {
        match (call, unit) {
            (AlertKind::Idle | AlertKind::Stale, Some(unit)) => {
                self.leased_mut(unit)?.silence = Some((call, at))
            }
            (AlertKind::Stuck, _) => self.was_reported_stuck = true,
            (AlertKind::Undelivered, _) => self.notify_failure = Some(message.to_owned()),
            _ => {}
        }
        Ok(())
    }

    fn selected(&self, unit: &Option<String>) -> Result<Vec<UnitIndex>, InconsistentLedger> {
        self.selection(unit.as_deref())
            .map_err(|refusal| InconsistentLedger(refusal.message))
    }

    pub(super) fn history_mut(&mut self, index: UnitIndex) -> &mut UnitHistory {
        self.histories.entry(index).or_default()
    }

    fn push_receipt(&mut self, index: UnitIndex, attempt: u32, seq: u64) {
        if let Some(earlier) = self.unit_mut(index).receipt.replace((attempt, seq)) {
            self.history_mut(index).earlier_receipts.push(earlier);
        }
    }

    /// Keeps what later decisions need of a receipt.
    fn record_receipt(&mut self, index: UnitIndex, seq: u64, verdict: Verdict, receipt: &Receipt) {
        self.push_receipt(index, receipt.attempt, seq);
        let is_final = matches!(verdict, Verdict::Done | Verdict::Skipped);
        if is_final {
            self.histories.entry(index).and_modify(|history| {
                history.checkpoint = None;
                history.expired.clear();
            });
        } else if receipt.checkpoint.or(receipt.series).is_some()
            && receipt.snapshot == self.snapshot(index)
        {
            let history = self.history_mut(index);
            history.checkpoint = receipt.checkpoint.or(history.checkpoint);
            history.series = receipt.series.or(history.series);
        }
        let shape = self.class(index).shape as usize;
        let is_quick = receipt.outcome == Outcome::Succeeded && receipt.duration_ms < QUICK_MS;
        self.shapes[shape].quick_runs = if is_quick {
            self.shapes[shape].quick_runs + 1
        } else {
            0
        };

        let block_index = self.unit(index).block as usize;
        let peak = receipt
            .gpus
            .iter()
            .filter_map(|gpu| gpu.peak_vram_mib)
            .max();
        if let (Verdict::MoreRoom(_), Some(peak)) = (verdict, peak) {
            self.history_mut(index).outgrown_mib = peak;
        }
        // A run that broke off may not have reached its peak, so it can only raise a known one.
        if is_final || self.blocks[block_index].peak_vram_mib.is_some() {
            self.blocks[block_index].peak_vram_mib =
                self.blocks[block_index].peak_vram_mib.max(peak);
        }
        if receipt.files.bulky_size() > 0 {
            let holder = self
                .holders
                .iter()
                .position(|holder| *holder == receipt.worker)
                .unwrap_or_else(|| {
                    self.holders.push(receipt.worker.clone());
                    self.holders.len() - 1
                }) as u16;
            self.unit_mut(index).holder = Some(holder);
            self.blocks[block_index].bulkiest = self.blocks[block_index]
                .bulkiest
                .max(Some((receipt.files.bulky_size(), holder)));
        }
        self.uploaded_kept_bytes += receipt
            .kept
            .files
            .size()
            .saturating_sub(receipt.kept.files.bulky_size());
        if is_final {
            self.note_findings(index, receipt);
        }
    }

    fn void_failure(&mut self, index: UnitIndex, worker: &WorkerName, gpu: Option<&str>) {
        let state = match self.unit(index).state {
            UnitState::Failed | UnitState::Blocked => UnitState::Pending,
            state => state,
        };
        self.update_unit(index, state, |job| {
            let history = job.history_mut(index);
            history.failures = 0;
            history.free_attempts = 0;
            history.reason = Some(match gpu {
                Some(gpu) => {
                    format!(
                        "its failure on {gpu} of {worker} does not count: that GPU was set aside"
                    )
                }
                None => {
                    format!("its failure on {worker} does not count: that worker was quarantined")
                }
            });
        });
    }

    fn cancel(&mut self, index: UnitIndex) {
        self.forget_expired(index);
        if matches!(
            self.unit(index).state,
            UnitState::Pending | UnitState::Running | UnitState::Blocked
        ) {
            self.update_unit(index, UnitState::Cancelled, |job| {
                job.leases
                    .entry(index)
                    .and_modify(|leased| leased.stop_cause = Some(StopCause::Cancelled));
                job.histories
                    .entry(index)
                    .and_modify(|history| history.reason = None);
            });
        }
    }

    fn retry(&mut self, units: Vec<UnitIndex>, named: bool, cancelled: bool, set: Option<&Patch>) {
        self.cancelled = false;
        let mut patched = HashMap::new();
        for index in units {
            let returns = self.returns_on_retry(index, cancelled);
            if !(returns || (named && self.unit(index).state == UnitState::Pending)) {
                continue;
            }
            self.update_unit(index, UnitState::Pending, |job| {
                if let Some(history) = job.histories.get_mut(&index).filter(|_| returns) {
                    history.forget_failures();
                }
                let Some(patch) = set else { return };
                job.forget_expired(index);
                let spec = *patched.entry(job.unit(index).spec).or_insert_with(|| {
                    let mut spec = Spec::clone(job.spec(index));
                    patch.apply(&mut spec);
                    job.add_spec(Arc::new(spec))
                });
                job.unit_mut(index).spec = spec;
                job.unit_mut(index).is_reuse_checked = false;
            });
        }
    }

    /// Drops the progress of those of `units` that a retry brings back, so that they start from the
    /// beginning.
    fn drop_checkpoints(&mut self, mut units: Vec<UnitIndex>, cancelled: bool) {
        units.retain(|&index| self.returns_on_retry(index, cancelled));
        for index in units {
            self.forget_progress(index);
        }
    }

    /// Forgets a unit's checkpoint, its curves and its values at the rungs of `stop_early`.
    fn forget_progress(&mut self, index: UnitIndex) {
        if let Some(history) = self.histories.get_mut(&index) {
            history.checkpoint = None;
            history.checkpoint_work_ms = 0;
            history.expired.clear();
            history.has_checkpoint_of_other_code = false;
            history.series = None;
        }
        let block = self.unit(index).block as usize;
        for rung in self.blocks[block].rungs.values_mut() {
            rung.remove(&index);
        }
    }

    /// Moves a pending unit to the job's newest snapshot. Its progress is dropped, unless the user
    /// wants its checkpoint kept.
    fn give_newest_code(&mut self, index: UnitIndex, keep_checkpoint: bool) {
        if self.unit(index).state != UnitState::Pending
            || Some(&self.snapshot(index)) == self.snapshots.last()
        {
            return;
        }
        self.update_unit(index, UnitState::Pending, |job| {
            job.unit_mut(index).snapshot = job.snapshots.len() as u32 - 1;
            job.unit_mut(index).is_reuse_checked = false;
            job.forget_expired(index);
            if keep_checkpoint && job.history(index).checkpoint.is_some() {
                job.history_mut(index).has_checkpoint_of_other_code = true;
            } else {
                job.forget_progress(index);
            }
        });
    }
}

impl UnitHistory {
    /// Gives a unit that is retried a fresh start. What it has made so far stays.
    fn forget_failures(&mut self) {
        let before = std::mem::take(self);
        *self = UnitHistory {
            checkpoint: before.checkpoint,
            has_checkpoint_of_other_code: before.has_checkpoint_of_other_code,
            checkpoint_work_ms: before.checkpoint_work_ms,
            expired: before
                .expired
                .into_iter()
                .map(|(leased, _)| (leased, false))
                .collect(),
            series: before.series,
            earlier_receipts: before.earlier_receipts,
            has_lost_lease: before.has_lost_lease,
            awaited_follow_ups: before.awaited_follow_ups,
            ..UnitHistory::default()
        };
    }

    pub(super) fn apply_verdict(
        &mut self,
        verdict: Verdict,
        reason: Option<String>,
        worker: WorkerName,
    ) {
        self.reason = reason;
        self.avoided_worker = (verdict == Verdict::Elsewhere).then_some(worker);
        match verdict {
            Verdict::Retry | Verdict::Failed => {
                self.failures += 1;
                self.failed_on.clear();
            }
            Verdict::Again | Verdict::Elsewhere => {
                self.free_attempts = self.free_attempts.saturating_add(1)
            }
            Verdict::HandedBack => self.hand_backs = self.hand_backs.saturating_add(1),
            Verdict::MoreRoom(room) => self.retry_vram = Some(room),
            Verdict::Done | Verdict::Skipped | Verdict::Blocked | Verdict::Void => {}
        }
    }
}
