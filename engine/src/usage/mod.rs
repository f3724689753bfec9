//! Works out from the ledger what was used of a pool since some time.
//!
//! An attempt holds its GPUs from the event that grants its lease to the event that ends it, however it ends. Only the
//! part of that time which lies in the window counts. Load, energy and CPU time are known only for an attempt as a
//! whole, from its receipt or, while it runs, from its worker's last heartbeat. They are spread evenly over its lease.
//!
//! A lease that expires may be reinstated, and is then one attempt that has held its GPUs all along. So such an
//! attempt is counted as lost only when the ledger ends without that.

mod cards;
mod sums;

use std::collections::BTreeMap;

use muster_proto::ledger::{Event, Lease};
use muster_proto::receipt::Receipt;
use muster_proto::wire::LiveGpuUse;
use muster_proto::{JobId, Timestamp, Token, WorkerName};

use cards::Cards;
use sums::Sums;
pub use sums::{JobLabel, Totals};

/// What workers have measured of the GPUs of each running attempt, by its lease and the GPU's UUID.
pub type LiveUse = BTreeMap<Token, BTreeMap<String, LiveGpuUse>>;

/// An attempt that has not been added to the sums yet. Times are milliseconds since 1970.
#[derive(Clone)]
struct Attempt {
    job: JobId,
    lease: Lease,
    /// The number of its node. Each node of a multi-node attempt is added by itself, under its own worker.
    rank: usize,
    start_ms: i64,
    /// For how long it has held each of its GPUs within the window, before its present lease.
    held_ms: BTreeMap<String, f64>,
}

/// How an attempt stands when it is added to the sums.
#[derive(Clone, Copy)]
enum Ending<'a> {
    Reported(&'a Receipt),
    Running(&'a BTreeMap<String, LiveGpuUse>),
    Lost,
}

impl Ending<'_> {
    /// Returns the mean load of one GPU in percent and its energy in joules, each if it was measured.
    fn measured(self, uuid: &str) -> (Option<f64>, Option<f64>) {
        let measured = match self {
            Ending::Reported(receipt) => {
                let gpu = receipt.gpus.iter().find(|gpu| gpu.uuid == uuid);
                gpu.map(|gpu| (gpu.utilisation, gpu.energy_joules))
            }
            Ending::Running(gpus) => gpus
                .get(uuid)
                .map(|gpu| (gpu.utilisation, gpu.energy_joules)),
            Ending::Lost => None,
        };
        measured.unwrap_or_default()
    }
}

/// Adds up a ledger's attempts. It must be given the events in their order, from the first.
pub struct Tally {
    since_ms: i64,
    /// The latest time of any event so far. A clock that is set back takes no time away.
    now_ms: i64,
    cards: Cards,
    leased: BTreeMap<(JobId, String), Vec<Attempt>>,
    /// The attempts whose leases have expired and may be reinstated, each with the time of the expiry.
    expired: BTreeMap<Token, (Attempt, i64)>,
    sums: BTreeMap<(JobId, WorkerName), Sums>,
}

impl Tally {
    /// Starts at the beginning of a ledger.
    pub fn new(since: Timestamp) -> Tally {
        Tally {
            since_ms: since.as_millisecond(),
            now_ms: i64::MIN,
            cards: Cards::default(),
            leased: BTreeMap::new(),
            expired: BTreeMap::new(),
            sums: BTreeMap::new(),
        }
    }

    /// Whether every event so far lies before a window that starts at `since`.
    pub fn is_before(&self, since: Timestamp) -> bool {
        self.now_ms < since.as_millisecond()
    }

    /// Returns a tally that goes on from the same event, for another window. It has counted nothing, so it is right
    /// only for a window that this tally [is before](Tally::is_before).
    pub fn for_window(&self, since: Timestamp) -> Tally {
        let mut tally = Tally {
            now_ms: self.now_ms,
            cards: self.cards.with_nothing_counted(),
            leased: self.leased.clone(),
            expired: self.expired.clone(),
            ..Tally::new(since)
        };
        let expired = tally.expired.values_mut().map(|(attempt, _)| attempt);
        for attempt in tally.leased.values_mut().flatten().chain(expired) {
            attempt.held_ms.clear();
        }
        tally
    }

