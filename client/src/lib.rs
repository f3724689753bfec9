//! A client of a pool: what the commands of `muster` do, apart from reading arguments and showing results.
//!
//! [`Client`] calls the coordinator's HTTP API, and starts the local pool if there is no other.
//! [`snapshot`] lists and hashes the code to submit, and [`project`] keeps a study's folder up to date.

#![warn(missing_docs)]

mod api;
pub mod data_set;
pub mod git;
mod home;
pub mod local_pool;
pub mod project;
pub mod snapshot;
pub mod terminal;

pub use api::{Client, Destination, Query, Source, channel, job_route, log, response};
pub use home::{default_home, home};
