//! Puts ready units in the order in which they are served: by priority, then between people, then between one
//! person's jobs.
//!
//! All units compete for slots, so all are first sorted by the slots that their owners hold. The units with GPUs then
//! change places among themselves, by their owners' use of GPUs. So a long history on GPUs never puts a person behind
//! other people's CPU work.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use muster_proto::WorkerName;

use super::Candidate;
use crate::queue::Queue;
use crate::queue::shares::{Share, Urgency};

/// A ready unit that its owner's quota allows, with its place among people.
#[derive(Clone, Copy)]
pub(super) struct Ranked<'a> {
    pub candidate: Candidate<'a>,
    pub urgency: Urgency,
    slot_rank: (u64, u64),
    /// It is `None` for a unit without GPUs.
    gpu_rank: Option<u64>,
}

impl Candidate<'_> {
    /// Whether this is a person's shell, and `other` is their batch work.
    pub(super) fn is_shell_before(&self, other: &Candidate<'_>) -> bool {
        self.spec().interactive && !other.spec().interactive && self.job.owner == other.job.owner
    }

    /// Returns the sort key among the units of one person, of which the lowest goes first. Jobs share GPUs by the
    /// GPUs that they hold, and slots by their slots.
    pub(super) fn rank_among_own(&self, worker: Option<&WorkerName>) -> impl Ord + use<> {
        let held = match self.spec().ask.gpus {
            0 => self.job.leased_slots,
            _ => self.job.leased_gpus,
        };
        let class_grant_seq = self.job.last_grant_by_class.get(&self.class).copied();
        (
            !self.spec().interactive,
            Reverse(self.spec().priority),
            held,
            self.job.last_grant_seq,
            self.job.id,
            self.preferred_worker() != worker,
            class_grant_seq.unwrap_or(0),
            self.unit,
        )
    }
}

impl Queue {
    /// Sorts the candidates for `worker`, best first, and leaves out those that their owners' quotas do not allow now.
    pub(super) fn in_order<'a>(
        &self,
        worker: &WorkerName,
        candidates: Vec<Candidate<'a>>,
    ) -> Vec<Ranked<'a>> {
        let mut shares = BTreeMap::<&str, Share>::new();
        let mut ranked = Vec::with_capacity(candidates.len());
        for candidate in candidates {
            let owner = &candidate.job.owner;
            let share = shares.entry(owner).or_insert_with(|| self.share_of(owner));
            let gpus = match share.gpu_quota {
                Some(_) => self.gpus_asked(worker, candidate.job, candidate.unit),
                None => 0,
            };
            if let Some(urgency) = share.urgency_of(candidate.spec(), gpus) {
                ranked.push(Ranked {
                    candidate,
                    urgency,
                    slot_rank: share.slot_rank(),
                    gpu_rank: (candidate.spec().ask.gpus > 0).then(|| share.gpu_rank()),
                });
            }
        }
        raise_shells(&mut ranked);
        ranked.sort_by_cached_key(|it| {
            let among_own = it.candidate.rank_among_own(Some(worker));
            (Reverse(it.urgency), it.slot_rank, among_own)
        });
        if shares.len() > 1 {
            sort_gpu_units(&mut ranked);
        }
        ranked
    }
}

/// Makes each shell as urgent as the most urgent of its owner's units, so that it goes before them all.
fn raise_shells(ranked: &mut [Ranked<'_>]) {
    for position in 0..ranked.len() {
        let shell = ranked[position];
        if shell.candidate.spec().interactive && shell.urgency != Urgency::PastQuota {
            let batch = ranked
                .iter()
                .filter(|it| shell.candidate.is_shell_before(&it.candidate));
            ranked[position].urgency = batch.map(|it| it.urgency).fold(shell.urgency, Urgency::max);
        }
    }
}

fn sort_gpu_units(ranked: &mut [Ranked<'_>]) {
    let mut with_gpus = Vec::from_iter(ranked.iter().copied().filter(|it| it.gpu_rank.is_some()));
    with_gpus.sort_by_key(|it| (Reverse(it.urgency), it.gpu_rank));
    let places = ranked.iter_mut().filter(|it| it.gpu_rank.is_some());
    for (place, unit) in places.zip(with_gpus) {
        *place = unit;
    }
}
