//! What an event means to a person: a description in a few words, and whether it needs attention.

use super::{Event, Verdict};
use crate::formats::api::JobState;
use crate::formats::attention::AlertKind;
use crate::formats::quota;
use crate::formats::receipt::Receipt;
use crate::formats::steering::DriverPhase;
use crate::util::text;
use crate::{Timestamp, WorkerName};

impl Event {
    /// Whether a person should look at it.
    pub fn needs_attention(&self) -> bool {
        match self {
            Event::Receipt {
                verdict,
                handled: false,
                ..
            }
            | Event::LeaseExpired { verdict, .. } => {
                matches!(verdict, Verdict::Failed | Verdict::Blocked)
            }
            Event::Held { automatic, .. } => *automatic,
            Event::ReviewRequested { review, .. } => review.pauses(),
            Event::Steered {
                steering, notes, ..
            } => match &steering.campaign {
                Some(record) => record.needs_a_person(),
                None => steering.course == DriverPhase::Blocked && !notes.is_empty(),
            },
            // Whatever blocked or cancelled it has had its own event.
            Event::JobSettled { state, .. } => matches!(state, JobState::Done | JobState::Failed),
            Event::BackupFailed { .. } => true,
            Event::Attention { call, .. } => *call != AlertKind::GpuInUse,
            Event::WorkerQuarantined { .. } => true,
            _ => false,
        }
    }

    /// What a study or a campaign has decided in it, for people.
    pub fn decisions(&self) -> Vec<String> {
        let Event::Steered {
            notes, steering, ..
        } = self
        else {
            return Vec::new();
        };
        let mut decisions = notes.clone();
        if let Some(record) = &steering.campaign {
            decisions.extend(record.verdicts.iter().map(ToString::to_string));
        }
        if let Some(made) = &steering.search {
            decisions.extend(made.draws.iter().map(ToString::to_string));
        }
        decisions
    }

