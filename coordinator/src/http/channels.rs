//! The route by which `shell`, `attach` and `exec` reach a running attempt. Every call is checked anew, so
//! a revoked token loses its terminals at once.

use axum::Extension;
use axum::body::Bytes;
use axum::extract::rejection::{BytesRejection, PathRejection};
use axum::extract::{Path, State};
use muster_engine::decider::commands::GetLiveAttempt;
use muster_proto::access::Caller;
use muster_proto::channel::{Call, Delivery};
use muster_proto::{Refusal, limits, text, wire};
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::access::JobPath;
use super::extract::{unreadable, unreadable_body};
use super::reply::{Refused, Shared};
use super::strict;

/// What the route of a call names besides its unit.
#[derive(Deserialize)]
pub struct NodePath {
    /// The node of a multi-node unit.
    #[serde(default)]
    node: u32,
}

/// Passes a call to the keeper of the unit's attempt, and answers with the keeper's frame.
pub async fn call(
    State(pool): Shared,
    Extension(caller): Extension<Caller>,
    JobPath { job, unit }: JobPath,
    path: Result<Path<NodePath>, PathRejection>,
    body: Result<Bytes, BytesRejection>,
) -> Result<Bytes, Refused> {
    let Path(NodePath { node }) = path.map_err(unreadable)?;
    let name = caller.name.clone();
    let attempt = pool
        .decider
        .ask(GetLiveAttempt {
            caller,
            job,
            unit,
            node,
        })
        .await?;
    let body = body.map_err(unreadable_body)?;
    if body.len() > limits::CALL_BYTES {
        let limit = text::bytes(limits::CALL_BYTES as u64);
        return Err(unreadable(format!("a call has at most {limit}")));
    }
    let (call, bytes) = wire::decode::<Call>(&body)?;
    strict::refuse_ignored(&wire::decode(&body)?.0, &call)?;
    let delivery = Delivery {
        token: attempt.token,
        caller: name,
        is_owner: attempt.is_owner,
        call,
    };
    let wake = || pool.signals.wake(attempt.worker.clone());
    let answer = pool
        .relay
        .call(&attempt.worker, &delivery, bytes, wake)
        .await?;
    // A keeper's refusal is sent as every other is.
    wire::decode::<Result<IgnoredAny, Refusal>>(&answer)?.0?;
    Ok(answer)
}
