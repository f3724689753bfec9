//! A campaign as the ledger has it: its rules, all that it was told, and what it decided from that.

pub mod history;
pub mod view;

use serde::{Deserialize, Serialize};

use crate::api::states;
use crate::plan::Goal;
use crate::{Hash, is_default};

/// The version of the rules by which new campaigns decide. A campaign is replayed and verified
/// under the rules with which it began. A release that changes any decision must count this up, and
/// keep the old ones.
pub const RULES_VERSION: u32 = 1;
/// The name of the node above all candidates, and of the baseline.
pub const ROOT: &str = "0";

states!(
    /// The rule by which a campaign decides to keep a candidate.
    Keep {
        /// It keeps a gain provisionally, and promotes it only after a test on fresh seeds.
        Confirmed = "confirmed",
        /// It keeps any improvement on the best score so far.
        Strict = "strict",
        /// It keeps a gain that exceeds a multiple of the baseline's noise.
        NoiseFloor = "noise-floor",
        /// It only advises, and a person decides.
        Manual = "manual"
    }
);

states!(
    /// When a campaign asks a person before it goes on.
    Approval {
        /// It never asks.
        Auto = "auto",
        /// It asks before each round of proposals.
        Direction = "direction",
        /// It asks before each candidate runs, and before each promotion.
        Review = "review"
    }
);

states!(
    /// Why a trial is run.
    Purpose {
        /// It measures the code with which a segment begins.
        Baseline = "baseline",
        /// It takes a first look at a candidate.
        Screen = "screen",
        /// It tests the head against the trunk on a fresh seed.
        Confirm = "confirm",
        /// It measures code on the held-out files, at a promotion.
        Holdout = "holdout"
    }
);

states!(
    /// Where a candidate stands.
    State {
        /// It has not started, as when it is an idea with no code or waits for approval.
        Pending = "pending",
        /// It is being checked or measured.
        Running = "running",
        /// Its change is in the head, but has not been confirmed.
        Kept = "kept",
        /// It was not kept, or its keep was undone.
        Discarded = "discarded",
        /// Its trial failed, or gave no finite score.
        Crashed = "crashed",
        /// It failed the campaign's `checks`.
        ChecksFailed = "checks_failed",
        /// It was refused before it ran, as when it changed a protected file.
        Rejected = "rejected",
        /// Its change has been confirmed, and is in the trunk.
        Promoted = "promoted",
        /// Its part of the idea tree was closed.
        Pruned = "pruned"
    }
);

states!(
    /// Why a campaign stops.
    StopReason {
        /// The trunk's score has reached the target.
        Target = "target",
        /// A limit of its budget is spent.
        Budget = "budget",
        /// `stop_after` candidates in a row were not kept.
        Plateau = "plateau",
        /// It was told to stop.
        Stopped = "stopped"
    }
);

states!(
    /// What a person can answer with `muster campaign decide`.
    Choice {
        /// Lets the proposals, the candidate or the promotion that waits go ahead.
        Approve = "approve",
        /// Keeps the candidate.
        Keep = "keep",
        /// Discards the candidate, undoes its keep, or refuses a promotion.
        Discard = "discard",
        /// Runs more trials of the candidate before it is decided.
        More = "more",
        /// Goes back to the code of a promoted candidate, or to the baseline.
        Rewind = "rewind",
        /// Opens a new segment, which measures the trunk afresh.
        Rebaseline = "rebaseline"
    }
);

states!(
    /// The kind of decision that a [`Verdict`] records.
    Ruling {
        /// A segment's baseline has been measured.
        Baseline = "baseline",
        /// A candidate is kept.
        Kept = "kept",
        /// A candidate is discarded.
        Discarded = "discarded",
        /// A candidate's trial has crashed.
        Crashed = "crashed",
        /// A candidate has failed the checks.
        ChecksFailed = "checks_failed",
        /// A candidate may not run.
        Rejected = "rejected",
        /// The head is confirmed, and becomes the trunk.
        Promoted = "promoted",
        /// A part of the idea tree is closed.
        Pruned = "pruned",
        /// Changes that were kept are taken back.
        RolledBack = "rolled_back",
        /// A new segment begins.
        Segment = "segment",
        /// Something waits for a person's decision.
        Waits = "waits",
        /// The campaign cannot go on until a person mends something.
        Blocked = "blocked",
        /// The campaign takes no more candidates, and winds up.
        Stopping = "stopping",
        /// The campaign is over.
        Ended = "ended"
    }
);

