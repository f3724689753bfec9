//! The search: candidates, their trials, the head and the trunk.
//!
//! It knows no file, unit or clock. It is told [`Input`]s, and after each it concludes what it can and
//! opens as much work as it may. The same inputs always give the same verdicts, which is how a campaign
//! is replayed, verified and simulated.
//!
//! A *version* is one state of the code. The head is the newest that was kept, and the trunk the newest
//! that was confirmed. A candidate is a change, and gets a new version each time that it is rebased.

mod budget;
mod orders;
mod promotion;
mod proposals;
mod results;
mod screen;
mod segments;
pub mod stats;
mod tree;

use std::collections::BTreeSet;

use muster_proto::campaign::view::Cost;
use muster_proto::campaign::{
    Input, Purpose, RULES_VERSION, Rig, Rules, Ruling, Run, State, StopReason, Verdict,
};
use muster_proto::plan::Goal;
use muster_proto::{Hash, Refusal};

pub use tree::{DEMANDING_STREAK, WARNING_STREAK};

use promotion::Promotion;
use proposals::Proposer;

type Result<T = (), E = Refusal> = std::result::Result<T, E>;

#[derive(Clone, Debug, PartialEq)]
pub struct Search {
    pub rules: Rules,
    pub candidates: Vec<Candidate>,
    /// How many of them have no parent.
    roots: u32,
    pub versions: Vec<Version>,
    pub segments: Vec<Segment>,
    pub head: usize,
    pub trunk: usize,
    pub works: Vec<Work>,
    /// The works that have not ended.
    pub open: BTreeSet<usize>,
    /// The candidates that have code, and no verdict yet.
    pub active: BTreeSet<usize>,
    pub verdicts: Vec<Verdict>,
    pub notes: Vec<String>,
    /// Every lesson, with its node, oldest first.
    lessons: Vec<(usize, String)>,
    pub cost: Cost,
    pub promotions: u32,
    promotion: Option<Promotion>,
    /// How many promotions have been tested, and how many candidates decided since the last.
    tests: u32,
    since_test: u32,
    /// Candidates in a row that were measured and not kept.
    pub streak: u32,
    proposer: Proposer,
    /// The harness itself fails, so nothing starts.
    broken: Option<String>,
    trunk_crashes: u32,
    pub stop: Option<StopReason>,
    pub ended: bool,
    next_seed: u64,
    /// How many runs have ended, and so are in `cost`'s times.
    timed: u32,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Candidate {
    pub key: String,
    pub parent: Option<usize>,
    pub children: u32,
    pub hypothesis: String,
    pub state: State,
    /// Proposers read it.
    pub reason: Option<String>,
    pub score: Option<f64>,
    pub reference: Option<f64>,
    /// Its first version and its newest. An idea has none.
    pub origin: Option<usize>,
    pub version: Option<usize>,
    /// It has beaten an earlier head, which counts as its first run.
    has_won: bool,
    is_dispatched: bool,
    /// It waits for `campaign decide`, and how many runs a person has asked for in all.
    pub is_undecided: bool,
    wanted_runs: usize,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Version {
    pub code: Hash,
    pub base: Option<usize>,
    pub candidate: Option<usize>,
    pub segment: usize,
    /// What a change of it must beat.
    pub reference: Option<f64>,
    is_under_head: bool,
    is_checked: bool,
    /// Trials that measured it. A screen is why it was chosen, so only repeats estimate the noise.
    pub screens: Vec<usize>,
    pub repeats: Vec<usize>,
    pub held_out: Vec<usize>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Segment {
    pub why: String,
    pub rig: Rig,
    pub baseline: usize,
    pub trunk: usize,
    pub gpu: Option<String>,
    /// Pooled over repeats of identical code, with its degrees of freedom.
    pub noise: stats::Noise,
    pub floor: Option<f64>,
    /// The trial that ran the first baseline's seed again.
    pub twin: Option<usize>,
    /// How many repeats the trunk is to have, and how many it had when it was last known to be steady.
    wanted: usize,
    steady: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Task {
    /// A holdout's trial follows the trial `after`.
    Trial {
        purpose: Purpose,
        seed: u64,
        after: Option<usize>,
    },
    Checks,
    /// Of the candidate's first change, onto the version.
    Merge,
    Propose,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Work {
    pub task: Task,
    pub version: usize,
    /// The candidate that waits for it.
    pub candidate: Option<usize>,
    pub value: Option<f64>,
    pub run: Run,
}

impl Search {
    pub fn begin(input: &Input) -> Result<Search> {
        let Input::Begin { rules, rig, code } = input else {
            return Err(Refusal::wrong_state(
                "a campaign's first input is not its beginning",
                "restore a backup",
            ));
        };
        if rules.version > RULES_VERSION || rules.parallel == 0 || rules.max_depth == 0 {
            return Err(Refusal::bad_input(
                "the campaign's rules are not of this release",
                "use the same release of muster everywhere",
            ));
        }
        let mut search = Search {
            rules: (**rules).clone(),
            candidates: Vec::new(),
            roots: 0,
            versions: Vec::new(),
            segments: Vec::new(),
            head: 0,
            trunk: 0,
            works: Vec::new(),
            open: BTreeSet::new(),
            active: BTreeSet::new(),
            verdicts: Vec::new(),
            notes: Vec::new(),
            lessons: Vec::new(),
            cost: Cost::default(),
            promotions: 0,
            promotion: None,
            tests: 0,
            since_test: 0,
            streak: 0,
            proposer: Proposer::default(),
            broken: None,
            trunk_crashes: 0,
            stop: None,
            ended: false,
            next_seed: 0,
            timed: 0,
        };
        search.open_segment(*rig, *code, "the campaign began".to_owned());
        search.settle();
        Ok(search)
    }

    /// A refusal changes nothing.
    pub fn take(&mut self, input: &Input) -> Result {
        match input {
            Input::Clock { ms } => self.cost.time_ms = self.cost.time_ms.max(*ms),
            _ if self.ended => {
                return Err(Refusal::wrong_state(
                    "the campaign has ended",
                    "start another from its result, which `muster campaign checkout` lays out",
                ));
            }
            Input::Begin { .. } => {
                return Err(Refusal::wrong_state("the campaign has begun already", "restore a backup"));
            }
            Input::Measured { work, value, run } => self.measured(*work, *value, run)?,
            Input::Failed { work, why, run } => self.failed(*work, why, run)?,
            Input::Passed { work } => self
                .close_work(*work, |task| task == Task::Checks)
                .map(|work| self.versions[work.version].is_checked = true)?,
            Input::Merged { work, code } => self.merged(*work, *code)?,
            Input::Proposed { work, offer } => self.proposed(*work, offer)?,
            Input::Added { offer, idea } => self.added(offer, idea.as_deref())?,
            Input::Rebaselined { rig, code } => self.rebaseline(*rig, *code)?,
            Input::Ordered { order } => self.obey(order)?,
        }
        self.settle();
        Ok(())
    }

    /// What confirms the trunk goes first, then what has been begun, then what is new.
    fn settle(&mut self) {
        if self.ended {
            return;
        }
        loop {
            let known = self.verdicts.len();
            self.conclude_repeats();
            self.conclude_screens();
            self.conclude_promotion();
            self.watch_the_end();
            self.consider_promotion();
            if self.verdicts.len() == known {
                break;
            }
        }
        self.dispatch_repeats();
        self.dispatch_promotion();
        self.dispatch_screens();
        self.dispatch_proposals();
        self.end_if_over();
    }

    pub fn segment(&self) -> &Segment {
        &self.segments[self.segments.len() - 1]
    }

    fn segment_mut(&mut self) -> &mut Segment {
        let last = self.segments.len() - 1;
        &mut self.segments[last]
    }

    /// By how much `value` is better than `other`.
    pub fn gain(&self, value: f64, other: f64) -> f64 {
        if self.rules.goal == Goal::Maximize { value - other } else { other - value }
    }

    pub fn values(&self, trials: &[usize]) -> Vec<f64> {
        trials.iter().filter_map(|&trial| self.works[trial].value).collect()
    }

    /// The mean of a version's repeats, or else of its screens.
    pub fn score(&self, version: usize) -> Option<f64> {
        let Version { repeats, screens, .. } = &self.versions[version];
        Some(self.values(if repeats.is_empty() { screens } else { repeats }))
            .filter(|it| !it.is_empty())
            .map(|it| stats::mean(&it))
    }

    fn add_version(&mut self, code: Hash, base: Option<usize>, candidate: Option<usize>) -> usize {
        let (segment, (screens, repeats, held_out)) = (self.segments.len() - 1, Default::default());
        self.versions.push(Version {
            code,
            base,
            candidate,
            segment,
            reference: None,
            is_under_head: false,
            is_checked: false,
            screens,
            repeats,
            held_out,
        });
        self.versions.len() - 1
    }

    /// `version` and those before it, newest first.
    pub fn lineage(&self, version: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(version), |&version| self.versions[version].base)
    }

    fn rule(&mut self, ruling: Ruling, candidates: &[usize], why: String, trials: Vec<usize>) {
        let keys = candidates.iter().map(|&at| self.candidates[at].key.clone()).collect();
        self.verdicts.push(Verdict { ruling, keys, why, trials });
    }

    fn has_slot(&self) -> bool {
        self.open.len() < self.rules.parallel as usize && self.broken.is_none()
    }

    fn count_open(&self, is_meant: impl Fn(&Work) -> bool) -> usize {
        self.open.iter().filter(|&&at| is_meant(&self.works[at])).count()
    }

    /// A run is spent as it starts.
    fn start(&mut self, task: Task, version: usize, candidate: Option<usize>) -> usize {
        self.cost.runs += u32::from(matches!(task, Task::Trial { .. }));
        self.works.push(Work { task, version, candidate, value: None, run: Run::default() });
        self.open.insert(self.works.len() - 1);
        self.works.len() - 1
    }

    fn fresh_seed(&mut self) -> u64 {
        self.next_seed += 1;
        self.next_seed - 1
    }

    fn withdraw(&mut self, is_meant: impl Fn(&Work) -> bool) {
        let works = &self.works;
        self.open.retain(|&at| !is_meant(&works[at]));
    }

    pub fn blocked(&self) -> Option<&String> {
        self.broken.as_ref().or(self.proposer.blocked.as_ref()).filter(|_| !self.ended)
    }
}

impl Work {
    pub fn purpose(&self) -> Option<Purpose> {
        if let Task::Trial { purpose, .. } = self.task { Some(purpose) } else { None }
    }
}
