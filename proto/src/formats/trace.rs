//! The tracing of jobs, each of which has one trace.
//!
//! A span's id is a hash of its place in the job. So the coordinator and the workers name each
//! other's spans without telling each other, also across restarts.

use std::time::SystemTime;

use serde::{Deserialize, Serialize};

pub use crate::formats::ids::{SpanId, TraceId};

use crate::{Hash, JobId};

/// The header, and in capitals the variable, that carries a W3C trace context.
pub const TRACEPARENT: &str = "traceparent";

/// The W3C trace context of a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Trace {
    /// The id that all spans of the job share.
    pub id: TraceId,
    /// The span that submitted the job, if the submitter named one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parent: Option<SpanId>,
    /// Whether its spans are recorded.
    pub sampled: bool,
}

impl Trace {
    /// Reads `00-TRACE-SPAN-FLAGS`. It gives nothing for a context that is not valid, which the
    /// standard says to ignore.
    pub fn from_traceparent(text: &str) -> Option<Trace> {
        let parts: Vec<&str> = text.trim().split('-').collect();
        let [version, id, parent, flags, more @ ..] = &parts[..] else {
            return None;
        };
        let byte = |text: &str| {
            u8::from_str_radix(text, 16)
                .ok()
                .filter(|_| text.len() == 2)
        };
        let id: TraceId = id.parse().ok()?;
        let parent: SpanId = parent.parse().ok()?;
        let is_known = matches!((byte(version)?, more), (0, []) | (1..=0xfe, _));
        let sampled = byte(flags)? & 1 == 1;
        (is_known && id.0 != [0; 16] && parent.0 != [0; 8]).then_some(Trace {
            id,
            parent: Some(parent),
            sampled,
        })
    }

    /// The value of [`TRACEPARENT`] that puts other spans below `span`.
    pub fn traceparent(&self, span: SpanId) -> String {
        format!("00-{}-{span}-{:02x}", self.id, u8::from(self.sampled))
    }

    fn derive(&self, parent: &[u8], name: &str) -> SpanId {
        let hash = Hash::of(&[&self.id.0, parent, name.as_bytes()].concat());
        SpanId(std::array::from_fn(|at| hash.0[at]))
    }

    /// The id of the span of the whole job.
    pub fn job(&self, job: JobId) -> SpanId {
        self.derive(&[], &job.to_string())
    }

    /// The id of the span of one attempt.
    pub fn attempt(&self, job: JobId, unit: &str, attempt: u32) -> SpanId {
        self.derive(&[], &format!("{job}/{unit}/{attempt}"))
    }

    /// The id of the span `name` below `parent`.
    pub fn child(&self, parent: SpanId, name: &str) -> SpanId {
        self.derive(&parent.0, name)
    }

    /// Makes the span `name` below `parent`, with no attributes and no error.
    pub fn span(&self, parent: SpanId, name: &str, start: SystemTime, end: SystemTime) -> Span {
        Span {
            trace: self.id,
            id: self.child(parent, name),
            parent: Some(parent),
            name: name.to_owned(),
            start,
            end,
            attributes: Vec::new(),
            error: None,
        }
    }
}

/// A span that has ended.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Span {
    /// The trace to which it belongs.
    pub trace: TraceId,
    /// Its own id.
    pub id: SpanId,
    /// The span above it. It is absent for the root of a trace.
    pub parent: Option<SpanId>,
    /// The name under which it is shown.
    pub name: String,
    /// When it began.
    pub start: SystemTime,
    /// When it ended.
    pub end: SystemTime,
    /// The keys and values that describe it.
    pub attributes: Vec<(String, serde_json::Value)>,
    /// What went wrong, if it ended in an error.
    pub error: Option<String>,
}

impl Span {
    /// Adds an attribute.
    pub fn with(mut self, key: &str, value: impl Into<serde_json::Value>) -> Span {
        self.attributes.push((key.to_owned(), value.into()));
        self
    }
}

/// Where spans go. It keeps OpenTelemetry's crates out of the coordinator and the worker.
pub trait Collector: Send + Sync {
    /// Whether a trace that begins here is to be recorded.
    fn samples(&self, trace: TraceId) -> bool;
    /// Queues a span for delivery, and returns at once. Past a bound, spans that cannot be
    /// delivered are dropped.
    fn queue(&self, span: Span);
    /// Sends spans, and returns once they are delivered.
    fn deliver(&self, spans: Vec<Span>) -> Result<(), String>;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_valid_context_is_taken() {
        let valid = "00-000000000000000000000000000000a1-00000000000000b2-01";
        let trace = Trace::from_traceparent(valid).unwrap();
        assert_eq!(trace.traceparent(trace.parent.unwrap()), valid);
        assert!(
            !Trace::from_traceparent(&valid.replace("-01", "-02"))
                .unwrap()
                .sampled
        );
        for (part, wrong) in [
            ("a1", "00"),
            ("b2", "00"),
            ("-01", ""),
            ("-01", "-01-x"),
            ("00-0", "ff-0"),
        ] {
            assert_eq!(
                Trace::from_traceparent(&valid.replacen(part, wrong, 1)),
                None,
                "{wrong}"
            );
        }
    }
}
