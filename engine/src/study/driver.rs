//! Connects a study to the queue. It implements [`Driver`], through which the coordinator advances,
//! blocks and retries the study's job.

use muster_proto::api::{JobStatus, Retry, UnitRow, UnitState};
use muster_proto::steering::DriverStatus;
use muster_proto::study::Status;
use muster_proto::{Code, JobId, Refusal, Timestamp};
use serde::{Deserialize, Serialize};

use super::move_builder::{self, MoveBuilder};
use super::{Result, state};
use crate::JobStorage;
use crate::driver::Driver;
use crate::queue::{Job, JobUpdate};

/// The driver of a study. It holds nothing, because a study's whole state is one stored file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StudyDriver;

impl Driver for StudyDriver {
    fn advance(
        &self,
        job: &Job,
        storage: &mut dyn JobStorage,
        now: Timestamp,
    ) -> Result<JobUpdate> {
        super::advance(job, storage, now)
    }

    fn block(
        &self,
        job: &Job,
        storage: &mut dyn JobStorage,
        now: Timestamp,
        cause: &Refusal,
    ) -> Result<JobUpdate> {
        let study = move_builder::load(job, storage)?;
        let open_step = study
            .steps
            .iter()
            .position(|state| matches!(state.step.status, Status::Running | Status::Pending));
        let mut builder = MoveBuilder::new(study, Some(job), storage, now);
        builder.block(open_step, cause.to_string());
        Ok(builder.finish())
    }

    fn unblock(
        &self,
        job: &Job,
        storage: &mut dyn JobStorage,
        now: Timestamp,
    ) -> Result<Option<JobUpdate>> {
        let summary = job.status().study;
        if !summary.is_some_and(|summary| summary.reason.is_some() && !summary.closed) {
            return Ok(None);
        }
        super::retry(job, storage, now, &Retry::default()).map(Some)
    }

    fn describe(&self, newest: &DriverStatus, status: &mut JobStatus) {
        status.study.clone_from(&newest.study);
        // Where the user's own agent carries out the steps, those are counted in place of units.
        if let Some(counts) = newest.counts {
            status.counts = counts;
        }
    }

    fn refuse_changes(&self, job: JobId) -> Option<Refusal> {
        Some(Refusal::new(
            Code::NotAllowed,
            "a study runs only the code that was reviewed, as its roles file says",
            format!(
                "`muster retry {job} --roles FILE` changes its roles and its experiment's settings"
            ),
        ))
    }

    fn manual_steps(&self, job: &Job, storage: &mut dyn JobStorage) -> Result<Vec<UnitRow>> {
        if job
            .steering
            .as_ref()
            .is_none_or(|newest| newest.counts.is_none())
        {
            return Ok(Vec::new());
        }
        let study = move_builder::load(job, storage)?;
        Ok(study.steps.into_iter().map(row_of).collect())
    }
}

fn row_of(state::StepState { step, .. }: state::StepState) -> UnitRow {
    UnitRow {
        state: step.status.as_str().parse().unwrap_or(UnitState::Blocked),
        attempts: u32::from(step.status != Status::Pending),
        worker: step.claimed_by.and_then(|name| name.parse().ok()),
        nodes: Vec::new(),
        id: step.id,
        kind: step.kind,
        params: Default::default(),
        metrics: Default::default(),
        reason: step.result,
        snapshot: None,
        duration_ms: None,
        receipt: None,
    }
}
