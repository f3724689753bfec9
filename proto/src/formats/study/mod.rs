//! A study as its users see it: its steps, what was measured and said, and the files of its project.

pub mod by_hand;
mod criterion;
mod spending;
mod step_kind;

use serde::{Deserialize, Serialize};

pub use criterion::{CriteriaVersion, Criterion, Op};
pub use spending::{Budget, Spending};
pub use step_kind::StepKind;

use crate::formats::files::File;
use crate::formats::plan::Plan;
use crate::formats::receipt::Metric;
use crate::formats::wire::ShellEnv;
use crate::formats::{is_default, states};
use crate::{Hash, JobId, Timestamp};

/// The file of the project that holds the idea.
pub const IDEA: &str = "idea.md";
/// The file that holds the planner's plan.
pub const PLAN: &str = "plan.md";
/// The folder that holds the experiment's code.
pub const CODE: &str = "code/";
/// The folder that holds what the runs made.
pub const RESULTS: &str = "results/";
/// The file that sums up the newest run against the success criteria.
pub const SUMMARY: &str = "results/summary.md";
/// The file that holds the log of the newest run.
pub const RUN_LOG: &str = "results/run.log";
/// The file that holds the newest code review.
pub const REVIEW: &str = "review.md";
/// The file that holds the newest analysis.
pub const STATE: &str = "state.md";
/// The file that holds the newest critique.
pub const CRITIC: &str = "critic.md";
/// The file that holds the newest blind review.
pub const BLIND: &str = "blind_review.md";
/// The file in which a user's own agent reports the decision of a gate.
pub const GATE: &str = "gate.md";
/// The file that gives the account of a closed study.
pub const FINAL_REPORT: &str = "report.md";
/// The folder that holds the figures of [`FINAL_REPORT`].
pub const FIGURES: &str = "results/figures";
/// The files in which the judges and the analyst report.
pub const REPORTS: [&str; 4] = [REVIEW, STATE, CRITIC, BLIND];

/// The least mean of the blind reviewers' ratings with which a study is accepted.
pub const PASS_MARK: f64 = 5.5;
/// The value of `--max-cycles` if it is not given.
pub const DEFAULT_CYCLES: u32 = 3;

states!(
    /// Which of its two experiments a study is at.
    Stage {
        /// The small experiment that comes first.
        Pilot = "pilot",
        /// The full experiment.
        Main = "main"
    }
);

states!(
    /// Where a step of a study stands.
    Status {
        /// It has not begun.
        Pending = "pending",
        /// It is being carried out.
        Running = "running",
        /// It has been carried out.
        Done = "done",
        /// It was left out.
        Skipped = "skipped",
        /// It cannot go on until a person acts.
        Blocked = "blocked"
    }
);

states!(
    /// How a run of the experiment came out.
    RunStatus {
        /// It ran, and met every success criterion.
        Completed = "completed",
        /// It ran, but missed a criterion, or a criterion could not be read. That is a result, and
/// not a crash.
        NotMet = "not_met",
        /// Its command failed.
        Crashed = "crashed"
    }
);

/// A study in short, as part of its job's status.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Summary {
    /// Which experiment it is at.
    pub stage: Stage,
    /// The cycle that it is in, from 0.
    pub cycle: u32,
    /// Whether it has ended.
    pub closed: bool,
    /// Whether it closed with two blind scores or more, a mean of at least [`PASS_MARK`], and no
    /// open objection.
    pub accepted: bool,
    /// The mean of the newest blind review, if that had two scores.
    pub rating: Option<f64>,
    /// The analyst's last self-rating less `rating`.
    pub calibration_gap: Option<f64>,
    /// Why it is closed, or blocked.
    pub reason: Option<String>,
    /// Whether some of its evidence is a client's word, and not a receipt.
    pub self_reported: bool,
    /// Whether a success criterion was ever lowered or dropped.
    #[serde(default, skip_serializing_if = "is_default")]
    pub criteria_lowered: bool,
    /// Whether it closed although its last critics had asked for more work.
    #[serde(default, skip_serializing_if = "is_default")]
    pub open_objections: bool,
    /// What its agents have reported that they spent.
    #[serde(default, skip_serializing_if = "is_default")]
    pub spent: Spending,
    /// How much they may spend.
    #[serde(default, skip_serializing_if = "is_default")]
    pub budget: Budget,
}

/// One step of a study, such as a review or a run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Step {
    /// The step's name, such as `code_review`.
    pub id: String,
    /// Its type, by which an agent may choose what to claim.
    #[serde(rename = "type")]
    pub kind: String,
    /// Where it stands.
    pub status: Status,
    /// The cycle to which it belongs, from 0.
    pub cycle: u32,
    /// The stage to which it belongs.
    pub stage: Stage,
    /// The steps that must end before it can begin.
    pub blocked_by: Vec<String>,
    /// Who holds its lease, in a study that is driven by hand.
    #[serde(default, skip_serializing_if = "is_default")]
    pub claimed_by: Option<String>,
    /// When that lease ends unless it is renewed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub lease_expires_at: Option<Timestamp>,
    /// How it ended, or why it is blocked.
    #[serde(default, skip_serializing_if = "is_default")]
    pub result: Option<String>,
    /// Whether it rests on a client's word, and not on a receipt.
    #[serde(default, skip_serializing_if = "is_default")]
    pub self_reported: bool,
    /// The pool's units that it was carried out as.
    #[serde(default, skip_serializing_if = "is_default")]
    pub units: Vec<String>,
    /// What its judges said.
    #[serde(default, skip_serializing_if = "is_default")]
    pub verdicts: Vec<JudgeVerdict>,
}

