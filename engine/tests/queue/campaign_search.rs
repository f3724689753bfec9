//! Tests a campaign's tree of ideas, its approvals, its proposer and the ways in which it ends. The keep rules are
//! tested in `keep_rules.rs`.

use crate::manual_search::*;
use muster_proto::campaign::{Approval, Choice, Input, Order, Purpose, State, StopReason};

#[test]
fn a_crash_spends_its_candidate_is_not_run_again_and_is_no_plateau() {
    let mut manual = ManualSearch::new(|rules, _| {
        rules.budget.candidates = Some(3);
        rules.stop_after = Some(2);
    });
    manual.try_out(&[f64::NAN]);
    manual.try_out(&[-1.0]);
    assert_eq!(
        (
            manual.trials(Purpose::Screen),
            manual.search.streak,
            manual.search.stop
        ),
        (2, 1, None)
    );
    manual.add(-1.0, None).unwrap();
    assert!(
        manual
            .add(1.0, None)
            .unwrap_err()
            .contains("no more candidates")
    );
}

#[test]
fn depth_and_parallelism_are_capped_and_only_pending_leaves_are_dispatched() {
    let mut manual = ManualSearch::new(|rules, harness| {
        rules.parallel = 2;
        rules.max_depth = 2;
        harness.has_proposer = true;
        rules.approval = Approval::Direction;
    });
    let idea = |parent: Option<&str>| Order::Idea {
        hypothesis: "h".to_owned(),
        parent: parent.map(str::to_owned),
    };
    for parent in [None, Some("1")] {
        manual.order(idea(parent)).unwrap();
    }
    assert!(
        manual
            .order(idea(Some("1.1")))
            .unwrap_err()
            .contains("max_depth")
    );
    assert!(
        manual
            .order(Order::Dispatch {
                key: "1".to_owned()
            })
            .unwrap_err()
            .contains("no pending leaf")
    );
    manual
        .order(Order::Dispatch {
            key: "1.1".to_owned(),
        })
        .unwrap();
    assert!(
        manual
            .order(Order::Dispatch {
                key: "1.1".to_owned()
            })
            .is_err()
    );
    for _ in 0..3 {
        manual.add(1.0, None).unwrap();
    }
    assert_eq!(manual.search.open_work.len(), 2);
}

#[test]
fn lessons_reach_every_ancestor_within_a_limit_and_pruning_covers_the_subtree() {
    let mut manual = ManualSearch::new(|_, _| {});
    for parent in [None, Some("1"), Some("1.1"), None] {
        manual.add(0.0, parent).unwrap();
    }
    for at in 0..50 {
        manual
            .order(Order::Note {
                text: format!("{at:100}."),
                key: Some("1.1.1".to_owned()),
            })
            .unwrap();
    }
    for _ in 0..9 {
        manual
            .order(Order::Note {
                text: "x".repeat(500),
                key: Some("2".to_owned()),
            })
            .unwrap();
    }
    let lessons = manual.search.lessons();
    assert!(
        [0, 1, 2].iter().all(|&at| lessons[at][0] == "[1.1.1] 49.")
            && lessons[4].len() == 59
            && lessons[3].len() == 3
    );
    manual
        .order(Order::Prune {
            key: "1".to_owned(),
            reason: "a dead end".to_owned(),
        })
        .unwrap();
    assert_eq!(
        (manual.states(), manual.search.open_work.len()),
        (
            vec![State::Pruned, State::Pruned, State::Pruned, State::Running],
            1
        )
    );
    assert_eq!(
        manual.search.candidates[2].reason.as_deref(),
        Some("a dead end")
    );
    assert!(
        manual
            .add(1.0, Some("1.1"))
            .unwrap_err()
            .contains("was pruned")
    );
}

