//! The coordinator's background tasks, which deliver notifications, search for receipts to reuse, export traces,
//! watch the disks, move files to a bucket, get workers from Slurm, and end invites that expire.

pub mod disk_watch;
pub mod invites;
pub mod mover;
pub mod notify;
mod plan_edits;
pub mod reuse;
pub mod slurm;
pub mod tracer;
