//! Counts how many real campaigns report a gain, when the baseline has no noise and no candidate is better.
#![allow(clippy::unwrap_used)]

#[path = "../tests/support/mod.rs"]
mod support;

use support::Cluster;

const CAMPAIGNS: usize = 300;
/// The campaigns that run side by side.
const AT_ONCE: usize = 4;
const FILE: &str =
    "{metric: {name: score, goal: maximize}, evaluate: sh trial.sh, protected: [trial.sh],
  propose: 'echo $MUSTER_CYCLE > change', budget: {candidates: 5}}";
/// The baseline scores 100. Changed code adds noise with σ = 1, from a hash of the campaign, the change and the seed.
const TRIAL: &str = r#"[ -e change ] || { echo "METRIC score=100"; exit; }
echo "$MUSTER_SEED" | cat - number change | sha256sum |
    awk '{for (i = 1; i <= 48; i++) sum += index("0123456789abcdef", substr($1, i, 1)); print "METRIC score=" 100 + (sum - 408) / 32}'"#;

fn main() {
    let cluster = Cluster::new();
    let _worker = cluster.worker("w1", &format!("--slots {AT_ONCE}"));
    cluster.write("trial.sh", TRIAL);
    cluster.write("campaign.yaml", FILE);
    let mut tested = 0;
    let mut gains = 0;
    for first in (0..CAMPAIGNS).step_by(AT_ONCE) {
        let mut jobs = Vec::new();
        for number in first..first + AT_ONCE {
            cluster.write("number", number.to_string());
            let started = cluster.json("campaign start campaign.yaml");
            jobs.push(started["job"].as_str().unwrap().to_owned());
        }
        for job in jobs {
            let campaign = &cluster.json(&format!("wait {job}"))["campaign"];
            let has_gain = campaign["promotions"] != 0;
            let was_rolled_back = campaign["candidates"].to_string().contains("kept at first");
            tested += usize::from(has_gain || was_rolled_back);
            gains += usize::from(has_gain);
        }
    }
    cluster.ok("verify");
    println!(
        "{gains} of {CAMPAIGNS} campaigns reported a gain. {tested} had kept a candidate, and tested it."
    );
}
