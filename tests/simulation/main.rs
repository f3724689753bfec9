//! The coordinator's real decider and the workers' real lease logic in a simulated world, where a seed
//! decides every fault.
//!
//! The promises are checked at each step. Then the faults end, and all work must finish.
//! `SEEDS=0..100000 cargo test --release --test simulation -- --nocapture` is the long mode, and
//! `TRACE=1` tells the story of a seed.
#![allow(clippy::unwrap_used)]

mod attempt;
mod coordinator;
mod disk;
mod faults;
mod judge;
mod machine;
mod node;
mod replaced;
#[allow(dead_code, reason = "the engine's tests use the rest")]
#[path = "../../engine/tests/queue/scripted.rs"]
mod scripted;
mod shared;
mod users;
mod world;

use std::ops::Range;
use std::panic;
use std::sync::Mutex;

use judge::Tally;
use shared::Sabotage;
use world::World;

/// A run stops once this many seeds have failed.
const MOST_FAULTS: usize = 10;
/// What a run of this many seeds must have met, so that its being clean means something.
const ENOUGH_SEEDS: u64 = 60;
const HARD_CASES: [&str; 19] = [
    "study closed",
    "campaign ended",
    "lease expired",
    "receipt refused",
    "commit failed",
    "lock lapsed",
    "lease reinstated",
    "attempt displaced",
    "attempt taken over",
    "checkpoint salvaged",
    "upload outlasted a lease",
    "coordinator gave way",
    "copy of a worker refused",
    "unit pre-empted",
    "lease under a quota",
    "multi-node unit done",
    "node lost",
    "node failed for a lost peer",
    "multi-node unit pre-empted",
];

fn play(seed: u64, sabotage: Option<Sabotage>) -> Result<Tally, String> {
    panic::catch_unwind(|| World::new(seed, sabotage).run()).map_err(|cause| {
        let why = cause
            .downcast_ref::<String>()
            .map(String::as_str)
            .or(cause.downcast_ref::<&str>().copied());
        format!("seed {seed}: {:.300}", why.unwrap_or_default())
    })
}

fn seeds() -> Range<u64> {
    let Ok(given) = std::env::var("SEEDS") else {
        return 0..ENOUGH_SEEDS;
    };
    let (first, end) = given.split_once("..").expect("write SEEDS=FIRST..END");
    first.parse().unwrap()..end.parse().unwrap()
}

#[test]
fn the_promises_hold_under_faults_and_the_work_then_finishes() {
    let seeds = seeds();
    let unplayed = Mutex::new(seeds.clone());
    let tally = Mutex::new(Tally::new());
    let faults = Mutex::new(Vec::new());
    let next_seed = || {
        unplayed
            .lock()
            .unwrap()
            .next()
            .filter(|_| faults.lock().unwrap().len() < MOST_FAULTS)
    };
    let play_all = || {
        while let Some(seed) = next_seed() {
            match play(seed, None) {
                Ok(counts) => {
                    for (what, times) in counts {
                        *tally.lock().unwrap().entry(what).or_default() += times;
                    }
                }
                Err(fault) => {
                    eprintln!("{fault}");
                    faults.lock().unwrap().push(fault);
                }
            }
        }
    };
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().unwrap().get() {
            scope.spawn(play_all);
        }
    });
    let faults = faults.into_inner().unwrap();
    let tally = tally.into_inner().unwrap();
    assert!(faults.is_empty(), "{faults:#?}");
    println!("the seeds {seeds:?} are clean: {tally:#?}");
    if seeds.end - seeds.start >= ENOUGH_SEEDS {
        for case in HARD_CASES {
            assert!(tally.contains_key(case), "no seed had a case of `{case}`");
        }
    }
}

#[test]
fn a_seed_always_plays_the_same() {
    assert_eq!(play(1, None), play(1, None));
}

/// A sabotage can break other promises too, so this looks for a seed on which it breaks `promise`.
fn assert_is_found(sabotage: Sabotage, promise: &str) {
    let mut faults = (0..300).filter_map(|seed| play(seed, Some(sabotage)).err());
    assert!(
        faults.any(|fault| fault.contains(promise)),
        "no seed broke `{promise}`"
    );
}

#[test]
fn with_fencing_switched_off_it_finds_the_fault() {
    assert_is_found(
        Sabotage::NoFencing,
        "promise 2: a receipt from a lost lease has counted",
    );
}

#[test]
fn with_reinstating_switched_off_it_finds_the_fault() {
    assert_is_found(
        Sabotage::NoReinstating,
        "was thrown away, and nobody else has taken its unit",
    );
}

#[test]
fn when_a_restarted_worker_takes_nothing_over_it_finds_the_fault() {
    assert_is_found(
        Sabotage::NoTakeOver,
        "promise 3: a restart in place has stopped",
    );
}

#[test]
fn when_a_new_worker_salvages_no_checkpoint_it_finds_the_fault() {
    assert_is_found(Sabotage::NoSalvage, "promise 10");
}

#[test]
fn when_uploads_hold_up_heartbeats_it_finds_the_fault() {
    assert_is_found(Sabotage::UploadsBlockHeartbeats, "had no fault of its own");
}

#[test]
fn when_a_replaced_coordinator_does_not_listen_first_it_finds_the_fault() {
    assert_is_found(
        Sabotage::NoListening,
        "promise 12: a replaced coordinator has answered",
    );
}

#[test]
fn when_a_second_coordinator_takes_no_higher_epoch_it_finds_the_fault() {
    assert_is_found(
        Sabotage::NoEpochs,
        "promise 12: a replaced coordinator has answered",
    );
}

#[test]
fn when_workers_do_not_name_their_starts_it_finds_the_fault() {
    assert_is_found(
        Sabotage::NoStartNumbers,
        "promise 12: a copy of a worker was admitted",
    );
}
