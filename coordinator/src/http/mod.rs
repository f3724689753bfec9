//! The HTTP API and the dashboard. `routes.rs` lists what there is, and every route but `/healthz` wants a token.

mod access;
mod admin;
mod attempts;
mod blobs;
mod campaigns;
mod channels;
mod connections;
pub mod dashboard;
mod data_sets;
mod disk;
mod extract;
mod job_changes;
mod jobs;
mod ledger;
mod logs;
mod monitoring;
mod quotas;
mod reply;
mod routes;
mod running;
mod search;
mod secrets;
mod series;
mod server;
mod slurm;
mod strict;
mod studies;
mod submissions;
mod transfers;
mod units;
mod usage;
mod workers;

pub use server::Server;
