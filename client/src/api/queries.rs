//! The read-only API calls that several commands share. They ask about the pool, its workers, jobs, units and
//! events.

use std::fmt::Display;

use muster_proto::api::{JobStatus, PoolInfo, REACHED_HEADER, UnitRow, UnitState, WorkerRow};
use muster_proto::{JobId, Refusal};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::{Client, response};

/// Returns the path in the API of a job, which is named by its id, by its name or as `last`.
pub fn job_route(job: impl Display) -> String {
    let job = job.to_string();
    format!("/jobs/{}", utf8_percent_encode(&job, NON_ALPHANUMERIC))
}

impl Client {
    /// Returns the pool's key, its version and the head of its ledger.
    pub fn pool_info(&self) -> Result<PoolInfo, Refusal> {
        self.get("/pool", &[])
    }

    /// Returns every worker that has joined the pool, also those that are lost.
    pub fn workers(&self) -> Result<Vec<WorkerRow>, Refusal> {
        self.get("/workers", &[])
    }

    /// Returns the status of a job, which is named by its id, as `last`, or by its name. Of several jobs with that
    /// name it takes the newest.
    pub fn status(&self, job: impl Display) -> Result<JobStatus, Refusal> {
        self.get(&job_route(job), &[])
    }

    /// Returns the status of a job that is about to be changed. It refuses a name that several jobs have.
    pub fn status_for_change(&self, job: &str) -> Result<JobStatus, Refusal> {
        self.get(&job_route(job), &[("unique", Some("true".to_owned()))])
    }

    /// Returns the status of the job that a user has named, if one was named.
    pub fn status_if_named(&self, job: Option<&str>) -> Result<Option<JobStatus>, Refusal> {
        job.map(|job| self.status(job)).transpose()
    }

    /// Returns the jobs that can still move.
    pub fn live_jobs(&self) -> Result<Vec<JobStatus>, Refusal> {
        self.get("/jobs", &[("limit", Some("0".to_owned()))])
    }

    /// Returns the row of one unit.
    pub fn unit(&self, job: JobId, unit: &str) -> Result<UnitRow, Refusal> {
        let mut rows: Vec<UnitRow> = self.get(
            &format!("/jobs/{job}/units"),
            &[("unit", Some(unit.to_owned()))],
        )?;
        rows.pop().ok_or_else(|| {
            Refusal::not_found(
                format!("{job} has no unit `{unit}`"),
                format!("`muster units {job}` lists them"),
            )
        })
    }

    /// Returns a job's units that are in `state`, up to `limit` of them.
    pub fn units_in(
        &self,
        job: JobId,
        state: UnitState,
        limit: Option<usize>,
    ) -> Result<Vec<UnitRow>, Refusal> {
        let query = [
            ("state", Some(state.to_string())),
            ("limit", limit.map(|limit| limit.to_string())),
        ];
        self.get(&format!("/jobs/{job}/units"), &query)
    }

    /// Returns the ledger's lines after event `after`: those of one job, or all.
    pub fn events(&self, job: Option<JobId>, after: u64) -> Result<Vec<u8>, Refusal> {
        self.read_events(job, after, false)
    }

    /// Returns the ledger's lines whose events need a person's attention: those of one job, or all.
    pub fn events_for_attention(&self, job: Option<JobId>) -> Result<Vec<u8>, Refusal> {
        self.read_events(job, 0, true)
    }

    fn read_events(
        &self,
        job: Option<JobId>,
        mut after: u64,
        attention: bool,
    ) -> Result<Vec<u8>, Refusal> {
        let head = self.pool_info()?.head.seq;
        let mut lines = Vec::new();
        while after < head {
            let query = [
                ("job", job.map(|job| job.to_string())),
                ("after", Some(after.to_string())),
                ("attention", Some(attention.to_string())),
            ];
            let page = self.fetch("/events", &query)?;
            after = response::header::<u64>(&page, REACHED_HEADER)?.max(after + 1);
            lines.extend(response::bytes(page)?);
        }
        Ok(lines)
    }
}
