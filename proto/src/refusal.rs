//! The one way in which any part of a pool says no.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Code {
    BadInput,
    NotFound,
    ClaimLost,
    EvidenceMissing,
    EvidenceAltered,
    WrongState,
    NotAllowed,
    QueueRewritten,
    /// A passing fault: the same request may succeed later.
    Unavailable,
    TimedOut,
    /// A code of a later release.
    #[serde(other)]
    Other,
}

impl Code {
    pub fn exit_code(self) -> u8 {
        match self {
            Code::BadInput | Code::NotFound | Code::Other => 2,
            Code::ClaimLost => 3,
            Code::EvidenceMissing | Code::EvidenceAltered => 4,
            Code::WrongState => 5,
            Code::NotAllowed => 6,
            Code::QueueRewritten => 7,
            Code::Unavailable | Code::TimedOut => 8,
        }
    }
}

/// A cause, and what to do about it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Refusal {
    pub code: Code,
    pub message: String,
    pub remedy: String,
}

impl Refusal {
    pub fn new(code: Code, message: impl Into<String>, remedy: impl Into<String>) -> Self {
        Refusal { code, message: message.into(), remedy: remedy.into() }
    }

    pub fn bad_input(message: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self::new(Code::BadInput, message, remedy)
    }

    pub fn not_found(message: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self::new(Code::NotFound, message, remedy)
    }

    pub fn wrong_state(message: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self::new(Code::WrongState, message, remedy)
    }

    pub fn unavailable(message: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self::new(Code::Unavailable, message, remedy)
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}; {}", self.message, self.remedy)
    }
}

impl std::error::Error for Refusal {}
