//! The error with which every reader refuses a file, which names the line to blame.

use std::fmt;

use crate::Refusal;
use crate::util::text;

/// Why a plan is refused.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PlanError {
    /// The line of the file that is to blame, or 0 if none is.
    pub line: u32,
    /// What is wrong.
    pub message: String,
    /// What the plan's author can do about it.
    pub remedy: String,
}

impl PlanError {
    /// Makes an error that blames `line`, or no line if that is 0.
    pub fn new(line: u32, message: impl Into<String>, remedy: impl Into<String>) -> Self {
        PlanError {
            line,
            message: message.into(),
            remedy: remedy.into(),
        }
    }

    /// From a parser's `cause: remedy`.
    pub(super) fn split(line: u32, text: &str) -> Self {
        let (message, remedy) = text::split_remedy(text);
        Self::new(line, message, remedy)
    }

    /// Turns the error into a refusal that names `file` and the line.
    pub fn in_file(self, file: &str) -> Refusal {
        let place = if self.line == 0 {
            file.to_owned()
        } else {
            format!("{file}:{}", self.line)
        };
        Refusal::bad_input(format!("{place}: {}", self.message), self.remedy)
    }
}

impl fmt::Display for PlanError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "line {}: {}; {}", self.line, self.message, self.remedy)
    }
}
