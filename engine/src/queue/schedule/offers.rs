//! Decides which idle workers are told that there is work. A busy worker needs no offer, because
//! the reply to its receipt carries its next lease.

use std::collections::BTreeMap;

use muster_proto::files::to_json;
use muster_proto::wire::Offer;
use muster_proto::{Hash, JobId, WorkerName};

use crate::queue::Queue;
use crate::queue::job::ReadyClass;

/// How long a worker has to answer an offer before it is invited again.
const INVITATION_MS: u64 = 1_000;

impl Queue {
    /// The offers to publish now. For each class of ready units they invite just enough workers.
    pub fn offers(&mut self) -> Vec<Offer> {
        if !std::mem::take(&mut self.needs_offers)
            || self.state.jobs.values().all(|job| job.ready.is_empty())
        {
            return Vec::new();
        }
        let now = self.now.lease_clock;
        let mut idle: Vec<_> = self
            .presence
            .iter()
            .filter(|(name, it)| !it.is_full && self.accepts_grants(name))
            .collect();
        // Those that are already invited use up the ready units first. The longest ignored come last.
        let is_invited = |invited: Option<u64>| invited.is_some_and(|at| now < at + INVITATION_MS);
        idle.sort_by_key(|(_, it)| (!is_invited(it.invited), it.invited, it.leases.len()));

        let mut offers: BTreeMap<(JobId, ReadyClass), (Offer, u64)> = BTreeMap::new();
        for (worker, presence) in idle {
            let Some(choice) = self.choose(worker).choice else {
                continue;
            };
            let (offer, taken) = offers.entry((choice.job, choice.class)).or_insert_with(|| {
                let job = self.loaded(choice.job);
                let spec = job.spec(choice.unit);
                let ready = job.ready[&choice.class].len() as u64;
                let shape = format!("{:.8}", Hash::of(&to_json(&spec.ask)));
                (
                    Offer {
                        kind: spec.kind.clone(),
                        shape,
                        job: job.id,
                        ready,
                        invited: Vec::new(),
                    },
                    0,
                )
            });
            if *taken < offer.ready {
                let free = self
                    .machine(worker)
                    .slots
                    .saturating_sub(self.load_of(worker, 0).cpus);
                *taken += if choice.placement.cards.is_empty() {
                    (free / choice.placement.cpus.max(1)).max(1).into()
                } else {
                    1
                };
                if !is_invited(presence.invited) {
                    offer.invited.push(worker.clone());
                }
            }
        }
        let offers: Vec<Offer> = offers
            .into_values()
            .map(|(offer, _)| offer)
            .filter(|it| !it.invited.is_empty())
            .collect();
        let invited: Vec<WorkerName> = offers
            .iter()
            .flat_map(|offer| offer.invited.clone())
            .collect();
        for worker in invited.iter() {
            self.presence_mut(worker).invited = Some(now);
        }
        offers
    }
}
