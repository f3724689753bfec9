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

fn main() {
    let [one, eight] = [1, 8].map(|slots| {
        let cluster = Cluster::new();
        let _worker = cluster.worker("w1", &format!("--slots {slots}"));
        [("effects/none", "0\n"), ("trial.sh", TRIAL), ("propose.sh", PROPOSER)].iter().for_each(|(name, text)| cluster.write(name, text));
        cluster.write("campaign.yaml", format!("{{metric: {{name: score, goal: maximize}}, evaluate: sh trial.sh, propose: sh propose.sh, parallel: {slots}}}"));
        let started = Instant::now();
        let status = cluster.json("campaign start campaign.yaml --wait");
        let seconds = started.elapsed().as_secs_f64();
        let runs = column(&cluster.json("units last"), "/id").iter().filter(|id| id.starts_with("trial")).count();
        println!("{slots} at a time: {seconds:.1} s, {runs} trials, best {}", status["campaign"]["best"]);
        seconds
    });
    println!("{:.1} times sooner", one / eight);
}
