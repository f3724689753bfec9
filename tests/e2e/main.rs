//! The end-to-end tests, which run the real binary with real redb, nats-server and processes.
#![allow(clippy::unwrap_used)]

#[path = "../support/mod.rs"]
mod support;

mod access;
mod across_jobs;
mod advice;
mod analysis;
mod api;
mod artifacts;
mod autoresearch;
mod backup;
mod campaigns;
mod checkpoints;
mod cluster;
mod commands;
mod containers;
mod curves;
mod dashboard;
mod dashboard_analysis;
mod dashboard_importance;
mod dashboard_matrices;
mod data_sets;
mod disks;
mod downloads;
mod endpoint;
mod engine;
mod examples;
mod exec;
mod faults;
mod frameworks;
mod gpus;
mod growth;
mod hosts;
mod inside_a_unit;
mod isolation;
mod joining;
mod kept_files;
mod large_files;
mod ledger;
mod limits;
mod local_pool;
mod manual;
mod nodes;
mod nvml;
mod one_after_another;
mod operating;
mod outside_nats;
mod personal_secrets;
mod processes;
mod progress;
mod projects;
mod prometheus;
mod python;
mod relay;
mod released;
mod restarts;
mod results;
mod returning_workers;
mod roles;
mod s3;
mod searches;
mod secrets;
mod shared_inputs;
mod sharing;
mod shell;
mod slips;
mod slow_transfers;
mod slurm;
mod store;
mod studies;
mod submitted_code;
mod sweeps;
mod task_graphs;
mod tcp_relay;
mod terminals;
mod top;
mod traces;
mod trackers;
mod two_coordinators;
mod usage;

/// A program that `tests/run` installs for the tests, such as a Python with wandb and Hydra.
fn tool(name: &str) -> String {
    let path = format!("{}/target/tools/bin/{name}", support::ROOT);
    assert!(
        std::path::Path::new(&path).exists(),
        "{path} is missing: run tests/run, which installs it"
    );
    path
}

/// A sandbox whose `python3` and `uv` are those.
fn with_tools() -> support::Sandbox {
    let folder = tool("python3").trim_end_matches("/python3").to_owned();
    support::Sandbox::new().with(
        "PATH",
        format!("{folder}:{}", std::env::var("PATH").unwrap()),
    )
}
