//! Readers of what people, agents and other tools write. They turn it into [`crate::formats`].
//!
//! A plan file takes three steps. [`document`] reads YAML or JSON into a tree of text with line
//! numbers. `plan_file` names the fields and checks each by itself. [`resolve()`] turns ranges and
//! samples into lists of values, and has the whole plan checked. [`wandb`], [`hydra`] and
//! [`marionette`] make the same kind of plan from those tools' files.

pub mod answer;
pub mod campaign;
mod distribution;
pub mod document;
mod entries;
mod error;
mod fields;
mod graph_goal;
pub mod history;
pub mod hydra;
pub mod inline;
pub mod marionette;
mod matrix;
mod misspelt_calls;
mod needs;
mod patch;
mod plan_file;
mod range;
mod resolve;
mod roles;
mod search;
pub mod study;
pub mod wandb;

pub use error::PlanError;
pub use needs::needs_in_other_jobs;
pub use patch::parse_patch;
pub use plan_file::schema;
pub use resolve::{LoadedPlan, Options, SnapshotSource, follow_ups, resolve, resolve_packed};

type Result<T, E = PlanError> = std::result::Result<T, E>;
