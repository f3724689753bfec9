//! Tasks that follow the ledger in the background, for as long as the coordinator runs.

pub mod notify;
pub mod reuse;
pub mod tracer;
