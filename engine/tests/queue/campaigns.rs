//! A campaign on a queue: its units, its receipts, and the check of its ledger.

use muster_engine::campaign::{self, CampaignVerifier};
use muster_proto::api::JobState;
use muster_proto::campaign::State;

use crate::lab::*;
use crate::sim::*;

pub fn begin(lab: &mut TestPool, file: &str) {
    let (plan, first) = lab.store.start_campaign(file, now(lab.sim.clock).wall);
    lab.sim
        .input(|queue| queue.begin(plan, Default::default(), first))
        .unwrap();
}

fn advance(lab: &mut TestPool) {
    if lab.job().is_due() {
        lab.steer(|job, storage, now| Ok(((), Some(campaign::advance(job, storage, now)?))))
            .unwrap();
    }
}

/// Each proposal adds a file, and a trial scores the number of files.
fn play(lab: &mut TestPool) -> Vec<String> {
    let mut prompts = Vec::new();
    while let Some((grant, given)) = lab.next_unit() {
        prompts.extend(grant.spec.role.iter().map(|role| role.prompt.clone()));
        let left = match grant.spec.role.as_ref().map(|role| role.cycle) {
            Some(0) => Left::files([("files/more", "")]),
            Some(cycle) => Left::files([("files/x", &cycle.to_string())]),
            None => Left::metric("n", given.len() as f64),
        };
        lab.end(&grant, left);
        advance(lab);
    }
    prompts
}

const FILE: &str =
    "{metric: {name: n, goal: maximize}, evaluate: x, propose: x, budget: {candidates: 7}}";

#[test]
fn a_lost_lease_repeats_the_trial_and_is_no_evidence() {
    let mut lab = TestPool::new(1);
    begin(&mut lab, FILE);
    let first = lab.next_unit().unwrap().0;
    lab.sim.restart_worker("w");
    let again = lab.next_unit().unwrap().0;
    assert_eq!(
        (
            &again.unit,
            &again.params,
            again.attempt,
            lab.job().is_due()
        ),
        (&first.unit, &first.params, 2, false)
    );
    play(&mut lab);
    let summary = lab.job().status().campaign.unwrap();
    assert_eq!(
        (
            summary.baseline,
            summary.best,
            summary.candidates[0].state,
            lab.job().state()
        ),
        (Some(1.0), Some(2.0), State::Promoted, JobState::Done)
    );
    assert!(lab.sim.replay() == *lab.sim.queue.state());
}

#[test]
fn the_brief_warns_after_three_without_a_keep_and_demands_after_five() {
    let mut lab = TestPool::new(1);
    begin(&mut lab, FILE);
    let levels: Vec<u8> = play(&mut lab)
        .iter()
        .map(|it| u8::from(it.contains("Warning:")) + 2 * u8::from(it.contains("another family")))
        .collect();
    assert_eq!(levels, [0, 0, 0, 0, 1, 1, 2]);
}

#[test]
fn the_check_of_a_ledger_finds_a_verdict_or_a_score_that_does_not_follow() {
    let mut lab = TestPool::new(1);
    begin(&mut lab, FILE);
    play(&mut lab);
    let check = |old: &str, new: &str| {
        let mut recheck = CampaignVerifier::default();
        let mut lines = lab
            .sim
            .lines
            .iter()
            .map(|line| String::from_utf8_lossy(line).replace(old, new));
        lines
            .try_for_each(|line| recheck.take(serde_json::from_str(&line).unwrap()))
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
