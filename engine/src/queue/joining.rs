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

impl Queue {
    /// Refuses a request that was overtaken, or whose name is taken, and records a new incarnation
    /// or a change of its machine.
    pub(super) fn admit(&mut self, worker: &WorkerName, sync: &Sync) -> Result<(), Refusal> {
        let overtaken = || {
            Err(Refusal::unavailable(
                "this request was overtaken by a later one",
                "send a new one",
            ))
        };
        let known = self
            .state
            .pool
            .workers
            .get(worker)
            .filter(|known| !known.is_from_backup);
        match known {
            Some(known) if known.home != sync.home && self.is_present(worker) => {
                let message = format!(
                    "another worker is called {worker}, on {}",
                    known.machine.host
                );
                return Err(Refusal::wrong_state(
                    message,
                    "give this one another --name, or wait until that one is lost",
                ));
            }
            Some(known)
                if known.home == sync.home
                    && is_from_a_copy(known, sync)
                    && self.is_present(worker) =>
            {
                let message = format!(
                    "another worker called {worker} runs on a copy of this home, on {}",
                    known.machine.host
                );
                let remedy = "on this machine, remove worker/identity.json from MUSTER_HOME, and give it another --name";
                return Err(Refusal::wrong_state(message, remedy));
            }
            // The worker that had this name is lost, so its copy may take its place.
            Some(known) if known.home == sync.home && is_from_a_copy(known, sync) => {}
            Some(known) if known.home == sync.home && known.incarnation > sync.incarnation => {
                let message = format!(
                    "a later start of {worker}, on a copy of this home, has taken its place"
                );
                return Err(Refusal::wrong_state(
                    message,
                    "give each worker a MUSTER_HOME of its own",
                ));
            }
            Some(known) if (known.home, known.incarnation) == (sync.home, sync.incarnation) => {
                if sync.seq <= self.presence[worker].seq {
                    return overtaken();
                }
                if sync
                    .machine
                    .as_ref()
                    .is_none_or(|machine| *machine == known.machine)
                {
                    return Ok(());
                }
            }
            _ => {}
        }
        let Some(machine) = sync.machine.clone() else {
            return Err(Refusal::new(
                Code::NotFound,
                format!("{worker} has not joined"),
                "describe its machine",
            ));
        };
        // Incarnations of two homes cannot be compared, so the leases of the other home end here.
        if known.is_some_and(|known| known.home != sync.home || is_from_a_copy(known, sync)) {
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
        });
        let presence = self.presence_mut(worker);
        presence.is_full = false;
        presence.backoff_until = 0;
        // Mending a card takes a reset or a reboot, and so a new start of its worker.
        presence.card_health.clear();
        Ok(())
    }
}
