//! The queue's rules, on a virtual clock.
#![allow(clippy::unwrap_used)]

mod campaign_search;
mod campaigns;
mod confirming;
mod conflicts;
mod dependencies;
mod director;
mod directors;
mod extending;
mod features;
mod fencing;
mod gpus;
mod keep_rules;
mod leases;
mod manual_search;
mod other_jobs;
mod played_campaign;
mod played_study;
mod proposer;
mod quarantine;
mod random;
mod random_steps;
mod reinstating;
mod scheduling;
mod scripted;
mod sim;
mod simulated_campaign;
mod studies;
mod study_accounts;
mod study_by_hand;
mod study_cheats;
mod sweeps;
mod task_graphs;
mod test_pool;
mod time_left;
mod worlds;
