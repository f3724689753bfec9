//! A test helper that runs a campaign's search to its end on simulated trials. The benchmark of the keep rules uses
//! it too.

use std::collections::BTreeMap;

use muster_engine::campaign::search::{Search, WorkKind};
use muster_proto::Hash;
use muster_proto::campaign::{
    Approval, Budget, CodeChange, HarnessSummary, Input, KeepRule, RULES_VERSION, Rules, Run,
};
use muster_proto::plan::Goal;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::worlds::{Noise, Trial};

#[derive(Clone, Copy)]
pub struct World {
    /// Whether ideas have the effects that [`draw_effect`] gives. Otherwise none does anything.
    pub has_effects: bool,
    pub noise: Noise,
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
        min_gain: None,
        secondary: Vec::new(),
        repairs: 1,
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
    has_director: false,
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

/// A tenth of the ideas gain 1, 2 or 4 σ, and half cost 1 σ.
pub fn draw_effect(rng: &mut ChaCha8Rng) -> f64 {
    match rng.random_range(0..30_usize) {
        0 => 1.0,
        1 => 2.0,
        2 => 4.0,
        _ if rng.random_range(0..9) < 5 => -1.0,
        _ => 0.0,
    }
}

/// Returns the code that merging a work item's candidate gives, if effects add up.
pub fn merged_code(search: &Search, work: usize) -> Hash {
    let item = &search.work_items[work];
    let origin = search.candidates[item.candidate.unwrap()].origin.unwrap();
    let effect = truth(search, origin) - truth(search, search.versions[origin].base.unwrap());
    let mut merged = code(truth(search, item.version) + effect, 1_000 + work);
    // A proposal may have the same number, and must not be taken for the same code.
    merged.0[16] = 1;
    merged
}

pub fn change(base: usize, code: Hash) -> CodeChange {
    CodeChange {
        base,
        code,
        hypothesis: String::new(),
        parent: None,
        lesson: String::new(),
        fault: None,
        is_unusable: false,
        diff: None,
    }
}

/// Runs a campaign to its end. With one seed, every rule gets the same ideas in the same order.
pub fn campaign(rules: Rules, world: World, seed: u64) -> Search {
    let mut ideas = ChaCha8Rng::seed_from_u64(!seed);
    campaign_with_ideas(rules, world.noise, seed, |_| {
        if world.has_effects {
            draw_effect(&mut ideas)
        } else {
            0.0
        }
    })
}

/// Runs a campaign whose ideas have the effects that `idea` gives. Trials take about a minute, and all else no time.
pub fn campaign_with_ideas(
    rules: Rules,
    noise: Noise,
    seed: u64,
    mut idea: impl FnMut(&mut ChaCha8Rng) -> f64,
) -> Search {
    let mut rng = ChaCha8Rng::seed_from_u64(seed);
    let rules = Box::new(Rules {
        goal: noise.goal(),
        ..rules
    });
    let mut search = Search::begin(&Input::Begin {
        rules,
        rig: HARNESS,
        code: code(0.0, 0),
    })
    .unwrap();
    let mut ends = BTreeMap::new();
    let mut now = 0;
    while !search.ended {
        for &work in &search.open_work {
            let is_trial = search.work_items[work].purpose().is_some();
            ends.entry(work).or_insert_with(|| {
                now + if is_trial {
                    rng.random_range(55_000..65_000)
                } else {
                    0
                }
            });
        }
        let first_to_end = search.open_work.iter().min_by_key(|work| ends[*work]);
        let work = *first_to_end.expect("a campaign that has not ended has work");
        now = ends.remove(&work).unwrap();
        let item = &search.work_items[work];
        let truth = truth(&search, item.version);
        let input = match item.kind {
            WorkKind::Propose => Input::Proposed {
                work,
                offer: change(item.version, code(truth + idea(&mut rng), work + 1)),
            },
            WorkKind::Merge => Input::Merged {
                work,
                code: merged_code(&search, work),
            },
            WorkKind::Checks => Input::Passed { work },
            WorkKind::Direct => unreachable!("the harness has no director"),
            WorkKind::Trial { seed: own_seed, .. } => {
                // Campaigns differ in what their seeds and their code do, and in when they begin.
                let number = u64::from_le_bytes(
                    search.versions[item.version].code.0[8..16]
                        .try_into()
                        .unwrap(),
                );
                let trial = Trial {
                    truth,
                    code: number * (2 * seed + 1_000_003),
                    seed: own_seed + 100_000 * seed,
                    at_ms: now + 7_777_777 * seed,
                    has_whole_gpu: item.needs_whole_gpu,
                };
                let run = Run {
                    duration_ms: 60_000,
                    shared: noise.shares_gpu(&trial),
                    ..Run::default()
                };
                Input::Measured {
                    work,
                    value: noise.score(&trial, &mut rng),
                    run,
                }
            }
        };
        search.apply(&input).unwrap();
    }
    search.apply(&Input::Clock { ms: now }).unwrap();
    search
}
