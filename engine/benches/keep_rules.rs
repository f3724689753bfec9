//! How often each keep rule reports a gain where there is none, and how much of a real one it keeps.
#![allow(clippy::unwrap_used)]

#[path = "../tests/queue/simulated_campaign.rs"]
mod simulated_campaign;

use muster_engine::campaign::search::Search;
use muster_proto::campaign::{Budget, KeepRule, Rules};
use simulated_campaign::{World, campaign, rules, truth};

/// The rule's constants were chosen on the seeds below this one.
const FIRST_SEED: u64 = 1_000_000;

/// Simulates `count` campaigns on two threads, and returns what `measure` gives for each.
fn simulate<T: Send>(
    rules: &Rules,
    world: World,
    count: u64,
    measure: impl Fn(&Search) -> T + Sync,
) -> Vec<T> {
    let half = |first: u64| -> Vec<T> {
        (first..count)
            .step_by(2)
            .map(|seed| measure(&campaign(rules.clone(), world, FIRST_SEED + seed)))
            .collect()
    };
    std::thread::scope(|scope| {
        let odd = scope.spawn(|| half(1));
        let mut all = half(0);
        all.extend(odd.join().unwrap());
        all
    })
}

/// Returns, for each column of the table, how often a gain is reported where no change has any effect.
fn false_gains(keep: KeepRule, parallel: u32, times: u64) -> Vec<String> {
    let mut columns = Vec::new();
    for (candidates, count) in [(100, times), (1_000, times / 4)] {
        for has_heavy_tails in [false, true] {
            let budget = Budget {
                candidates: Some(candidates),
                ..Budget::default()
            };
            let world = World {
                has_effects: false,
                has_heavy_tails,
            };
            let percents = simulate(&rules(keep, parallel, budget), world, count, |search| {
                100.0 * f64::from(search.promotions > 0)
            });
            columns.push(format!(
                "{:.1}%",
                percents.iter().sum::<f64>() / count as f64
            ));
        }
    }
    columns
}

/// How far campaigns get in 300 runs, in σ.
struct Progress {
    real: f64,
    claimed: f64,
}

fn mean_progress(keep: KeepRule, parallel: u32, times: u64) -> Progress {
    let budget = Budget {
        runs: Some(300),
        ..Budget::default()
    };
    let world = World {
        has_effects: true,
        has_heavy_tails: false,
    };
    let all = simulate(&rules(keep, parallel, budget), world, times, |search| {
        Progress {
            real: truth(search, search.trunk),
            claimed: search.score(search.trunk).unwrap() - search.score(0).unwrap(),
        }
    });
    Progress {
        real: all.iter().map(|one| one.real).sum::<f64>() / times as f64,
        claimed: all.iter().map(|one| one.claimed).sum::<f64>() / times as f64,
    }
}

fn main() {
    let times: u64 = std::env::var("CAMPAIGNS").map_or(2_000, |given| given.parse().unwrap());
    println!(
        "{times} campaigns a cell, and a quarter of that with 1,000 candidates. Progress is in σ, in 300 runs.\n"
    );
    println!(
        "| Rule | `parallel` | False gain, 100 candidates | heavy tails | 1,000 candidates | with heavy tails | True progress | of `strict`'s | Claimed |"
    );
    println!("|---|---|---|---|---|---|---|---|---|");
    for parallel in [1, 8] {
        let mut strict_progress = f64::NAN;
        for keep in [KeepRule::Strict, KeepRule::NoiseFloor, KeepRule::Confirmed] {
            let false_gains = false_gains(keep, parallel, times).join(" | ");
            let Progress { real, claimed } = mean_progress(keep, parallel, times);
            if keep == KeepRule::Strict {
                strict_progress = real;
            }
            let share = 100.0 * real / strict_progress;
            println!(
                "| `{keep}` | {parallel} | {false_gains} | {real:.1} | {share:.0}% | {claimed:.1} |"
            );
        }
    }
}
