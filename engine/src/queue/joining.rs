//! Checks who sent a worker's request, and records a worker that has joined or restarted.

use super::Queue;
use super::expiry::LeaseLoss;
use super::state::Worker;
use muster_proto::ledger::Event;
use muster_proto::wire::Sync;
use muster_proto::{Code, Refusal, WorkerName};

/// Whether a request comes from a copy of the home of `known`. The home itself remembers the start that joined.
/// A request of an earlier start on the home itself is only late, and is told apart by its incarnation.
fn is_from_a_copy(known: &Worker, sync: &Sync) -> bool {
    let is_unknown = |start: u64| !sync.starts.is_empty() && !sync.starts.contains(&start);
    sync.incarnation >= known.incarnation && known.start.is_some_and(is_unknown)
}

/// Whether a request names another key than the one for which the leases of `known` were granted. Under a shared
/// invite anyone can use a worker's name, and the ledger shows its home and its start. So only the key tells such a
/// request from the worker's own. A worker that is upgraded in place gains a key, and keeps its leases.
fn has_another_key(known: &Worker, sync: &Sync) -> bool {
    let is_upgrade = known.key.is_none() && sync.incarnation > known.incarnation;
    known.key != sync.key && !is_upgrade
}

impl Queue {
    /// Refuses a request that was overtaken, or whose name is taken, and records a new incarnation
    /// or a change of its machine.
    pub(super) fn admit(&mut self, worker: &WorkerName, sync: &Sync) -> Result<(), Refusal> {
        let known = self
            .state
            .pool
            .workers
            .get(worker)
            .filter(|known| !known.is_from_backup);
        if let Some(known) = known {
            self.check_name_is_free(worker, known, sync)?;
            let is_same_start = known.home == sync.home
                && known.incarnation == sync.incarnation
                && known.key == sync.key
                && !is_from_a_copy(known, sync);
            if is_same_start {
                if sync.seq <= self.presence[worker].seq {
                    return Err(Refusal::unavailable(
                        "this request was overtaken by a later one",
                        "send a new one",
                    ));
                }
                if sync
                    .machine
                    .as_ref()
                    .is_none_or(|machine| *machine == known.machine)
                {
                    return Ok(());
                }
            }
        }
        let Some(machine) = sync.machine.clone() else {
            return Err(Refusal::new(
                Code::NotFound,
                format!("{worker} has not joined"),
                "describe its machine",
            ));
        };
        // Incarnations of two homes cannot be compared, so the leases of the other home end here.
        let is_replaced = |known: &Worker| {
            known.home != sync.home || is_from_a_copy(known, sync) || has_another_key(known, sync)
        };
        if known.is_some_and(is_replaced) {
            for token in self.presence[worker].leases.clone() {
                self.expire(
                    token,
                    &format!("{worker} was replaced while it ran"),
                    LeaseLoss::Crash,
                );
            }
        }
        let home = sync.home;
        let incarnation = sync.incarnation;
        self.emit(Event::WorkerJoined {
            worker: worker.clone(),
            home,
            incarnation,
            machine: Box::new(machine),
            start: sync.starts.first().copied(),
            key: sync.key,
        });
        let presence = self.presence_mut(worker);
        presence.is_full = false;
        presence.backoff_until = 0;
        // Mending a card takes a reset or a reboot, and so a new start of its worker.
        presence.card_health.clear();
        Ok(())
    }

    /// Refuses a request whose name belongs to another worker that is present, or to a later start.
    /// Once the worker that had the name is lost, another home or a copy of its own may take it.
    fn check_name_is_free(
        &self,
        worker: &WorkerName,
        known: &Worker,
        sync: &Sync,
    ) -> Result<(), Refusal> {
        let host = &known.machine.host;
        let keys_differ = known
            .key
            .zip(sync.key)
            .is_some_and(|(known, named)| known != named);
        if known.home != sync.home || keys_differ {
            if self.is_present(worker) {
                return Err(Refusal::wrong_state(
                    format!("another worker is called {worker}, on {host}"),
                    "give this one another --name, or wait until that one is lost",
                ));
            }
        } else if is_from_a_copy(known, sync) {
            if self.is_present(worker) {
                let message = format!(
                    "another worker called {worker} runs on a copy of this home, on {host}"
                );
                let remedy = "on this machine, remove worker/identity.json from MUSTER_HOME, and give it another --name";
                return Err(Refusal::wrong_state(message, remedy));
            }
        } else if known.incarnation > sync.incarnation {
            let message =
                format!("a later start of {worker}, on a copy of this home, has taken its place");
            return Err(Refusal::wrong_state(
                message,
                "give each worker a MUSTER_HOME of its own",
            ));
        }
        Ok(())
    }
}
