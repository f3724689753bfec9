//! The thread that runs the engine's decider: it writes each commit to the store, and applies its effects.
//!
//! All other tasks reach it through a [`DeciderHandle`]. They do their own I/O before or after, so that
//! no upload, log or long listing holds up a heartbeat.

mod disk;
mod handle;
mod meters;
mod signals;
mod thread;

pub use disk::Disk;
pub use handle::{DeciderHandle, stopping};
pub use signals::Signals;
pub use thread::{start, wall_clock};
