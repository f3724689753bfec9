//! All that a study remembers. It is stored, so a field may be added only with a default.

use std::collections::{BTreeMap, BTreeSet};

use muster_proto::Hash;
use muster_proto::api::{Counts, UnitState};
use muster_proto::role::{Analysis, Answer, Task, Verdict};
use muster_proto::study::{PASS_MARK, Run, Stage, Start, Status, Step, Summary};
use serde::{Deserialize, Serialize};

pub const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
pub struct Study {
    pub format: u32,
    pub by_hand: bool,
    pub trusts_reports: bool,
    pub idea: Option<Hash>,
    pub constraints: Vec<String>,
    pub roles: Option<Hash>,
    pub max_cycles: u32,
    /// The cycles that `retry` has granted beyond those.
    pub more_cycles: u32,
    pub stage: Stage,
    pub cycle: u32,
    pub steps: Vec<Place>,

    pub plan: Option<Hash>,
    /// Trees: of `code/` as it is, as it last passed a review, and of each role's memory.
    pub code: Hash,
    pub reviewed: Option<Hash>,
    pub memories: BTreeMap<String, Hash>,
    pub runs: Vec<Run>,
    /// The newest of each report.
    pub reports: BTreeMap<String, Hash>,
    /// Reports that the user's agent wrote and that have counted. None counts twice.
    pub own_reports: BTreeSet<Hash>,

    pub analysis: Option<Analysis>,
    pub self_rating: Option<f64>,
    /// The critics' verdict on that analysis.
    pub verdict: Option<Verdict>,
    /// What the next plan is to address.
    pub focus: Vec<String>,
    /// What analysts and critics have written, to be kept from blind reviewers.
    pub unseen: BTreeSet<String>,
    pub rating: Option<f64>,
    /// The cycle that a blind review has called for. There is at most one.
    pub blind_revision: Option<u32>,
    pub blocked: Option<String>,
    pub closing_reason: Option<String>,
    pub closed: bool,
}

/// A step, with what is under way in it.
#[derive(Serialize, Deserialize)]
pub struct Place {
    pub step: Step,
    pub work: Work,
    /// By hand: how long its lease is, and the hash that each report had when it was claimed.
    pub lease_seconds: u32,
    pub at_claim: BTreeMap<String, Hash>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Act {
    Role(Task),
    Run,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Work {
    /// What is being done, or what `retry` will do.
    pub act: Option<Act>,
    /// What the role is told beside its prompt.
    pub feedback: Vec<String>,
    pub turns: Vec<Seat>,
    pub answers: Vec<Given>,
    /// The code that the act began with.
    pub code: Option<Hash>,
    /// How often a gate has sent it back, a review has, a run has crashed, and a blind review has fallen short.
    pub revisions: u32,
    pub fixes: u32,
    pub crashes: u32,
    pub shortfalls: u32,
    /// By hand: how many runs were begun, and the command of one that has not ended.
    pub runs: u32,
    pub argv: Option<Vec<String>>,
    /// By hand: `answers` are all that its judges had to say.
    pub is_judged: bool,
}

/// A unit that has yet to be heard.
#[derive(Serialize, Deserialize)]
pub struct Seat {
    pub unit: String,
    /// Its player's position in the role's list.
    pub player: usize,
    pub is_second_try: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Given {
    pub unit: Option<String>,
    pub player: usize,
    pub model: Option<String>,
    pub answer: Answer,
}

impl Place {
    pub fn new(id: String, kind: &str, stage: Stage, cycle: u32, blocked_by: Vec<String>) -> Place {
        let (claimed_by, lease_expires_at, result, self_reported, units, verdicts) = Default::default();
        let (kind, status) = (kind.to_owned(), Status::Pending);
        let step = Step {
            id,
            kind,
            status,
            cycle,
            stage,
            blocked_by,
            claimed_by,
            lease_expires_at,
            result,
            self_reported,
            units,
            verdicts,
        };
        Place { step, work: Work::default(), lease_seconds: 0, at_claim: BTreeMap::new() }
    }

    pub fn is_over(&self) -> bool {
        matches!(self.step.status, Status::Done | Status::Skipped)
    }

    /// Also ends its lease.
    pub fn set(&mut self, status: Status, result: Option<String>) {
        let step = &mut self.step;
        (step.status, step.result, step.claimed_by, step.lease_expires_at) = (status, result, None, None);
    }
}

impl Study {
    pub fn new(start: &Start, max_cycles: u32, code: Hash) -> Study {
        Study {
            format: FORMAT,
            by_hand: start.by_hand,
            trusts_reports: start.trust_reports,
            idea: None,
            constraints: Vec::new(),
            roles: None,
            max_cycles,
            more_cycles: 0,
            stage: Stage::Pilot,
            cycle: 0,
            steps: Vec::new(),
            plan: None,
            code,
            reviewed: None,
            memories: BTreeMap::new(),
            runs: Vec::new(),
            reports: BTreeMap::new(),
            own_reports: BTreeSet::new(),
            analysis: None,
            self_rating: None,
            verdict: None,
            focus: Vec::new(),
            unseen: BTreeSet::new(),
            rating: None,
            blind_revision: None,
            blocked: None,
            closing_reason: None,
            closed: false,
        }
    }

    pub fn find(&self, id: &str) -> Option<usize> {
        self.steps.iter().position(|it| it.step.id == id)
    }

    /// The steps that could begin now.
    pub fn ready(&self) -> impl Iterator<Item = usize> {
        let is_met = |id: &String| self.find(id).is_some_and(|at| self.steps[at].is_over());
        let is_ready = move |at: &usize| {
            self.steps[*at].step.status == Status::Pending
                && self.steps[*at].step.blocked_by.iter().all(is_met)
        };
        (0..self.steps.len()).filter(is_ready)
    }

    pub fn has_cycle_left(&self) -> bool {
        self.cycle + 1 < self.max_cycles + self.more_cycles
    }

    pub fn counts(&self) -> Counts {
        let mut counts = Counts::default();
        self.steps
            .iter()
            .for_each(|it| counts[it.step.status.as_str().parse().unwrap_or(UnitState::Blocked)] += 1);
        counts
    }

    pub fn summary(&self) -> Summary {
        Summary {
            stage: self.stage,
            cycle: self.cycle,
            closed: self.closed,
            accepted: self.closed && self.rating.is_some_and(|rating| rating >= PASS_MARK),
            rating: self.rating,
            calibration_gap: self.self_rating.zip(self.rating).map(|(own, blind)| own - blind),
            reason: self.blocked.clone().or(self.closing_reason.clone().filter(|_| self.closed)),
            self_reported: self.steps.iter().any(|it| it.step.self_reported),
        }
    }
}
