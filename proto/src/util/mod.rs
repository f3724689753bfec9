//! Small helpers that several parts of a pool share. They know nothing of the rest of this crate.

pub mod credentials;
pub mod disk;
pub(crate) mod exit;
pub mod space;
pub mod text;
