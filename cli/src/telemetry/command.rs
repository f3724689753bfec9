//! The span of the command that submits a job, which is the root of the job's trace.

use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::SystemTime;

use muster_proto::api::Changed;
use muster_proto::trace::{Collector, Span, SpanId, Trace, TraceId};
use opentelemetry_sdk::trace::Config;

use super::{Otlp, is_wanted, protocol, samples};
use crate::{Outcome, Verdict};

/// The hidden command that delivers one span.
pub const COMMAND: &str = "__span";

/// Calls `submit` with the `traceparent` to send. The trace continues that of `TRACEPARENT`, if there is one.
pub fn submitting(
    submit: impl FnOnce(Option<String>) -> anyhow::Result<Changed>,
) -> anyhow::Result<Changed> {
    let outer = std::env::var("TRACEPARENT")
        .ok()
        .and_then(|text| Trace::from_traceparent(&text));
    if !is_wanted()
        || protocol()
            .inspect_err(|refusal| {
                tell!("note: no spans are exported: {refusal}");
            })
            .is_err()
    {
        return submit(outer.and_then(|trace| Some(trace.traceparent(trace.parent?))));
    }
    let mut id = TraceId([0; 16]);
    let mut own = SpanId([0; 8]);
    let start = SystemTime::now();
    getrandom::fill(&mut id.0)
        .and_then(|()| getrandom::fill(&mut own.0))
        .map_err(std::io::Error::other)?;
    let trace = outer.unwrap_or_else(|| Trace {
        id,
        parent: None,
        sampled: samples(&Config::default(), id),
    });
    let submitted = submit(Some(trace.traceparent(own)))?;
    if trace.sampled {
        let span = Span {
            id: own,
            parent: trace.parent,
            ..trace.span(own, "submit", start, SystemTime::now())
        };
        hand_over(
            &span
                .with("muster.job", submitted.job.to_string())
                .with("muster.units", submitted.units),
        )
        .ok();
    }
    Ok(submitted)
}

/// To a process of its own, so that this command never waits for a collector.
fn hand_over(span: &Span) -> anyhow::Result<()> {
    let mut command = Command::new(std::env::current_exe()?);
    command
        .args([COMMAND, &serde_json::to_string(span)?])
        .process_group(0);
    let mut child = command
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()?;
    std::thread::spawn(move || child.wait());
    Ok(())
}

pub fn deliver_one(span: &str) -> Outcome {
    Otlp::new("muster-cli")?
        .deliver(vec![serde_json::from_str(span)?])
        .map_err(anyhow::Error::msg)?;
    Ok(Verdict::Good)
}
