//! A job that adds its own units as results arrive. The queue knows only how far it is.

use serde::{Deserialize, Serialize};

use crate::api::Counts;
use crate::study::Summary;
use crate::{Hash, is_default};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Course {
    /// It is steered again when the units that it added have ended.
    Going,
    /// The same, but when all of the job's have.
    Closing,
    /// Only requests move it.
    ByHand,
    Blocked,
    Ended,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Steering {
    pub course: Course,
    /// The stored file that holds all that it remembers.
    pub state: Hash,
    /// Shown in place of the counts of the job's units, where its steps are what users claim.
    #[serde(default, skip_serializing_if = "is_default")]
    pub counts: Option<Counts>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub study: Option<Summary>,
}
