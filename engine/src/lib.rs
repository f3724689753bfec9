//! Every decision that a pool makes. There is no I/O here, no clock and no async: the caller brings
//! each input with the time, and stores the events that come out before it acts on the answer.

#![warn(missing_docs)]

pub mod allocator;
pub mod campaign;
pub mod decider;
pub mod director;
pub mod driver;
pub mod fence;
pub mod queue;
pub mod search;
pub mod study;
pub mod svg;
pub mod usage;

mod storage;

pub use storage::JobStorage;

/// The name of the local pool's own worker. Only its units get the environment of the shell that submitted them.
pub const LOCAL_WORKER: &str = "local";
