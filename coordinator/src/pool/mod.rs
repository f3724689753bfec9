//! What all of the coordinator's tasks share, and the operations on files that several of them need.

mod addresses;
mod blobs;
mod bulky_requests;
mod catalogue;
mod disks;
mod inputs;
mod job_locks;
mod relay;
pub mod runtimes;
mod settings;
mod shared;
mod uploads;
mod usage;

pub use blobs::Availability;
pub use catalogue::{CatalogueEntry, SharedName};
pub use settings::{BackupSchedule, Settings};
pub use shared::Pool;
