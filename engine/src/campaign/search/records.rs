//! The records of which a search consists: candidates, versions, segments and work items.

use super::shared_gpus::Sharing;
use super::stats;
use muster_proto::Hash;
use muster_proto::campaign::{HarnessSummary, Purpose, Run, State};

/// A proposed change to the code, and a node of the idea tree. One without code is an idea.
#[derive(Clone, Debug, PartialEq)]
pub struct Candidate {
    /// The name that users see, such as `2.1` for the first child of `2`.
    pub key: String,
    /// The candidate above it in the idea tree.
    pub parent: Option<usize>,
    /// The number of its direct children.
    pub children: u32,
    /// What the change is meant to achieve, in its author's words.
    pub hypothesis: String,
    /// Its current state.
    pub state: State,
    /// Why it is in that state. Proposers read this text.
    pub reason: Option<String>,
    /// The mean score of its screening trials.
    pub score: Option<f64>,
    /// The score with which `score` was compared.
    pub reference: Option<f64>,
    /// Its first version, before any rebase. An idea has none.
    pub origin: Option<usize>,
    /// Its newest version. An idea has none.
    pub version: Option<usize>,
    /// Whether it has beaten an earlier head, which counts as its first run.
    pub(super) has_won: bool,
    /// Whether its last verdict rests on its screening trials.
    pub(super) was_judged: bool,
    /// Whether a person has allowed it to run.
    pub(super) is_dispatched: bool,
    /// Whether it waits for `muster campaign decide`.
    pub is_undecided: bool,
    /// The total number of runs that a person has asked for.
    pub(super) wanted_runs: usize,
    /// The candidate whose change this idea is to make again, because it conflicts with the head.
    pub redoes: Option<usize>,
    /// Whether its merges take its own side of the lines that conflict.
    pub overrides_head: bool,
    /// The number of repairs that have led to it. It is 0 unless it repairs another candidate.
    pub(super) repairs: u32,
    /// The trial or the check in which its code failed, if one left a receipt.
    pub failure: Option<usize>,
    /// The stored text of its diff from the code on which it was made.
    pub diff: Option<Hash>,
}

/// One state of the code, with the trials that measured it.
#[derive(Clone, Debug, PartialEq)]
pub struct Version {
    /// The hash of its file tree.
    pub code: Hash,
    /// The version from which it was made. The first baseline has none.
    pub base: Option<usize>,
    /// The candidate whose change it contains. A baseline has none.
    pub candidate: Option<usize>,
    /// The segment in which it was made.
    pub segment: usize,
    /// The score that a change to this version must beat.
    pub reference: Option<f64>,
    /// Whether it is the head, or a version of this segment from which the head descends.
    pub(super) is_in_head_lineage: bool,
    /// Whether it has passed the harness's checks.
    pub(super) is_checked: bool,
    /// The trials that decided whether to keep it. They are biased by that choice, so they are not
    /// used to estimate the noise.
    pub screens: Vec<usize>,
    /// The baseline and confirmation trials of it, from which the noise is estimated.
    pub repeats: Vec<usize>,
    /// The trials that measured it on the holdout.
    pub held_out: Vec<usize>,
    /// Set if its code was really made from this older version, and conflicts with what was kept
    /// since. To keep it undoes those changes.
    pub(super) reverts_to: Option<usize>,
}

/// A part of a campaign within which scores can be compared. A rebaseline or a drift starts a new
/// one.
#[derive(Clone, Debug, PartialEq)]
pub struct Segment {
    /// Why the segment began.
    pub why: String,
    /// The harness that measures its versions.
    pub harness: HarnessSummary,
    /// The version with which it began.
    pub baseline: usize,
    /// Its newest confirmed version, or its baseline.
    pub trunk: usize,
    /// The GPU model that its trials use, once a trial has reported one.
    pub gpu: Option<String>,
    /// The noise between runs of identical code, at the head's score.
    pub noise: stats::Noise,
    /// The noise floor: the median absolute deviation of the baseline's runs, if it had several.
    pub floor: Option<f64>,
    /// The trial that ran the first baseline's seed again.
    pub same_seed_trial: Option<usize>,
    /// The number of repeats that the trunk is to have.
    pub(super) wanted_repeats: usize,
    /// The number of repeats that the trunk had when it was last known not to have drifted.
    pub(super) steady_repeats: usize,
    /// The oldest version whose runs count for the noise.
    pub(super) noise_begins: usize,
    /// The newest kept version whose gain was so large that earlier runs may say nothing of its noise.
    pub(super) leap: Option<usize>,
    /// What is known of the effect of sharing a GPU on a score.
    pub(super) sharing: Sharing,
}

/// The kind of a work item.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum WorkKind {
    /// One run that measures a version.
    Trial {
        /// Why the trial is run.
        purpose: Purpose,
        /// The random seed that the run is given.
        seed: u64,
        /// For a holdout trial, the earlier trial whose artifacts it receives.
        after: Option<usize>,
    },
    /// A run of the harness's checks on a version.
    Checks,
    /// A merge of the candidate's original change into the work item's version.
    Merge,
    /// A request to the proposer for a new change.
    Propose,
    /// A request to the director for ideas.
    Direct,
}

/// A work item: something that the search has asked to have run.
#[derive(Clone, Debug, PartialEq)]
pub struct WorkItem {
    /// What is to be done.
    pub kind: WorkKind,
    /// The version on which it is done.
    pub version: usize,
    /// The candidate that waits for it.
    pub candidate: Option<usize>,
    /// The score, for a trial that has been measured.
    pub value: Option<f64>,
    /// The details of a trial's run, such as its duration, once it has ended.
    pub run: Run,
    /// Whether a trial must have its GPUs to itself, whatever `vram` says.
    pub needs_whole_gpu: bool,
    /// Whether a proposal is to repair `candidate`, whose code is `version`.
    pub is_repair: bool,
    /// The trial on a shared GPU that this one runs again.
    pub(super) repeats_shared: Option<usize>,
}

impl WorkItem {
    /// Whether it is a turn of the proposer or of the director.
    pub fn is_turn(&self) -> bool {
        matches!(self.kind, WorkKind::Propose | WorkKind::Direct)
    }

    /// Returns the purpose of a trial, or `None` for other work.
    pub fn purpose(&self) -> Option<Purpose> {
        if let WorkKind::Trial { purpose, .. } = self.kind {
            Some(purpose)
        } else {
            None
        }
    }
}
