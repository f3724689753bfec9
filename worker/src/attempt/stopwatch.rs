//! Times the phases of an attempt, for its receipt and as spans of its job's trace.

use std::sync::Arc;
use std::time::{Instant, SystemTime};

use muster_proto::trace::{Collector, SpanId, Trace};
use muster_proto::wire::Grant;

use crate::Config;

/// A timer for the consecutive phases of one attempt.
pub struct Stopwatch {
    since: Instant,
    export: Option<Export>,
}

/// What is needed to export each phase as a span.
struct Export {
    collector: Arc<dyn Collector>,
    trace: Trace,
    attempt: SpanId,
    attributes: [(&'static str, String); 3],
}

impl Stopwatch {
    /// Starts the first phase at `since`. Spans are exported if the worker has a collector and the
    /// job is traced.
    pub fn new(config: &Config, grant: &Grant, since: Instant) -> Stopwatch {
        let export = config
            .collector
            .clone()
            .zip(grant.trace.filter(|trace| trace.sampled));
        let export = export.map(|(collector, trace)| Export {
            collector,
            trace,
            attempt: trace.attempt(grant.job, &grant.unit, grant.attempt),
            attributes: [
                ("muster.job", grant.job.to_string()),
                ("muster.unit", grant.unit.clone()),
                ("muster.worker", config.name.to_string()),
            ],
        });
        Stopwatch { since, export }
    }

    /// Ends the phase `name`, and returns its milliseconds.
    pub fn lap(&mut self, name: &str) -> u64 {
        let length = std::mem::replace(&mut self.since, Instant::now()).elapsed();
        if let Some(Export {
            collector,
            trace,
            attempt,
            attributes,
        }) = &self.export
        {
            let end = SystemTime::now();
            let span = trace.span(*attempt, name, end - length, end);
            collector.queue(
                attributes
                    .iter()
                    .fold(span, |span, (key, value)| span.with(key, &**value)),
            );
        }
        length.as_millis() as u64
    }
}
