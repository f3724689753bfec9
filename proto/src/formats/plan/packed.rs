//! Packs a plan in memory, so that single units which differ only in their commands share their settings.
//!
//! A [`Spec`] takes about 600 bytes, and a program may write a plan of 100,000 entries. In a packed plan each single
//! unit has its command in [`Block::own_command`], and its `spec` has an empty one. It serialises to the same bytes as
//! the plan that is not packed.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::sync::Arc;

use serde::{Deserialize, Serializer};
use serde_json::value::RawValue;

use super::{Block, Command, Plan, Spec};
use crate::Refusal;

/// A unit is compared with this many of the latest distinct settings.
const RECENT_SETTINGS: usize = 8;
/// What stands in shared settings. No unit that has passed its checks has this command.
const NO_COMMAND: Command = Command::Exec(Vec::new());

/// Packs the entries of a plan, one after the other.
#[derive(Default)]
pub(crate) struct Packer {
    recent: VecDeque<Arc<Spec>>,
}

impl Packer {
    pub(crate) fn pack(&mut self, mut block: Block) -> Block {
        if block.is_packed() {
            return block;
        }
        let settings = Arc::make_mut(&mut block.spec);
        block.own_command = Some(std::mem::replace(&mut settings.run, NO_COMMAND));
        match self.recent.iter().find(|it| it.is_same(&block.spec)) {
            Some(shared) => block.spec = shared.clone(),
            None => {
                self.recent.truncate(RECENT_SETTINGS - 1);
                self.recent.push_front(block.spec.clone());
            }
        }
        block
    }
}

impl Spec {
    /// Whether both serialise to the same bytes. Equality disregards the order of `metrics`, and of the maps in a
    /// role or in a sweep's launch, so specs with either of the last two never count as the same.
    pub fn is_same(&self, other: &Spec) -> bool {
        self.role.is_none()
            && self.wandb.is_none()
            && self == other
            && self.metrics.keys().eq(other.metrics.keys())
    }
}

impl Block {
    /// The cells of a matrix share their spec anyway, so a matrix stays as it is.
    fn is_packed(&self) -> bool {
        self.own_command.is_some() || self.cells.is_some() || self.each.is_some()
    }

    /// Returns the entry's command, whether its plan is packed or not.
    pub fn command(&self) -> &Command {
        self.own_command.as_ref().unwrap_or(&self.spec.run)
    }

    /// Returns `settings` with this entry's command, unless they have one already.
    pub fn with_command(&self, settings: &Arc<Spec>) -> Arc<Spec> {
        match &self.own_command {
            Some(command) if settings.run == NO_COMMAND => Arc::new(Spec {
                run: command.clone(),
                ..Spec::clone(settings)
            }),
            _ => settings.clone(),
        }
    }

    fn unpacked(&self) -> Cow<'_, Block> {
        match self.own_command {
            Some(_) => Cow::Owned(Block {
                id: self.id.clone(),
                needs: self.needs.clone(),
                each: self.each.clone(),
                cells: self.cells.clone(),
                spec: self.with_command(&self.spec),
                own_command: None,
                ..*self
            }),
            None => Cow::Borrowed(self),
        }
    }
}

/// Serialises each entry with its command in its spec.
pub(super) fn serialize_units<S: Serializer>(units: &[Block], to: S) -> Result<S::Ok, S::Error> {
    to.collect_seq(units.iter().map(Block::unpacked))
}

impl Plan {
    /// Returns the plan packed. It is copied only if it is not so already.
    pub fn packed(self: &Arc<Plan>) -> Arc<Plan> {
        if self.units.iter().all(Block::is_packed) {
            return self.clone();
        }
        let mut plan = Plan::clone(self);
        let mut packer = Packer::default();
        plan.units = Vec::from_iter(plan.units.into_iter().map(|block| packer.pack(block)));
        Arc::new(plan)
    }

    /// Does what [`Plan::decode`] does, and packs each entry as it is read.
    pub fn decode_packed(bytes: &[u8]) -> Result<Plan, Refusal> {
        // Reading it whole says where the fault is.
        read_packed(bytes).map_or_else(|| Plan::decode(bytes), Ok)
    }
}

fn read_packed(bytes: &[u8]) -> Option<Plan> {
    #[derive(Deserialize)]
    struct Unread<'a> {
        #[serde(borrow)]
        units: &'a RawValue,
    }
    let units = serde_json::from_slice::<Unread>(bytes).ok()?.units.get();
    let start = units.as_ptr().addr() - bytes.as_ptr().addr();
    let without_units = [&bytes[..start], b"[]", &bytes[start + units.len()..]].concat();
    let mut plan = Plan::decode(&without_units).ok()?;
    let entries: Vec<&RawValue> = serde_json::from_str(units).ok()?;
    plan.units.reserve_exact(entries.len());
    let mut packer = Packer::default();
    for entry in entries {
        let block = serde_json::from_str(entry.get()).ok()?;
        plan.units.push(packer.pack(block));
    }
    Some(plan)
}
