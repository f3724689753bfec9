//! The routes that submit a job or add units to one. All that a submission names must be stored first.

use std::convert::Infallible;
use std::sync::Arc;

use axum::extract::{FromRequestParts, State};
use axum::http::request::Parts;
use muster_engine::JobStorage;
use muster_engine::decider::Command;
use muster_engine::decider::commands::{AddUnits, Once, StartDrivenJob, SubmitJob, WithShell};
use muster_engine::queue::{JobUpdate, Origin, Source};
use muster_proto::access::{Caller, Role};
use muster_proto::api::{ChangeReply, Submission, WarningKind};
use muster_proto::attention::Notify;
use muster_proto::plan::Plan;
use muster_proto::trace::{TRACEPARENT, Trace, TraceId};
use muster_proto::wire::ShellEnv;
use muster_proto::{Hash, Refusal, Timestamp, limits, text};

use super::access::OwnedJob;
use super::extract::{ChangeRequest, caller_of};
use super::reply::{Reply, Shared, ask};
use crate::drivers::{self, MoveOrigin};
use crate::pool::Pool;
use crate::storage::error::{Result, missing};
use crate::storage::home;

/// Submits a plan as a new job.
pub async fn submit(
    State(pool): Shared,
    submitter: Submitter,
    ChangeRequest { body, key }: ChangeRequest<Submission>,
) -> Reply<ChangeReply> {
    let _no_gc = pool.gc_lock.read().await;
    let plan = stored_plan(&pool, &body).await?;
    let origin = Origin {
        git: body.git,
        ..submitter.origin(&plan, body.folder)?
    };
    let command = SubmitJob {
        plan: (body.plan, plan),
        snapshot: body.snapshot,
        origin,
    };
    let mut reply = change_job(&pool, key, body.shell, command).await?;
    // Whoever only submits, as on a local pool, would see it nowhere else.
    let warnings = pool.own_disk_warnings().into_iter();
    let low = warnings.filter(|warning| warning.kind == WarningKind::DiskLow);
    reply.notes.extend(low.map(|warning| warning.message));
    Ok(reply)
}

/// Adds a plan's units to a job.
pub async fn add(
    State(pool): Shared,
    OwnedJob(job): OwnedJob,
    ChangeRequest { body, key }: ChangeRequest<Submission>,
) -> Reply<ChangeReply> {
    let _no_gc = pool.gc_lock.read().await;
    let command = AddUnits {
        job,
        plan: (body.plan, stored_plan(&pool, &body).await?),
        snapshot: body.snapshot,
        source: Source {
            folder: body.folder,
            git: body.git,
        },
    };
    change_job(&pool, key, body.shell, command).await
}

/// Starts a job that has a driver. `start` gives its plan and its first move.
pub async fn start_driven_job(
    pool: &Arc<Pool>,
    submitter: Submitter,
    MoveOrigin { key, shell }: MoveOrigin,
    folder: Option<String>,
    start: impl FnOnce(&mut dyn JobStorage, Timestamp) -> Result<(Plan, JobUpdate), Refusal>
    + Send
    + 'static,
) -> Reply<ChangeReply> {
    let _no_gc = pool.long_gc_lock.read().await;
    let (plan, first_move) = drivers::first_move(pool, start).await?;
    let origin = submitter.origin(&plan, folder)?;
    change_job(
        pool,
        key,
        shell,
        StartDrivenJob {
            plan,
            origin,
            first_move,
        },
    )
    .await
}

/// Makes a change once for its `key`. On the local pool, the job's units then see `shell`.
pub async fn change_job(
    pool: &Pool,
    key: Option<Hash>,
    shell: Option<ShellEnv>,
    change: impl Command<Reply = ChangeReply>,
) -> Reply<ChangeReply> {
    let change = WithShell { change, shell };
    ask(pool, Once { key, change }).await
}

/// Whoever submits a job, and the trace to which the job belongs.
pub struct Submitter {
    caller: Caller,
    trace: Option<Trace>,
}

impl FromRequestParts<Arc<Pool>> for Submitter {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, pool: &Arc<Pool>) -> Result<Self, Infallible> {
        let header = parts.headers.get(TRACEPARENT);
        let given = header.and_then(|value| Trace::from_traceparent(value.to_str().ok()?));
        Ok(Submitter {
            caller: caller_of(parts).clone(),
            trace: given.or_else(|| new_trace(pool)),
        })
    }
}

impl Submitter {
    /// Returns the origin of a new job, or refuses a plan that this caller may not submit.
    fn origin(self, plan: &Plan, folder: Option<String>) -> Result<Origin, Refusal> {
        if let Some(Notify::Run(_)) = plan.notify {
            let what =
                "have the coordinator run a command, as `notify` would; a webhook needs no admin";
            self.caller.must_be(Role::Admin, what)?;
        }
        Ok(Origin {
            folder,
            git: None,
            owner: Some(self.caller.name),
            trace: self.trace,
        })
    }
}

fn new_trace(pool: &Pool) -> Option<Trace> {
    let id = TraceId(home::random().ok()?);
    let collector = pool.settings.collector.as_ref();
    Some(Trace {
        id,
        parent: None,
        sampled: collector.is_none_or(|collector| collector.samples(id)),
    })
}

/// Returns the plan of a submission, once all that it names is known to be stored.
async fn stored_plan(pool: &Arc<Pool>, submission: &Submission) -> Result<Arc<Plan>, Refusal> {
    let hash = submission.plan;
    let snapshot = submission.snapshot;
    pool.blocking(move |pool| {
        check_snapshot(pool, snapshot)?;
        let plan = pool.blobs.plan(hash)?;
        super::data_sets::check_pins(pool, &plan)?;
        for inputs in plan.units.iter().filter_map(|block| block.inputs) {
            pool.stored_inputs(inputs)?;
        }
        Ok(plan)
    })
    .await
}

/// Refuses a snapshot that is too large, or whose files are not all stored. It blocks.
pub fn check_snapshot(pool: &Pool, snapshot: Option<Hash>) -> Result<()> {
    let Some(hash) = snapshot else { return Ok(()) };
    let files = pool.blobs.tree(hash)?.files;
    let size = files
        .iter()
        .map(|file| file.size)
        .fold(0, u64::saturating_add);
    if size > limits::SNAPSHOT_BYTES {
        let message = format!(
            "the snapshot is larger than {}",
            text::bytes(limits::SNAPSHOT_BYTES)
        );
        return Err(
            Refusal::bad_input(message, "leave its large files out with .musterignore").into(),
        );
    }
    match pool
        .blobs
        .lacking(files.iter().map(|file| file.sha256))?
        .first()
    {
        Some(&hash) => Err(missing(hash)),
        None => Ok(()),
    }
}
