//! The status of a driver (a study or a campaign), as the ledger records it after each move. The queue knows
//! nothing else about a driver's progress.

use serde::{Deserialize, Serialize};

use crate::formats::api::Counts;
use crate::formats::campaign::Record;
use crate::formats::is_default;
use crate::formats::role::DirectorStatus;
use crate::formats::search::SearchMove;
use crate::formats::study::Summary;
use crate::{Hash, Timestamp};

/// When a study or a campaign makes its next move.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DriverPhase {
    /// It is steered again when the units that it added have ended.
    Going,
    /// It is steered again when all units of the job have ended.
    Closing,
    /// It is steered again whenever one of its units ends, and at `wake_at`.
    Searching,
    /// Only requests move it.
    ByHand,
    /// It cannot go on until a person acts.
    Blocked,
    /// It is over, and makes no more moves.
    Ended,
}

/// What the queue knows of a study or a campaign after one of its moves.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DriverStatus {
    /// When it makes its next move.
    pub course: DriverPhase,
    /// A hash that stands for all that it remembers. For a study it names a stored file, and for a
    /// campaign it is a hash of the records.
    pub state: Hash,
    /// The counts of its steps, where those are what users claim. They are shown in place of the
    /// counts of the job's units.
    #[serde(default, skip_serializing_if = "is_default")]
    pub counts: Option<Counts>,
    /// How far the study has come, if it is one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub study: Option<Summary>,
    /// The inputs and the verdicts of this move, if it is a campaign.
    #[serde(default, skip_serializing_if = "is_default")]
    pub campaign: Option<Record>,
    /// How far the director has come, if the job is a task graph that has one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub director: Option<DirectorStatus>,
    /// The draws of this move and how far the search has come, if the job has one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub search: Option<SearchMove>,
    /// How many of its units a campaign or a search has seen end.
    #[serde(default, skip_serializing_if = "is_default")]
    pub seen: u64,
    /// When it is steered again even if no unit has ended.
    #[serde(default, skip_serializing_if = "is_default")]
    pub wake_at: Option<Timestamp>,
}
