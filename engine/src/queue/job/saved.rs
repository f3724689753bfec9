//! Saves and restores a job's state, so that a long job need not be replayed from its first event.
//!
//! These are no format that a release must keep: bytes from any other code are refused, and the job is replayed.

use std::sync::{Arc, LazyLock};

use muster_proto::api::UnitState;
use muster_proto::files::to_json;
use muster_proto::plan::Plan;
use serde_json::value::RawValue;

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
        include_str!("nodes.rs"),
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
        (self.units.len() / 32 + self.blocks.len() / 2 + self.leases.len()).max(2_000) as u64
    }

    /// Serialises the job's state: a line of JSON, and then its units. Returns `None` if its driver cannot be saved.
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
        let mut bytes = to_json(&(CODE, plans, self));
        bytes.reserve_exact(1 + self.units.len() * UNIT_WORDS * size_of::<u32>());
        bytes.push(b'\n');
        for unit in &self.units {
            bytes.extend(unit.to_words().map(u32::to_le_bytes).as_flattened());
        }
        Some(bytes)
    }

    /// Reads a job from the bytes of [`Job::save`]. Returns `None` if they are unreadable or were
    /// written by other code.
    pub fn restore(bytes: &[u8]) -> Option<Job> {
        let is_own = bytes.starts_with(format!("[{CODE},").as_bytes());
        let mut line = serde_json::Deserializer::from_slice(bytes).into_iter();
        let (_, plans, mut job): (u64, Vec<&RawValue>, Job) =
            is_own.then(|| line.next()?.ok())??;
        let (words, _) = bytes.get(line.byte_offset() + 1..)?.as_chunks();
        let (units, _) = words.as_chunks();
        let read_unit = |words: &[_; UNIT_WORDS]| Unit::from_words(words.map(u32::from_le_bytes));
        job.units = units.iter().map(read_unit).collect::<Option<_>>()?;
        if job.units.len() != job.blocks.last().map_or(0, |it| it.units.end as usize) {
            return None;
        }
        let read_plan = |plan: &RawValue| {
            Plan::decode_packed(plan.get().as_bytes())
                .ok()
                .map(Arc::new)
        };
        let plans: Vec<_> = plans.into_iter().map(read_plan).collect::<Option<_>>()?;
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

/// A saved unit is this many numbers of 32 bits. JSON would take most of a start's time, since there may be a million.
const UNIT_WORDS: usize = 11;
/// Where the flags of a saved unit are in its first word, above its state.
const IS_REUSE_CHECKED: u32 = 1 << 8;
const HAS_RECEIPT: u32 = 1 << 9;
const HAS_HOLDER: u32 = 1 << 10;
const HAS_PREFERRED_WORKER: u32 = 1 << 11;

impl Unit {
    fn to_words(&self) -> [u32; UNIT_WORDS] {
        let Unit {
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
        } = *self;
        let flag = |is_set: bool, bit: u32| if is_set { bit } else { 0 };
        let flags = flag(is_reuse_checked, IS_REUSE_CHECKED)
            | flag(receipt.is_some(), HAS_RECEIPT)
            | flag(holder.is_some(), HAS_HOLDER)
            | flag(preferred_worker.is_some(), HAS_PREFERRED_WORKER);
        let (attempt, seq) = receipt.unwrap_or_default();
        [
            flags | state as u32,
            block,
            spec,
            snapshot,
            attempts,
            attempt,
            (seq >> 32) as u32,
            seq as u32,
            u32::from(holder.unwrap_or(0)) << 16 | u32::from(preferred_worker.unwrap_or(0)),
            (ready_ms >> 32) as u32,
            ready_ms as u32,
        ]
    }

    fn from_words(words: [u32; UNIT_WORDS]) -> Option<Unit> {
        let [
            flags,
            block,
            spec,
            snapshot,
            attempts,
            attempt,
            seq_high,
            seq_low,
            workers,
            ready_high,
            ready_low,
        ] = words;
        let has = |bit: u32| flags & bit != 0;
        let join = |high: u32, low: u32| u64::from(high) << 32 | u64::from(low);
        Some(Unit {
            state: *UnitState::ALL.iter().find(|it| **it as u8 == flags as u8)?,
            block,
            spec,
            snapshot,
            attempts,
            receipt: has(HAS_RECEIPT).then_some((attempt, join(seq_high, seq_low))),
            holder: has(HAS_HOLDER).then_some((workers >> 16) as u16),
            preferred_worker: has(HAS_PREFERRED_WORKER).then_some(workers as u16),
            is_reuse_checked: has(IS_REUSE_CHECKED),
            ready_ms: join(ready_high, ready_low) as i64,
        })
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
