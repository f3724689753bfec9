//! The coordinator's background tasks, which deliver notifications, search for receipts to reuse, and export
//! traces.

pub mod notify;
mod plan_edits;
pub mod reuse;
pub mod tracer;
