//! Checks that a unit's work was done twice only if a worker or its disk failed, or if another worker really took
//! the unit.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

/// The steps that the long units of the plan need in all, and how long one takes.
const STEPS: usize = 8 * 240;
const STEP_SECONDS: f64 = 0.5;

/// `starts` are the attempts whose commands started, and `counted` is the attempt that counts for each unit.
pub fn check(
    ledger: &[Value],
    starts: &[(&str, u32)],
    counted: &BTreeMap<&str, u32>,
    steps_done: usize,
) {
    let started: BTreeSet<_> = starts.iter().copied().collect();
    let mut last_lease: BTreeMap<&str, &Value> = BTreeMap::new();
    let mut silent = BTreeSet::new();
    let mut reinstated = BTreeSet::new();
    for event in ledger {
        let Some(unit) = event["unit"].as_str() else {
            continue;
        };
        if event["kind"] == "lease_expired" && event["may_return"] == true {
            silent.insert(unit);
        }
        if event["kind"] != "leased" {
            continue;
        }
        let lease = event.get("lease").unwrap_or(event);
        let earlier = last_lease
            .insert(unit, lease)
            .filter(|_| silent.remove(unit));
        if lease["reinstated"] == true {
            reinstated.insert(unit);
        } else if let Some(earlier) = earlier {
            let is_same_process = ["worker", "incarnation"]
                .iter()
                .all(|key| earlier[key] == lease[key]);
            let had_begun = started.contains(&(unit, earlier["attempt"].as_u64().unwrap() as u32));
            assert!(
                !(is_same_process && had_begun),
                "{unit} began again on the worker that had it: {event}"
            );
        }
    }
    for (unit, number) in starts {
        assert!(
            *number <= counted[unit] || reinstated.contains(unit),
            "{unit} ran again after it was done"
        );
    }
    let twice = (steps_done - STEPS) as f64 * STEP_SECONDS;
    let needed = STEPS as f64 * STEP_SECONDS;
    println!(
        "{} units were reinstated; of the long units' {needed} s of work, {twice} s were done twice",
        reinstated.len()
    );
}