#[test]
fn a_plateau_closes_exhausted_parents_and_stop_after_ends_it() {
    let mut manual = ManualSearch::new(|rules, _| rules.stop_after = Some(6));
    manual.try_out(&[0.0]);
    for _ in 0..4 {
        manual.add(0.0, Some("1")).unwrap();
        manual.run_all();
    }
    assert!(
        manual
            .add(0.0, Some("1"))
            .unwrap_err()
            .contains("exhausted")
    );
    manual.try_out(&[0.0]);
    assert_eq!(
        (manual.search.stop, manual.search.ended),
        (Some(StopReason::Plateau), true)
    );
}

#[test]
fn approval_is_waited_for_with_nothing_running() {
    let mut manual = ManualSearch::new(|rules, _| {
        rules.approval = Approval::Review;
        rules.budget.candidates = Some(1);
    });
    manual.add(9.0, None).unwrap();
    assert!(manual.search.open_work.is_empty());
    manual.decide(Some("1"), Choice::Approve);
    manual.run_all();
    assert!(
        manual.search.open_work.is_empty()
            && manual.search.waits_for_approval()
            && manual.search.promotions == 0
    );
    manual.decide(None, Choice::Approve);
    assert!(manual.search.ended && manual.search.promotions == 1);

    let mut manual = ManualSearch::new(|rules, harness| {
        rules.approval = Approval::Direction;
        rules.parallel = 3;
        harness.has_proposer = true;
    });
    assert!(manual.search.open_work.is_empty() && manual.search.waits_for_direction());
    manual.decide(None, Choice::Approve);
    for work in manual.search.open_work.clone() {
        manual
            .search
            .apply(&Input::Proposed {
                work,
                offer: manual.offer(-1.0, None),
            })
            .unwrap();
    }
    manual.run_all();
    assert!(
        manual.search.open_work.is_empty()
            && manual.search.waits_for_direction()
            && manual.search.cost.candidates == 3
    );
}

#[test]
fn it_ends_on_its_target_or_its_time_with_a_last_promotion() {
    let mut manual = ManualSearch::new(|rules, _| rules.budget.target = Some(10.0));
    manual.try_out(&[6.0, 6.0]);
    assert_eq!(
        (
            manual.search.stop,
            manual.search.ended,
            manual.search.promotions
        ),
        (Some(StopReason::Target), true, 1)
    );
    let mut manual = ManualSearch::new(|rules, _| rules.budget.time_ms = Some(100_000));
    manual.try_out(&[6.0]);
    let last = manual.search.wake_ms().unwrap();
    manual.search.apply(&Input::Clock { ms: last }).unwrap();
    manual.run_all();
    assert_eq!(
        (
            last,
            manual.search.stop,
            manual.search.ended,
            manual.search.promotions
        ),
        (96_000, Some(StopReason::Budget), true, 1)
    );
}

#[test]
fn a_proposer_that_fails_is_asked_again_ever_later_and_then_blocks_the_campaign() {
    let mut manual = ManualSearch::new(|rules, harness| {
        rules.parallel = 1;
        harness.has_proposer = true;
    });
    let work = *manual.search.open_work.first().unwrap();
    manual
        .search
        .apply(&Input::Proposed {
            work,
            offer: manual.offer(-1.0, None),
        })
        .unwrap();
    manual.run(|kind, truth| is_trial_for(kind, Purpose::Screen).then_some(truth));
    let mut pauses = Vec::new();
    while manual.search.blocked().is_none() {
        manual.run(|_, _| Some(f64::NAN));
        let ms = manual.search.wake_ms().unwrap();
        pauses.push((ms - manual.search.cost.time_ms) / 1_000);
        manual.search.apply(&Input::Clock { ms }).unwrap();
    }
    assert_eq!(
        (&pauses[..4], pauses.len(), manual.search.cost.candidates),
        (&[2, 4, 8, 16][..], 10, 1)
    );
    assert!(
        manual.search.open_work.is_empty() && manual.search.blocked().unwrap().ends_with("boom")
    );
    manual.order(Order::Retry).unwrap();
    assert_eq!(manual.search.open_work.len(), 1);
}
