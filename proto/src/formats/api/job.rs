//! A job's status, and the requests that submit or change a job.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Counts, JobState, TimeLeft};
use crate::formats::access::ADMIN;
use crate::formats::attention::OpenReview;
use crate::formats::is_default;
use crate::formats::plan::{Objective, Patch};
use crate::formats::receipt::Revision;
use crate::formats::search::SearchSummary;
use crate::formats::study::Summary;
use crate::formats::trace::Trace;
use crate::formats::wire::ShellEnv;
use crate::{Hash, JobId, Timestamp};

fn admin() -> String {
    ADMIN.to_owned()
}

/// A job's state and progress, as `muster status` shows them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobStatus {
    /// The job's id.
    pub job: JobId,
    /// The name that its plan gives it.
    pub name: String,
    /// The name of the token that submitted it.
    #[serde(default = "admin")]
    pub owner: String,
    /// Where the job stands as a whole.
    pub state: JobState,
    /// How many of its units are in each state.
    pub counts: Counts,
    /// When it was submitted.
    pub submitted: Timestamp,
    /// When it last changed.
    pub updated: Timestamp,
    /// Why the job is held, so that no more of it starts. It is absent unless the job is held.
    pub held: Option<String>,
    /// How many cancelled attempts have processes that are not yet known to be gone.
    pub stopping: u32,
    /// The job's newest snapshot. It is absent if the job has no code.
    pub snapshot: Option<Hash>,
    /// The folder in which that snapshot was taken.
    pub folder: Option<String>,
    /// The metric by which its results are best shown, if its plan has one.
    pub objective: Option<Objective>,
    /// How far the study has come, if the job is one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub study: Option<Summary>,
    /// How far the campaign has come, if the job is one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub campaign: Option<crate::formats::campaign::view::Summary>,
    /// How far the search has come, if the job has one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub search: Option<SearchSummary>,
    /// For each group that its units name, how many of them are in each state.
    #[serde(default, skip_serializing_if = "is_default")]
    pub groups: BTreeMap<String, Counts>,
    /// Some of the requests for a review that wait for an answer.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reviews: Vec<OpenReview>,
    /// How long it will still run. It is absent unless the job runs and there is something to go by.
    #[serde(default, skip_serializing_if = "is_default")]
    pub time_left: Option<TimeLeft>,
    /// The trace to which the job's spans belong.
    pub trace: Option<Trace>,
    /// Remarks on the job that its owner would want to see.
    pub notes: Vec<String>,
}

impl JobStatus {
    /// Whether the job is a study or a campaign, and so adds its own units.
    pub fn is_steered(&self) -> bool {
        self.study.is_some() || self.campaign.is_some()
    }

    /// Whether nothing of the job can move, and no cancelled attempt is still stopping.
    pub fn at_rest(&self) -> bool {
        self.state != JobState::Running && self.stopping == 0
    }
}

/// A request to make a job of a plan, or to add a plan to a job.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Submission {
    /// The hash of the resolved plan, which must have been uploaded.
    pub plan: Hash,
    /// The hash of the uploaded tree of the code. It is absent for a plan that has no code.
    #[serde(default)]
    pub snapshot: Option<Hash>,
    /// The folder in which the snapshot was taken.
    #[serde(default)]
    pub folder: Option<String>,
    /// The git commit that the folder was on, if it is in a repository.
    #[serde(default, skip_serializing_if = "is_default")]
    pub git: Option<Revision>,
    /// The submitter's environment, which the units get on a local pool.
    #[serde(default)]
    pub shell: Option<ShellEnv>,
}

/// A request to run a job's failed and blocked units again.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Retry {
    /// The unit or matrix to retry. If it is absent, the whole job is retried.
    pub unit: Option<String>,
    /// Whether cancelled units run again too.
    pub cancelled: bool,
    /// New code for the job's pending units. If it is absent, they keep their code.
    pub snapshot: Option<Hash>,
    /// The folder in which the new snapshot was taken.
    pub folder: Option<String>,
    /// The git commit that the folder was on.
    #[serde(skip_serializing_if = "is_default")]
    pub git: Option<Revision>,
    /// Whether the new code is handed the checkpoints that the old code left.
    #[serde(skip_serializing_if = "is_default")]
    pub keep_checkpoint: bool,
    /// Whether the units that run again start without their checkpoints.
    #[serde(skip_serializing_if = "is_default")]
    pub drop_checkpoint: bool,
    /// New settings for the units that run again.
    pub set: Option<Box<Patch>>,
    /// The hash of an uploaded roles file that replaces a study's own.
    pub roles: Option<Hash>,
    /// Limits on a study's spending, each of which replaces the study's own.
    #[serde(skip_serializing_if = "is_default")]
    pub budget: crate::formats::study::Budget,
    /// A person's answer to the blocked director of a task graph, whose next prompt quotes it.
    #[serde(skip_serializing_if = "is_default")]
    pub message: Option<String>,
    /// The caller's environment, which replaces the job's on a local pool.
    pub shell: Option<ShellEnv>,
}

/// A request to let a held job go on.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Resume {
    /// The caller's environment. Only a job that has none takes it, as after a restore.
    pub shell: Option<ShellEnv>,
}

/// A request to cancel a job, or a part of one.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Cancel {
    /// The unit or matrix to cancel. If it is absent, the whole job is cancelled.
    pub unit: Option<String>,
}

/// The answer to any change of a job.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ChangeReply {
    /// The job that was made or changed.
    pub job: JobId,
    /// How many units the change touched.
    pub units: u64,
    /// Remarks on the change, for the person who asked for it.
    pub notes: Vec<String>,
}
