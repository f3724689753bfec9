//! The error that any part of a pool gives to a user: a code, a cause and a remedy.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The kind of a refusal, for programs to act on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Code {
    /// The request, or a file that it brings, is not valid.
    BadInput,
    /// Something that the request names does not exist.
    NotFound,
    /// The caller no longer holds the lease that the request needs.
    ClaimLost,
    /// A file or a record that must be there is missing.
    EvidenceMissing,
    /// A file does not match its hash.
    EvidenceAltered,
    /// The request makes no sense in the present state of what it names.
    WrongState,
    /// The caller may not do this.
    NotAllowed,
    /// The ledger, or an export of it, has been changed or rolled back.
    QueueRewritten,
    /// A passing fault: the same request may succeed later.
    Unavailable,
    /// The time that was allowed for waiting has passed.
    TimedOut,
    /// A code of a later release.
    #[serde(other)]
    Other,
}

impl Code {
    /// The exit code of a command that ends with this refusal.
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

/// An error for a user, which gives a cause and what to do about it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Refusal {
    /// The kind of error.
    pub code: Code,
    /// What is wrong.
    pub message: String,
    /// What the user can do about it.
    pub remedy: String,
}

impl Refusal {
    /// Makes a refusal of any kind.
    pub fn new(code: Code, message: impl Into<String>, remedy: impl Into<String>) -> Self {
        Refusal {
            code,
            message: message.into(),
            remedy: remedy.into(),
        }
    }

    /// Makes a refusal with [`Code::BadInput`].
    pub fn bad_input(message: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self::new(Code::BadInput, message, remedy)
    }

    /// Makes a refusal with [`Code::NotFound`].
    pub fn not_found(message: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self::new(Code::NotFound, message, remedy)
    }

    /// Makes a refusal with [`Code::WrongState`].
    pub fn wrong_state(message: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self::new(Code::WrongState, message, remedy)
    }

    /// Makes a refusal with [`Code::Unavailable`].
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
