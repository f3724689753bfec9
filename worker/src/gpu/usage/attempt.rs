//! Tracks one attempt's use of one GPU: its processes, its peak memory, its load and its energy. It also decides
//! when the peak has stopped growing.

use std::collections::BTreeSet;
use std::time::Duration;

use muster_proto::wire::LiveGpuUse;
use serde::{Deserialize, Serialize};

/// A peak is steady once the attempt has computed for this long without it growing. Time at no load
/// does not count, because a unit that loads its data has not yet allocated for training.
const STEADY_AFTER: Duration = Duration::from_secs(4);

/// The figures of one attempt on one card, as they stand so far. They are stored as JSON, which later
/// releases read.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Measurements {
    /// The most memory that the attempt was seen to use. Zero if none was seen.
    pub peak_mib: u64,
    /// Whether the peak has stopped growing.
    pub is_steady: bool,
    /// The sum of the card's load over time, in percent times seconds.
    load_sum: f64,
    /// The time over which `load_sum` was taken.
    load_seconds: f64,
    /// The attempt's share of the card's energy, if the card reports that.
    pub energy_mj: Option<f64>,
    /// Whether another attempt was on the card at any time.
    pub is_shared: bool,
    /// For how long the attempt has not computed on the card, if the card reports its load.
    unused_ms: Option<u64>,
}

impl Measurements {
    /// Records that the card had a load of `percent` for this long.
    pub(super) fn add_load(&mut self, percent: u32, time: Duration) {
        self.load_sum += f64::from(percent) * time.as_secs_f64();
        self.load_seconds += time.as_secs_f64();
    }

    /// Records whether the attempt has computed on the card during the last `time`.
    pub(super) fn add_use(&mut self, has_computed: bool, time: Duration) {
        let unused_ms = self.unused_ms.unwrap_or(0) + time.as_millis() as u64;
        self.unused_ms = Some(if has_computed { 0 } else { unused_ms });
    }

    /// Returns the attempt's share of the card's energy, if the card reports that.
    pub fn energy_joules(&self) -> Option<f64> {
        self.energy_mj.map(|energy| energy.round() / 1000.0)
    }

    /// Returns the figures that the coordinator is told while the attempt runs.
    pub fn for_heartbeat(&self) -> LiveGpuUse {
        LiveGpuUse {
            utilisation: self.mean_load(),
            energy_joules: self.energy_joules(),
            unused_ms: self.unused_ms,
        }
    }

    /// Returns the card's mean load in percent, to one decimal.
    pub fn mean_load(&self) -> Option<f64> {
        (self.load_seconds > 0.0).then(|| (self.load_sum / self.load_seconds * 10.0).round() / 10.0)
    }
}

/// One attempt on one card: which of the card's processes are the attempt's, and what they use.
#[derive(Default)]
pub struct AttemptUsage {
    /// The process id of the attempt's keeper.
    pub(super) keeper: u32,
    /// The memory that the attempt was granted on this card.
    pub(super) share_mib: u64,
    /// Whether other cells wait for the attempt's peak, because it has `vram: auto`.
    pub(super) has_auto_vram: bool,
    /// The attempt's processes that NVML has listed.
    pub(super) pids: BTreeSet<u32>,
    /// Whether one of `pids` was found below the keeper, so that NVML's ids are this machine's.
    pub(super) has_own_ids: bool,
    /// Whether NVML has given the memory of one of `pids`.
    pub(super) has_sizes: bool,
    /// How long the attempt has computed since its peak last grew.
    flat_for: Duration,
    pub measured: Measurements,
}

impl AttemptUsage {
    /// Returns the state of an attempt of which nothing has been measured yet.
    pub fn new(keeper: u32, share_mib: u64, has_auto_vram: bool) -> AttemptUsage {
        AttemptUsage {
            keeper,
            share_mib,
            has_auto_vram,
            ..AttemptUsage::default()
        }
    }

    /// Records the attempt's memory use. Returns whether its peak has just become steady, or has
    /// grown past its share or its steady peak.
    pub(super) fn measure(&mut self, used_mib: u64, computed_for: Duration) -> bool {
        let measured = &mut self.measured;
        let has_grown = used_mib > measured.peak_mib + measured.peak_mib / 50;
        measured.peak_mib = measured.peak_mib.max(used_mib);
        if has_grown || measured.peak_mib == 0 {
            self.flat_for = Duration::ZERO;
        } else {
            self.flat_for += computed_for;
        }
        let was_steady = measured.is_steady;
        measured.is_steady |= self.flat_for >= STEADY_AFTER;
        measured.is_steady != was_steady
            || (has_grown && (measured.is_steady || measured.peak_mib > self.share_mib))
    }
}
