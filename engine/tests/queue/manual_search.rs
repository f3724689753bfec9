//! A test helper that wraps a campaign's search, so that a test can supply its candidates and scores one by one.

use crate::simulated_campaign::*;
use muster_engine::campaign::search::{Search, WorkKind};
use muster_proto::campaign::{
    Budget, Choice, CodeChange, HarnessSummary, Input, KeepRule, Order, Purpose, Rules, Run, State,
};

pub fn candidate_budget(candidates: u32) -> Budget {
    Budget {
        candidates: Some(candidates),
        ..Budget::default()
    }
}

/// Candidates are added by hand. A run scores its code's truth, and the baseline's spread about that.
pub struct ManualSearch {
    pub search: Search,
}

pub const SPREAD: [f64; 5] = [0.0, 1.0, -1.0, 1.0, -1.0];

impl ManualSearch {
    pub fn new(edit: impl FnOnce(&mut Rules, &mut HarnessSummary)) -> ManualSearch {
        ManualSearch::with_baseline(SPREAD, edit)
    }

    /// Begins with a baseline that gives these scores on its seeds.
    pub fn with_baseline(
        scores: [f64; 5],
        edit: impl FnOnce(&mut Rules, &mut HarnessSummary),
    ) -> ManualSearch {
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
                scores.get(seed as usize).copied()
            } else {
                None
            }
        });
        manual
    }

    /// Ends each work for which `score` gives something. It is given the truth of the code. NaN makes the work fail.
    pub fn run(&mut self, mut score: impl FnMut(WorkKind, f64) -> Option<f64>) {
        while let Some((work, value)) = self.search.open_work.iter().find_map(|&at| {
            Some((
                at,
                score(
                    self.search.work_items[at].kind,
                    truth(&self.search, self.search.work_items[at].version),
                )?,
            ))
        }) {
            let input = match self.search.work_items[work].kind {
                WorkKind::Merge if !value.is_nan() => Input::Merged {
                    work,
                    code: merged_code(&self.search, work),
                },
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

    pub fn run_all(&mut self) {
        self.run(|_, truth| Some(truth));
    }

    pub fn offer(&self, effect: f64, parent: Option<&str>) -> CodeChange {
        let head = self.search.head;
        let code = code(
            truth(&self.search, head) + effect,
            self.search.versions.len(),
        );
        CodeChange {
            parent: parent.map(str::to_owned),
            ..change(head, code)
        }
    }

    pub fn add(&mut self, effect: f64, parent: Option<&str>) -> Result<(), String> {
        self.search
            .apply(&Input::Added {
                offer: self.offer(effect, parent),
                idea: None,
            })
            .map_err(|refusal| refusal.message)
    }

    pub fn try_out(&mut self, effects: &[f64]) {
        for &effect in effects {
            self.add(effect, None).unwrap();
            self.run_all();
        }
    }

    pub fn order(&mut self, order: Order) -> Result<(), String> {
        self.search
            .apply(&Input::Ordered { order })
            .map_err(|refusal| refusal.message)
    }

    pub fn decide(&mut self, key: Option<&str>, choice: Choice) {
        self.order(Order::Decide {
            key: key.map(str::to_owned),
            choice,
            message: String::new(),
        })
        .unwrap();
    }

    pub fn states(&self) -> Vec<State> {
        self.search.candidates.iter().map(|it| it.state).collect()
    }

    pub fn trials(&self, purpose: Purpose) -> usize {
        self.search
            .work_items
            .iter()
            .filter(|it| it.purpose() == Some(purpose))
            .count()
    }
}

pub fn is_trial_for(kind: WorkKind, meant: Purpose) -> bool {
    matches!(kind, WorkKind::Trial { purpose, .. } if purpose == meant)
}
