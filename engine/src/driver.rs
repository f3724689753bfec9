//! Drivers: the rules that move a job by adding units to it as results arrive.
//!
//! A study, a campaign and a task graph's director are drivers. The queue and the coordinator know them only through
//! [`Driver`], so a new kind needs that trait and a variant of [`JobDriver`], and nothing else. A search is a driver
//! too, but it adds no units: it gives values to cells that its job already has.
//!
//! A driver works out a move from a copy of the job and from stored files, and has no other effect.
//! The queue then makes the move, unless the job has moved on meanwhile. So a move that was lost to
//! a crash is simply worked out again.

use std::ops::Deref;

use muster_proto::api::{JobState, JobStatus, Retry, UnitRow};
use muster_proto::steering::DriverStatus;
use muster_proto::{JobId, Refusal, Timestamp};
use serde::{Deserialize, Serialize};

use crate::JobStorage;
use crate::campaign::CampaignDriver;
use crate::director::{self, DirectorDriver};
use crate::queue::{Job, JobUpdate};
use crate::search::SearchDriver;
use crate::study::{self, StudyDriver};

/// What the queue and the coordinator need of whatever drives a job.
pub trait Driver {
    /// Works out the next move of a job that is due.
    fn advance(
        &self,
        job: &Job,
        storage: &mut dyn JobStorage,
        now: Timestamp,
    ) -> Result<JobUpdate, Refusal>;

    /// Works out a move that only blocks the job, because its next move failed with `cause`.
    fn block(
        &self,
        job: &Job,
        storage: &mut dyn JobStorage,
        now: Timestamp,
        cause: &Refusal,
    ) -> Result<JobUpdate, Refusal>;

    /// Works out the move with which a blocked job goes on. There is none if it is not blocked.
    fn unblock(
        &self,
        job: &Job,
        storage: &mut dyn JobStorage,
        now: Timestamp,
    ) -> Result<Option<JobUpdate>, Refusal>;

    /// Adds how far the driver has come to a job's status. `newest` is its newest move.
    fn describe(&self, newest: &DriverStatus, status: &mut JobStatus);

    /// Explains why `retry` may not change the code or the settings of the job's units, unless it may.
    fn refuse_changes(&self, _: JobId) -> Option<Refusal> {
        None
    }

    /// Whether it makes a move for each unit that ends while the job is blocked.
    fn moves_while_blocked(&self) -> bool {
        false
    }

    /// Returns the steps that users carry out themselves, which are listed before the job's units.
    fn manual_steps(&self, _: &Job, _: &mut dyn JobStorage) -> Result<Vec<UnitRow>, Refusal> {
        Ok(Vec::new())
    }
}

/// The driver of one job, with whatever it has derived from the job's recorded moves.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum JobDriver {
    /// A study.
    Study(StudyDriver),
    /// The director of a task graph.
    Director(DirectorDriver),
    /// An adaptive search.
    Search(SearchDriver),
    /// A campaign. It is never saved, because its limits keep its history short enough to replay.
    #[serde(skip)]
    Campaign(CampaignDriver),
}

impl Deref for JobDriver {
    type Target = dyn Driver;

    fn deref(&self) -> &Self::Target {
        match self {
            JobDriver::Study(driver) => driver,
            JobDriver::Director(driver) => driver,
            JobDriver::Search(driver) => driver,
            JobDriver::Campaign(driver) => driver,
        }
    }
}

impl JobDriver {
    /// Returns the driver as it is after a recorded move. A job's first move says which kind it has.
    pub(crate) fn after(
        before: Option<JobDriver>,
        made: &DriverStatus,
    ) -> Result<JobDriver, Refusal> {
        match (before, &made.campaign) {
            (None, Some(record)) => CampaignDriver::begin(record).map(JobDriver::Campaign),
            (None, None) if made.director.is_some() => Ok(JobDriver::Director(DirectorDriver)),
            (None, None) if made.search.is_some() => Ok(JobDriver::Search(SearchDriver)),
            (None, None) => Ok(JobDriver::Study(StudyDriver)),
            (Some(JobDriver::Campaign(driver)), Some(record)) => {
                driver.replay(&record.inputs).map(JobDriver::Campaign)
            }
            (Some(driver), _) => Ok(driver),
        }
    }

    /// Whether it can be serialised with its job.
    pub(crate) fn can_be_saved(&self) -> bool {
        !matches!(self, JobDriver::Campaign(_))
    }
}

/// Works out the next move of a job, if it is due.
pub fn next_move(
    job: &Job,
    storage: &mut dyn JobStorage,
    now: Timestamp,
) -> Result<Option<JobUpdate>, Refusal> {
    let Some(driver) = job.driver.as_ref().filter(|_| job.is_due_at(now)) else {
        return Ok(None);
    };
    driver.advance(job, storage, now).map(Some)
}

/// Works out a move that blocks a job that is due, because its next move failed with `cause`.
pub fn blocking_move(
    job: &Job,
    storage: &mut dyn JobStorage,
    now: Timestamp,
    cause: &Refusal,
) -> Result<Option<JobUpdate>, Refusal> {
    let Some(driver) = job.driver.as_ref().filter(|_| job.is_due_at(now)) else {
        return Ok(None);
    };
    driver.block(job, storage, now, cause).map(Some)
}

/// Works out the move that `muster retry` asks for. There is none if the retry is one of units,
/// which the queue deals with.
pub fn retry(
    job: &Job,
    storage: &mut dyn JobStorage,
    now: Timestamp,
    retry: &Retry,
) -> Result<Option<JobUpdate>, Refusal> {
    if let Some(message) = &retry.message {
        return director::retry_with_message(job, storage, message).map(Some);
    }
    if retry.snapshot.is_some() || retry.set.is_some() {
        return Ok(None);
    }
    if retry.roles.is_some() || !retry.budget.is_unlimited() {
        return study::retry(job, storage, now, retry).map(Some);
    }
    match &job.driver {
        Some(driver) if job.state() != JobState::Cancelled => driver.unblock(job, storage, now),
        _ => Ok(None),
    }
}
