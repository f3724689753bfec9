//! The data formats that the parts of a pool share, and the readers of the files that users write.
//!
//! - [`formats`] is what is stored or sent.
//! - [`readers`] turns plan files and other tools' files into those formats.
//! - [`util`] has small helpers for files and text.
//!
//! Each of these depends only on those that are more basic: `readers` on `formats`, and both on
//! `util`. The other modules at the top of the crate are shorter paths to the same items. A public
//! path keeps working from release to release.

#![warn(missing_docs)]

mod aliases;
pub mod formats;
pub mod readers;
pub mod util;

pub use aliases::*;
pub use formats::ids::{Hash, JobId, Token, WorkerName};
pub use formats::refusal::{Code, Refusal};
pub use jiff::Timestamp;
