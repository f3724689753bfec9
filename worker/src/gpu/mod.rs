//! A worker's GPUs: which there are, and what is used of them.
//!
//! Any call into the NVIDIA driver can block for good. So only threads of this module call it, one for
//! each card, and never while they hold a lock. Everybody else reads what those threads last found, and
//! waits for a new reading only up to a deadline. A card whose thread is stuck is given to no unit until the call
//! returns.
//!
//! Units are given cards by UUID, because CUDA and `nvidia-smi` may number the same cards differently.

mod card;
mod discovery;
mod monitor;
mod nvml;
pub(crate) mod symptoms;
mod usage;

use std::time::Duration;

pub use discovery::{Discovered, discover};
pub(crate) use monitor::{MeasurementsByCard, Monitor};

/// A call into the driver that takes longer than this is taken to hang.
const HANGS_AFTER: Duration = Duration::from_secs(5);
