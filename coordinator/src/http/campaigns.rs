//! Starting a campaign, looking at it, and steering it.

use axum::extract::State;
use axum::http::HeaderMap;
use axum::{Extension, Json};
use muster_engine::campaign;
use muster_proto::access::Caller;
use muster_proto::api::ChangeReply;
use muster_proto::campaign::view::{self, Request, Start, View};
use muster_proto::wire::ShellEnv;
use serde::{Deserialize, Serialize};

use super::access::{Named, Owned};
use super::reply::{Change, Reply};
use super::{Shared, jobs};

pub async fn start(
    State(pool): Shared,
    Extension(caller): Extension<Caller>,
    headers: HeaderMap,
    Change { mut body, key }: Change<Start>,
) -> Reply<ChangeReply> {
    let from = (key, body.shell.take(), body.folder.take());
    jobs::begin(&pool, caller, &headers, from, move |storage, now| {
        campaign::start(storage, now, &body)
    })
    .await
}

pub async fn view(State(pool): Shared, Named { job, .. }: Named) -> Reply<View> {
    Ok(Json(pool.consult(job, campaign::view).await?))
}

#[derive(Serialize, Deserialize)]
pub struct Asking {
    request: Request,
    #[serde(default)]
    shell: Option<ShellEnv>,
}

pub async fn request(
    State(pool): Shared,
    Owned(job): Owned,
    Change { body, key }: Change<Asking>,
) -> Reply<view::Reply> {
    Ok(Json(
        pool.steer(job, (key, body.shell), move |job, storage, now| {
            campaign::handle_request(job, storage, now, &body.request)
        })
        .await?,
    ))
}
