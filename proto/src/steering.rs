//! A job that adds its own units as results arrive. The queue knows only how far it is.

use serde::{Deserialize, Serialize};

use crate::api::Counts;
use crate::campaign::Record;
use crate::study::Summary;
use crate::{Hash, Timestamp, is_default};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Course {
    /// It is steered again when the units that it added have ended.
    Going,
    /// The same, but when all of the job's have.
    Closing,
    /// It is steered again whenever one of its units ends, and at `wake_at`.
    Searching,
    /// Only requests move it.
    ByHand,
    Blocked,
    Ended,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Steering {
    pub course: Course,
    /// For a study, the stored file that holds all that it remembers. For a campaign, a hash of its records.
    pub state: Hash,
    /// Shown in place of the counts of the job's units, where its steps are what users claim.
    #[serde(default, skip_serializing_if = "is_default")]
    pub counts: Option<Counts>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub study: Option<Summary>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub campaign: Option<Record>,
    /// For a campaign: how many of its units it has seen end.
    #[serde(default, skip_serializing_if = "is_default")]
    pub seen: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub wake_at: Option<Timestamp>,
}
