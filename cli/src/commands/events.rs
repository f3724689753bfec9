use std::io::Write;

use muster_proto::api::{JobStatus, PoolInfo, REACHED_HEADER};
use muster_proto::ledger::{Entry, Event};
use muster_proto::text;

use super::word;
use crate::client::{self, Client};
use crate::{Global, Outcome, Verdict, show};

#[derive(clap::Args)]
pub struct Args {
    /// Only the events of this job
    #[arg(value_parser = word)]
    job: Option<String>,
    /// Keep printing: until the job stops moving, or for ever without one
    #[arg(short, long)]
    follow: bool,
    /// Only events that need a person: failures, blocks, holds and quarantines
    #[arg(long)]
    attention: bool,
    /// Only events after this number
    #[arg(long, default_value_t = 0, value_name = "SEQ")]
    after: u64,
}

pub fn run(global: &Global, args: &Args) -> Outcome {
    let client = Client::connect(global)?;
    let job = args.job.as_ref().map(|name| client.status(name)).transpose()?.map(|status| status.job);
    if args.follow {
        client.wait_until(None);
    }
    let mut after = args.after;
    loop {
        // Looked at first, so that no event from before the end is missed.
        let goes_on = args.follow
            && !job.map(|job| client.status(job)).transpose()?.as_ref().is_some_and(JobStatus::at_rest);
        let head = client.get::<PoolInfo>("/pool", &[])?.head.seq;
        let query = [
            ("job", job.map(|job| job.to_string())),
            ("after", Some(after.to_string())),
            ("attention", Some(args.attention.to_string())),
            ("wait_ms", goes_on.then(|| "30000".to_owned())),
        ];
        let response = client.fetch("/events", &query)?;
        after = after.max(client::header(&response, REACHED_HEADER)?);
        let lines = client::bytes(response)?;
        match global.json {
            true => std::io::stdout().write_all(&lines)?,
            false => lines.split_inclusive(|byte| *byte == b'\n').try_for_each(print)?,
        }
        if !goes_on && after >= head {
            return Ok(Verdict::Good);
        }
    }
}

fn print(line: &[u8]) -> std::io::Result<()> {
    // A later release may have written a kind that this one does not know.
    let Ok(Entry { seq, at, event, .. }) = serde_json::from_slice::<Entry>(line) else {
        return say!("{}", String::from_utf8_lossy(line).trim_end());
    };
    let time = show::time(at);
    let job = event.job().map_or("pool".to_owned(), |job| job.to_string());
    say!("{seq:>6}  {time}  {job:<5} {}", show::plain(&describe(&event)))
}

fn describe(event: &Event) -> String {
    let of = |unit: &Option<String>| unit.clone().unwrap_or_else(|| "the job".to_owned());
    match event {
        Event::PoolCreated { key, .. } | Event::Checkpoint { key, .. } => {
            format!("created, with the key {key}")
        }
        Event::WorkerJoined { worker, machine, .. } => {
            format!(
                "{worker} joined, with {} and {}",
                text::count(machine.slots, "slot"),
                text::count(machine.gpus.len(), "GPU")
            )
        }
        Event::WorkerDrained { worker, .. } => format!("{worker} is drained"),
        Event::WorkerUndrained { worker } => format!("{worker} takes units again"),
        Event::WorkerQuarantined { worker, reason } => format!("{worker} is quarantined: {reason}"),
        Event::Restored { leases } => {
            format!("restored to the event before this, voiding {}", text::count(*leases, "lease"))
        }
        Event::TokenCreated { token } => format!("{} has a token, as {}", token.name, token.role),
        Event::TokenRevoked { name } => format!("the token of {name} is revoked"),
        Event::JobSubmitted { name, units, owner, .. } => {
            let owner = owner.as_ref().map_or(String::new(), |owner| format!(" by {owner}"));
            format!("submitted{owner} as {name}, with {}", text::count(*units, "unit"))
        }
        Event::JobSettled { state, moved_ms, .. } => {
            format!("the job is {state}, after {}", text::duration(*moved_ms))
        }
        Event::UnitsAdded { units, .. } => format!("{} added", text::count(*units, "unit")),
        Event::Leased { unit, lease, .. } => {
            format!("{unit} leased to {} for attempt {}", lease.worker, lease.attempt)
        }
        Event::LeaseReturned { unit, .. } => format!("{unit} returned before it started"),
        Event::LeaseExpired { unit, verdict, reason, .. } => format!("{unit} {verdict}: {reason}"),
        Event::Receipt { verdict, reason, receipt, .. } => {
            let detail = reason.clone().unwrap_or_else(|| show::pairs(receipt.metrics.iter().take(4)));
            let colon = if detail.is_empty() { "" } else { ": " };
            format!(
                "{} {verdict} after {} on {}{colon}{detail}",
                receipt.unit,
                text::duration(receipt.duration_ms),
                receipt.worker
            )
        }
        Event::ProgressSaved { unit, .. } => format!("{unit} saved a checkpoint"),
        Event::RungReached { unit, stop: Some(reason), .. } => format!("{unit} is {reason}"),
        Event::RungReached { unit, step, value, .. } => format!("{unit} passed step {step} with {value}"),
        Event::Reused { unit, from, .. } => format!("{unit} done: reused from {from}"),
        Event::NothingToReuse { unit, .. } => format!("{unit} has no earlier receipt to reuse"),
        Event::FailureVoided { unit, worker, .. } => {
            format!("{unit}: its failure on {worker} does not count")
        }
        Event::Retried { unit, snapshot, .. } => {
            format!(
                "{} retried{}",
                of(unit),
                snapshot.map_or(String::new(), |hash| format!(", with the code {hash:.8}"))
            )
        }
        Event::Cancelled { unit, .. } => format!("{} cancelled", of(unit)),
        Event::Held { automatic: false, .. } => "held".to_owned(),
        Event::Held { reason, .. } => format!("held: {reason}"),
        Event::Resumed { .. } => "resumed".to_owned(),
        Event::ArtifactsDropped { receipts, .. } => {
            format!("gc dropped the artifacts of {}", text::count(receipts.len(), "receipt"))
        }
    }
}