/// One judge's answer in short.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JudgeVerdict {
    /// The role that the judge played.
    pub role: String,
    /// The model behind the judge, if that is known.
    pub model: Option<String>,
    /// The pool's unit in which it answered, if there was one.
    pub unit: Option<String>,
    /// Its decision or its rating, as text.
    pub verdict: String,
    /// The reasons, faults or demands that came with the verdict.
    pub points: Vec<String>,
}

/// A success criterion beside what was measured.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CriterionResult {
    /// The condition for success.
    #[serde(flatten)]
    pub criterion: Criterion,
    /// The metric's mean over the cells. It is absent if any of them did not report the metric.
    pub mean: Option<Metric>,
    /// Whether the mean meets the criterion.
    pub met: bool,
}

/// One run of a study's experiment, with its evidence.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Run {
    /// The name of the step that made the run.
    pub step: String,
    /// The stage to which it belongs.
    pub stage: Stage,
    /// The pool's unit or matrix that ran. It is absent if a client made the run, and `receipt` is
    /// then that client's word.
    pub unit: Option<String>,
    /// How it came out.
    pub status: RunStatus,
    /// How many cells it had.
    pub cells: u64,
    /// Each success criterion, beside what was measured.
    pub criteria: Vec<CriterionResult>,
    /// The tree of the code that ran.
    pub code: Hash,
    /// The hash of the `plan.md` that it ran under, if there was one.
    pub plan: Option<Hash>,
    /// The tree of `results/` as roles see it.
    pub results: Hash,
    /// The hash of its [`by_hand::RunReceipt`], in a study that is driven by hand.
    pub receipt: Option<Hash>,
    /// Why some or all of the plan's criteria could not be checked.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unreadable: Vec<String>,
}

/// All that is shown of a study, from which its project folder is written.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct View {
    /// The study's job.
    pub job: JobId,
    /// How far it has come.
    #[serde(flatten)]
    pub summary: Summary,
    /// Whether an agent drives it with `muster engine`.
    pub by_hand: bool,
    /// The hash of its idea, if it has one.
    pub idea: Option<Hash>,
    /// The most cycles that it may have.
    pub max_cycles: u32,
    /// The hash of its stored [`crate::formats::role::Roles`], if it has any.
    pub roles: Option<Hash>,
    /// The hypothesis of its plan. It is absent until there is a plan that states one.
    pub hypothesis: Option<String>,
    /// The analyst's last rating of the study, from 1 to 10.
    pub self_rating: Option<f64>,
    /// Its steps so far, with those that have not begun.
    pub steps: Vec<Step>,
    /// The runs of its experiment, oldest first.
    pub runs: Vec<Run>,
    /// The files of the study's making that its project folder should hold.
    pub files: Vec<File>,
    /// Each version of its success criteria, oldest first.
    #[serde(default, skip_serializing_if = "is_default")]
    pub criteria: Vec<CriteriaVersion>,
    /// Whether a study that is driven by hand has the plan, code and run gates.
    #[serde(default, skip_serializing_if = "is_default")]
    pub gates: bool,
    /// The stored files with which a closed study that was driven by hand can be verified without
    /// its pool.
    #[serde(default, skip_serializing_if = "is_default")]
    pub proof: Vec<Hash>,
}

/// A request to start a study. Every hash in it is of something uploaded.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Start {
    /// The job's name, unless the roles file gives one.
    pub name: String,
    /// The hash of the idea.
    pub idea: Option<Hash>,
    /// The hash of the [`crate::formats::role::Roles`].
    pub roles: Option<Hash>,
    /// The tree of the `code/` with which it begins.
    pub code: Option<Hash>,
    /// The most cycles that it may have. The default is [`DEFAULT_CYCLES`].
    pub max_cycles: Option<u32>,
    /// Whether an agent drives it with `muster engine`.
    pub by_hand: bool,
    /// Whether that agent's own reports count in place of the judges'.
    pub trust_reports: bool,
    /// The text of a `workflow_queue.json` to take over.
    pub adopt: Option<String>,
    /// The folder from which the study was started.
    pub folder: Option<String>,
    /// The submitter's environment, which the units get on a local pool.
    pub shell: Option<ShellEnv>,
    /// Whether a study that is driven by hand has the plan, code and run gates.
    #[serde(skip_serializing_if = "is_default")]
    pub gates: bool,
    /// Limits on its spending, which override those of the roles file.
    #[serde(skip_serializing_if = "is_default")]
    pub budget: Budget,
}

impl Start {
    /// The plan of its job, from that of its roles file.
    pub fn plan(&self, of_roles: Option<&Plan>) -> Plan {
        let mut plan = match of_roles {
            Some(plan) => plan.clone(),
            None => Plan::new(String::new(), Vec::new()),
        };
        if plan.name.is_empty() {
            plan.name.clone_from(&self.name);
        }
        plan
    }
}
