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

use super::{Ending, Extra, Job, Leased, Source, UnitIndex};
use crate::driver::JobDriver;
use crate::queue::InconsistentLedger;
use crate::queue::bad_cards::cards_of;

/// The duration under which an attempt counts as quick. Its slot spends much of its time waiting
/// for the next lease.
const QUICK_MS: u64 = 50;

fn body(plan: &PlanRef) -> Result<&Arc<Plan>, InconsistentLedger> {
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
            plan: body(plan)?.clone(),
            blocks: Vec::new(),
            blocks_by_id: Arc::default(),
            units: Vec::new(),
            extras: Default::default(),
            specs: Vec::new(),
            shapes: Vec::new(),
            shapes_by_ask: HashMap::new(),
            snapshots: Vec::new(),
            sources: Default::default(),
            folder: folder.clone(),
            counts: Counts::default(),
            ready: Default::default(),
            unchecked: Default::default(),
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
            is_called_stuck: false,
            undelivered: None,
            dropped: Default::default(),
            uploaded_kept_bytes: 0,
            findings: Default::default(),
        };
        job.add_snapshot(*snapshot, folder, git);
        job.add(body(plan)?, 0)?;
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
            return self.note_call(at, *call, unit.as_deref(), message);
        }
        self.updated = at;
        self.is_called_stuck = false;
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
                let emitter = self.named(unit)?;
                let first = self.blocks.len() as u32;
                self.add(body(plan)?, self.unit(emitter).snapshot)?;
                self.follow(emitter, first);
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
                self.add(body(plan)?, self.snapshots.len() as u32 - 1)?;
            }
            Event::Leased { unit, lease, .. } => self.lease(self.named(unit)?, seq, lease)?,
            Event::LeaseReturned { unit, .. } => self.return_lease(self.named(unit)?)?,
            Event::LeaseExpired {
                unit,
                counted,
                may_return,
                verdict,
                reason,
                ..
            } => {
                let index = self.named(unit)?;
                if *may_return {
                    self.remember_expired(index, seq, *counted);
                }
                self.end_lease(index, Some(*verdict), Some(reason), |job, index| {
                    let extra = job.extra_mut(index);
                    extra.lost = true;
                    extra.expiries += u8::from(*counted);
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
                        self.named(&receipt.unit)?,
                        Some(receipt.duration_ms),
                    );
                }
                self.end_lease(
                    self.named(&receipt.unit)?,
                    Some(*verdict),
                    reason.as_ref(),
                    |job, index| {
                        job.record(index, seq, *verdict, receipt);
                        if *verdict == Verdict::Again
                            && receipt.outcome == Outcome::Failed
                            && !cards.is_empty()
                        {
                            job.extra_mut(index).failed_on.push(cards);
                        }
                    },
                )?;
            }
            Event::ProgressSaved { unit, tree, .. } => {
                let index = self.named(unit)?;
                self.note_checkpoint_work(index, None);
                self.extra_mut(index).checkpoint = Some(*tree);
            }
            Event::RungReached {
                unit,
                step,
                value,
                stop,
                ..
            } => {
                let index = self.named(unit)?;
                let block = self.unit(index).block as usize;
                self.blocks[block]
                    .rungs
                    .entry(*step)
                    .or_default()
                    .insert(index, *value);
                if let Some((leased, reason)) = self.leases.get_mut(&index).zip(stop.clone()) {
                    leased.ending = Some(Ending::Outranked(reason));
                }
            }
            Event::Reused {
                unit,
                receipt,
                attempt,
                from,
                ..
            } => {
                let index = self.named(unit)?;
                self.change(index, UnitState::Done, |job| {
                    job.push_receipt(index, *attempt, *receipt);
                    job.extra_mut(index).reason = Some(format!("reused from {from}"));
                });
            }
            Event::NothingToReuse { unit, .. } => {
                let index = self.named(unit)?;
                self.change(index, UnitState::Pending, |job| {
                    job.unit_mut(index).checked = true
                });
            }
            Event::FailureVoided {
                unit, worker, gpu, ..
            } => self.void_failure(self.named(unit)?, worker, gpu.as_deref()),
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
                    self.unit_indexes()
                        .for_each(|index| self.give_newest_code(index, *keep_checkpoint));
                }
            }
            Event::Cancelled { unit, .. } => {
                self.cancelled |= unit.is_none();
                self.selected(unit)?
                    .into_iter()
                    .for_each(|index| self.cancel(index));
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

    fn named(&self, unit: &str) -> Result<UnitIndex, InconsistentLedger> {
        self.find(unit)
            .map_err(|refusal| InconsistentLedger(refusal.message))
    }

    fn leased_mut(&mut self, unit: &str) -> Result<&mut Leased, InconsistentLedger> {
        let index = self.named(unit)?;
        self.leases
            .get_mut(&index)
            .ok_or_else(|| InconsistentLedger(format!("{unit} has no lease")))
    }

    fn note_call(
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
            (AlertKind::Stuck, _) => self.is_called_stuck = true,
            (AlertKind::Undelivered, _) => self.undelivered = Some(message.to_owned()),
            _ => {}
        }
        Ok(())
    }

    fn selected(&self, unit: &Option<String>) -> Result<Vec<UnitIndex>, InconsistentLedger> {
        self.selection(unit.as_deref())
            .map_err(|refusal| InconsistentLedger(refusal.message))
    }

    pub(super) fn extra_mut(&mut self, index: UnitIndex) -> &mut Extra {
        self.extras.entry(index).or_default()
    }

    fn push_receipt(&mut self, index: UnitIndex, attempt: u32, seq: u64) {
        if let Some(earlier) = self.unit_mut(index).receipt.replace((attempt, seq)) {
            self.extra_mut(index).earlier_receipts.push(earlier);
        }
    }

    /// Keeps what later decisions need of a receipt.
    fn record(&mut self, index: UnitIndex, seq: u64, verdict: Verdict, receipt: &Receipt) {
        self.push_receipt(index, receipt.attempt, seq);
        let is_final = matches!(verdict, Verdict::Done | Verdict::Skipped);
        if is_final {
            self.extras.entry(index).and_modify(|extra| {
                extra.checkpoint = None;
                extra.expired.clear();
            });
        } else if receipt.checkpoint.or(receipt.series).is_some()
            && receipt.snapshot == self.snapshot(index)
        {
            let extra = self.extra_mut(index);
            extra.checkpoint = receipt.checkpoint.or(extra.checkpoint);
            extra.series = receipt.series.or(extra.series);
        }
        let shape = self.class(index).shape as usize;
        let is_quick = receipt.outcome == Outcome::Succeeded && receipt.duration_ms < QUICK_MS;
        self.shapes[shape].quick_runs = if is_quick {
            self.shapes[shape].quick_runs + 1
        } else {
            0
        };

        let at = self.unit(index).block as usize;
        let peak = receipt
            .gpus
            .iter()
            .filter_map(|gpu| gpu.peak_vram_mib)
            .max();
        if let (Verdict::MoreRoom(_), Some(peak)) = (verdict, peak) {
            self.extra_mut(index).outgrown_mib = peak;
        }
        // A run that broke off may not have reached its peak, so it can only raise a known one.
        if is_final || self.blocks[at].peak_vram_mib.is_some() {
            self.blocks[at].peak_vram_mib = self.blocks[at].peak_vram_mib.max(peak);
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
            self.blocks[at].bulkiest = self.blocks[at]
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
        self.change(index, state, |job| {
            let extra = job.extra_mut(index);
            extra.failures = 0;
            extra.free_attempts = 0;
            extra.reason = Some(match gpu {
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
            self.change(index, UnitState::Cancelled, |job| {
                job.leases
                    .entry(index)
                    .and_modify(|leased| leased.ending = Some(Ending::Cancelled));
                job.extras
                    .entry(index)
                    .and_modify(|extra| extra.reason = None);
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
            self.change(index, UnitState::Pending, |job| {
                if let Some(extra) = job.extras.get_mut(&index).filter(|_| returns) {
                    extra.forget_failures();
                }
                let Some(patch) = set else { return };
                job.forget_expired(index);
                let spec = *patched.entry(job.unit(index).spec).or_insert_with(|| {
                    let mut spec = Spec::clone(job.spec(index));
                    patch.apply(&mut spec);
                    job.add_spec(Arc::new(spec))
                });
                job.unit_mut(index).spec = spec;
                job.unit_mut(index).checked = false;
            });
        }
    }

    /// Drops the progress of those of `units` that a retry brings back, so that they start from the
    /// beginning.
    fn drop_checkpoints(&mut self, mut units: Vec<UnitIndex>, cancelled: bool) {
        units.retain(|&index| self.returns_on_retry(index, cancelled));
        units
            .into_iter()
            .for_each(|index| self.forget_progress(index));
    }

    /// Forgets a unit's checkpoint, its curves and its values at the rungs of `stop_early`.
    fn forget_progress(&mut self, index: UnitIndex) {
        if let Some(extra) = self.extras.get_mut(&index) {
            extra.checkpoint = None;
            extra.checkpoint_work_ms = 0;
            extra.expired.clear();
            extra.has_checkpoint_of_other_code = false;
            extra.series = None;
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
        self.change(index, UnitState::Pending, |job| {
            job.unit_mut(index).snapshot = job.snapshots.len() as u32 - 1;
            job.unit_mut(index).checked = false;
            job.forget_expired(index);
            if keep_checkpoint && job.extra(index).checkpoint.is_some() {
                job.extra_mut(index).has_checkpoint_of_other_code = true;
            } else {
                job.forget_progress(index);
            }
        });
    }
}

impl Extra {
    /// Gives a unit that is retried a fresh start. What it has made so far stays.
    fn forget_failures(&mut self) {
        let before = std::mem::take(self);
        *self = Extra {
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
            lost: before.lost,
            waits: before.waits,
            ..Extra::default()
        };
    }

    pub(super) fn take_verdict(
        &mut self,
        verdict: Verdict,
        reason: Option<String>,
        worker: WorkerName,
    ) {
        self.reason = reason;
        self.avoid = (verdict == Verdict::Elsewhere).then_some(worker);
        match verdict {
            Verdict::Retry | Verdict::Failed => {
                self.failures += 1;
                self.failed_on.clear();
            }
            Verdict::Again | Verdict::Elsewhere => {
                self.free_attempts = self.free_attempts.saturating_add(1)
            }
            Verdict::HandedBack => self.hand_backs = self.hand_backs.saturating_add(1),
            Verdict::MoreRoom(room) => self.room = Some(room),
            Verdict::Done | Verdict::Skipped | Verdict::Blocked | Verdict::Void => {}
        }
    }
}
