//! The state machine that makes a campaign's decisions: which candidates to run, keep and promote.
//!
//! # States
//!
//! A *candidate* is a proposed change, and a *version* is one state of the code. A candidate gets a
//! new version each time that it is rebased. It is pending, then runs *screening* trials, and is
//! then kept or discarded. The *head* is the newest version that was kept. A *promotion* tests the
//! head against the *trunk*, which is the newest version that was confirmed. If the head passes, it
//! becomes the trunk. Otherwise its candidates are discarded. Only the trunk is reported as a gain.
//! Scores are compared only within a *segment*, which begins by measuring a baseline.
//!
//! # Who decides
//!
//! The search knows no file, unit or clock. It is given [`Input`]s. After each it records the
//! verdicts that have become due, and opens [`WorkItem`]s, which the caller turns into units. A
//! person's orders are inputs too. `keep_rules` decides what is kept, `promotion` what is
//! confirmed, and `budget` when the campaign ends.
//!
//! The same inputs always give the same verdicts, which is how a campaign is replayed, verified and
//! simulated. So a change to what an existing rule decides needs a new [`RULES_VERSION`], and the
//! old behaviour must stay for campaigns that began under the old version, as in `version_1`.
//!
//! # How it fails
//!
//! An input that does not fit is refused, and changes nothing. A candidate that crashes is not run
//! again, but the proposer may repair it. A trunk or a proposer that keeps failing blocks the
//! campaign until a person acts. A director that fails blocks nothing.

mod budget;
mod confirmation;
mod conflicts;
mod director;
mod keep_rules;
mod noise;
mod orders;
mod paired_test;
mod promotion;
mod proposals;
mod records;
mod repairs;
mod repeated_code;
mod results;
mod screen;
mod segments;
mod shared_gpus;
mod spending;
pub mod stats;
mod tree;
mod version_1;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use muster_proto::campaign::view::Cost;
use muster_proto::campaign::{Input, RULES_VERSION, Rules, Run, StopReason, Verdict, VerdictKind};
use muster_proto::plan::Goal;
use muster_proto::{Hash, Refusal};

pub use director::Director;
pub use records::{Candidate, Segment, Version, WorkItem, WorkKind};
pub use spending::Reports;
pub use tree::{DEMANDING_STREAK, WARNING_STREAK};

use promotion::Promotion;
use proposals::Proposer;

type Result<T = (), E = Refusal> = std::result::Result<T, E>;

/// The state of a campaign's search. Candidates, versions and work items refer to each other by
/// their indexes in its vectors.
#[derive(Clone, Debug, PartialEq)]
pub struct Search {
    /// The rules with which the campaign was started.
    pub rules: Rules,
    /// Every candidate and idea, in order of creation.
    pub candidates: Vec<Candidate>,
    /// The number of candidates that have no parent.
    roots: u32,
    /// Every version of the code, in order of creation.
    pub versions: Vec<Version>,
    /// Every segment, oldest first. The last is the current one.
    pub segments: Vec<Segment>,
    /// The newest version that was kept.
    pub head: usize,
    /// The newest version that was confirmed, or the baseline if there is none.
    pub trunk: usize,
    /// Every work item that was started, in order.
    pub work_items: Vec<WorkItem>,
    /// The work items that have not ended.
    pub open_work: BTreeSet<usize>,
    /// The candidates that have code, and no verdict yet.
    pub active_candidates: BTreeSet<usize>,
    /// Every decision so far, oldest first.
    pub verdicts: Vec<Verdict>,
    /// The notes on the whole campaign from whoever steers it, oldest first.
    pub notes: Vec<String>,
    /// Every lesson, with its node, oldest first.
    lessons: Vec<(usize, String)>,
    /// What the campaign has spent so far.
    pub cost: Cost,
    /// The number of promotions that have succeeded.
    pub promotions: u32,
    promotion: Option<Promotion>,
    /// Whether the head is what is left of a failed promotion, and is to be tested at once.
    is_retest_due: bool,
    /// The number of promotion tests that have begun.
    promotion_tests: u32,
    /// The number of candidates decided since the last promotion test or drift check.
    decided_since_test: u32,
    /// The number of candidates in a row that were measured and not kept.
    pub streak: u32,
    proposer: Proposer,
    /// The state of the director, if the harness has one.
    pub director: Director,
    /// The crashed candidates that wait for a repair, oldest first.
    to_repair: VecDeque<usize>,
    /// The tree of the proposer's memory, once it has written any.
    proposer_memory: Option<Hash>,
    /// Which receipts of the roles' turns have been counted in `cost`.
    pub reports: Reports,
    /// Why the trunk or the harness fails, if it does. Nothing starts while this is set.
    trunk_failure: Option<String>,
    trunk_crashes: u32,
    /// Why the campaign is stopping, once it has begun to stop.
    pub stop: Option<StopReason>,
    /// Whether the campaign has ended.
    pub ended: bool,
    next_seed: u64,
    /// How many runs have ended, and so are in `cost`'s times.
    finished_runs: u32,
}

