//! Everything that the coordinator keeps on disk: the store, blobs, saved jobs, live logs and people's secrets, in its home.
//! Large blobs may be in a bucket instead.

pub mod blobs;
pub mod bucket;
mod checks;
mod drafts;
pub mod error;
mod hash_folder;
pub mod home;
pub mod live_logs;
mod moving;
pub mod saved_jobs;
pub mod secrets;
pub mod store;
