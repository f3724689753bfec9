//! What the `confirmed` rule reports under each kind of noise, and on a GPU that is shared.

use muster_engine::campaign::search::WorkKind;
use muster_proto::campaign::{Budget, Input, KeepRule, MinGain, Order, Purpose, Run, State};

use crate::manual_search::*;
use crate::simulated_campaign::*;
use crate::worlds::Noise;

#[test]
fn under_every_noise_changes_that_do_nothing_are_seldom_reported_and_real_ones_are() {
    let mut false_gains = 0;
    let mut real_gains = 0;
    for noise in Noise::ALL {
        for seed in 0..8 {
            let parallel = if seed % 2 == 0 { 1 } else { 8 };
            let run = |has_effects| {
                let rules = rules(KeepRule::Confirmed, parallel, candidate_budget(100));
                campaign(rules, World { has_effects, noise }, seed)
            };
            false_gains += run(false).promotions.min(1);
            let real = run(true);
            real_gains += u32::from(truth(&real, real.trunk) > 0.0);
        }
    }
    // There are 120 campaigns of each kind.
    assert!(false_gains <= 6, "{false_gains}");
    assert!(real_gains >= 114, "{real_gains}");
}

/// Offers one candidate, whose runs give `scores` in turn, over a baseline that always gives `baseline`.
fn promotions_over_steady(baseline: f64, scores: &[f64]) -> u32 {
    let mut manual =
        ManualSearch::with_baseline([baseline; 5], |rules, _| rules.budget.candidates = Some(1));
    manual.add(1.0, None).unwrap();
    let mut scores = scores.iter().copied().cycle();
    manual.run(|_, truth| {
        if truth == 0.0 {
            Some(baseline)
        } else {
            scores.next()
        }
    });
    assert!(manual.search.ended);
    manual.search.promotions
}

#[test]
fn lucky_runs_of_noisy_code_do_not_beat_a_steady_baseline_and_a_real_gain_does() {
    let noise = [0.31, 0.27, 0.33, 0.29, 0.24, -0.52, -0.47, -0.45];
    assert_eq!(
        promotions_over_steady(7.123_45, &noise.map(|it| 7.123_45 + it)),
        0
    );
    assert_eq!(
        promotions_over_steady(7.123_45, &noise.map(|it| 9.123_45 + it)),
        1
    );
}

#[test]
fn ties_of_a_coarse_score_do_not_prove_that_there_is_no_noise() {
    for (baseline, better, worse) in [
        (40.0, 41.0, 39.0),
        (0.8, 0.81, 0.79),
        (100.0, 100.333, 99.667),
        (1234.0, 1234.5, 1233.5),
        (2.0 / 7.0, 3.0 / 7.0, 1.0 / 7.0),
    ] {
        let lucky_first = [[better; 5], [worse; 5]].concat();
        assert_eq!(
            promotions_over_steady(baseline, &lucky_first),
            0,
            "{better}"
        );
        assert_eq!(promotions_over_steady(baseline, &[better]), 1, "{better}");
    }
}

#[test]
fn without_noise_three_runs_are_spent_on_confirming() {
    let budget = Budget {
        runs: Some(300),
        ..Budget::default()
    };
    let world = World {
        has_effects: true,
        noise: Noise::None,
    };
    let search = campaign(rules(KeepRule::Confirmed, 1, budget), world, 3);
    assert!(search.cost.candidates >= 296, "{}", search.cost.candidates);
    assert_eq!(search.head, search.trunk);
}

#[test]
fn the_noise_shrinks_with_a_time_that_has_been_cut() {
    let baseline = [100.0, 105.0, 95.0, 104.0, 96.0];
    let mut manual = ManualSearch::with_baseline(baseline, |rules, _| {
        rules.goal = muster_proto::plan::Goal::Minimize
    });
    for seconds in [5.0, 4.0, 3.0] {
        manual.add(1.0, None).unwrap();
        manual.run(|_, _| Some(seconds));
    }
    assert_eq!(manual.states(), [State::Kept; 3]);
}

