//! Sets, lists and removes quotas, and refuses the units that a quota would never let run as they ask.
//!
//! Only what a person sends is refused. Units that are already queued, or that a job adds to itself, are kept, and the
//! scheduler holds them to the quota of the moment.

use std::collections::BTreeSet;

use muster_proto::access::ADMIN;
use muster_proto::ids::parse_name;
use muster_proto::ledger::Event;
use muster_proto::plan::{Plan, Spec, Vram};
use muster_proto::quota::{self, Quota, QuotaChange, QuotaRow};
use muster_proto::{Code, Refusal, limits, text};

use super::in_gpus;
use crate::queue::{Job, PoolRecord, Queue};

impl PoolRecord {
    /// Returns the terms that hold for a person.
    pub fn quota_of(&self, owner: &str) -> Quota {
        let own = self.quotas.get(owner).copied().unwrap_or_default();
        own.or(self.default_quota.unwrap_or_default())
    }

    /// Returns what was set for a person, or as the default.
    fn own_quota(&self, owner: Option<&str>) -> Option<Quota> {
        owner.map_or(self.default_quota, |owner| self.quotas.get(owner).copied())
    }
}

impl Queue {
    /// Sets terms of a person's quota, or of the default one. Its other terms stay.
    pub fn set_quota(
        &mut self,
        owner: Option<String>,
        terms: Quota,
    ) -> Result<QuotaChange, Refusal> {
        terms.check()?;
        if let Some(name) = &owner {
            parse_name(name).map_err(|why| Refusal::bad_input(why, "give the name of a token"))?;
        }
        let pool = &self.state.pool;
        let before = pool.own_quota(owner.as_deref());
        if owner.is_some() && before.is_none() && pool.quotas.len() >= limits::QUOTAS {
            return Err(Refusal::wrong_state(
                format!("the pool has {} quotas", limits::QUOTAS),
                "remove some, or use `muster quota set --default`",
            ));
        }
        let unknown = owner
            .as_ref()
            .filter(|name| *name != ADMIN && !pool.tokens.contains_key(*name))
            .map(|name| {
                format!("there is no token `{name}` now; `muster token list` has the names")
            });
        self.emit(Event::QuotaSet {
            owner: owner.clone(),
            quota: terms.or(before.unwrap_or_default()),
        });
        let mut change = self.quota_change(owner);
        change.notes.extend(unknown);
        Ok(change)
    }

    /// Removes a person's quota, or the default one.
    pub fn remove_quota(&mut self, owner: Option<String>) -> Result<QuotaChange, Refusal> {
        if self.state.pool.own_quota(owner.as_deref()).is_none() {
            return Err(Refusal::not_found(
                format!("{} is not set", quota::subject(owner.as_deref())),
                "`muster quota list` shows those that are",
            ));
        }
        self.emit(Event::QuotaRemoved {
            owner: owner.clone(),
        });
        Ok(self.quota_change(owner))
    }

    fn quota_change(&self, owner: Option<String>) -> QuotaChange {
        let pool = &self.state.pool;
        let jobs = self.state.jobs.values();
        let affected = jobs.filter(|job| owner.as_ref().is_none_or(|owner| job.owner == *owner));
        let notes =
            affected.filter_map(|job| Some(format!("{}: {}", job.id, self.quota_note(job)?)));
        QuotaChange {
            quota: match &owner {
                Some(owner) => pool.quota_of(owner),
                None => pool.default_quota.unwrap_or_default(),
            },
            notes: notes.take(5).collect(),
            owner,
        }
    }

    /// Lists the default quota if there is one, and then the people who have their own.
    pub fn quotas(&self) -> Vec<QuotaRow> {
        let pool = &self.state.pool;
        let default = pool.default_quota.map(|quota| QuotaRow {
            owner: None,
            quota,
            gpus_held: None,
            recent_gpu_hours: None,
        });
        let people = pool.quotas.keys().map(|owner| {
            let share = self.share_of(owner);
            QuotaRow {
                owner: Some(owner.clone()),
                quota: pool.quota_of(owner),
                gpus_held: Some(in_gpus(share.held.gpus)),
                recent_gpu_hours: Some(share.recent_gpu_hours),
            }
        });
        default.into_iter().chain(people).collect()
    }