impl Search {
    /// Creates a search from a campaign's first input, which must be [`Input::Begin`].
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
            work_items: Vec::new(),
            open_work: BTreeSet::new(),
            active_candidates: BTreeSet::new(),
            verdicts: Vec::new(),
            notes: Vec::new(),
            lessons: Vec::new(),
            cost: Cost::default(),
            promotions: 0,
            promotion: None,
            is_retest_due: false,
            promotion_tests: 0,
            decided_since_test: 0,
            streak: 0,
            proposer: Proposer::default(),
            director: Director::default(),
            to_repair: VecDeque::new(),
            proposer_memory: None,
            reports: Reports::default(),
            trunk_failure: None,
            trunk_crashes: 0,
            stop: None,
            ended: false,
            next_seed: 0,
            finished_runs: 0,
        };
        search.open_segment(*rig, *code, "the campaign began".to_owned());
        search.decide_and_dispatch();
        Ok(search)
    }

    /// Applies one input, decides what can be decided, and starts new work. A refused input changes
    /// nothing.
    pub fn apply(&mut self, input: &Input) -> Result {
        match input {
            Input::Clock { ms } => self.cost.time_ms = self.cost.time_ms.max(*ms),
            Input::Spent { receipt, spent } => self.record_spending(*receipt, *spent)?,
            _ if self.ended => {
                return Err(Refusal::wrong_state(
                    "the campaign has ended",
                    "start another from its result, which `muster campaign checkout` lays out",
                ));
            }
            Input::Begin { .. } => {
                return Err(Refusal::wrong_state(
                    "the campaign has begun already",
                    "restore a backup",
                ));
            }
            Input::Measured { work, value, run } => self.record_score(*work, *value, run)?,
            Input::Failed { work, why, run } => self.record_failure(*work, why, run)?,
            Input::Passed { work } => self
                .close_work(*work, |kind| kind == WorkKind::Checks)
                .map(|work| self.versions[work.version].is_checked = true)?,
            Input::Merged { work, code } => self.record_merge(*work, *code)?,
            Input::Proposed { work, offer } => self.record_proposal(*work, offer)?,
            Input::Directed { work, direction } => self.record_direction(*work, direction)?,
            Input::Remembered { work, memory } => self.record_memory(*work, *memory)?,
            Input::Added { offer, idea } => self.record_addition(offer, idea.as_deref())?,
            Input::Rebaselined { rig, code } => self.rebaseline(*rig, *code)?,
            Input::Ordered { order } => self.apply_order(order)?,
        }
        self.decide_and_dispatch();
        Ok(())
    }

    /// Makes every decision that is due, and then starts work: first what confirms the trunk, then
    /// candidates that have begun, then new proposals.
    fn decide_and_dispatch(&mut self) {
        if self.ended {
            return;
        }
        loop {
            let known = self.verdicts.len();
            self.conclude_repeats();
            self.conclude_screens();
            self.conclude_promotion();
            self.check_stop_conditions();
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

    /// Whether the campaign began under the first version of the rules, which it then keeps.
    pub fn follows_version_1(&self) -> bool {
        self.rules.version == 1
    }

    /// Returns the current segment.
    pub fn segment(&self) -> &Segment {
        &self.segments[self.segments.len() - 1]
    }

    fn segment_mut(&mut self) -> &mut Segment {
        let last = self.segments.len() - 1;
        &mut self.segments[last]
    }

    /// Returns by how much `value` is better than `other`. The result is negative if it is worse.
    pub fn gain(&self, value: f64, other: f64) -> f64 {
        if self.rules.goal == Goal::Maximize {
            value - other
        } else {
            other - value
        }
    }

    /// Returns the scores of those of `trials` that have one.
    pub fn values(&self, trials: &[usize]) -> Vec<f64> {
        trials
            .iter()
            .filter_map(|&trial| self.work_items[trial].value)
            .collect()
    }

    /// Returns a version's score: the mean of its repeats, or of its screening trials if it has no
    /// repeats.
    pub fn score(&self, version: usize) -> Option<f64> {
        let Version {
            repeats, screens, ..
        } = &self.versions[version];
        Some(self.values(if repeats.is_empty() { screens } else { repeats }))
            .filter(|it| !it.is_empty())
            .map(|it| stats::mean(&it))
    }

    /// Returns the mean of each secondary metric in `trials`.
    pub fn secondary_means(&self, trials: &[usize]) -> BTreeMap<String, f64> {
        let mut means = BTreeMap::new();
        for name in &self.rules.secondary {
            let values: Vec<f64> = trials
                .iter()
                .filter_map(|&trial| self.work_items[trial].run.secondary.get(name).copied())
                .collect();
            if !values.is_empty() {
                means.insert(name.clone(), stats::mean(&values));
            }
        }
        means
    }

    /// Returns a candidate's screening trials on its newest version.
    pub fn screens_of(&self, index: usize) -> &[usize] {
        self.candidates[index]
            .version
            .map_or(&[], |version| &self.versions[version].screens)
    }

    fn add_version(&mut self, code: Hash, base: Option<usize>, candidate: Option<usize>) -> usize {
        let segment = self.segments.len() - 1;
        self.versions.push(Version {
            code,
            base,
            candidate,
            segment,
            reference: None,
            is_in_head_lineage: false,
            is_checked: false,
            screens: Vec::new(),
            repeats: Vec::new(),
            held_out: Vec::new(),
            reverts_to: None,
        });
        self.versions.len() - 1
    }

    /// Returns `version` and the versions from which it descends, newest first.
    pub fn lineage(&self, version: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(version), |&version| self.versions[version].base)
    }

    fn record_verdict(
        &mut self,
        ruling: VerdictKind,
        candidates: &[usize],
        why: String,
        trials: Vec<usize>,
    ) {
        let keys = candidates
            .iter()
            .map(|&index| self.candidates[index].key.clone())
            .collect();
        self.verdicts.push(Verdict {
            ruling,
            keys,
            why,
            trials,
        });
    }

    /// Whether more work may start. The director's turn takes no slot, so that a slow one holds up no trial.
    fn has_slot(&self) -> bool {
        let busy = self.open_work.len() - usize::from(self.is_directing());
        busy < self.rules.parallel as usize && self.trunk_failure.is_none()
    }

    fn count_open(&self, is_selected: impl Fn(&WorkItem) -> bool) -> usize {
        self.open_work
            .iter()
            .filter(|&&index| is_selected(&self.work_items[index]))
            .count()
    }

    /// Opens a work item and returns its index. A trial is charged to the budget as it starts.
    fn start_work(&mut self, kind: WorkKind, version: usize, candidate: Option<usize>) -> usize {
        self.cost.runs += u32::from(matches!(kind, WorkKind::Trial { .. }));
        self.work_items.push(WorkItem {
            kind,
            version,
            candidate,
            value: None,
            run: Run::default(),
            needs_whole_gpu: self.needs_whole_gpus(),
            is_repair: false,
            repeats_shared: None,
        });
        self.open_work.insert(self.work_items.len() - 1);
        self.work_items.len() - 1
    }

    fn fresh_seed(&mut self) -> u64 {
        self.next_seed += 1;
        self.next_seed - 1
    }

    fn withdraw(&mut self, is_selected: impl Fn(&WorkItem) -> bool) {
        let work_items = &self.work_items;
        self.open_work
            .retain(|&index| !is_selected(&work_items[index]));
    }

    /// Returns why the campaign is blocked by a failure of the trunk or the proposer, if it is.
    pub fn blocked(&self) -> Option<&String> {
        self.trunk_failure
            .as_ref()
            .or(self.proposer.blocked.as_ref())
            .filter(|_| !self.ended)
    }
}
