//! What a worker keeps on its disk: its home, its cache of blobs, and the results that the
//! coordinator has not yet confirmed.

pub mod cache;
pub mod data_sets;
pub mod empty_folders;
pub mod folders;
pub mod guarded_file;
pub mod home;
pub mod outbox;
pub mod pins;
pub mod shared_inputs;
