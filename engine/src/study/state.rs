//! The stored state of a study. Older states must stay readable, so a field may be added only with
//! a default.

use std::collections::{BTreeMap, BTreeSet};

use muster_proto::Hash;
use muster_proto::api::{Counts, UnitState};
use muster_proto::role::{Analysis, Answer, Task, Verdict};
use muster_proto::study::{PASS_MARK, Run, Stage, Start, Status, Step, StepKind, Summary};
use serde::{Deserialize, Serialize};

/// The version of the stored format.
pub const FORMAT: u32 = 1;

/// The whole state of a study.
#[derive(Serialize, Deserialize)]
pub struct Study {
    pub format: u32,
    pub by_hand: bool,
    pub trusts_reports: bool,
    pub idea: Option<Hash>,
    pub constraints: Vec<String>,
    pub roles: Option<Hash>,
    pub max_cycles: u32,
    /// The cycles that `retry` has granted beyond `max_cycles`.
    pub more_cycles: u32,
    pub stage: Stage,
    pub cycle: u32,
    pub steps: Vec<StepState>,

    pub plan: Option<Hash>,
    /// The tree of `code/` as it is now.
    pub code: Hash,
    /// The tree of `code/` that last passed a review.
    pub reviewed: Option<Hash>,
    /// The tree of each role's memory.
    pub memories: BTreeMap<String, Hash>,
    pub runs: Vec<Run>,
    /// The newest version of each report, by file name.
    pub reports: BTreeMap<String, Hash>,
    /// Reports that the user's agent wrote and that have counted. None counts twice.
    #[serde(rename = "own_reports")]
    pub self_reports: BTreeSet<Hash>,

    pub analysis: Option<Analysis>,
    pub self_rating: Option<f64>,
    /// The critics' verdict on that analysis.
    pub verdict: Option<Verdict>,
    /// What the next plan is to address.
    pub focus: Vec<String>,
    /// What analysts and critics have written, to be kept from blind reviewers.
    #[serde(rename = "unseen")]
    pub redactions: BTreeSet<String>,
    pub rating: Option<f64>,
    /// The cycle that a blind review has called for. There is at most one.
    pub blind_revision: Option<u32>,
    pub blocked: Option<String>,
    pub closing_reason: Option<String>,
    pub closed: bool,
}

/// A step, with what is under way in it.
#[derive(Serialize, Deserialize)]
pub struct StepState {
    pub step: Step,
    #[serde(rename = "work")]
    pub progress: StepProgress,
    /// The length of the step's lease, in a study that is driven by hand.
    pub lease_seconds: u32,
    /// The hash that each report had when the step was claimed by hand.
    #[serde(rename = "at_claim")]
    pub reports_at_claim: BTreeMap<String, Hash>,
}

/// What a step does next.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StepAction {
    /// The agents of a role carry out this task.
    Role(Task),
    /// The experiment runs.
    Run,
}

/// The work in progress within one step.
#[derive(Default, Serialize, Deserialize)]
pub struct StepProgress {
    /// What is being done, or what `retry` will do.
    #[serde(rename = "act")]
    pub action: Option<StepAction>,
    /// What the role is told beside its prompt.
    pub feedback: Vec<String>,
    /// The units whose results have not been collected yet.
    #[serde(rename = "turns")]
    pub awaited_units: Vec<AwaitedUnit>,
    pub answers: Vec<AgentAnswer>,
    /// The code that the current action began with.
    pub code: Option<Hash>,
    /// How often a gate has sent the step back.
    pub revisions: u32,
    /// How often a review has sent the code back.
    pub fixes: u32,
    /// How often a run has crashed.
    pub crashes: u32,
    /// How often a blind review has had fewer than two scores.
    #[serde(rename = "shortfalls")]
    pub too_few_scores: u32,
    /// The number of runs that were begun by hand.
    pub runs: u32,
    /// The command of a run that was begun by hand and has not ended.
    pub argv: Option<Vec<String>>,
    /// Whether `answers` has all the judges' answers, in a study that is driven by hand.
    pub is_judged: bool,
}

