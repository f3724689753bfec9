//! The chaos test runs 10,000 units on real processes and a three-node JetStream cluster, under hundreds of faults.
//!
//! `cargo test --release --test chaos` runs it, inside user, mount, network and process namespaces of its own.
//! `SEED` chooses the faults. Timing differs from run to run.
#![allow(clippy::unwrap_used)]

mod audit;
mod faults;
mod hosts;
mod repeated_work;
#[path = "../support/mod.rs"]
mod support;

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::{Duration, Instant};

use faults::Storm;
use hosts::{Site, WORKERS};

/// Every attempt notes its start and its end in `$MARKS`, where muster does not look.
const PLAN: &str = include_str!("plan.yaml");
const STORM: Duration = Duration::from_secs(12 * 60);
const DEADLINE: Duration = Duration::from_secs(20 * 60);

fn main() {
    if std::process::id() != 1 {
        let mut command = Command::new("unshare");
        command.args([
            "--map-root-user",
            "--mount",
            "--net",
            "--pid",
            "--kill-child",
            "--mount-proc",
        ]);
        command.env(
            "PATH",
            format!("{}:/usr/sbin", std::env::var("PATH").unwrap()),
        );
        panic!(
            "cannot run unshare: {}",
            command.arg(std::env::current_exe().unwrap()).exec()
        );
    }
    let mut site = Site::build();
    let seed = std::env::var("SEED").map_or(1, |seed| seed.parse().unwrap());
    site.sandbox.write("plan.yaml", PLAN);
    support::wait_until("the pool serves", || site.ask("status").code == 0);
    site.ask_within("60", "submit plan.yaml").exits(0);

    let started = Instant::now();
    let mut storm = Storm::new(seed);
    let mut next_word = 0;
    loop {
        assert!(
            started.elapsed() < DEADLINE,
            "the work does not finish: {}",
            site.ask("why j1").out
        );
        std::thread::sleep(Duration::from_millis(100));
        storm.heal(&mut site, Instant::now());
        site.restart_what_has_ended();
        if started.elapsed() < STORM {
            storm.strike(&mut site);
        }
        if started.elapsed().as_secs() < next_word || !storm.spares_the_coordinator() {
            continue;
        }
        next_word = started.elapsed().as_secs() + 5;
        let Some(status) = Some(site.ask("status j1 --json"))
            .filter(|it| it.code == 0)
            .map(|it| it.json())
        else {
            continue;
        };
        println!(
            "{:>4} s, {} faults: {}",
            started.elapsed().as_secs(),
            storm.count(),
            status["counts"]
        );
        if status["state"] == "done" {
            break;
        }
        // As an operator would: a unit that has lost three leases waits, and so does a worker whose disk was full.
        assert!(
            status["counts"]["failed"].as_u64().unwrap_or(0) == 0,
            "{}",
            site.ask("status j1").out
        );
        site.ask("retry j1");
        WORKERS
            .iter()
            .for_each(|name| drop(site.ask(&format!("undrain {name}"))));
    }
    storm.heal(&mut site, Instant::now() + DEADLINE);
    println!(
        "{} faults in {} s: {:#?}",
        storm.count(),
        started.elapsed().as_secs(),
        storm.tally
    );
    assert!(storm.count() >= 200);
    audit::check(&mut site);
}
