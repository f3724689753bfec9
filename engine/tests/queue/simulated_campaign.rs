//! The search on simulated trials. The benchmark of the keep rules shares this.

use std::collections::BTreeMap;

use muster_engine::campaign::search::{Search, WorkKind};
use muster_proto::Hash;
use muster_proto::campaign::{
    Approval, Budget, CodeChange, HarnessSummary, Input, KeepRule, RULES_VERSION, Rules, Run,
};
use muster_proto::plan::Goal;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rand_distr::{Distribution, StandardNormal, StudentT};

#[derive(Clone, Copy)]
pub struct World {
    /// A tenth of the ideas gain 1, 2 or 4 σ, and half cost 1 σ. Otherwise none does anything.
    pub has_effects: bool,
    /// Student's t with 3 degrees of freedom, in place of the normal distribution.
    pub has_heavy_tails: bool,
}

pub fn rules(keep: KeepRule, parallel: u32, budget: Budget) -> Rules {
    let metric = "score".to_owned();
    let goal = Goal::Maximize;
    let approval = Approval::Auto;
    Rules {
        version: RULES_VERSION,
        metric,
        goal,
        keep,
        multiple: 1.0,
        budget,
        parallel,
        max_depth: 3,
        stop_after: None,
        approval,
    }
}

pub const HARNESS: HarnessSummary = HarnessSummary {
    harness: Hash::ZERO,
    gpus: 0,
    has_proposer: true,
    has_checks: false,
    has_score: false,
    has_holdout: false,
    requires_outputs: false,
};

/// Code is its true score, and a number that tells it from other code.
pub fn code(truth: f64, number: usize) -> Hash {
    let mut hash = Hash::ZERO;
    hash.0[..8].copy_from_slice(&truth.to_le_bytes());
    hash.0[8..16].copy_from_slice(&(number as u64).to_le_bytes());
    hash
}

pub fn truth(search: &Search, version: usize) -> f64 {
    f64::from_le_bytes(search.versions[version].code.0[..8].try_into().unwrap())
}

/// Returns the input that ends a work item.
fn play(search: &Search, work: usize, world: World, rng: &mut ChaCha8Rng) -> Input {
    let item = &search.work_items[work];
    let duration_ms = 60_000;
    let base = truth(search, item.version);
    match item.kind {
        WorkKind::Propose => {
            let effect = [1.0, 2.0, 4.0]
                .get(rng.random_range(0..30_usize))
                .copied()
                .unwrap_or_else(|| {
                    if rng.random_range(0..9) < 5 {
                        -1.0
                    } else {
                        0.0
                    }
                });
            let code = code(
                base + if world.has_effects { effect } else { 0.0 },
                work + 1,
            );
            Input::Proposed {
                work,
                offer: CodeChange {
                    is_unusable: false,
                    base: item.version,
                    code,
                    hypothesis: String::new(),
                    parent: None,
                    lesson: String::new(),
                    fault: None,
                },
            }
        }
        WorkKind::Merge => {
            let origin = search.candidates[item.candidate.unwrap()].origin.unwrap();
            Input::Merged {
                work,
                code: code(
                    base + truth(search, origin)
                        - truth(search, search.versions[origin].base.unwrap()),
                    work + 1,
                ),
            }
        }
        _ => {
            let noise: f64 = if world.has_heavy_tails {
                StudentT::new(3.0).unwrap().sample(rng) / 3_f64.sqrt()
            } else {
                StandardNormal.sample(rng)
            };
            Input::Measured {
                work,
                value: base + noise,
                run: Run {
                    duration_ms,
                    ..Run::default()
                },
            }
        }
    }
}

/// Runs a campaign to its end. Trials take about a minute, and all else no time.
pub fn campaign(rules: Rules, world: World, seed: u64) -> Search {
    let mut rng = ChaCha8Rng::seed_from_u64(seed);
    let mut ends = BTreeMap::new();
    let mut search = Search::begin(&Input::Begin {
        rules: Box::new(rules),
        rig: HARNESS,
        code: code(0.0, 0),
    })
    .unwrap();
    let mut now = 0;
    while !search.ended {
        for &work in &search.open_work {
            ends.entry(work).or_insert_with(|| {
                now + search.work_items[work]
                    .purpose()
                    .map_or(0, |_| rng.random_range(55_000..65_000))
            });
        }
        let work = *search
            .open_work
            .iter()
            .min_by_key(|work| ends[*work])
            .expect("a campaign that has not ended has work");
        let input = play(&search, work, world, &mut rng);
        now = ends.remove(&work).unwrap();
        search.apply(&input).unwrap();
    }
    search.apply(&Input::Clock { ms: now }).unwrap();
    search
}
