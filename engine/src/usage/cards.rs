//! Divides the time of each GPU among the leases that hold it, so that an hour of a card is not counted twice.
//!
//! A lease with a share of the memory holds that part of the card. A lease without one holds what the shares leave.
//! That is the whole card, except for a cell with `vram: auto` that was granted a card to be measured on, and has
//! since been joined by others.

use std::collections::BTreeMap;

use muster_proto::ledger::Lease;
use muster_proto::machine::Gpu;
use muster_proto::{Token, WorkerName};

/// Every GPU that a worker has ever had. Declared GPUs of two workers can have the same UUID.
#[derive(Clone, Default)]
pub struct Cards(BTreeMap<(WorkerName, String), Card>);

#[derive(Clone, Default)]
struct Card {
    memory_mib: u64,
    holders: BTreeMap<Token, Holder>,
    /// The time up to which the holders have been charged.
    charged_until_ms: i64,
}

#[derive(Clone)]
struct Holder {
    /// Its part of the card, if it was granted a share.
    share: Option<f64>,
    held_ms: f64,
}

impl Card {
    /// Charges the holders for the part of the window that has passed since they last changed.
    fn charge(&mut self, since_ms: i64, now_ms: i64) {
        let elapsed_ms = (now_ms - self.charged_until_ms.max(since_ms)).max(0) as f64;
        self.charged_until_ms = now_ms;
        let shares = || self.holders.values().filter_map(|holder| holder.share);
        let shared: f64 = shares().sum();
        let without_share = self.holders.len() - shares().count();
        let rest_each = (1.0 - shared).max(0.0) / without_share.max(1) as f64;
        for holder in self.holders.values_mut() {
            holder.held_ms += elapsed_ms * holder.share.unwrap_or(rest_each) / shared.max(1.0);
        }
    }
}

impl Cards {
    /// Notes how much memory each GPU of a worker has.
    pub fn record_sizes(&mut self, worker: &WorkerName, gpus: &[Gpu]) {
        for gpu in gpus {
            self.card_mut(worker, &gpu.uuid).memory_mib = gpu.memory_mib;
        }
    }

    /// Returns the part of one of its cards that a lease was granted, unless it was granted the whole card.
    pub fn share(&self, lease: &Lease, uuid: &str) -> Option<f64> {
        let card = self.0.get(&(lease.worker.clone(), uuid.to_owned()))?;
        Some((lease.vram_mib? as f64 / card.memory_mib.max(1) as f64).min(1.0))
    }

    /// Makes a lease a holder of its cards.
    pub fn take(&mut self, lease: &Lease, since_ms: i64, now_ms: i64) {
        for uuid in &lease.gpus {
            let holder = Holder {
                share: self.share(lease, uuid),
                held_ms: 0.0,
            };
            let card = self.card_mut(&lease.worker, uuid);
            card.charge(since_ms, now_ms);
            card.holders.insert(lease.token, holder);
        }
    }

    /// Takes a lease off its cards, and returns for how long it has held each within the window.
    pub fn release(&mut self, lease: &Lease, since_ms: i64, now_ms: i64) -> Vec<(String, f64)> {
        let mut held = Vec::new();
        for uuid in &lease.gpus {
            let card = self.card_mut(&lease.worker, uuid);
            card.charge(since_ms, now_ms);
            if let Some(holder) = card.holders.remove(&lease.token) {
                held.push((uuid.clone(), holder.held_ms));
            }
        }
        held
    }

    /// Returns the same cards with the same holders, none of which has been charged.
    pub fn with_nothing_counted(&self) -> Cards {
        let mut cards = self.clone();
        for card in cards.0.values_mut() {
            for holder in card.holders.values_mut() {
                holder.held_ms = 0.0;
            }
        }
        cards
    }

    fn card_mut(&mut self, worker: &WorkerName, uuid: &str) -> &mut Card {
        self.0.entry((worker.clone(), uuid.to_owned())).or_default()
    }
}
