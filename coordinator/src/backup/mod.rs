//! Backups: tar archives of what cannot be made again, which is the pool's keys, its ledger and its blobs.

mod format;
mod read;
mod restore;
mod schedule;
mod unpack;
mod write;

pub use format::Manifest;
pub use read::{Contents, check};
pub use restore::{Restored, record_in_place, restore};
pub(crate) use schedule::{kept, start_schedule};
pub(crate) use write::write;
