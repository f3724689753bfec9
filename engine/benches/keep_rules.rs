//! How often each keep rule reports a gain where there is none, and how much of a real one it keeps.
#![allow(clippy::unwrap_used)]

#[path = "../tests/queue/noise.rs"]
mod noise;

use muster_engine::campaign::search::Search;
use muster_proto::campaign::{Budget, KeepRule};
use noise::{World, campaign, rules, truth};

/// The rule's constants were chosen on the seeds below this one.
const FIRST_SEED: u64 = 1_000_000;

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
        let mut stricts = f64::NAN;
        for keep in [KeepRule::Strict, KeepRule::NoiseFloor, KeepRule::Confirmed] {
            let mean = |budget, world, times: u64, of: &(dyn Fn(&Search) -> [f64; 2] + Sync)| {
                let half = |first: u64| {
                    (first..times)
                        .step_by(2)
                        .map(|seed| {
                            of(&campaign(
                                rules(keep, parallel, budget),
                                world,
                                FIRST_SEED + seed,
                            ))
                        })
                        .collect::<Vec<_>>()
                };
                let all = std::thread::scope(|scope| {
                    [scope.spawn(|| half(0)), scope.spawn(|| half(1))].map(|it| it.join().unwrap())
                })
                .concat();
                [0, 1].map(|at| all.iter().map(|it| it[at]).sum::<f64>() / times as f64)
            };
            let false_gains = [(100, false), (100, true), (1_000, false), (1_000, true)].map(
                |(candidates, has_heavy_tails)| {
                    let budget = Budget {
                        candidates: Some(candidates),
                        ..Budget::default()
                    };
                    let world = World {
                        has_effects: false,
                        has_heavy_tails,
                    };
                    format!(
                        "{:.1}%",
                        mean(
                            budget,
                            world,
                            if candidates > 100 { times / 4 } else { times },
                            &|it| [100.0 * f64::from(it.promotions > 0); 2]
                        )[0]
                    )
                },
            );
            let budget = Budget {
                runs: Some(300),
                ..Budget::default()
            };
            let world = World {
                has_effects: true,
                has_heavy_tails: false,
            };
            let [progress, claimed] = mean(budget, world, times, &|it| {
                [
                    truth(it, it.trunk),
                    it.score(it.trunk).unwrap() - it.score(0).unwrap(),
                ]
            });
            stricts = if keep == KeepRule::Strict {
                progress
            } else {
                stricts
            };
            println!(
                "| `{keep}` | {parallel} | {} | {progress:.1} | {:.0}% | {claimed:.1} |",
                false_gains.join(" | "),
                100.0 * progress / stricts
            );
        }
    }
}
