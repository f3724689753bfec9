//! The ways in which a request to the coordinator can fail.

use muster_proto::{Code, Refusal};

/// The reason why a request has no answer that can be used.
pub enum LinkError {
    /// No answer came in time. The request may have been carried out.
    TimedOut,
    /// The connection is down or broke, for this reason. The request may have been carried out.
    Unreachable(String),
    /// The connection is down, because the server at its address has another TLS key than the invite names.
    WrongKey(Refusal),
    /// The coordinator refused the request, or its answer cannot be read.
    Refused(Refusal),
}

impl LinkError {
    pub(super) fn unreachable(cause: impl ToString) -> LinkError {
        LinkError::Unreachable(cause.to_string())
    }
}

impl From<LinkError> for Refusal {
    fn from(error: LinkError) -> Refusal {
        let no_answer = |code, cause: &str| {
            let message = format!("no coordinator answers ({cause})");
            Refusal::new(
                code,
                message,
                "check that it runs, on the same NATS and --pool",
            )
        };
        match error {
            LinkError::TimedOut => no_answer(Code::TimedOut, "timed out"),
            LinkError::Unreachable(cause) => no_answer(Code::Unavailable, &cause),
            LinkError::WrongKey(refusal) | LinkError::Refused(refusal) => refusal,
        }
    }
}