/// The limits at which a campaign stops. One that is absent does not apply.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Budget {
    /// The most candidates that it may try.
    pub candidates: Option<u32>,
    /// The most trials that it may run.
    pub runs: Option<u32>,
    /// How long it may go on. A last promotion may run past this.
    pub time_ms: Option<u64>,
    /// The most GPU time that its trials may use.
    pub gpu_ms: Option<u64>,
    /// The score of the trunk at which it has done enough.
    pub target: Option<f64>,
}

/// The settings by which a campaign searches and decides.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rules {
    /// The [`RULES_VERSION`] with which the campaign began.
    pub version: u32,
    /// The name of the metric to improve.
    pub metric: String,
    /// Whether lower or higher scores are better.
    pub goal: Goal,
    /// The rule that decides which candidates are kept.
    pub keep: Keep,
    /// How many noise floors a gain must exceed under [`Keep::NoiseFloor`].
    pub multiple: f64,
    /// The limits at which the campaign stops.
    pub budget: Budget,
    /// The most units that run at once, proposals included.
    pub parallel: u32,
    /// The greatest depth of the idea tree.
    pub max_depth: u32,
    /// After how many candidates in a row without a keep the campaign stops, if at all.
    pub stop_after: Option<u32>,
    /// When a person is asked.
    pub approval: Approval,
}

/// What the search must know of a segment's harness.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rig {
    /// The hash of the stored [`crate::plan::campaign::Harness`].
    pub harness: Hash,
    /// How many GPUs one trial takes.
    pub gpus: u32,
    /// Whether an agent proposes candidates. Otherwise they must be added.
    pub has_proposer: bool,
    /// Whether `checks` runs before a candidate's first trial.
    pub has_checks: bool,
    /// Whether a separate `score` command grades what a trial made.
    pub has_score: bool,
    /// Whether a promotion is also measured on held-out files.
    pub has_holdout: bool,
    /// Whether the harness names files that each trial must write.
    pub requires_outputs: bool,
}

/// A change of the code that is put forward as a candidate.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Offer {
    /// The number of the version of the code that it changed.
    pub base: usize,
    /// The tree of the changed code.
    pub code: Hash,
    /// What the change is expected to achieve. It may be empty.
    #[serde(default, skip_serializing_if = "is_default")]
    pub hypothesis: String,
    /// The key of the node under which it asks to stand in the idea tree.
    #[serde(default, skip_serializing_if = "is_default")]
    pub parent: Option<String>,
    /// What its author has learnt, for later proposers. It may be empty.
    #[serde(default, skip_serializing_if = "is_default")]
    pub lesson: String,
    /// Why it may not run, as the comparison of its files' hashes showed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub fault: Option<String>,
}

/// What a trial took, and where that is written.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Run {
    /// The number of the event whose receipt has the trial's score, or its failure.
    pub receipt: Option<u64>,
    /// How long the trial ran.
    pub duration_ms: u64,
    /// The model of the GPU that it ran on, if it had one.
    #[serde(skip_serializing_if = "is_default")]
    pub gpu: Option<String>,
    /// The peak of its GPU memory, or 0 if that is not known.
    #[serde(skip_serializing_if = "is_default")]
    pub memory_mib: u64,
}

