//! A campaign on a queue: its units, its receipts, and the check of its ledger.

use muster_engine::campaign::{self, CampaignVerifier};
use muster_proto::api::JobState;
use muster_proto::campaign::State;

use crate::sim::*;
use crate::test_pool::*;

pub fn begin(pool: &mut TestPool, file: &str) {
    let (plan, first) = pool.store.start_campaign(file, now(pool.sim.clock).wall);
    pool.sim
        .input(|queue| queue.start_driven_job(plan, Default::default(), first))
        .unwrap();
}

pub fn advance(pool: &mut TestPool) {
    if pool.job().is_due() {
        pool.make_move(|job, storage, now| Ok(((), Some(campaign::advance(job, storage, now)?))))
            .unwrap();
    }
}

/// Each proposal adds a file, and a trial scores the number of files.
fn play(pool: &mut TestPool) -> Vec<String> {
    let mut prompts = Vec::new();
    while let Some((grant, given)) = pool.next_unit() {
        prompts.extend(grant.spec.role.iter().map(|role| role.prompt.clone()));
        let left = match grant.spec.role.as_ref().map(|role| role.cycle) {
            Some(0) => UnitOutput::files([("files/more", "")]),
            Some(cycle) => UnitOutput::files([("files/x", &cycle.to_string())]),
            None => UnitOutput::metric("n", given.len() as f64),
        };
        pool.end(&grant, left);
        advance(pool);
    }
    prompts
}

const FILE: &str =
    "{metric: {name: n, goal: maximize}, evaluate: x, propose: x, budget: {candidates: 7}}";

#[test]
fn a_lost_lease_repeats_the_trial_and_is_no_evidence() {
    let mut pool = TestPool::new(1);
    begin(&mut pool, FILE);
    let first = pool.next_unit().unwrap().0;
    pool.sim.restart_worker("w");
    let again = pool.next_unit().unwrap().0;
    assert_eq!(
        (
            &again.unit,
            &again.params,
            again.attempt,
            pool.job().is_due()
        ),
        (&first.unit, &first.params, 2, false)
    );
    play(&mut pool);
    let summary = pool.job().status().campaign.unwrap();
    assert_eq!(
        (
            summary.baseline,
            summary.best,
            summary.candidates[0].state,
            pool.job().state()
        ),
        (Some(1.0), Some(2.0), State::Promoted, JobState::Done)
    );
    assert!(pool.sim.replay() == *pool.sim.queue.state());
}

#[test]
fn the_brief_warns_after_three_without_a_keep_and_demands_after_five() {
    let mut pool = TestPool::new(1);
    begin(&mut pool, FILE);
    let levels: Vec<u8> = play(&mut pool)
        .iter()
        .map(|it| u8::from(it.contains("Warning:")) + 2 * u8::from(it.contains("another family")))
        .collect();
    assert_eq!(levels, [0, 0, 0, 0, 1, 1, 2]);
}

#[test]
fn the_check_of_a_ledger_finds_a_verdict_or_a_score_that_does_not_follow() {
    let mut pool = TestPool::new(1);
    begin(&mut pool, FILE);
    play(&mut pool);
    let check = |old: &str, new: &str| {
        let mut recheck = CampaignVerifier::default();
        let mut lines = pool
            .sim
            .lines
            .iter()
            .map(|line| String::from_utf8_lossy(line).replace(old, new));
        lines
            .try_for_each(|line| recheck.check_entry(serde_json::from_str(&line).unwrap()))
            .map(|()| recheck.verdicts)
            .map_err(|fault| fault.what)
    };
    assert_eq!(check("", ""), Ok(11));
    assert!(
        check(r#""ruling":"discarded""#, r#""ruling":"kept""#)
            .unwrap_err()
            .contains("where its rules give `discarded 2")
    );
    assert!(
        check(r#""value":2.0"#, r#""value":3.0"#)
            .unwrap_err()
            .contains("is not in its receipt")
    );
    assert!(
        check(r#""metrics":{"n":2.0}"#, r#""metrics":{"n":1.0}"#)
            .unwrap_err()
            .contains("is not in its receipt")
    );
}
