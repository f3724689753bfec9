//! Everything that the coordinator keeps on disk: the store, blobs, saved jobs and live logs, in its home.

pub mod blobs;
pub mod error;
pub mod home;
pub mod live_logs;
pub mod saved_jobs;
pub mod store;
