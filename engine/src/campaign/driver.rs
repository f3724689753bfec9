//! A campaign as the driver of its job.

use std::sync::Arc;

use muster_proto::api::JobStatus;
use muster_proto::campaign::view::Request;
use muster_proto::campaign::{Input, Order, Record};
use muster_proto::steering::DriverStatus;
use muster_proto::{Code, JobId, Refusal, Timestamp};

use super::search::Search;
use super::{Result, move_builder, view};
use crate::JobStorage;
use crate::driver::Driver;
use crate::queue::{Job, JobUpdate};

/// The driver of a campaign. Its search is rebuilt from the inputs that the job's moves record.
#[derive(Clone, Debug, PartialEq)]
pub struct CampaignDriver {
    /// The state of the search after the newest move.
    pub search: Arc<Search>,
}

impl CampaignDriver {
    /// Creates the driver from a campaign's first move.
    pub(crate) fn begin(record: &Record) -> Result<CampaignDriver> {
        let Some((first, later)) = record.inputs.split_first() else {
            return Err(Refusal::bad_input(
                "a campaign's first move has no input",
                "run `muster verify`",
            ));
        };
        let search = Arc::new(Search::begin(first)?);
        CampaignDriver { search }.replay(later)
    }

    /// Gives the search the inputs of a recorded move.
    pub(crate) fn replay(mut self, inputs: &[Input]) -> Result<CampaignDriver> {
        for input in inputs {
            Arc::make_mut(&mut self.search).apply(input)?;
        }
        Ok(self)
    }
}

impl Driver for CampaignDriver {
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
        _: Timestamp,
        cause: &Refusal,
    ) -> Result<JobUpdate> {
        move_builder::halt(job, storage, cause)
    }

    fn unblock(
        &self,
        job: &Job,
        storage: &mut dyn JobStorage,
        now: Timestamp,
    ) -> Result<Option<JobUpdate>> {
        if self.search.blocked().is_none() && !move_builder::is_halted(job) {
            return Ok(None);
        }
        let (_, update) = super::handle_request(job, storage, now, &Request::Order(Order::Retry))?;
        Ok(update)
    }

    fn describe(&self, _: &DriverStatus, status: &mut JobStatus) {
        status.campaign = Some(view::summary(&self.search));
    }

    fn refuse_changes(&self, job: JobId) -> Option<Refusal> {
        Some(Refusal::new(
            Code::NotAllowed,
            "a campaign compares only what one harness has measured",
            format!("`muster campaign rebaseline {job}` takes a changed harness"),
        ))
    }

    fn moves_while_blocked(&self) -> bool {
        true
    }
}
