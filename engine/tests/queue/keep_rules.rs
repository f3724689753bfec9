//! What a campaign's search keeps and promotes under each keep rule, given its scores by the test.

use muster_proto::campaign::{
    Budget, Choice, Input, KeepRule, Order, Purpose, Rules, Run, State, StopReason, VerdictKind,
};

use crate::manual_search::*;
use crate::simulated_campaign::*;
use crate::worlds::Noise;

#[test]
fn a_budget_of_runs_is_never_passed_and_eight_slots_are_five_times_sooner() {
    let world = World {
        has_effects: true,
        noise: Noise::Gaussian,
    };
    for (seed, keep) in (0..60).zip(
        [KeepRule::Confirmed, KeepRule::Strict, KeepRule::NoiseFloor]
            .into_iter()
            .cycle(),
    ) {
        let runs = 3 + seed as u32 * 2;
        let search = campaign(
            rules(
                keep,
                1 + seed as u32 % 8,
                Budget {
                    runs: Some(runs),
                    ..Budget::default()
                },
            ),
            world,
            seed,
        );
        assert!(
            search.cost.runs <= runs
                && search.stop == Some(StopReason::Budget)
                && search.head == search.trunk,
            "{seed}"
        );
    }
    let time = |parallel| {
        (0..10)
            .map(|seed| {
                campaign(
                    rules(KeepRule::Confirmed, parallel, candidate_budget(100)),
                    world,
                    seed,
                )
                .cost
                .time_ms
            })
            .sum::<u64>()
    };
    assert!(time(1) > 5 * time(8));
}

/// Verdicts are recomputed from old ledgers, so these may change only with `RULES_VERSION`.
#[test]
fn the_rules_of_version_1_decide_as_they_always_have() {
    let run = |keep, parallel| {
        let rules = Rules {
            version: 1,
            ..rules(keep, parallel, candidate_budget(200))
        };
        campaign_with_ideas(rules, Noise::HeavyTails, 1, draw_effect)
    };
    let all = [KeepRule::Confirmed, KeepRule::Strict, KeepRule::NoiseFloor]
        .into_iter()
        .flat_map(|keep| [run(keep, 1), run(keep, 8)]);
    let essentials: Vec<_> = all
        .flat_map(|it| it.verdicts)
        .map(|it| (it.ruling, it.keys, it.trials))
        .collect();
    assert_eq!(
        format!(
            "{:.12}",
            muster_proto::Hash::of(&serde_json::to_vec(&essentials).unwrap())
        ),
        "f4de67845e94"
    );
}

#[test]
fn confirmed_gives_a_doubtful_gain_a_second_run_and_promotes_only_what_holds_on_fresh_seeds() {
    let mut manual = ManualSearch::new(|_, _| {});
    assert_eq!(
        (
            manual.search.segment().noise.sigma,
            manual.search.seed_affects_score(),
            manual.trials(Purpose::Baseline)
        ),
        (1.0, Some(true), 6)
    );
    manual.try_out(&[0.8, 1.0, 4.0]);
    assert_eq!(
        (
            manual.states(),
            manual.trials(Purpose::Screen),
            manual.search.trunk
        ),
        (vec![State::Discarded, State::Kept, State::Kept], 4, 0)
    );
    manual.order(Order::Stop { now: false }).unwrap();
    manual.run_all();
    assert_eq!(
        (
            manual.states()[1],
            manual.search.score(manual.search.trunk),
            manual.search.ended
        ),
        (State::Promoted, Some(5.0), true)
    );
}

#[test]
fn a_lucky_head_is_rolled_back_and_what_was_tried_on_it_is_screened_again() {
    let mut manual = ManualSearch::new(|rules, _| rules.budget.target = Some(20.0));
    manual.add(0.0, None).unwrap();
    manual.run(|kind, _| is_trial_for(kind, Purpose::Screen).then_some(30.0));
    manual.add(5.0, None).unwrap();
    manual.run(|kind, truth| is_trial_for(kind, Purpose::Confirm).then_some(truth));
    assert_eq!(
        (manual.states(), manual.search.head, manual.search.stop),
        (vec![State::Discarded, State::Running], 0, None)
    );
    manual.run_all();
    assert_eq!(
        (
            manual.states()[1],
            manual.search.lineage(manual.search.head).count()
        ),
        (State::Kept, 2)
    );
}

