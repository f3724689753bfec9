//! Everything that the coordinator keeps on disk: the store, blobs, saved jobs and live logs, in its home.

pub mod blobs;
pub mod error;
pub mod history;
pub mod home;
pub mod live_logs;
pub mod store;
