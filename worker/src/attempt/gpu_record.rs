//! Keeps an attempt's GPU measurements in its slot, so that a worker which takes the attempt over
//! goes on from them. What the attempt uses while it has no worker is not measured.

use std::fs;
use std::io::{self, Write};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use muster_proto::Token;
use muster_proto::files::to_json;

use super::workspace::SCRATCH;
use crate::gpu::{MeasurementsByCard, Monitor};

const FILE: &str = "gpu-use.json";
/// A worker that crashes loses the measurements of this long at most.
const SAVE_EVERY: Duration = Duration::from_secs(2);

/// Writes an attempt's measurements into its slot, unless there are none. A failure costs only
/// figures, and only after a restart.
pub fn save(slot: &Path, measured: &MeasurementsByCard) {
    if !measured.is_empty()
        && let Err(error) = write(&slot.join(SCRATCH), measured)
    {
        tracing::debug!("the GPU measurements of an attempt were not saved: {error}");
    }
}

fn write(scratch: &Path, measured: &MeasurementsByCard) -> io::Result<()> {
    // Each write has its own draft, since the session saves too when the worker restarts.
    let mut draft = tempfile::NamedTempFile::new_in(scratch)?;
    draft.write_all(&to_json(measured))?;
    draft.persist(scratch.join(FILE))?;
    Ok(())
}

/// Saves the measurements of a running attempt at regular intervals, until `is_over`.
pub fn keep_saving(gpus: &Monitor, token: Token, slot: &Path, is_over: &AtomicBool) {
    while !is_over.load(Ordering::Relaxed) {
        save(slot, &gpus.measured(token));
        std::thread::park_timeout(SAVE_EVERY);
    }
}

/// Reads what an earlier worker has saved in a slot, which may be nothing.
pub fn load(slot: &Path) -> MeasurementsByCard {
    let bytes = fs::read(slot.join(SCRATCH).join(FILE)).unwrap_or_default();
    serde_json::from_slice(&bytes).unwrap_or_default()
}
