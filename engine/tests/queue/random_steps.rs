//! The random inputs with which `random` drives the queue.

use crate::sim::*;
use muster_proto::receipt::Outcome;
use proptest::prelude::*;
use proptest::sample::{Index, select};

pub const WORKERS: [&str; 3] = ["a", "b", "c"];

pub const ASKS: [&str; 10] = [
    "",
    "",
    "cpus: 3,",
    "memory: 40GiB,",
    "gpus: 1,",
    "gpus: 2, timeout: 1m,",
    "vram: 30GiB, timeout: 1s,",
    "vram: auto,",
    "reuse: true,",
    "retries: 1, priority: 1,",
];

pub const OUTCOMES: [Outcome; 10] = {
    use Outcome::*;
    [
        Succeeded, Succeeded, Succeeded, Succeeded, Failed, Failed, TimedOut, OutOfVram,
        HandedBack, Fault,
    ]
};

/// What one entry of a plan asks for, how many cells it has, which earlier one it waits for, and how.
pub type Block = (&'static str, usize, Option<(Index, u8)>);

#[derive(Clone, Debug)]
pub enum Step {
    Submit(Vec<Block>, &'static str),
    Add(Index, Block),
    Sync(&'static str),
    /// The request arrives, and its reply does not.
    LoseReply(&'static str),
    /// An earlier request arrives again.
    Repeat(Index),
    End(&'static str, Index, Outcome, bool),
    Progress(&'static str, Index, u8),
    Return(&'static str, Index),
    Advance(u64),
    RestartWorker(&'static str),
    RestartCoordinator,
    Cancel(Index, Option<Index>),
    Retry(Index, Option<Index>, u8),
    Hold(Index, bool),
    Drain(&'static str, Option<bool>),
    Reuse(bool),
}

pub fn step() -> impl Strategy<Value = Step> {
    let block = || {
        (
            select(&ASKS[..]),
            prop_oneof![0..4_usize, Just(14)],
            any::<Option<(Index, u8)>>(),
        )
    };
    let worker = || select(&WORKERS[..]);
    let index = any::<Index>;
    let caps = select(&["", "", "max_parallel: 2", "max_gpus: 2"][..]);
    prop_oneof![
        3 => (prop::collection::vec(block(), 1..5), caps).prop_map(|(blocks, caps)| Step::Submit(blocks, caps)),
        1 => (index(), block()).prop_map(|(job, block)| Step::Add(job, block)),
        10 => worker().prop_map(Step::Sync),
        2 => worker().prop_map(Step::LoseReply),
        2 => index().prop_map(Step::Repeat),
        30 => (worker(), index(), select(&OUTCOMES[..]), any::<bool>()).prop_map(|(w, at, outcome, flag)| Step::End(w, at, outcome, flag)),
        4 => (worker(), index(), any::<u8>()).prop_map(|(worker, at, value)| Step::Progress(worker, at, value)),
        1 => (worker(), index()).prop_map(|(worker, at)| Step::Return(worker, at)),
        3 => (0..LEASE).prop_map(Step::Advance),
        2 => worker().prop_map(Step::RestartWorker),
        1 => Just(Step::RestartCoordinator),
        2 => any::<(Index, Option<Index>)>().prop_map(|(job, unit)| Step::Cancel(job, unit)),
        3 => any::<(Index, Option<Index>, u8)>().prop_map(|(job, unit, how)| Step::Retry(job, unit, how)),
        1 => any::<(Index, bool)>().prop_map(|(job, holds)| Step::Hold(job, holds)),
        1 => (worker(), any::<Option<bool>>()).prop_map(|(worker, drain)| Step::Drain(worker, drain)),
        3 => any::<bool>().prop_map(Step::Reuse),
    ]
}

/// `earlier` has, for each entry that the job has so far, whether it has cells.
pub fn entry((asks, cells, link): &Block, earlier: &mut Vec<bool>) -> String {
    let link = link
        .filter(|_| !earlier.is_empty())
        .map(|(at, how)| (at.index(earlier.len()), how));
    let follows = link.is_some_and(|(at, how)| earlier[at] && how % 3 == 0);
    let waits = link.map_or(String::new(), |(at, how)| {
        format!(
            "{}: u{at}, when: {},",
            if follows { "each" } else { "needs" },
            if how < 80 { "finished" } else { "done" }
        )
    });
    let halves = if *cells == 3 {
        "stop_early: {metric: m, goal: min, eta: 2},"
    } else {
        ""
    };
    let matrix = if follows || *cells == 0 {
        String::new()
    } else {
        format!("matrix: {{n: range({cells})}}, {halves}")
    };
    earlier.push(follows || *cells > 0);
    format!(
        "{{id: u{}, {asks} {waits} {matrix} run: x}}",
        earlier.len() - 1
    )
}