    /// Takes in the next event.
    pub fn apply(&mut self, at: Timestamp, event: &Event) {
        self.now_ms = self.now_ms.max(at.as_millisecond());
        match event {
            Event::WorkerJoined {
                worker, machine, ..
            } => self.cards.record_sizes(worker, &machine.gpus),
            Event::Leased { job, unit, lease } => self.begin(*job, unit, lease),
            // Nothing was started, so nothing is counted.
            Event::LeaseReturned { job, unit } => drop(self.end(*job, unit)),
            Event::LeaseExpired {
                job,
                unit,
                may_return,
                ..
            } => {
                for attempt in self.end(*job, unit) {
                    if *may_return {
                        self.expired
                            .insert(attempt.lease.token, (attempt, self.now_ms));
                    } else {
                        self.count(&attempt, self.now_ms, Ending::Lost);
                    }
                }
            }
            Event::Receipt { receipt, .. } => {
                for attempt in self.end(receipt.job, &receipt.unit) {
                    self.count(&attempt, self.now_ms, Ending::Reported(receipt));
                }
            }
            _ => {}
        }
    }

    /// Ends the window at `until`. `live` has every lease that the queue holds after the last event.
    pub fn finish(mut self, until: Timestamp, live: &LiveUse) -> Totals {
        self.now_ms = self.now_ms.max(until.as_millisecond());
        for (job, unit) in self.leased.keys().cloned().collect::<Vec<_>>() {
            // A forced restore can leave out a job, whose leases then have no end in the ledger.
            for attempt in self.end(job, &unit) {
                if let Some(gpus) = live.get(&attempt.lease.token) {
                    self.count(&attempt, self.now_ms, Ending::Running(gpus));
                }
            }
        }
        for (attempt, expired_ms) in std::mem::take(&mut self.expired).into_values() {
            self.count(&attempt, expired_ms, Ending::Lost);
        }
        Totals(self.sums)
    }

    /// Returns how much of the time from `start_ms` to `end_ms` lies in the window.
    fn within_window(&self, start_ms: i64, end_ms: i64) -> f64 {
        (end_ms - start_ms.max(self.since_ms)).max(0) as f64
    }

    fn begin(&mut self, job: JobId, unit: &str, lease: &Lease) {
        let nodes = lease.nodes().enumerate();
        let attempts = nodes
            .map(|(rank, node)| self.begin_node(job, rank, node))
            .collect();
        self.leased.insert((job, unit.to_owned()), attempts);
    }

    fn begin_node(&mut self, job: JobId, rank: usize, lease: &Lease) -> Attempt {
        let attempt = match self.expired.remove(&lease.token) {
            Some((mut attempt, expired_ms)) => {
                let gap_ms = self.within_window(expired_ms, self.now_ms);
                for uuid in &lease.gpus {
                    let share = self.cards.share(lease, uuid).unwrap_or(1.0);
                    *attempt.held_ms.entry(uuid.clone()).or_default() += share * gap_ms;
                }
                attempt
            }
            None => Attempt {
                job,
                lease: lease.clone(),
                rank,
                start_ms: self.now_ms,
                held_ms: BTreeMap::new(),
            },
        };
        self.cards.take(lease, self.since_ms, self.now_ms);
        attempt
    }

    /// Ends a unit's lease, and returns each node of its attempt.
    fn end(&mut self, job: JobId, unit: &str) -> Vec<Attempt> {
        let mut nodes = self
            .leased
            .remove(&(job, unit.to_owned()))
            .unwrap_or_default();
        for attempt in &mut nodes {
            let released = self
                .cards
                .release(&attempt.lease, self.since_ms, self.now_ms);
            for (uuid, held_ms) in released {
                *attempt.held_ms.entry(uuid).or_default() += held_ms;
            }
        }
        nodes
    }

    /// Adds the part of an attempt that lies in the window to the sums.
    fn count(&mut self, attempt: &Attempt, end_ms: i64, ending: Ending<'_>) {
        if end_ms < self.since_ms {
            return;
        }
        let part = if attempt.start_ms >= self.since_ms {
            1.0
        } else {
            self.within_window(attempt.start_ms, end_ms) / (end_ms - attempt.start_ms) as f64
        };
        let key = (attempt.job, attempt.lease.worker.clone());
        let sums = self.sums.entry(key).or_default();
        let is_first_node = attempt.rank == 0;
        if is_first_node {
            sums.attempts += 1;
        }
        match ending {
            Ending::Reported(receipt) => {
                let node = receipt.nodes.get(attempt.rank);
                sums.cpu_ms += part * node.map_or(receipt.cpu_ms, |node| node.cpu_ms) as f64;
            }
            _ if !is_first_node => {}
            Ending::Running(_) => sums.running += 1,
            Ending::Lost => sums.lost += 1,
        }
        for (uuid, &held_ms) in &attempt.held_ms {
            let (load, joules) = ending.measured(uuid);
            sums.add_gpu(held_ms, load, joules.map(|joules| part * joules));
        }
    }
}
