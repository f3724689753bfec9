//! Explains a ready unit's wait in terms of quotas and shares, for `muster why`.

use std::collections::BTreeMap;

use muster_proto::plan::Spec;
use muster_proto::{WorkerName, text};

use super::{Share, Urgency, WHOLE_GPU, in_gpus};
use crate::queue::{Job, Queue, UnitIndex};

/// The most people who are named as going first.
const PEOPLE_SHOWN: usize = 4;

fn gpus_in_words(thousandths: u64) -> String {
    if thousandths.is_multiple_of(WHOLE_GPU) {
        text::count(thousandths / WHOLE_GPU, "GPU")
    } else {
        format!("{:.2} GPUs", in_gpus(thousandths))
    }
}

/// Describes a person by what decides their turn for a unit of `spec`.
fn describe(owner: &str, share: &Share, spec: &Spec) -> String {
    let mut facts = if spec.ask.gpus > 0 {
        format!(
            "{} held, {:.1} recent GPU hours",
            gpus_in_words(share.held.gpus),
            share.recent_gpu_hours
        )
    } else {
        format!("{} held", text::count(share.held.slots, "slot"))
    };
    if share.weight != 1.0 {
        facts += &format!(", weight {}", share.weight);
    }
    format!("{owner} ({facts})")
}

impl Queue {
    /// The thousandths of a GPU that a ready unit would hold on the worker where that is least.
    pub(super) fn least_gpus_asked(&self, job: &Job, index: UnitIndex) -> u64 {
        let workers = self.state.pool.workers.keys();
        let asked = workers.map(|worker| self.gpus_asked(worker, job, index));
        let whole = u64::from(job.spec(index).ask.total_gpus()) * WHOLE_GPU;
        asked.min().unwrap_or(whole)
    }

    /// Whether its owner's quota keeps a ready unit from starting on `worker` now.
    pub(in crate::queue) fn is_barred_by_quota(
        &self,
        worker: &WorkerName,
        job: &Job,
        index: UnitIndex,
    ) -> bool {
        let gpus = self.gpus_asked(worker, job, index);
        self.share_of(&job.owner)
            .urgency_of(job.spec(index), gpus)
            .is_none()
    }

    /// Says what its owner's quota and other people's shares mean for a ready unit.
    pub(in crate::queue) fn share_reasons(&self, job: &Job, index: UnitIndex) -> Vec<String> {
        let owner = &job.owner;
        let spec = job.spec(index);
        let share = self.share_of(owner);
        let quota = gpus_in_words(share.gpu_quota.unwrap_or_default());
        let mut reasons = Vec::new();
        let priority = share.priority_of(spec);
        if priority < spec.priority {
            reasons.push(format!(
                "its priority of {} counts as {priority}, which is the most that the quota of {owner} allows",
                spec.priority
            ));
        }
        match share.urgency_of(spec, self.least_gpus_asked(job, index)) {
            None => reasons.push(format!(
                "it would pass the quota of {owner}, who may hold {quota} and holds {}; with `preemptible` it could use idle GPUs",
                gpus_in_words(share.held.firm_gpus)
            )),
            Some(Urgency::PastQuota) => reasons.push(format!(
                "it would pass the quota of {owner}, who may hold {quota}, so it gets only GPUs that nobody else waits for"
            )),
            Some(Urgency::Priority(_)) => reasons.extend(self.turn_among_people(job, spec, &share)),
        }
        reasons.extend(self.turn_among_jobs(job, spec));
        reasons.extend(self.preemption_for(job, index));
        reasons.extend(self.wait_for_protection_ms(job, index).map(|ms| {
            format!(
                "the work that would make room for it was pre-empted before, and its protection from that ends in {}",
                text::duration(ms)
            )
        }));
        reasons
    }

    /// Compares the owner with the others who wait for the same resource at the same priority.
    fn turn_among_people(&self, job: &Job, spec: &Spec, own: &Share) -> Option<String> {
        let wants_gpus = spec.ask.gpus > 0;
        let urgency = Some(Urgency::Priority(own.priority_of(spec)));
        let mut rivals = BTreeMap::new();
        for other in self.state.jobs.values() {
            if other.owner == job.owner || rivals.contains_key(&other.owner) {
                continue;
            }
            let share = self.share_of(&other.owner);
            let competes = |theirs: &Spec| {
                let gpus = u64::from(theirs.ask.total_gpus()) * WHOLE_GPU;
                (gpus > 0) == wants_gpus && share.urgency_of(theirs, gpus) == urgency
            };
            if other.candidates().any(|ready| competes(ready.spec())) {
                rivals.insert(&other.owner, share);
            }
        }
        if rivals.is_empty() {
            return None;
        }
        let rank = |share: &Share| {
            let gpu_rank = if wants_gpus { share.gpu_rank() } else { 0 };
            (gpu_rank, share.slot_rank())
        };
        let resource = if wants_gpus { "GPUs" } else { "slots" };
        let people = rivals.len() + 1;
        let mut ahead = Vec::from_iter(rivals.iter().filter(|(_, it)| rank(it) < rank(own)));
        ahead.sort_by_key(|(_, share)| rank(share));
        let place = if ahead.is_empty() {
            "goes first".to_owned()
        } else {
            let names = ahead
                .iter()
                .map(|(name, share)| describe(name, share, spec));
            format!("comes after {}", text::some_of(names, PEOPLE_SHOWN))
        };
        Some(format!(
            "{people} people wait for {resource}, and by fair share {} {place}",
            describe(&job.owner, own, spec)
        ))
    }

    fn turn_among_jobs(&self, job: &Job, spec: &Spec) -> Option<String> {
        let is_alike = |theirs: &Spec| {
            (theirs.ask.gpus > 0) == (spec.ask.gpus > 0) && theirs.priority == spec.priority
        };
        let others = (self.state.jobs.values())
            .filter(|other| other.owner == job.owner && other.id != job.id)
            .filter(|other| other.candidates().any(|ready| is_alike(ready.spec())))
            .count();
        (others > 0).then(|| {
            format!(
                "its job takes turns with {} of {}",
                text::count(others, "other waiting job"),
                job.owner
            )
        })
    }

    /// Says where room is being made for a unit.
    pub(super) fn preemption_for(&self, job: &Job, index: UnitIndex) -> Option<String> {
        let class = job.class(index);
        let position = job.ready.get(&class)?.range(..index).count();
        let mut workers = self.presence.iter().flat_map(|(worker, presence)| {
            let promises = presence.promises.iter();
            promises
                .filter(|it| **it == (job.id, class))
                .map(move |_| worker)
        });
        Some(format!(
            "pre-emptible work on {} is being handed back to make room for it",
            workers.nth(position)?
        ))
    }

    /// Counts the ready units that go before any of `spec` because of their priority.
    pub(in crate::queue) fn units_of_higher_priority(&self, owner: &str, spec: &Spec) -> usize {
        let own = self.share_of(owner).priority_of(spec);
        let mut count = 0;
        for job in self.state.jobs.values().filter(|job| job.held.is_none()) {
            let share = self.share_of(&job.owner);
            for (class, units) in &job.ready {
                if share.priority_of(&job.shapes[class.shape as usize].spec) > own {
                    count += units.len();
                }
            }
        }
        count
    }
}
