//! Saves and restores a job's state, so that a long job need not be replayed from its first event.
//!
//! These are no format that a release must keep: bytes from any other code are refused, and the job is replayed.

use std::sync::{Arc, LazyLock};

use muster_proto::api::UnitState;
use muster_proto::files::to_json;
use muster_proto::plan::Plan;
use serde::{Deserialize, Serialize};

use super::{Job, Unit};

/// An FNV-1a hash of the code that makes a job's state.
const CODE: u64 = {
    let sources = concat!(
        env!("CARGO_PKG_VERSION"),
        include_str!("mod.rs"),
        include_str!("apply.rs"),
        include_str!("follow_ups.rs"),
        include_str!("add_units.rs"),
        include_str!("imports.rs"),
        include_str!("leases.rs"),
        include_str!("names.rs"),
        include_str!("notes.rs"),
        include_str!("parts.rs"),
        include_str!("ready.rs"),
        include_str!("receipts.rs"),
        include_str!("retries.rs"),
        include_str!("saved.rs"),
        include_str!("search.rs"),
        include_str!("unit.rs"),
        include_str!("../../driver.rs"),
    );
    let bytes = sources.as_bytes();
    let mut at = 0;
    let mut hash = 0xcbf2_9ce4_8422_2325_u64;
    while at < bytes.len() {
        hash = (hash ^ bytes[at] as u64).wrapping_mul(0x100_0000_01b3);
        at += 1;
    }
    hash
};

impl Job {
    /// Returns the number of events after which saving the job costs less than replaying them.
    pub fn save_every(&self) -> u64 {
        (self.units.len() / 8 + self.blocks.len() / 2).max(2_000) as u64
    }

    /// Serialises the job's state. Returns `None` if its driver cannot be saved.
    pub fn save(&self) -> Option<Vec<u8>> {
        if self
            .driver
            .as_ref()
            .is_some_and(|driver| !driver.can_be_saved())
        {
            return None;
        }
        let firsts = self
            .blocks
            .iter()
            .filter(|block| block.position == 0)
            .map(|block| &block.plan);
        let added = firsts.skip(usize::from(!self.plan.units.is_empty()));
        let plans: Vec<_> = [&self.plan].into_iter().chain(added).collect();
        Some(to_json(&(CODE, plans, self)))
    }

    /// Reads a job from the bytes of [`Job::save`]. Returns `None` if they are unreadable or were
    /// written by other code.
    pub fn restore(bytes: &[u8]) -> Option<Job> {
        let is_own = bytes.starts_with(format!("[{CODE},").as_bytes());
        let (_, plans, mut job): (u64, Vec<Arc<Plan>>, Job) =
            is_own.then(|| serde_json::from_slice(bytes).ok())??;
        job.plan = plans.first()?.clone();
        let sources = plans
            .iter()
            .flat_map(|plan| plan.units.iter().map(move |_| plan));
        for (block, plan) in job.blocks.iter_mut().zip(sources) {
            block.plan = plan.clone();
        }
        for at in 0..job.blocks.len() {
            let leader = std::iter::successors(Some(at), |&at| {
                job.blocks[at]
                    .each
                    .map(|leader_block| leader_block as usize)
            })
            .last()?;
            job.blocks[at].cells = match job.blocks[leader].each_import {
                Some(import) => job.imports[import as usize].outline.cells.clone(),
                None => job.blocks[leader].source().cells.clone(),
            };
        }
        Some(job)
    }
}

/// Returns an empty plan, which stands in until [`Job::restore`] has put the right one there.
pub(super) fn no_plan() -> Arc<Plan> {
    static NONE: LazyLock<Arc<Plan>> =
        LazyLock::new(|| Arc::new(Plan::new(String::new(), Vec::new())));
    NONE.clone()
}

/// A unit without the names of its fields, since there may be a million.
#[derive(Serialize, Deserialize)]
pub(super) struct PackedUnit(
    UnitState,
    [u32; 4],
    Option<(u32, u64)>,
    [Option<u16>; 2],
    bool,
    i64,
);

impl From<Unit> for PackedUnit {
    fn from(
        Unit {
            state,
            block,
            spec,
            snapshot,
            attempts,
            receipt,
            holder,
            preferred_worker,
            is_reuse_checked,
            ready_ms,
        }: Unit,
    ) -> Self {
        PackedUnit(
            state,
            [block, spec, snapshot, attempts],
            receipt,
            [holder, preferred_worker],
            is_reuse_checked,
            ready_ms,
        )
    }
}

impl From<PackedUnit> for Unit {
    fn from(
        PackedUnit(
            state,
            [block, spec, snapshot, attempts],
            receipt,
            [holder, preferred_worker],
            is_reuse_checked,
            ready_ms,
        ): PackedUnit,
    ) -> Self {
        Unit {
            state,
            block,
            spec,
            snapshot,
            attempts,
            receipt,
            holder,
            preferred_worker,
            is_reuse_checked,
            ready_ms,
        }
    }
}

/// Serialises a map as a list of pairs, because the keys of a JSON object must be strings.
pub(super) mod pairs {
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub fn serialize<M: IntoIterator<Item: Serialize>, S: Serializer>(
        map: M,
        to: S,
    ) -> Result<S::Ok, S::Error> {
        to.collect_seq(map)
    }

    pub fn deserialize<'de, M, K, V, D>(from: D) -> Result<M, D::Error>
    where
        M: IntoIterator<Item = (K, V)> + FromIterator<(K, V)>,
        (K, V): Deserialize<'de>,
        D: Deserializer<'de>,
    {
        Ok(Vec::deserialize(from)?.into_iter().collect())
    }
}