#[test]
fn a_small_gain_is_kept_on_a_head_that_is_far_quieter_than_the_baseline() {
    let mut manual = ManualSearch::new(|_, _| {});
    let mut wobble = [0.0, 0.01, -0.01].into_iter().cycle();
    for effect in [25.0, 0.5, 0.4, 0.1] {
        manual.add(effect, None).unwrap();
        manual.run(|_, truth| Some(truth + wobble.next().unwrap()));
    }
    assert_eq!(manual.states(), [State::Kept; 4]);
    assert!(manual.search.segment().noise.sigma < 0.02);
}

#[test]
fn a_change_that_crashes_on_the_holdout_does_not_undo_the_gains_before_it() {
    let mut manual = ManualSearch::new(|_, harness| harness.has_holdout = true);
    manual.try_out(&[5.0, 5.0, 5.0, 5.0]);
    manual.order(Order::Stop { now: false }).unwrap();
    manual.run(|kind, truth| {
        Some(if is_trial_for(kind, Purpose::Holdout) && truth > 12.0 {
            f64::NAN
        } else {
            truth
        })
    });
    assert_eq!(
        manual.states(),
        [
            State::Promoted,
            State::Promoted,
            State::Discarded,
            State::Discarded
        ]
    );
    assert!(manual.search.ended);
}

#[test]
fn a_gain_below_min_gain_is_discarded_under_every_rule_that_decides() {
    for keep in [KeepRule::Confirmed, KeepRule::Strict, KeepRule::NoiseFloor] {
        for least in [MinGain::Absolute(2.0), MinGain::Percent(4.0)] {
            let mut manual = ManualSearch::with_baseline([50.0; 5], |rules, _| {
                rules.keep = keep;
                rules.min_gain = Some(least);
            });
            manual.add(1.9, None).unwrap();
            manual.run(|_, truth| Some(50.0 + truth));
            manual.add(2.1, None).unwrap();
            manual.order(Order::Stop { now: false }).unwrap();
            manual.run(|_, truth| Some(50.0 + truth));
            assert_eq!(
                manual.states(),
                [State::Discarded, State::Promoted],
                "{keep}"
            );
        }
    }
}

/// Ends all trials. One that may share its GPU does, and scores `factor` times what it would alone.
fn run_beside_a_neighbour(manual: &mut ManualSearch, factor: f64) {
    while let Some(&work) = manual.search.open_work.first() {
        let item = &manual.search.work_items[work];
        assert!(matches!(item.kind, WorkKind::Trial { .. }));
        let shared = !item.needs_whole_gpu;
        let alone = 50.0 + truth(&manual.search, item.version);
        let value = if shared { alone * factor } else { alone };
        let run = Run {
            shared,
            ..Run::default()
        };
        manual
            .search
            .apply(&Input::Measured { work, value, run })
            .unwrap();
    }
}

#[test]
fn a_trial_that_a_neighbour_has_slowed_is_run_again_and_later_ones_get_whole_gpus() {
    let mut manual = ManualSearch::with_baseline([50.0; 5], |_, _| {});
    for _ in 0..2 {
        manual.add(10.0, None).unwrap();
        run_beside_a_neighbour(&mut manual, 0.5);
    }
    assert_eq!(manual.states(), [State::Kept; 2]);
    assert_eq!(manual.trials(Purpose::Screen), 3);
    assert!(manual.search.notes[0].contains("(30 against 60)"));
    assert!(!manual.search.counts_shared_trials());
}

#[test]
fn trials_go_on_sharing_gpus_where_that_changes_no_score() {
    let mut manual = ManualSearch::with_baseline([50.0; 5], |_, _| {});
    for _ in 0..5 {
        manual.add(10.0, None).unwrap();
        run_beside_a_neighbour(&mut manual, 1.0);
    }
    assert_eq!(manual.states(), [State::Kept; 5]);
    assert_eq!(manual.trials(Purpose::Screen), 5 + 3);
    assert!(manual.search.counts_shared_trials());
}
