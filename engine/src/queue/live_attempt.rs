//! Finds the running attempt to which a user's call goes, for `shell`, `attach` and `exec`.

use muster_proto::access::Caller;
use muster_proto::{JobId, Refusal, Token, WorkerName, features};

use super::Queue;

/// An attempt that a caller may work in.
#[derive(Debug)]
pub struct LiveAttempt {
    /// The worker that runs it.
    pub worker: WorkerName,
    /// Its lease.
    pub token: Token,
    /// Whether the caller owns its job, and is not just an admin.
    pub is_owner: bool,
}

impl Queue {
    /// Returns one node of a unit's running attempt. It refuses a caller who is neither its owner nor an admin.
    pub fn live_attempt(
        &self,
        caller: &Caller,
        id: JobId,
        unit: &str,
        rank: u32,
    ) -> Result<LiveAttempt, Refusal> {
        let job = self.job(id)?;
        caller.must_own(id, &job.owner)?;
        let index = job.find(unit)?;
        job.check_node(index, rank)?;
        let Some(leased) = job.leases.get(&index) else {
            return Err(Refusal::wrong_state(
                format!(
                    "{id}/{unit} is not running: it is {}",
                    job.unit_state(index)
                ),
                format!("`muster why {id} {unit}` says more"),
            ));
        };
        let worker = leased.node(rank).worker.clone();
        if !self
            .machine(&worker)
            .features
            .contains(features::INTERACTIVE)
        {
            return Err(Refusal::wrong_state(
                format!("{id}/{unit} runs on {worker}, whose release of muster has no `exec`"),
                "upgrade that worker",
            ));
        }
        Ok(LiveAttempt {
            worker,
            token: leased.node(rank).token,
            is_owner: caller.name == job.owner,
        })
    }
}
