//! The routes that start a campaign, show it, and take a person's or an agent's requests for it.

use axum::Json;
use axum::extract::State;
use muster_engine::campaign;
use muster_proto::api::ChangeReply;
use muster_proto::campaign::view::{self, Request, Start, View};
use muster_proto::wire::ShellEnv;
use serde::{Deserialize, Serialize};

use super::access::{JobPath, OwnedJob};
use super::extract::ChangeRequest;
use super::reply::{Reply, Shared};
use super::submissions::{Submitter, start_driven_job};
use crate::drivers::{self, MoveOrigin};

/// Starts a campaign.
pub async fn start(
    State(pool): Shared,
    submitter: Submitter,
    ChangeRequest { mut body, key }: ChangeRequest<Start>,
) -> Reply<ChangeReply> {
    let origin = MoveOrigin {
        key,
        shell: body.shell.take(),
    };
    let folder = body.folder.take();
    start_driven_job(&pool, submitter, origin, folder, move |storage, now| {
        campaign::start(storage, now, &body)
    })
    .await
}

/// Shows a campaign's candidates, ideas and verdicts.
pub async fn view(State(pool): Shared, JobPath { job, .. }: JobPath) -> Reply<View> {
    Ok(Json(drivers::read_job(&pool, job, campaign::view).await?))
}

/// The body of a request for a campaign.
#[derive(Serialize, Deserialize)]
pub struct RequestBody {
    request: Request,
    #[serde(default)]
    shell: Option<ShellEnv>,
}

/// Carries out a request, such as to try a candidate.
pub async fn request(
    State(pool): Shared,
    OwnedJob(job): OwnedJob,
    ChangeRequest { body, key }: ChangeRequest<RequestBody>,
) -> Reply<view::Reply> {
    let origin = MoveOrigin {
        key,
        shell: body.shell,
    };
    let reply = drivers::make_move(&pool, job, origin, move |job, storage, now| {
        campaign::handle_request(job, storage, now, &body.request)
    });
    Ok(Json(reply.await?))
}
