//! What is stored or sent: ids, the ledger, receipts, resolved plans, messages and the API's bodies.
//!
//! A later release must read all of these as they are. So a field may be added with a default, and
//! none may change its meaning. Nothing here depends on [`crate::readers`].

pub mod access;
pub mod api;
pub mod attention;
pub mod campaign;
pub mod channel;
pub mod data;
pub mod features;
pub mod files;
pub mod ids;
pub mod image;
pub mod invite;
pub mod ledger;
pub mod limits;
pub mod log;
pub mod machine;
pub mod nodes;
pub mod plan;
pub mod quota;
pub mod receipt;
pub mod refusal;
pub mod role;
pub mod search;
pub mod secrets;
pub mod series;
pub mod slurm;
mod states;
pub mod steering;
pub mod study;
pub mod subjects;
pub mod trace;
pub mod views;
pub mod wire;

use states::states;

/// For `skip_serializing_if`: what is stored leaves out what has its default value.
fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
