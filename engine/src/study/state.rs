//! The stored state of a study. Older states must stay readable, so a field may be added only with
//! a default.

use std::collections::{BTreeMap, BTreeSet};

use muster_proto::Hash;
use muster_proto::api::{Counts, UnitState};
use muster_proto::files::File;
use muster_proto::role::{Analysis, Answer, Task, Verdict};
use muster_proto::study::{
    Budget, CriteriaVersion, PASS_MARK, Run, Spending, Stage, Start, Status, Step, StepKind,
    Summary,
};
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

    /// Whether a study that is driven by hand has the plan, code and run gates.
    #[serde(default)]
    pub has_gates: bool,
    /// Each version of the success criteria, oldest first.
    #[serde(default)]
    pub criteria: Vec<CriteriaVersion>,
    /// What the newest critics require.
    #[serde(default)]
    pub demands: Vec<String>,
    /// Whether it closed although the newest critics had asked for more work.
    #[serde(default)]
    pub has_open_objections: bool,
    #[serde(default)]
    pub budget: Budget,
    #[serde(default)]
    pub spent: Spending,
    /// The newest event whose receipt is counted in `spent`.
    #[serde(default)]
    pub spent_through: u64,
    /// The files of `report.md` and its figures, once it is closed.
    #[serde(default)]
    pub final_report: Vec<File>,
    /// Each time that it used up its budget and a person raised that, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub passed_budgets: Vec<PassedBudget>,
    /// The first plan whose criteria could be read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub first_plan: Option<Hash>,
    /// The hash of the `plan.md` that the agent's folder had when the study closed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub plan_at_close: Option<Hash>,
}

/// A budget that a study has used up, with what it had spent when a person raised it.
#[derive(Serialize, Deserialize)]
pub struct PassedBudget {
    pub budget: Budget,
    pub spent: Spending,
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
    /// Whether its holder keeps it after the lease has run out, until another worker takes it.
    #[serde(default)]
    pub outlasts_lease: bool,
    /// The hash of the summary that the runner added to the artifacts of its run.
    #[serde(default)]
    pub runners_account: Option<Hash>,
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
    /// The plan that the current action began with.
    #[serde(default)]
    pub plan: Option<Hash>,
    /// How often the step's lease has run out.
    #[serde(default)]
    pub expiries: u32,
    /// The report that a tool of the user's agent has recorded for the step.
    #[serde(default)]
    pub recorded: Option<RecordedReport>,
}

/// A review or a critique that a tool of the user's agent has bound to a step.
#[derive(Clone, Serialize, Deserialize)]
pub struct RecordedReport {
    pub hash: Hash,
    /// The code that a review is of.
    pub code: Option<Hash>,
    /// The models that wrote it.
    pub models: Vec<String>,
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
            outlasts_lease: false,
            runners_account: None,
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
        self.outlasts_lease = false;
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
            has_gates: start.gates,
            criteria: Vec::new(),
            demands: Vec::new(),
            has_open_objections: false,
            budget: Budget::default(),
            spent: Spending::default(),
            spent_through: 0,
            final_report: Vec::new(),
            passed_budgets: Vec::new(),
            first_plan: None,
            plan_at_close: None,
        }
    }

    /// Returns the position of the step with this id.
    pub fn find(&self, id: &str) -> Option<usize> {
        self.steps.iter().position(|it| it.step.id == id)
    }

    /// Returns the newest run of a step.
    pub fn last_run(&self, step: &str) -> Option<&Run> {
        self.runs.iter().rfind(|run| run.step == step)
    }

    /// Whether the budget is used up while there is still work for agents.
    pub fn is_over_budget(&self) -> bool {
        let has_work = |state: &StepState| !state.is_over() && state.kind() != StepKind::Close;
        self.budget.is_used_up_by(self.spent) && self.steps.iter().any(has_work)
    }

    /// Whether no step may begin. A study that is blocked at one step may go on with others.
    pub fn is_halted(&self) -> bool {
        let is_blocked = |state: &StepState| state.step.status == Status::Blocked;
        self.is_over_budget() || (self.blocked.is_some() && !self.steps.iter().any(is_blocked))
    }

    /// Returns why the study needs a person, if it does.
    pub fn obstacle(&self) -> Option<String> {
        if self.blocked.is_none() && self.is_over_budget() {
            return Some(format!(
                "it has spent {}, and its budget is {}; `muster retry` with --max-tokens or --max-cost raises that",
                self.spent, self.budget
            ));
        }
        self.blocked.clone()
    }

    /// The steps that could begin now.
    pub fn ready(&self) -> impl Iterator<Item = usize> {
        let is_met = |id: &String| {
            self.find(id)
                .is_some_and(|step_index| self.steps[step_index].is_over())
        };
        let is_halted = self.is_halted();
        let is_ready = move |step_index: &usize| {
            !is_halted
                && self.steps[*step_index].step.status == Status::Pending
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
            accepted: self.closed
                && !self.has_open_objections
                && self.rating.is_some_and(|rating| rating >= PASS_MARK),
            rating: self.rating,
            calibration_gap: self
                .self_rating
                .zip(self.rating)
                .map(|(own, blind)| own - blind),
            reason: self
                .obstacle()
                .or(self.closing_reason.clone().filter(|_| self.closed)),
            self_reported: self.steps.iter().any(|it| it.step.self_reported),
            criteria_lowered: self
                .criteria
                .iter()
                .any(|version| !version.lowered.is_empty()),
            open_objections: self.has_open_objections,
            spent: self.spent,
            budget: self.budget,
        }
    }
}
