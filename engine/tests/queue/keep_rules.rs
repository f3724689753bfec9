//! The search by itself, told its scores by the test.

use muster_engine::campaign::search::{Search, Task};
use muster_proto::campaign::{
    Approval, Budget, Choice, CodeChange, HarnessSummary, Input, KeepRule, Order, Purpose, Rules,
    Run, State, StopReason, VerdictKind,
};

use crate::noise::*;

fn of_candidates(candidates: u32) -> Budget {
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
                    rules(keep, parallel, of_candidates(100)),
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
        let it = campaign(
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
            it.cost.runs <= runs && it.stop == Some(StopReason::Budget) && it.head == it.trunk,
            "{seed}"
        );
    }
    let time = |parallel| {
        (0..10)
            .map(|seed| {
                campaign(
                    rules(KeepRule::Confirmed, parallel, of_candidates(100)),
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
            [1, 8].map(|parallel| campaign(rules(keep, parallel, of_candidates(200)), world, 1))
        });
    let gist: Vec<_> = all
        .flat_map(|it| it.verdicts)
        .map(|it| (it.ruling, it.keys, it.trials))
        .collect();
    assert_eq!(
        format!(
            "{:.12}",
            muster_proto::Hash::of(&serde_json::to_vec(&gist).unwrap())
        ),
        "f4de67845e94"
    );
}

/// Candidates are added by hand. A run scores its code's truth, and the baseline's spread about that.
struct Desk(Search);

const SPREAD: [f64; 5] = [0.0, 1.0, -1.0, 1.0, -1.0];

impl Desk {
    fn new(edit: impl FnOnce(&mut Rules, &mut HarnessSummary)) -> Desk {
        let mut rules = rules(KeepRule::Confirmed, 8, of_candidates(99));
        let mut rig = HarnessSummary {
            has_proposer: false,
            ..RIG
        };
        edit(&mut rules, &mut rig);
        let mut desk = Desk(
            Search::begin(&Input::Begin {
                rules: Box::new(rules),
                rig,
                code: code(0.0, 0),
            })
            .unwrap(),
        );
        desk.run(|task, _| {
            if let Task::Trial { seed, .. } = task {
                SPREAD.get(seed as usize).copied()
            } else {
                None
            }
        });
        desk
    }

    /// Ends each work for which `score` gives something. It is given the truth of the code.
    fn run(&mut self, score: impl Fn(Task, f64) -> Option<f64>) {
        while let Some((work, value)) = self.0.open.iter().find_map(|&at| {
            Some((
                at,
                score(
                    self.0.works[at].task,
                    truth(&self.0, self.0.works[at].version),
                )?,
            ))
        }) {
            let it = &self.0.works[work];
            let input = match (
                it.task,
                it.candidate.and_then(|at| self.0.candidates[at].origin),
            ) {
                (Task::Merge, Some(origin)) => {
                    let effect = truth(&self.0, origin)
                        - truth(&self.0, self.0.versions[origin].base.unwrap());
                    Input::Merged {
                        work,
                        code: code(truth(&self.0, it.version) + effect, 1_000 + work),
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
            self.0.take(&input).unwrap();
        }
    }

    fn run_all(&mut self) {
        self.run(|_, truth| Some(truth));
    }

    fn offer(&self, effect: f64, parent: Option<&str>) -> CodeChange {
        let (hypothesis, lesson, fault) = Default::default();
        CodeChange {
            base: self.0.head,
            code: code(truth(&self.0, self.0.head) + effect, self.0.versions.len()),
            hypothesis,
            parent: parent.map(str::to_owned),
            lesson,
            fault,
        }
    }

    fn add(&mut self, effect: f64, parent: Option<&str>) -> Result<(), String> {
        self.0
            .take(&Input::Added {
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
        self.0
            .take(&Input::Ordered { order })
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
        self.0.candidates.iter().map(|it| it.state).collect()
    }

    fn trials(&self, purpose: Purpose) -> usize {
        self.0
            .works
            .iter()
            .filter(|it| it.purpose() == Some(purpose))
            .count()
    }
}

fn is_of(task: Task, meant: Purpose) -> bool {
    matches!(task, Task::Trial { purpose, .. } if purpose == meant)
}

#[test]
fn confirmed_keeps_after_two_runs_and_promotes_only_what_holds_on_fresh_seeds() {
    let mut desk = Desk::new(|_, _| {});
    assert_eq!(
        (
            desk.0.segment().noise.sigma,
            desk.0.is_seed_seen_to_matter(),
            desk.trials(Purpose::Baseline)
        ),
        (1.0, Some(true), 6)
    );
    desk.try_out(&[0.9, 6.0]);
    assert_eq!(
        (desk.states(), desk.trials(Purpose::Screen), desk.0.trunk),
        (vec![State::Discarded, State::Kept], 3, 0)
    );
    desk.order(Order::Stop { now: false }).unwrap();
    desk.run_all();
    assert_eq!(
        (desk.states()[1], desk.0.score(desk.0.trunk), desk.0.ended),
        (State::Promoted, Some(6.0), true)
    );
}

#[test]
fn a_lucky_head_is_rolled_back_and_what_was_tried_on_it_is_screened_again() {
    let mut desk = Desk::new(|rules, _| rules.budget.target = Some(20.0));
    desk.add(0.0, None).unwrap();
    desk.run(|task, _| is_of(task, Purpose::Screen).then_some(30.0));
    desk.add(5.0, None).unwrap();
    desk.run(|task, truth| is_of(task, Purpose::Confirm).then_some(truth));
    assert_eq!(
        (desk.states(), desk.0.head, desk.0.stop),
        (vec![State::Discarded, State::Running], 0, None)
    );
    desk.run_all();
    assert_eq!(
        (desk.states()[1], desk.0.lineage(desk.0.head).count()),
        (State::Kept, 2)
    );
}

#[test]
fn strict_and_noise_floor_keep_by_their_own_bars() {
    let mut desk = Desk::new(|rules, _| rules.keep = KeepRule::Strict);
    desk.try_out(&[0.0, 0.01]);
    assert_eq!(desk.states(), [State::Discarded, State::Promoted]);
    let mut desk = Desk::new(|rules, _| rules.keep = KeepRule::NoiseFloor);
    desk.try_out(&[0.9, 2.1]);
    assert_eq!(desk.trials(Purpose::Screen), 2);
    desk.try_out(&[1.5]);
    desk.add(0.5, None).unwrap();
    let first = *desk.0.open.first().unwrap();
    desk.0
        .take(&Input::Measured {
            work: first,
            value: 5.2,
            run: Run::default(),
        })
        .unwrap();
    desk.run_all();
    assert_eq!(
        (desk.states(), desk.trials(Purpose::Screen)),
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
    let mut desk = Desk::new(|rules, _| rules.keep = KeepRule::Manual);
    desk.try_out(&[1.5]);
    let advice = |desk: &Desk| {
        desk.0
            .verdicts
            .last()
            .unwrap()
            .why
            .rsplit('`')
            .nth(1)
            .unwrap()
            .to_owned()
    };
    assert_eq!((advice(&desk), desk.0.open.len()), ("more".to_owned(), 0));
    desk.decide(Some("1"), Choice::More);
    desk.run_all();
    assert_eq!(
        (advice(&desk), desk.trials(Purpose::Screen)),
        ("keep".to_owned(), 3)
    );
    desk.decide(Some("1"), Choice::Keep);
    desk.try_out(&[-1.0]);
    assert_eq!(advice(&desk), "discard");
    desk.decide(Some("2"), Choice::Keep);
    assert_eq!(desk.states(), [State::Promoted; 2]);
    desk.decide(Some("1"), Choice::Rewind);
    assert_eq!(
        (desk.states()[1], truth(&desk.0, desk.0.trunk)),
        (State::Discarded, 1.5)
    );
    desk.try_out(&[-9.0, -9.1, -9.2]);
    assert_eq!(advice(&desk), "rebaseline");
}

#[test]
fn a_gain_that_the_holdout_lacks_is_not_promoted() {
    for keep in [KeepRule::Confirmed, KeepRule::Strict] {
        let mut desk = Desk::new(|rules, rig| (rules.keep, rig.has_holdout) = (keep, true));
        desk.add(9.0, None).unwrap();
        desk.order(Order::Stop { now: false }).unwrap();
        desk.run(|task, truth| {
            Some(if is_of(task, Purpose::Holdout) {
                0.5
            } else {
                truth
            })
        });
        assert_eq!(
            (desk.states(), desk.0.promotions, desk.0.ended),
            (vec![State::Discarded], 0, true)
        );
    }
}

#[test]
fn a_holdout_that_is_itself_broken_blocks_the_campaign_and_undoes_no_gain() {
    let mut desk =
        Desk::new(|rules, rig| (rules.budget.candidates, rig.has_holdout) = (Some(1), true));
    desk.add(9.0, None).unwrap();
    desk.run(|task, truth| {
        Some(if is_of(task, Purpose::Holdout) {
            f64::NAN
        } else {
            truth
        })
    });
    assert_eq!(
        (desk.states(), desk.0.blocked().is_some(), desk.0.ended),
        (vec![State::Kept], true, false)
    );
    desk.decide(None, Choice::Rebaseline);
    desk.run_all();
    assert_eq!((desk.states(), desk.0.ended), (vec![State::Promoted], true));
}

#[test]
fn a_person_can_undo_a_keep_and_what_came_after_it_stays() {
    let mut desk = Desk::new(|_, _| {});
    desk.try_out(&[6.0, 9.0]);
    desk.decide(Some("1"), Choice::Discard);
    desk.run_all();
    assert_eq!(
        (desk.states(), truth(&desk.0, desk.0.head)),
        (vec![State::Discarded, State::Kept], 9.0)
    );
}

#[test]
fn a_crash_spends_its_candidate_is_not_run_again_and_is_no_plateau() {
    let mut desk =
        Desk::new(|rules, _| (rules.budget.candidates, rules.stop_after) = (Some(3), Some(2)));
    desk.try_out(&[f64::NAN]);
    desk.try_out(&[-1.0]);
    assert_eq!(
        (desk.trials(Purpose::Screen), desk.0.streak, desk.0.stop),
        (2, 1, None)
    );
    desk.add(-1.0, None).unwrap();
    assert!(
        desk.add(1.0, None)
            .unwrap_err()
            .contains("no more candidates")
    );
}

#[test]
fn depth_and_parallelism_are_capped_and_only_pending_leaves_are_dispatched() {
    let mut desk = Desk::new(|rules, rig| {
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
    [None, Some("1")]
        .into_iter()
        .for_each(|parent| desk.order(idea(parent)).unwrap());
    assert!(
        desk.order(idea(Some("1.1")))
            .unwrap_err()
            .contains("max_depth")
    );
    assert!(
        desk.order(Order::Dispatch {
            key: "1".to_owned()
        })
        .unwrap_err()
        .contains("no pending leaf")
    );
    desk.order(Order::Dispatch {
        key: "1.1".to_owned(),
    })
    .unwrap();
    assert!(
        desk.order(Order::Dispatch {
            key: "1.1".to_owned()
        })
        .is_err()
    );
    (0..3).for_each(|_| desk.add(1.0, None).unwrap());
    assert_eq!(desk.0.open.len(), 2);
}

#[test]
fn lessons_reach_every_ancestor_within_a_limit_and_pruning_covers_the_subtree() {
    let mut desk = Desk::new(|_, _| {});
    [None, Some("1"), Some("1.1"), None]
        .into_iter()
        .for_each(|parent| desk.add(0.0, parent).unwrap());
    (0..50).for_each(|at| {
        desk.order(Order::Note {
            text: format!("{at:100}."),
            key: Some("1.1.1".to_owned()),
        })
        .unwrap()
    });
    (0..9).for_each(|_| {
        desk.order(Order::Note {
            text: "x".repeat(500),
            key: Some("2".to_owned()),
        })
        .unwrap()
    });
    let lessons = desk.0.lessons();
    assert!(
        [0, 1, 2].iter().all(|&at| lessons[at][0] == "[1.1.1] 49.")
            && lessons[4].len() == 59
            && lessons[3].len() == 3
    );
    desk.order(Order::Prune {
        key: "1".to_owned(),
        reason: "a dead end".to_owned(),
    })
    .unwrap();
    assert_eq!(
        (desk.states(), desk.0.open.len()),
        (
            vec![State::Pruned, State::Pruned, State::Pruned, State::Running],
            1
        )
    );
    assert_eq!(desk.0.candidates[2].reason.as_deref(), Some("a dead end"));
    assert!(
        desk.add(1.0, Some("1.1"))
            .unwrap_err()
            .contains("was pruned")
    );
}

#[test]
fn a_plateau_closes_exhausted_parents_and_stop_after_ends_it() {
    let mut desk = Desk::new(|rules, _| rules.stop_after = Some(6));
    desk.try_out(&[0.0]);
    for _ in 0..4 {
        desk.add(0.0, Some("1")).unwrap();
        desk.run_all();
    }
    assert!(desk.add(0.0, Some("1")).unwrap_err().contains("exhausted"));
    desk.try_out(&[0.0]);
    assert_eq!(
        (desk.0.stop, desk.0.ended),
        (Some(StopReason::Plateau), true)
    );
}

#[test]
fn approval_is_waited_for_with_nothing_running() {
    let mut desk = Desk::new(|rules, _| {
        (rules.approval, rules.budget.candidates) = (Approval::Review, Some(1))
    });
    desk.add(9.0, None).unwrap();
    assert!(desk.0.open.is_empty());
    desk.decide(Some("1"), Choice::Approve);
    desk.run_all();
    assert!(desk.0.open.is_empty() && desk.0.waits_for_approval() && desk.0.promotions == 0);
    desk.decide(None, Choice::Approve);
    assert!(desk.0.ended && desk.0.promotions == 1);

    let mut desk = Desk::new(|rules, rig| {
        (rules.approval, rules.parallel, rig.has_proposer) = (Approval::Direction, 3, true)
    });
    assert!(desk.0.open.is_empty() && desk.0.waits_for_direction());
    desk.decide(None, Choice::Approve);
    for work in desk.0.open.clone() {
        desk.0
            .take(&Input::Proposed {
                work,
                offer: desk.offer(-1.0, None),
            })
            .unwrap();
    }
    desk.run_all();
    assert!(desk.0.open.is_empty() && desk.0.waits_for_direction() && desk.0.cost.candidates == 3);
}

#[test]
fn it_ends_on_its_target_or_its_time_with_a_last_promotion() {
    let mut desk = Desk::new(|rules, _| rules.budget.target = Some(10.0));
    desk.try_out(&[6.0, 6.0]);
    assert_eq!(
        (desk.0.stop, desk.0.ended, desk.0.promotions),
        (Some(StopReason::Target), true, 1)
    );
    let mut desk = Desk::new(|rules, _| rules.budget.time_ms = Some(100_000));
    desk.try_out(&[6.0]);
    let last = desk.0.wake_ms().unwrap();
    desk.0.take(&Input::Clock { ms: last }).unwrap();
    desk.run_all();
    assert_eq!(
        (last, desk.0.stop, desk.0.ended, desk.0.promotions),
        (95_000, Some(StopReason::Budget), true, 1)
    );
}

#[test]
fn a_drift_of_the_trunk_opens_a_segment_and_is_not_taken_for_a_gain() {
    let mut desk = Desk::new(|rules, _| rules.budget.target = Some(25.0));
    desk.add(0.0, None).unwrap();
    desk.run(|_, truth| Some(truth + 26.0));
    assert_eq!((desk.0.promotions, desk.0.segments.len()), (0, 2));
    assert!(
        desk.0
            .verdicts
            .iter()
            .any(|it| it.ruling == VerdictKind::Segment && it.why.contains("drifted"))
    );
}

#[test]
fn a_proposer_that_fails_is_asked_again_ever_later_and_then_blocks_the_campaign() {
    let mut desk = Desk::new(|rules, rig| (rules.parallel, rig.has_proposer) = (1, true));
    let work = *desk.0.open.first().unwrap();
    desk.0
        .take(&Input::Proposed {
            work,
            offer: desk.offer(-1.0, None),
        })
        .unwrap();
    desk.run(|task, truth| is_of(task, Purpose::Screen).then_some(truth));
    let mut pauses = Vec::new();
    while desk.0.blocked().is_none() {
        desk.run(|_, _| Some(f64::NAN));
        let ms = desk.0.wake_ms().unwrap();
        pauses.push((ms - desk.0.cost.time_ms) / 1_000);
        desk.0.take(&Input::Clock { ms }).unwrap();
    }
    assert_eq!(
        (&pauses[..4], pauses.len(), desk.0.cost.candidates),
        (&[2, 4, 8, 16][..], 10, 1)
    );
    assert!(desk.0.open.is_empty() && desk.0.blocked().unwrap().ends_with("boom"));
    desk.order(Order::Retry).unwrap();
    assert_eq!(desk.0.open.len(), 1);
}
