//! Decides which idle workers are told that there is work. A busy worker needs no offer, because
//! the reply to its receipt carries its next lease.
//!
//! Any event may let some idle worker claim, and finding out takes a look at each worker. So that a step costs the same
//! in a pool of any size, each step pays for a fixed part of that work, and a large pool searches only every so many steps.
//! A tick always searches.

use std::collections::BTreeMap;

use muster_proto::files::to_json;
use muster_proto::wire::Offer;
use muster_proto::{Hash, JobId};

use crate::queue::Queue;
use crate::queue::job::ReadyClass;
use crate::queue::job_lists::JobList;
use crate::queue::presence::Presence;

/// How long a worker has to answer an offer before it is invited again.
const INVITATION_MS: u64 = 1_000;
/// The work of choosing a unit for an idle worker, where passing over a full one is 1.
const WORK_PER_IDLE_WORKER: usize = 32;
/// The work for which each step pays.
const WORK_PER_STEP: usize = 512;
/// Searches wait while this much of their work is not paid for.
const MOST_DEBT: usize = 64 * WORK_PER_STEP;

impl Queue {
    /// The offers to publish now. For each class of ready units they invite just enough workers.
    pub fn offers(&mut self) -> Vec<Offer> {
        self.offer_debt = self.offer_debt.saturating_sub(WORK_PER_STEP);
        if self.offer_debt >= MOST_DEBT
            || !std::mem::take(&mut self.needs_offers)
            || !self.has_job_on(JobList::Ready)
        {
            return Vec::new();
        }
        let (offers, work) = self.search_for_takers();
        self.offer_debt += work;
        for worker in offers.iter().flat_map(|offer| &offer.invited) {
            self.presence_mut(worker).invited = Some(self.now.lease_clock);
        }
        offers
    }

    /// Returns the offers, and how much work it took to find them.
    fn search_for_takers(&self) -> (Vec<Offer>, usize) {
        let now = self.now.lease_clock;
        let needs_cards = !self.has_job_on(JobList::ReadyWithoutGpus);
        let is_full = |it: &Presence| it.is_full || (needs_cards && it.has_no_card_left);
        let mut idle: Vec<_> = self
            .presence
            .iter()
            .filter(|(name, it)| !is_full(it) && self.accepts_grants(name))
            .collect();
        let work = self.presence.len() + idle.len() * WORK_PER_IDLE_WORKER;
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
        (offers, work)
    }
}
