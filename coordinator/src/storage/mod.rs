//! Everything that the coordinator keeps on disk: the store, blobs, saved jobs, live logs and people's secrets, in its home.

pub mod blobs;
pub mod error;
pub mod home;
pub mod live_logs;
pub mod saved_jobs;
pub mod secrets;
pub mod store;
