//! Everything that the decider can be asked. Each command is a struct that implements
//! [`Command`](super::Command).

mod allocate;
mod change_jobs;
mod data_sets;
mod manage_pool;
mod once;
mod operate;
mod pin_image;
mod quotas;
mod read_jobs;
mod read_pool;
mod read_units;
mod read_usage;
mod sync_worker;
mod upkeep;

pub use allocate::*;
pub use change_jobs::*;
pub use data_sets::*;
pub use manage_pool::*;
pub use once::*;
pub use operate::*;
pub use pin_image::*;
pub use quotas::*;
pub use read_jobs::*;
pub use read_pool::*;
pub use read_units::*;
pub use read_usage::*;
pub use sync_worker::*;
pub use upkeep::*;
