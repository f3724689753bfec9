//! All that a campaign can be told: results of its units, new candidates and orders. Replaying
//! these gives its state.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{HarnessSummary, Rules};
use crate::Hash;
use crate::formats::role::{Direction, Spending};
use crate::formats::{is_default, states};

/// A change of the code that is put forward as a candidate.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CodeChange {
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
    /// Whether it is empty because a model's answer was malformed. That spends a candidate, but is
    /// no sign of a broken proposer.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_unusable: bool,
    /// The stored text of its diff, which later proposers read.
    #[serde(default, skip_serializing_if = "is_default")]
    pub diff: Option<Hash>,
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
    /// Whether another attempt was on its GPU meanwhile.
    #[serde(skip_serializing_if = "is_default")]
    pub shared: bool,
    /// The values of the campaign's secondary metrics. A holdout trial has none.
    #[serde(skip_serializing_if = "is_default")]
    pub secondary: BTreeMap<String, f64>,
    /// The stored end of its log, which proposers read. Only a candidate's checks and screening
    /// trials have one.
    #[serde(skip_serializing_if = "is_default")]
    pub log_tail: Option<Hash>,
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
        rig: HarnessSummary,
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
        /// What it took, and where its receipt is.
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
        offer: CodeChange,
    },
    /// The director has finished a turn.
    Directed {
        /// The turn's number, which is part of its unit's name.
        work: usize,
        /// What it has decided.
        direction: Direction,
    },
    /// A proposer or a director has changed its memory. This comes before the end of its turn.
    Remembered {
        /// The turn's number, which is part of its unit's name.
        work: usize,
        /// The tree of the role's memory, with this turn's changes.
        memory: Hash,
    },
    /// An attempt at a proposer's or a director's turn has left a receipt, however it ended.
    Spent {
        /// The number of the event that has the receipt.
        receipt: u64,
        /// What the receipt reports.
        spent: Spending,
    },
    /// A candidate was added with `muster campaign add`.
    Added {
        /// The change that was added.
        offer: CodeChange,
        /// The key of the idea whose code this is. If it is absent, the change is a new node.
        idea: Option<String>,
    },
    /// A new harness replaces the old one, and opens a segment.
    Rebaselined {
        /// The new harness.
        rig: HarnessSummary,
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
