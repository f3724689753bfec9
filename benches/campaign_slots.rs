//! Measures how much sooner a campaign ends on 8 slots than on 1. Its trials only sleep.
#![allow(clippy::unwrap_used)]

#[path = "../tests/support/mod.rs"]
mod support;

use std::time::Instant;

use support::{Cluster, column};

/// The score is the sum of the files in `effects`, with noise of σ = 1 from a hash of those and the seed.
const TRIAL: &str = r#"sleep 1
{ echo "$MUSTER_SEED"; ls effects; } | sha256sum | awk -v truth="$(cat effects/* | awk '{sum += $1} END {print sum}')" \
    '{for (i = 1; i <= 12; i++) sum += index("0123456789abcdef", substr($1, i, 1)); print "METRIC score=" truth + (sum - 102) / 16}'"#;
/// A tenth of the ideas help, and half hurt.
const PROPOSER: &str = "echo $((MUSTER_CYCLE % 10 == 3 ? 1 << MUSTER_CYCLE % 3 : MUSTER_CYCLE % 2 - 1)) > effects/$MUSTER_CYCLE";

/// Runs the campaign with this many slots, and returns its time in seconds.
fn time_campaign(slots: u32) -> f64 {
    let cluster = Cluster::new();
    let _worker = cluster.worker("w1", &format!("--slots {slots}"));
    cluster.write("effects/none", "0\n");
    cluster.write("trial.sh", TRIAL);
    cluster.write("propose.sh", PROPOSER);
    let file =
        "metric: {name: score, goal: maximize}\nevaluate: sh trial.sh\npropose: sh propose.sh";
    cluster.write("campaign.yaml", format!("{file}\nparallel: {slots}"));
    let started = Instant::now();
    let status = cluster.json("campaign start campaign.yaml --wait");
    let seconds = started.elapsed().as_secs_f64();
    let units = column(&cluster.json("units last"), "/id");
    let runs = units.iter().filter(|id| id.starts_with("trial")).count();
    let best = &status["campaign"]["best"];
    println!("{slots} at a time: {seconds:.1} s, {runs} trials, best {best}");
    seconds
}

fn main() {
    println!("{:.1} times sooner", time_campaign(1) / time_campaign(8));
}
