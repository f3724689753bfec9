//! Records who was invited, by whom and until when. The passwords are not in the ledger: the coordinator's own
//! nats-server has them, and the coordinator ends an invite there when its time is up.

use muster_proto::invite::{self, InviteRow};
use muster_proto::ledger::Event;
use muster_proto::{Refusal, Timestamp, WorkerName};

use super::Queue;

impl Queue {
    /// Records an invite that is being handed out, unless that would change nothing, and returns its row.
    pub fn record_invite(
        &mut self,
        worker: Option<WorkerName>,
        by: String,
        expires: Option<Timestamp>,
    ) -> Result<InviteRow, Refusal> {
        self.check_expiry(expires)?;
        let user = invite::user(worker.as_ref());
        let known = self.state.pool.invites.get(&user);
        if known.is_none_or(|row| expires.is_some() && expires != row.expires) {
            self.emit(Event::InviteCreated {
                worker,
                by,
                expires,
            });
        }
        Ok(self.state.pool.invites[&user].clone())
    }

    /// Records that the token `by` has revoked an invite, or without one that the invite has expired.
    pub fn record_end_of_invite(&mut self, worker: Option<WorkerName>, by: Option<String>) {
        if let Some(worker) = &worker {
            let why = match by {
                Some(_) => "its invite was revoked",
                None => "its invite has expired",
            };
            self.note_gone(worker, why);
        }
        self.emit(Event::InviteRevoked { worker, by });
    }
}