#[test]
fn strict_and_noise_floor_keep_by_their_own_bars() {
    let mut manual = ManualSearch::new(|rules, _| rules.keep = KeepRule::Strict);
    manual.try_out(&[0.0, 0.01]);
    assert_eq!(manual.states(), [State::Discarded, State::Promoted]);
    let mut manual = ManualSearch::new(|rules, _| rules.keep = KeepRule::NoiseFloor);
    manual.try_out(&[0.9, 2.1]);
    assert_eq!(manual.trials(Purpose::Screen), 2);
    manual.try_out(&[1.5]);
    manual.add(0.5, None).unwrap();
    let first = *manual.search.open_work.first().unwrap();
    manual
        .search
        .apply(&Input::Measured {
            work: first,
            value: 5.2,
            run: Run::default(),
        })
        .unwrap();
    manual.run_all();
    assert_eq!(
        (manual.states(), manual.trials(Purpose::Screen)),
        (
            vec![
                State::Discarded,
                State::Promoted,
                State::Promoted,
                State::Discarded
            ],
            10
        )
    );
}

#[test]
fn manual_only_advises() {
    let mut manual = ManualSearch::new(|rules, _| rules.keep = KeepRule::Manual);
    manual.try_out(&[1.5]);
    let advice = |manual: &ManualSearch| {
        manual
            .search
            .verdicts
            .last()
            .unwrap()
            .why
            .rsplit('`')
            .nth(1)
            .unwrap()
            .to_owned()
    };
    assert_eq!(
        (advice(&manual), manual.search.open_work.len()),
        ("more".to_owned(), 0)
    );
    manual.decide(Some("1"), Choice::More);
    manual.run_all();
    assert_eq!(
        (advice(&manual), manual.trials(Purpose::Screen)),
        ("keep".to_owned(), 3)
    );
    manual.decide(Some("1"), Choice::Keep);
    manual.try_out(&[-1.0]);
    assert_eq!(advice(&manual), "discard");
    manual.decide(Some("2"), Choice::Keep);
    assert_eq!(manual.states(), [State::Promoted; 2]);
    manual.decide(Some("1"), Choice::Rewind);
    assert_eq!(
        (
            manual.states()[1],
            truth(&manual.search, manual.search.trunk)
        ),
        (State::Discarded, 1.5)
    );
    manual.try_out(&[-9.0, -9.1, -9.2]);
    assert_eq!(advice(&manual), "rebaseline");
}

#[test]
fn a_gain_that_the_holdout_lacks_is_not_promoted() {
    for keep in [KeepRule::Confirmed, KeepRule::Strict] {
        let mut manual = ManualSearch::new(|rules, harness| {
            rules.keep = keep;
            harness.has_holdout = true;
        });
        manual.add(9.0, None).unwrap();
        manual.order(Order::Stop { now: false }).unwrap();
        manual.run(|kind, truth| {
            Some(if is_trial_for(kind, Purpose::Holdout) {
                0.5
            } else {
                truth
            })
        });
        assert_eq!(
            (
                manual.states(),
                manual.search.promotions,
                manual.search.ended
            ),
            (vec![State::Discarded], 0, true)
        );
    }
}

#[test]
fn a_holdout_that_is_itself_broken_blocks_the_campaign_and_undoes_no_gain() {
    let mut manual = ManualSearch::new(|rules, harness| {
        rules.budget.candidates = Some(1);
        harness.has_holdout = true;
    });
    manual.add(9.0, None).unwrap();
    manual.run(|kind, truth| {
        Some(if is_trial_for(kind, Purpose::Holdout) {
            f64::NAN
        } else {
            truth
        })
    });
    assert_eq!(
        (
            manual.states(),
            manual.search.blocked().is_some(),
            manual.search.ended
        ),
        (vec![State::Kept], true, false)
    );
    manual.decide(None, Choice::Rebaseline);
    manual.run_all();
    assert_eq!(
        (manual.states(), manual.search.ended),
        (vec![State::Promoted], true)
    );
}

#[test]
fn a_person_can_undo_a_keep_and_what_came_after_it_stays() {
    let mut manual = ManualSearch::new(|_, _| {});
    manual.try_out(&[6.0, 9.0]);
    manual.decide(Some("1"), Choice::Discard);
    manual.run_all();
    assert_eq!(
        (manual.states(), truth(&manual.search, manual.search.head)),
        (vec![State::Discarded, State::Kept], 9.0)
    );
}

#[test]
fn a_drift_of_the_trunk_opens_a_segment_and_is_not_taken_for_a_gain() {
    let mut manual = ManualSearch::new(|rules, _| rules.budget.target = Some(25.0));
    manual.add(0.0, None).unwrap();
    manual.run(|_, truth| Some(truth + 26.0));
    assert_eq!(
        (manual.search.promotions, manual.search.segments.len()),
        (0, 2)
    );
    assert!(
        manual
            .search
            .verdicts
            .iter()
            .any(|it| it.ruling == VerdictKind::Segment && it.why.contains("drifted"))
    );
}