/// A unit whose result has not been collected yet.
#[derive(Serialize, Deserialize)]
pub struct AwaitedUnit {
    pub unit: String,
    /// The position of its agent in the role's list.
    #[serde(rename = "player")]
    pub agent_index: usize,
    pub is_second_try: bool,
}

/// One agent's answer, with the unit and the model that gave it.
#[derive(Clone, Serialize, Deserialize)]
pub struct AgentAnswer {
    pub unit: Option<String>,
    #[serde(rename = "player")]
    pub agent_index: usize,
    pub model: Option<String>,
    pub answer: Answer,
}

impl StepState {
    /// Creates a pending step.
    pub fn new(
        id: String,
        kind: &str,
        stage: Stage,
        cycle: u32,
        blocked_by: Vec<String>,
    ) -> StepState {
        let kind = kind.to_owned();
        let status = Status::Pending;
        let step = Step {
            id,
            kind,
            status,
            cycle,
            stage,
            blocked_by,
            claimed_by: None,
            lease_expires_at: None,
            result: None,
            self_reported: false,
            units: Vec::new(),
            verdicts: Vec::new(),
        };
        StepState {
            step,
            progress: StepProgress::default(),
            lease_seconds: 0,
            reports_at_claim: BTreeMap::new(),
        }
    }

    /// Returns what the step is for.
    pub fn kind(&self) -> StepKind {
        self.step.step_kind()
    }

    /// Whether the step is done or skipped.
    pub fn is_over(&self) -> bool {
        matches!(self.step.status, Status::Done | Status::Skipped)
    }

    /// Sets the step's status and result, and ends its lease.
    pub fn set(&mut self, status: Status, result: Option<String>) {
        let step = &mut self.step;
        step.status = status;
        step.result = result;
        step.claimed_by = None;
        step.lease_expires_at = None;
    }
}

impl Study {
    /// Creates the state of a study that has no steps yet.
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
            self_reports: BTreeSet::new(),
            analysis: None,
            self_rating: None,
            verdict: None,
            focus: Vec::new(),
            redactions: BTreeSet::new(),
            rating: None,
            blind_revision: None,
            blocked: None,
            closing_reason: None,
            closed: false,
        }
    }

    /// Returns the position of the step with this id.
    pub fn find(&self, id: &str) -> Option<usize> {
        self.steps.iter().position(|it| it.step.id == id)
    }

    /// The steps that could begin now.
    pub fn ready(&self) -> impl Iterator<Item = usize> {
        let is_met = |id: &String| {
            self.find(id)
                .is_some_and(|step_index| self.steps[step_index].is_over())
        };
        let is_ready = move |step_index: &usize| {
            self.steps[*step_index].step.status == Status::Pending
                && self.steps[*step_index].step.blocked_by.iter().all(is_met)
        };
        (0..self.steps.len()).filter(is_ready)
    }

    /// Whether the study may begin another cycle.
    pub fn has_cycle_left(&self) -> bool {
        self.cycle + 1 < self.max_cycles + self.more_cycles
    }

    /// Counts the steps by status.
    pub fn counts(&self) -> Counts {
        let mut counts = Counts::default();
        for state in self.steps.iter() {
            counts[state
                .step
                .status
                .as_str()
                .parse()
                .unwrap_or(UnitState::Blocked)] += 1;
        }
        counts
    }

    /// Returns the summary that is part of the job's status.
    pub fn summary(&self) -> Summary {
        Summary {
            stage: self.stage,
            cycle: self.cycle,
            closed: self.closed,
            accepted: self.closed && self.rating.is_some_and(|rating| rating >= PASS_MARK),
            rating: self.rating,
            calibration_gap: self
                .self_rating
                .zip(self.rating)
                .map(|(own, blind)| own - blind),
            reason: self
                .blocked
                .clone()
                .or(self.closing_reason.clone().filter(|_| self.closed)),
            self_reported: self.steps.iter().any(|it| it.step.self_reported),
        }
    }
}