/// One thing that a campaign is told. All its decisions follow from its inputs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "input", rename_all = "snake_case")]
pub enum Input {
    /// The campaign starts. This is its first input.
    Begin {
        /// How it searches and decides.
        rules: Box<Rules>,
        /// The harness of its first segment.
        rig: Rig,
        /// The tree of the baseline's code.
        code: Hash,
    },
    /// Time has passed.
    Clock {
        /// The milliseconds since the campaign began.
        ms: u64,
    },
    /// A trial has given a score.
    Measured {
        /// The trial's number, which is part of its unit's name.
        work: usize,
        /// The score.
        value: f64,
        /// What the trial took.
        run: Run,
    },
    /// A trial, a check, a merge or a proposal has failed.
    Failed {
        /// The number of the work that failed, which is part of its unit's name.
        work: usize,
        /// What went wrong.
        why: String,
        /// What it took, if it was a trial.
        #[serde(default, skip_serializing_if = "is_default")]
        run: Run,
    },
    /// A candidate has passed the checks.
    Passed {
        /// The check's number, which is part of its unit's name.
        work: usize,
    },
    /// A candidate's change has been merged with newer code.
    Merged {
        /// The merge's number, which is part of its unit's name.
        work: usize,
        /// The tree of the merged code.
        code: Hash,
    },
    /// The proposer has finished a turn.
    Proposed {
        /// The proposal's number, which is part of its unit's name.
        work: usize,
        /// The change that it made.
        offer: Offer,
    },
    /// A candidate was added with `muster campaign add`.
    Added {
        /// The change that was added.
        offer: Offer,
        /// The key of the idea whose code this is. If it is absent, the change is a new node.
        idea: Option<String>,
    },
    /// A new harness replaces the old one, and opens a segment.
    Rebaselined {
        /// The new harness.
        rig: Rig,
        /// The tree of the trunk's code under the new harness.
        code: Hash,
    },
    /// A person or a steering agent has asked for something.
    Ordered {
        /// What was asked.
        order: Order,
    },
}

/// What a person or a steering agent may ask for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "verb", rename_all = "snake_case")]
pub enum Order {
    /// Puts an idea that has no code yet into the tree.
    Idea {
        /// What is to be tried.
        hypothesis: String,
        /// The key of the node under which it goes, if one is named.
        parent: Option<String>,
    },
    /// Has the proposer write the code of an idea.
    Dispatch {
        /// The idea's key.
        key: String,
    },
    /// Closes a node and all that is below it.
    Prune {
        /// The node's key.
        key: String,
        /// Why it is closed.
        reason: String,
    },
    /// Leaves a note for proposers to read.
    Note {
        /// The note.
        text: String,
        /// The key of the node whose lesson it becomes. If it is absent, the note goes on the
        /// board.
        key: Option<String>,
    },
    /// Answers something that waits for a person, or undoes a keep.
    Decide {
        /// The candidate that it concerns. It is absent for a decision on the campaign as a whole.
        key: Option<String>,
        /// What is decided.
        choice: Choice,
        /// The person's reason. It may be empty.
        #[serde(default)]
        message: String,
    },
    /// Ends the campaign, after trying a last promotion.
    Stop {
        /// Whether running candidates are discarded, and not left to end.
        now: bool,
    },
    /// Lets a campaign go on that failures have blocked.
    Retry,
}

/// One decision of a campaign, with its reason and its evidence.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Verdict {
    /// What was decided.
    pub ruling: Ruling,
    /// The keys of the candidates that it concerns.
    #[serde(default, skip_serializing_if = "is_default")]
    pub keys: Vec<String>,
    /// The reason, with its figures. No proposer is shown it, since it may have the holdout's.
    pub why: String,
    /// The numbers of the trials on which it rests.
    #[serde(default, skip_serializing_if = "is_default")]
    pub trials: Vec<usize>,
}

impl std::fmt::Display for Verdict {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let keys = if self.keys.is_empty() {
            String::new()
        } else {
            format!(" {}", crate::text::some_of(&self.keys, 12))
        };
        write!(
            f,
            "{}{keys}: {}",
            self.ruling.as_str().replace('_', " "),
            self.why
        )
    }
}

/// One move of a campaign. Its verdicts follow from the inputs up to here.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Record {
    /// What the campaign was told in this move, in order.
    pub inputs: Vec<Input>,
    /// What it decided in this move.
    #[serde(default, skip_serializing_if = "is_default")]
    pub verdicts: Vec<Verdict>,
}

impl Record {
    /// Whether one of its verdicts waits for a person, or blocks the campaign.
    pub fn needs_a_person(&self) -> bool {
        self.verdicts
            .iter()
            .any(|verdict| matches!(verdict.ruling, Ruling::Waits | Ruling::Blocked))
    }
}
