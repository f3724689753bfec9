//! Applies ledger events to a job. Nothing here may make a decision, because old ledgers are
//! replayed through this code.

use std::collections::HashMap;
use std::sync::Arc;

use muster_proto::access::ADMIN;
use muster_proto::api::{Counts, JobState, UnitState};
use muster_proto::attention::AlertKind;
use muster_proto::ledger::{Event, PlanRef};
use muster_proto::plan::Plan;
use muster_proto::receipt::{Metric, Revision};
use muster_proto::{Hash, Timestamp};

use super::{Job, LeaseRecord, Source, StopCause, UnitHistory, UnitIndex};
use crate::driver::JobDriver;
use crate::queue::InconsistentLedger;

fn loaded_plan(plan: &PlanRef) -> Result<Arc<Plan>, InconsistentLedger> {
    plan.body
        .as_ref()
        .map(Plan::packed)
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
            plan: loaded_plan(plan)?,
            blocks: Vec::new(),
            blocks_by_id: Arc::default(),
            imports: Vec::new(),
            dependants: Default::default(),
            units: Vec::new(),
            histories: Default::default(),
            specs: Vec::new(),
            has_patched_specs: false,
            shapes: Vec::new(),
            shapes_by_ask: HashMap::new(),
            snapshots: Vec::new(),
            sources: Default::default(),
            folder: folder.clone(),
            counts: Counts::default(),
            ready: Default::default(),
            awaiting_reuse_check: Default::default(),
            leases: Default::default(),
            leased_slots: 0,
            leased_gpus: 0,
            last_grant_seq: 0,
            last_grant_by_class: Default::default(),
            holders: Vec::new(),
            images: Default::default(),
            held: None,
            cancelled: false,
            steering: None,
            steered_open: 0,
            steered_ends: 0,
            driver: None,
            draws: Default::default(),
            follow_ups: 0,
            groups: Default::default(),
            was_reported_stuck: false,
            notify_failure: None,
            dropped: Default::default(),
            uploaded_kept_bytes: 0,
            findings: Default::default(),
        };
        job.add_snapshot(*snapshot, folder, git);
        job.add_units(&job.plan.clone(), 0)?;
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
        if let Event::Needed { by, .. } = event {
            self.dependants.insert(*by);
            return Ok(());
        }
        self.updated = at;
        self.was_reported_stuck = false;
        self.apply_change(seq, at, event)?;
        if self.moving_since.is_none() && self.state() == JobState::Running {
            self.moving_since = Some(at);
        }
        Ok(())
    }

    /// Makes the change that one event stands for.
    fn apply_change(
        &mut self,
        seq: u64,
        at: Timestamp,
        event: &Event,
    ) -> Result<(), InconsistentLedger> {
        match event {
            Event::Grouped { .. } => {}
            Event::Steered { steering, .. } => {
                let driver = JobDriver::after(self.driver.take(), steering)
                    .map_err(|refusal| InconsistentLedger(refusal.message))?;
                self.driver = Some(driver);
                self.steering = Some((**steering).clone());
                if let Some(made) = &steering.search {
                    self.apply_search_move(made)?;
                }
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
                self.add_units(&loaded_plan(plan)?, self.unit(emitter).snapshot)?;
                self.link_follow_ups(emitter, first);
            }
            Event::JobSettled { round, .. } => {
                self.rounds = *round;
                self.moving_since = None;
            }
            Event::UnitsAdded {
                plan,
                snapshot,
                folder,
                git,
                ..
            } => {
                self.add_snapshot(*snapshot, folder, git);
                self.add_units(&loaded_plan(plan)?, self.snapshots.len() as u32 - 1)?;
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
                self.expire_lease(index, *verdict, reason, *counted)?;
            }
            Event::Receipt {
                verdict,
                reason,
                receipt,
                ..
            } => self.apply_receipt(seq, *verdict, reason.as_ref(), receipt)?,
            Event::NodesReady { unit, port, .. } => self.start_nodes(unit, *port)?,
            Event::NodeSaved {
                unit,
                node,
                tree,
                has_written,
                ..
            } => self.save_node(unit, *node, *tree, *has_written)?,
            Event::NodeEnded {
                unit, node, end, ..
            } => self.end_node(seq, unit, *node, end)?,
            Event::Preempted { unit, reason, .. } => {
                self.leased_mut(unit)?.preemption = Some(reason.clone())
            }
            Event::ImagePinned { image, .. } => {
                self.images.insert(image.name.clone(), image.clone());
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
                self.record_rung(index, *step, *value, stop.clone());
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
            Event::NeedChanged {
                position,
                moving,
                units,
                ..
            } => self.update_import(*position, *moving, units)?,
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

    pub(super) fn unit_named(&self, unit: &str) -> Result<UnitIndex, InconsistentLedger> {
        self.find(unit)
            .map_err(|refusal| InconsistentLedger(refusal.message))
    }

    pub(super) fn leased_mut(
        &mut self,
        unit: &str,
    ) -> Result<&mut LeaseRecord, InconsistentLedger> {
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
            (AlertKind::IdleGpu | AlertKind::GpuInUse, Some(unit)) => {
                self.leased_mut(unit)?.was_reported_idle_gpu = call == AlertKind::IdleGpu
            }
            (AlertKind::Stuck, _) => self.was_reported_stuck = true,
            (AlertKind::Undelivered, _) => self.notify_failure = Some(message.to_owned()),
            _ => {}
        }
        Ok(())
    }

    /// Records a value for `stop_early`. With `stop`, the attempt is to be stopped for that reason.
    fn record_rung(&mut self, index: UnitIndex, step: u64, value: Metric, stop: Option<String>) {
        let block = self.block_of(index).matrix as usize;
        self.blocks[block]
            .measured_mut()
            .rungs
            .entry(step)
            .or_default()
            .insert(index, value);
        if let Some((leased, reason)) = self.leases.get_mut(&index).zip(stop) {
            leased.stop_cause = Some(StopCause::Outranked(reason));
        }
    }

    fn selected(&self, unit: &Option<String>) -> Result<Vec<UnitIndex>, InconsistentLedger> {
        self.selection(unit.as_deref())
            .map_err(|refusal| InconsistentLedger(refusal.message))
    }

    pub(super) fn history_mut(&mut self, index: UnitIndex) -> &mut UnitHistory {
        self.histories.entry(index).or_default()
    }
}
