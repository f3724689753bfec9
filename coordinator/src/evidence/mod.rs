//! Checks and cleans up stored blobs. `verify` checks those that the ledger refers to, and `gc` removes the rest.

mod audit;
mod gc;
mod leftovers;
mod makers;
mod references;
mod space;

pub use audit::{audit_blobs, audit_pool, check_chain};
pub use gc::collect_garbage;
pub use leftovers::tidy;
pub use makers::find_makers;
pub use space::{OnlyCopies, measure_disks, only_copies};
