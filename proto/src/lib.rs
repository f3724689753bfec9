//! What crosses a boundary between the parts of a pool, or between a pool and its users.
//!
//! Everything here is a format that is stored or sent, or a pure function over one. A field may be
//! added with a default; none may change its meaning.

#![warn(missing_docs)]

pub mod access;
pub mod api;
pub mod attention;
pub mod campaign;
pub mod credentials;
pub mod disk;
mod exit;
pub mod features;
pub mod files;
pub mod ids;
pub mod invite;
pub mod ledger;
pub mod limits;
pub mod log;
pub mod machine;
pub mod plan;
pub mod receipt;
pub mod refusal;
pub mod role;
pub mod series;
pub mod steering;
pub mod study;
pub mod subjects;
pub mod text;
pub mod trace;
pub mod views;
pub mod wire;

pub use ids::{Hash, JobId, Token, WorkerName};
pub use jiff::Timestamp;
pub use refusal::{Code, Refusal};

/// For `skip_serializing_if`: what is stored leaves out what has its default value.
pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
