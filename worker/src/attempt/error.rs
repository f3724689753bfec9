//! The ways in which an attempt can fail before it has a result, by who is at fault.

use std::{fmt, io};

use muster_proto::{Code, Refusal};

/// The reason why an attempt cannot go on.
#[derive(Debug)]
pub enum AttemptError {
    /// The attempt was told to stop, or its lease is lost.
    Stopped,
    /// The unit is at fault. This uses up a retry.
    Unit(String),
    /// The worker's machine is at fault. This uses up no retry.
    Machine(String),
    /// The coordinator refused a request.
    Refused(Refusal),
}

impl From<io::Error> for AttemptError {
    fn from(error: io::Error) -> Self {
        AttemptError::Machine(format!("the worker's disk failed: {error}"))
    }
}

impl From<Refusal> for AttemptError {
    fn from(refusal: Refusal) -> Self {
        if refusal.code == Code::ClaimLost {
            AttemptError::Stopped
        } else {
            AttemptError::Refused(refusal)
        }
    }
}

impl fmt::Display for AttemptError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            AttemptError::Stopped => f.write_str("stopped"),
            AttemptError::Unit(why) | AttemptError::Machine(why) => f.write_str(why),
            AttemptError::Refused(refusal) => refusal.fmt(f),
        }
    }
}
