//! The span of the command that submits a job, which is the root of the job's trace.

use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::SystemTime;

use muster_proto::api::ChangeReply;
use muster_proto::trace::{Collector, Span, SpanId, Trace, TraceId};
use opentelemetry_sdk::trace::Config;

use super::{Otlp, is_enabled, protocol, samples};

/// The name of the hidden command that calls [`deliver_one`].
pub const DELIVER_COMMAND: &str = "__span";

/// Calls `submit` with the `traceparent` to send, and exports a span for that call.
/// The trace continues that of the variable `TRACEPARENT`, if it is set.
pub fn trace_submission(
    submit: impl FnOnce(Option<String>) -> anyhow::Result<ChangeReply>,
) -> anyhow::Result<ChangeReply> {
    let outer = std::env::var("TRACEPARENT")
        .ok()
        .and_then(|text| Trace::from_traceparent(&text));
    if !can_export() {
        return submit(outer.and_then(|trace| Some(trace.traceparent(trace.parent?))));
    }
    let start = SystemTime::now();
    let span_id = SpanId(random()?);
    let trace = match outer {
        Some(trace) => trace,
        None => new_trace()?,
    };
    let submitted = submit(Some(trace.traceparent(span_id)))?;
    if trace.sampled {
        let span = Span {
            id: span_id,
            parent: trace.parent,
            ..trace.span(span_id, "submit", start, SystemTime::now())
        };
        let span = span
            .with("muster.job", submitted.job.to_string())
            .with("muster.units", submitted.units);
        deliver_in_background(&span).ok();
    }
    Ok(submitted)
}

/// Whether spans are asked for, over a protocol that muster speaks. The user is told of one that it does not.
fn can_export() -> bool {
    if !is_enabled() {
        return false;
    }
    let Err(refusal) = protocol() else {
        return true;
    };
    writeln!(io::stderr(), "note: no spans are exported: {refusal}").ok();
    false
}

fn new_trace() -> io::Result<Trace> {
    let id = TraceId(random()?);
    Ok(Trace {
        id,
        parent: None,
        sampled: samples(&Config::default(), id),
    })
}

fn random<const N: usize>() -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).map_err(io::Error::other)?;
    Ok(bytes)
}

/// Hands a span to a process of its own, so that this command never waits for a collector.
fn deliver_in_background(span: &Span) -> anyhow::Result<()> {
    let mut command = Command::new(std::env::current_exe()?);
    command
        .args([DELIVER_COMMAND, &serde_json::to_string(span)?])
        .process_group(0);
    let mut child = command
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()?;
    std::thread::spawn(move || child.wait());
    Ok(())
}

/// Exports one span, which is given as JSON, and waits until the collector has it.
pub fn deliver_one(span: &str) -> anyhow::Result<()> {
    Otlp::new("muster-cli")?
        .deliver(vec![serde_json::from_str(span)?])
        .map_err(anyhow::Error::msg)
}