    /// Says in a few words what happened, without naming the job.
    pub fn describe(&self) -> String {
        let unit_or_job =
            |unit: &Option<String>| unit.clone().unwrap_or_else(|| "the job".to_owned());
        match self {
            Event::PoolCreated { key, .. } | Event::Checkpoint { key, .. } => {
                format!("created, with the key {key}")
            }
            Event::WorkerJoined {
                worker, machine, ..
            } => {
                format!(
                    "{worker} joined, with {} and {}",
                    text::count(machine.slots, "slot"),
                    text::count(machine.gpus.len(), "GPU")
                )
            }
            Event::WorkerDrained { worker, .. } => format!("{worker} is drained"),
            Event::WorkerUndrained { worker } => format!("{worker} takes units again"),
            Event::WorkerQuarantined { worker, reason } => {
                format!("{worker} is quarantined: {reason}")
            }
            Event::WorkerStopped { worker, reason } => match reason {
                Some(reason) => format!("{worker} has ended: {reason}"),
                None => format!("{worker} was stopped"),
            },
            Event::WorkerForgotten {
                worker,
                bulky_files: 0,
            } => format!("{worker} is forgotten"),
            Event::WorkerForgotten {
                worker,
                bulky_files,
            } => format!(
                "{worker} is forgotten, with the only copy of {}",
                text::count(*bulky_files, "bulky file")
            ),
            Event::Restored { leases } => {
                format!(
                    "restored to the event before this, voiding {}",
                    text::count(*leases, "lease")
                )
            }
            Event::TokenCreated { token } => {
                let until = until(token.expires);
                format!("{} has a token, as {}{until}", token.name, token.role)
            }
            Event::TokenRevoked { name } => format!("the token of {name} is revoked"),
            Event::InviteCreated {
                worker,
                by,
                expires,
            } => format!("{by} has invited {}{}", invited(worker), until(*expires)),
            Event::InviteRevoked { worker, by } => match by {
                Some(by) => format!("{by} has revoked the invite for {}", invited(worker)),
                None => format!("the invite for {} has expired", invited(worker)),
            },
            Event::BackupFailed { reason } => format!("a scheduled backup failed: {reason}"),
            Event::DataSetAdded { set, by } => format!(
                "{by} has added the data set {} ({}, {:.12})",
                set.name,
                text::bytes(set.bytes),
                set.tree
            ),
            Event::DataSetRemoved { name, by } => format!("{by} has removed the data set {name}"),
            Event::QuotaSet { owner, quota } => {
                format!("{} is now: {quota}", quota::subject(owner.as_deref()))
            }
            Event::QuotaRemoved { owner } => {
                format!("{} is removed", quota::subject(owner.as_deref()))
            }
            Event::UseRecorded { owner, gpu_ms } => {
                format!(
                    "the recent use of {owner} is {} of a GPU",
                    text::duration(*gpu_ms)
                )
            }
            Event::JobSubmitted {
                name, units, owner, ..
            } => {
                let owner = owner
                    .as_ref()
                    .map_or(String::new(), |owner| format!(" by {owner}"));
                format!(
                    "submitted{owner} as {name}, with {}",
                    text::count(*units, "unit")
                )
            }
            Event::JobSettled {
                state, moved_ms, ..
            } => {
                format!("the job is {state}, after {}", text::duration(*moved_ms))
            }
            Event::UnitsAdded {
                units,
                emitter: Some(unit),
                ..
            } => {
                format!("{unit} added {}", text::count(*units, "follow-up"))
            }
            Event::Steered { .. } if self.decisions().is_empty() => {
                "it moves on, with nothing to decide".to_owned()
            }
            Event::Steered { .. } => self.decisions().join("; "),
            Event::ReviewRequested { unit, review, .. } if review.pauses() => {
                format!(
                    "{unit} waits for a review ({}): {}",
                    review.reason, review.message
                )
            }
            Event::ReviewRequested { unit, review, .. } => {
                format!("{unit} reports: {}", review.message)
            }
            Event::ReviewAnswered {
                unit, response, by, ..
            } => {
                format!(
                    "{unit} is told to {} by {}",
                    response.action,
                    by.as_deref().unwrap_or("its plan")
                )
            }
            Event::Attention { message, .. } => message.clone(),
            Event::Grouped {
                group, done: true, ..
            } => format!("its units of the group {group} are done"),
            Event::Grouped { group, .. } => format!("it has units of the group {group}"),
            Event::UnitsAdded { units, .. } => format!("{} added", text::count(*units, "unit")),
            Event::Leased { unit, lease, .. } if lease.reinstated => {
                format!(
                    "{unit} is back on {}, so attempt {} is reinstated",
                    lease.worker, lease.attempt
                )
            }
            Event::Leased { unit, lease, .. } => {
                format!(
                    "{unit} leased to {} for attempt {}",
                    lease.workers(),
                    lease.attempt
                )
            }
            Event::LeaseReturned { unit, .. } => format!("{unit} returned before it started"),
            Event::LeaseExpired {
                unit,
                verdict,
                reason,
                ..
            } => format!("{unit} {verdict}: {reason}"),
            Event::Receipt {
                verdict,
                reason,
                receipt,
                ..
            } => describe_receipt(receipt, *verdict, reason.as_deref()),
            Event::NodesReady { unit, .. } => format!("all nodes of {unit} are ready to start"),
            Event::NodeSaved { unit, node, .. } => {
                format!("node {node} of {unit} uploaded its part of a checkpoint")
            }
            Event::NodeEnded {
                unit, node, end, ..
            } => format!("node {node} of {unit} has ended: {}", end.ending()),
            Event::Preempted { unit, reason, .. } => format!("{unit} is {reason}"),
            Event::ImagePinned { image, .. } => format!("uses the image {image}"),
            Event::ProgressSaved { unit, .. } => format!("{unit} saved a checkpoint"),
            Event::RungReached {
                unit,
                stop: Some(reason),
                ..
            } => format!("{unit} is {reason}"),
            Event::RungReached {
                unit, step, value, ..
            } => format!("{unit} passed step {step} with {value}"),
            Event::Reused { unit, from, .. } => format!("{unit} done: reused from {from}"),
            Event::Needed { by, .. } => format!("{by} needs units of it"),
            Event::NeedChanged {
                need,
                moving,
                units,
                ..
            } => match (units.len(), moving) {
                (0, true) => format!("the job of {need}, which it needs, is running"),
                (0, false) => format!("the job of {need}, which it needs, has stopped"),
                (count, _) => format!("took note of {} of {need}", text::count(count, "unit")),
            },
            Event::NothingToReuse { unit, .. } => format!("{unit} has no earlier receipt to reuse"),
            Event::FailureVoided {
                unit,
                worker,
                gpu: Some(gpu),
                ..
            } => {
                format!("{unit}: its failure on {gpu} of {worker} does not count")
            }
            Event::FailureVoided { unit, worker, .. } => {
                format!("{unit}: its failure on {worker} does not count")
            }
            Event::Retried { unit, snapshot, .. } => {
                format!(
                    "{} retried{}",
                    unit_or_job(unit),
                    snapshot.map_or(String::new(), |hash| format!(", with the code {hash:.8}"))
                )
            }
            Event::Cancelled { unit, .. } => format!("{} cancelled", unit_or_job(unit)),
            Event::Held {
                automatic: false, ..
            } => "held".to_owned(),
            Event::Held { reason, .. } => format!("held: {reason}"),
            Event::Resumed { .. } => "resumed".to_owned(),
            Event::ArtifactsDropped { receipts, .. } => {
                format!(
                    "gc dropped the artifacts of {}",
                    text::count(receipts.len(), "receipt")
                )
            }
        }
    }
}

/// Says how an attempt ended. Its first few metrics take the place of a missing `reason`.
fn describe_receipt(receipt: &Receipt, verdict: Verdict, reason: Option<&str>) -> String {
    let detail = match reason {
        Some(reason) => reason.to_owned(),
        None => {
            let metrics = receipt.metrics.iter().take(4);
            let pairs: Vec<String> = metrics
                .map(|(name, value)| format!("{name}={value}"))
                .collect();
            pairs.join(" ")
        }
    };
    let workers = if receipt.nodes.is_empty() {
        receipt.worker.to_string()
    } else {
        text::some_of(receipt.nodes.iter().map(|node| node.worker.as_str()), 8)
    };
    let colon = if detail.is_empty() { "" } else { ": " };
    format!(
        "{} {verdict} after {} on {workers}{colon}{detail}",
        receipt.unit,
        text::duration(receipt.duration_ms)
    )
}

fn invited(worker: &Option<WorkerName>) -> &str {
    worker.as_ref().map_or("any worker", WorkerName::as_str)
}

fn until(expires: Option<Timestamp>) -> String {
    expires.map_or(String::new(), |at| format!(", until {}", text::utc(at)))
}
