//! The coordinator's background tasks, which deliver notifications, search for receipts to reuse, and export
//! traces.

pub mod notify;
pub mod reuse;
pub mod tracer;
