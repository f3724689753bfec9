//! Checks the pool's promises after a chaos run, against the records that the units themselves have written.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use serde_json::Value;

use crate::hosts::{self, Site};
use crate::repeated_work;
use crate::support::{is_alive, wait_for, wait_until};

/// `unit#attempt`.
fn attempt(text: &str) -> (&str, u32) {
    text.split_once('#')
        .map(|(unit, number)| (unit, number.parse().unwrap()))
        .unwrap()
}

/// The command lines of all processes in this namespace, other than this one.
fn processes() -> Vec<String> {
    let ids = fs::read_dir("/proc")
        .unwrap()
        .flatten()
        .filter_map(|it| it.file_name().to_str()?.parse::<u32>().ok());
    let lines = ids
        .filter(|id| *id != 1 && is_alive(&id.to_string()))
        .map(|id| fs::read_to_string(format!("/proc/{id}/cmdline")));
    lines
        .flatten()
        .map(|line| line.replace('\0', " "))
        .collect()
}

pub fn check(site: &mut Site) {
    let is_units = |line: &String| line.starts_with("sleep") || line.contains("MARKS");
    wait_until("no process of a unit is left", || {
        !processes().iter().any(is_units)
    });

    let log = site.sandbox.marks("log");
    let joined = site.sandbox.marks("joined");
    let noted = |word: &str| {
        log.iter()
            .filter_map(|line| line.strip_prefix(word))
            .map(attempt)
            .collect::<Vec<_>>()
    };
    let starts = noted("start ");
    let ends = BTreeSet::from_iter(noted("end "));
    let counted: BTreeMap<&str, u32> = joined.iter().map(|line| attempt(line)).collect();
    assert_eq!(
        (joined.len(), counted.len()),
        (10_000, 10_000),
        "the join must get one result of each unit"
    );
    assert_eq!(
        starts.len(),
        BTreeSet::from_iter(&starts).len(),
        "an attempt has started twice"
    );
    counted.iter().for_each(|(unit, number)| {
        assert!(
            ends.contains(&(unit, *number)),
            "{unit} counts, and never ended"
        )
    });
    noted("saw ").iter().for_each(|(unit, number)| {
        assert_eq!(*number, counted[unit], "two results of {unit} were used")
    });
    assert_eq!(noted("overlap "), [], "two units held one lock");

    let verified = wait_for("the coordinator is back", || {
        Some(site.ask_within("120", "verify")).filter(|it| it.code != 8)
    });
    print!("{}", verified.exits(0).out);
    let ledger = site.ask_within("120", "events j1 --json").exits(0).out;
    let ledger: Vec<Value> = ledger
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    repeated_work::check(&ledger, &starts, &counted, noted("step ").len());
    for host in hosts::all().filter(|it| !hosts::SERVERS.contains(it)) {
        let log = site.sandbox.read(format!("../{host}.log"));
        assert!(
            !log.contains("panicked"),
            "{host}: {:.2000}",
            &log[log.find("panicked").unwrap_or(0)..]
        );
    }
    site.programs.clear();
    wait_until("no keeper is left", || processes().is_empty());
    println!(
        "10,000 units, each done once, in {} starts; programs that ended by themselves: {:?}",
        starts.len(),
        site.exits
    );
}