    /// Refuses a plan that has a unit which the quota of `owner` does not allow.
    pub(in crate::queue) fn check_quota(
        &self,
        owner: Option<&str>,
        plan: &Plan,
    ) -> Result<(), Refusal> {
        let owner = owner.unwrap_or(ADMIN);
        plan.units.iter().try_for_each(|block| {
            self.check_priority(owner, &block.id, &block.spec)?;
            self.check_width(owner, &block.id, &block.spec)
        })
    }

    /// Refuses a unit whose priority is above what `owner` may have. The priority that every unit has by default is
    /// never refused, though a quota below it lowers it.
    pub(in crate::queue) fn check_priority(
        &self,
        owner: &str,
        id: &str,
        spec: &Spec,
    ) -> Result<(), Refusal> {
        match self.state.pool.quota_of(owner).max_priority {
            Some(most) if spec.priority > most.max(0) => Err(Refusal::new(
                Code::NotAllowed,
                format!(
                    "`{id}` has priority {}, and the quota of {owner} allows up to {most}",
                    spec.priority
                ),
                format!(
                    "lower it, or ask an admin for `muster quota set {owner} --max-priority {}`",
                    spec.priority
                ),
            )),
            _ => Ok(()),
        }
    }

    /// Refuses a unit that would pass the quota of `owner` all by itself.
    pub(in crate::queue) fn check_width(
        &self,
        owner: &str,
        id: &str,
        spec: &Spec,
    ) -> Result<(), Refusal> {
        let Some(most) = self.quota_passed_by(owner, spec) else {
            return Ok(());
        };
        Err(Refusal::new(
            Code::NotAllowed,
            format!(
                "`{id}` asks for {}, and the quota of {owner} is {most}",
                text::count(spec.ask.total_gpus(), "GPU")
            ),
            format!(
                "make it `preemptible`, so that it runs on idle GPUs, or ask an admin for `muster quota set {owner} --gpus {}`",
                spec.ask.total_gpus()
            ),
        ))
    }

    /// The GPU quota of `owner`, if one unit of `spec` is too much for it. How much of a card a share is depends on the
    /// worker, so only a quota of 0 is sure to be too small for shares.
    pub(in crate::queue) fn quota_passed_by(&self, owner: &str, spec: &Spec) -> Option<u32> {
        let most = self.state.pool.quota_of(owner).gpus?;
        let is_sure = spec.ask.vram == Vram::Whole || most == 0;
        (!spec.preemptible && spec.ask.total_gpus() > most && is_sure).then_some(most)
    }

    /// Returns how many more whole GPUs the quota of `owner` allows, if it limits those.
    pub(in crate::queue) fn gpus_left_in_quota(&self, owner: &str) -> Option<u32> {
        let most = self.state.pool.quota_of(owner).gpus?;
        Some(most.saturating_sub(in_gpus(self.share_of(owner).held.gpus).ceil() as u32))
    }

    /// Says so if pending units of `job` can never start under its owner's quota.
    pub(in crate::queue) fn quota_note(&self, job: &Job) -> Option<String> {
        let most = self.state.pool.quota_of(&job.owner).gpus?;
        let widths: BTreeSet<u32> = (job.shapes.iter())
            .filter(|shape| {
                shape.pending > 0 && self.quota_passed_by(&job.owner, &shape.spec).is_some()
            })
            .map(|shape| shape.spec.ask.total_gpus())
            .collect();
        Some(format!(
            "units that ask for {} wait, because the quota of {} is {most}; `muster retry {} UNIT --set preemptible=true` lets them use idle GPUs",
            text::count(*widths.first()?, "GPU"),
            job.owner,
            job.id
        ))
    }
}
