//! The blobs that the ledger vouches for: `verify` checks them, and `gc` removes the rest.

mod audit;
mod claims;
mod gc;
mod leftovers;

pub use audit::{audit_blobs, audit_pool, check_chain};
pub use gc::collect_garbage;
pub use leftovers::tidy;
