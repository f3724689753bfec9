//! How often each keep rule reports a gain where there is none, and how much of a real one it keeps.
//!
//! `CAMPAIGNS` sets how many are simulated for each figure. To choose constants, set `FIRST_SEED=0`.
#![allow(clippy::unwrap_used)]

#[path = "../tests/queue/simulated_campaign.rs"]
mod simulated_campaign;
#[path = "../tests/queue/worlds.rs"]
mod worlds;

use muster_engine::campaign::search::Search;
use muster_proto::campaign::{Budget, KeepRule, Rules};
use simulated_campaign::{World, campaign, rules, truth};
use worlds::Noise;

/// The rules' constants were chosen on the seeds below this one.
const FIRST_SEED: u64 = 1_000_000;
/// The runs in which progress is measured.
const RUNS: u32 = 300;

/// Reads a setting from an environment variable.
fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |given| given.parse().unwrap())
}

/// Simulates `count` campaigns on two threads, and returns the mean of what `measure` gives.
fn simulate(
    rules: Rules,
    world: World,
    count: u64,
    measure: impl Fn(&Search) -> f64 + Sync,
) -> f64 {
    let first_seed = setting("FIRST_SEED", FIRST_SEED);
    let half = |first: u64| -> f64 {
        let seeds = (first..count).step_by(2);
        seeds
            .map(|seed| measure(&campaign(rules.clone(), world, first_seed + seed)))
            .sum()
    };
    std::thread::scope(|scope| {
        let odd = scope.spawn(|| half(1));
        (half(0) + odd.join().unwrap()) / count as f64
    })
}

/// Returns the percentage of campaigns that report a gain, where no change has any effect.
fn false_gains(keep: KeepRule, parallel: u32, noise: Noise, candidates: u32, count: u64) -> f64 {
    let budget = Budget {
        candidates: Some(candidates),
        ..Budget::default()
    };
    let world = World {
        has_effects: false,
        noise,
    };
    simulate(rules(keep, parallel, budget), world, count, |search| {
        100.0 * f64::from(search.promotions > 0)
    })
}

/// Returns the trunk's true gain, in σ.
fn progress(keep: KeepRule, parallel: u32, noise: Noise, count: u64) -> f64 {
    let budget = Budget {
        runs: Some(RUNS),
        ..Budget::default()
    };
    let world = World {
        has_effects: true,
        noise,
    };
    simulate(rules(keep, parallel, budget), world, count, |search| {
        truth(search, search.trunk)
    })
}

fn print_confirmed(count: u64) {
    println!(
        "| Noise | False gain, 1 candidate | 100 | 100, `parallel: 8` | 1,000 | Progress | `parallel: 8` |"
    );
    println!("|---|---|---|---|---|---|---|");
    for noise in Noise::ALL {
        print!("| {noise:?} |");

        for (candidates, parallel, count) in [
            (1, 1, count),
            (100, 1, count),
            (100, 8, count),
            (1_000, 1, count / 8),
        ] {
            print!(
                " {:.1}% |",
                false_gains(KeepRule::Confirmed, parallel, noise, candidates, count)
            );
        }
        for parallel in [1, 8] {
            let share = progress(KeepRule::Confirmed, parallel, noise, count)
                / progress(KeepRule::Strict, parallel, noise, count);
            print!(" {:.1}% |", 100.0 * share);
        }
        println!();
    }
}

fn print_all_rules(count: u64) {
    println!("| Rule | False gain, 100 candidates | Progress, in σ | `parallel: 8` |");
    println!("|---|---|---|---|");
    for keep in [KeepRule::Strict, KeepRule::NoiseFloor, KeepRule::Confirmed] {
        let false_gains = false_gains(keep, 1, Noise::Gaussian, 100, count);
        let serial = progress(keep, 1, Noise::Gaussian, count);
        let parallel = progress(keep, 8, Noise::Gaussian, count);
        println!("| `{keep}` | {false_gains:.1}% | {serial:.1} | {parallel:.1} |");
    }
}

fn main() {
    let count = setting("CAMPAIGNS", 2_000);
    println!("{count} campaigns a cell, and an eighth of that with 1,000 candidates.\n");
    println!("`confirmed`, with its progress in {RUNS} runs as a part of `strict`'s:\n");
    print_confirmed(count);
    println!("\nEach rule, with Gaussian noise:\n");
    print_all_rules(count);
}
