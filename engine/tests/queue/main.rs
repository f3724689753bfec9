//! The queue's rules, on a virtual clock.
#![allow(clippy::unwrap_used)]

mod campaigns;
mod dependencies;
mod features;
mod gpus;
mod keep_rules;
mod lab;
mod leases;
mod noise;
mod quarantine;
mod random;
mod reinstating;
mod scheduling;
mod scripted;
mod sim;
mod studies;
mod sweeps;
mod task_graphs;
