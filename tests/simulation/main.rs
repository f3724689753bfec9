//! The real engine and the workers' real lease logic in a simulated world, where a seed decides every fault.
//!
//! The promises are checked at each step. Then the faults end, and all work must finish.
//! `SEEDS=0..100000 cargo test --release --test simulation -- --nocapture` is the long mode, and
//! `TRACE=1` tells the story of a seed.
#![allow(clippy::unwrap_used)]

mod coordinator;
mod faults;
mod judge;
mod machine;
#[allow(dead_code, reason = "the engine's tests use the rest")]
#[path = "../../engine/tests/queue/scripted.rs"]
mod scripted;
mod users;
mod world;

use std::collections::BTreeMap;
use std::ops::Range;
use std::panic;

use world::World;

/// How often each kind of thing has happened.
pub type Tally = BTreeMap<&'static str, u64>;

/// A safeguard that is switched off, to show that the simulation notices.
#[derive(Clone, Copy, PartialEq)]
pub enum Sabotage {
    NoFencing,
    NoReinstating,
    NoTakeOver,
}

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
    let given = std::env::var("SEEDS").unwrap_or("0..60".to_owned());
    let (first, end) = given.split_once("..").expect("write SEEDS=FIRST..END");
    first.parse().unwrap()..end.parse().unwrap()
}

#[test]
fn the_promises_hold_under_faults_and_the_work_then_finishes() {
    let seeds = seeds();
    let threads = std::thread::available_parallelism().unwrap().get();
    let share = |nth| {
        let mut tally = Tally::new();
        let mut faults = Vec::new();
        for seed in seeds.clone().skip(nth).step_by(threads) {
            match play(seed, None) {
                Ok(own) => own
                    .into_iter()
                    .for_each(|(what, times)| *tally.entry(what).or_default() += times),
                Err(fault) if faults.len() < 5 => {
                    eprintln!("{fault}");
                    faults.push(fault);
                }
                Err(_) => break,
            }
        }
        (tally, faults)
    };
    let mut tally = Tally::new();
    let mut faults = Vec::new();
    std::thread::scope(|scope| {
        for thread in (0..threads)
            .map(|nth| scope.spawn(move || share(nth)))
            .collect::<Vec<_>>()
        {
            let (own, found) = thread.join().unwrap();
            own.into_iter()
                .for_each(|(what, times)| *tally.entry(what).or_default() += times);
            faults.extend(found);
        }
    });
    assert!(faults.is_empty(), "{faults:#?}");
    println!("the seeds {seeds:?} are clean: {tally:#?}");
    let hard_cases = [
        "study closed",
        "campaign ended",
        "lease expired",
        "receipt refused",
        "commit failed",
        "lock lapsed",
        "lease reinstated",
        "attempt displaced",
        "attempt taken over",
    ];
    assert!(
        seeds.count() < 60 || hard_cases.iter().all(|what| tally.contains_key(what)),
        "{tally:#?}"
    );
}

#[test]
fn a_seed_always_plays_the_same() {
    assert_eq!(play(1, None), play(1, None));
}

fn assert_is_found(sabotage: Sabotage, promise: &str) {
    let fault = (0..200)
        .find_map(|seed| play(seed, Some(sabotage)).err())
        .expect("no seed found a fault");
    assert!(fault.contains(promise), "{fault}");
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
    assert_is_found(Sabotage::NoTakeOver, "had no fault of its own");
}
