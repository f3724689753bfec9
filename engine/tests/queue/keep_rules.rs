//! The search by itself, told its scores by the test.

use muster_engine::campaign::search::{Search, WorkKind};
use muster_proto::campaign::{
    Approval, Budget, Choice, CodeChange, HarnessSummary, Input, KeepRule, Order, Purpose, Rules,
    Run, State, StopReason, VerdictKind,
};

use crate::noise::*;

fn candidate_budget(candidates: u32) -> Budget {
    Budget {
        candidates: Some(candidates),
        ..Budget::default()
    }
}

#[test]
fn changes_that_do_nothing_are_seldom_reported_and_real_ones_are() {
    for parallel in [1, 8] {
        let gains = |keep, has_effects, has_heavy_tails| {
            let run = |seed| {
                campaign(
                    rules(keep, parallel, candidate_budget(100)),
                    World {
                        has_effects,
                        has_heavy_tails,
                    },
                    seed,
                )
            };
            (0..40)
                .map(run)
                .filter(|it| it.promotions > 0 && (!has_effects || truth(it, it.trunk) > 0.0))
                .count()
        };
        assert!(
            gains(KeepRule::Confirmed, false, false) <= 2
                && gains(KeepRule::Confirmed, false, true) <= 2
        );
        assert!(
            gains(KeepRule::Strict, false, false) >= 36
                && gains(KeepRule::Confirmed, true, false) >= 38
        );
    }
}

