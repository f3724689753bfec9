//! The queue's rules, on a virtual clock.
#![allow(clippy::unwrap_used)]

mod dependencies;
mod gpus;
mod lab;
mod leases;
mod quarantine;
mod random;
mod scheduling;
mod sim;
mod studies;
mod sweeps;
mod task_graphs;