#[test]
fn a_budget_of_runs_is_never_passed_and_eight_slots_are_five_times_sooner() {
    let world = World {
        has_effects: true,
        has_heavy_tails: false,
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
    let world = World {
        has_effects: true,
        has_heavy_tails: true,
    };
    let all = [KeepRule::Confirmed, KeepRule::Strict, KeepRule::NoiseFloor]
        .into_iter()
        .flat_map(|keep| {
            [1, 8].map(|parallel| campaign(rules(keep, parallel, candidate_budget(200)), world, 1))
        });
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

/// Candidates are added by hand. A run scores its code's truth, and the baseline's spread about that.
struct ManualSearch {
    search: Search,
}

const SPREAD: [f64; 5] = [0.0, 1.0, -1.0, 1.0, -1.0];

impl ManualSearch {
    fn new(edit: impl FnOnce(&mut Rules, &mut HarnessSummary)) -> ManualSearch {
        let mut rules = rules(KeepRule::Confirmed, 8, candidate_budget(99));
        let mut rig = HarnessSummary {
            has_proposer: false,
            ..HARNESS
        };
        edit(&mut rules, &mut rig);
        let mut manual = ManualSearch {
            search: Search::begin(&Input::Begin {
                rules: Box::new(rules),
                rig,
                code: code(0.0, 0),
            })
            .unwrap(),
        };
        manual.run(|kind, _| {
            if let WorkKind::Trial { seed, .. } = kind {
                SPREAD.get(seed as usize).copied()
            } else {
                None
            }
        });
        manual
    }

    /// Ends each work for which `score` gives something. It is given the truth of the code.
    fn run(&mut self, score: impl Fn(WorkKind, f64) -> Option<f64>) {
        while let Some((work, value)) = self.search.open_work.iter().find_map(|&at| {
            Some((
                at,
                score(
                    self.search.work_items[at].kind,
                    truth(&self.search, self.search.work_items[at].version),
                )?,
            ))
        }) {
            let item = &self.search.work_items[work];
            let input = match (
                item.kind,
                item.candidate
                    .and_then(|at| self.search.candidates[at].origin),
            ) {
                (WorkKind::Merge, Some(origin)) => {
                    let effect = truth(&self.search, origin)
                        - truth(&self.search, self.search.versions[origin].base.unwrap());
                    Input::Merged {
                        work,
                        code: code(truth(&self.search, item.version) + effect, 1_000 + work),
                    }
                }
                _ if value.is_nan() => Input::Failed {
                    work,
                    why: "boom".to_owned(),
                    run: Run::default(),
                },
                _ => Input::Measured {
                    work,
                    value,
                    run: Run {
                        duration_ms: 1_000,
                        ..Run::default()
                    },
                },
            };
            self.search.apply(&input).unwrap();
        }
    }

    fn run_all(&mut self) {
        self.run(|_, truth| Some(truth));
    }

    fn offer(&self, effect: f64, parent: Option<&str>) -> CodeChange {
        CodeChange {
            base: self.search.head,
            code: code(
                truth(&self.search, self.search.head) + effect,
                self.search.versions.len(),
            ),
            hypothesis: String::new(),
            parent: parent.map(str::to_owned),
            lesson: String::new(),
            fault: None,
        }
    }

    fn add(&mut self, effect: f64, parent: Option<&str>) -> Result<(), String> {
        self.search
            .apply(&Input::Added {
                offer: self.offer(effect, parent),
                idea: None,
            })
            .map_err(|refusal| refusal.message)
    }

    fn try_out(&mut self, effects: &[f64]) {
        for &effect in effects {
            self.add(effect, None).unwrap();
            self.run_all();
        }
    }

    fn order(&mut self, order: Order) -> Result<(), String> {
        self.search
            .apply(&Input::Ordered { order })
            .map_err(|refusal| refusal.message)
    }

    fn decide(&mut self, key: Option<&str>, choice: Choice) {
        self.order(Order::Decide {
            key: key.map(str::to_owned),
            choice,
            message: String::new(),
        })
        .unwrap();
    }

    fn states(&self) -> Vec<State> {
        self.search.candidates.iter().map(|it| it.state).collect()
    }

    fn trials(&self, purpose: Purpose) -> usize {
        self.search
            .work_items
            .iter()
            .filter(|it| it.purpose() == Some(purpose))
            .count()
    }
}

fn is_trial_for(kind: WorkKind, meant: Purpose) -> bool {
    matches!(kind, WorkKind::Trial { purpose, .. } if purpose == meant)
}

#[test]
fn confirmed_keeps_after_two_runs_and_promotes_only_what_holds_on_fresh_seeds() {
    let mut manual = ManualSearch::new(|_, _| {});
    assert_eq!(
        (
            manual.search.segment().noise.sigma,
            manual.search.seed_affects_score(),
            manual.trials(Purpose::Baseline)
        ),
        (1.0, Some(true), 6)
    );
    manual.try_out(&[0.9, 6.0]);
    assert_eq!(
        (
            manual.states(),
            manual.trials(Purpose::Screen),
            manual.search.trunk
        ),
        (vec![State::Discarded, State::Kept], 3, 0)
    );
    manual.order(Order::Stop { now: false }).unwrap();
    manual.run_all();
    assert_eq!(
        (
            manual.states()[1],
            manual.search.score(manual.search.trunk),
            manual.search.ended
        ),
        (State::Promoted, Some(6.0), true)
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
        let mut manual =
            ManualSearch::new(|rules, rig| (rules.keep, rig.has_holdout) = (keep, true));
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
    let mut manual = ManualSearch::new(|rules, rig| {
        (rules.budget.candidates, rig.has_holdout) = (Some(1), true)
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
fn a_crash_spends_its_candidate_is_not_run_again_and_is_no_plateau() {
    let mut manual = ManualSearch::new(|rules, _| {
        (rules.budget.candidates, rules.stop_after) = (Some(3), Some(2))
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
    let mut manual = ManualSearch::new(|rules, rig| {
        (
            rules.parallel,
            rules.max_depth,
            rig.has_proposer,
            rules.approval,
        ) = (2, 2, true, Approval::Direction)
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
        (rules.approval, rules.budget.candidates) = (Approval::Review, Some(1))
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

    let mut manual = ManualSearch::new(|rules, rig| {
        (rules.approval, rules.parallel, rig.has_proposer) = (Approval::Direction, 3, true)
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
        (95_000, Some(StopReason::Budget), true, 1)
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

#[test]
fn a_proposer_that_fails_is_asked_again_ever_later_and_then_blocks_the_campaign() {
    let mut manual = ManualSearch::new(|rules, rig| (rules.parallel, rig.has_proposer) = (1, true));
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
