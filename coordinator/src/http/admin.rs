//! The admin's routes for tokens, invites and backups.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, State};
use axum::response::Response;
use muster_engine::decider::commands::{
    CreateToken, ListTokens, MarkWorkerGone, Once, RevokeToken,
};
use muster_proto::Refusal;
use muster_proto::access::{NewToken, TokenRow};
use muster_proto::invite::{InviteReply, InviteRequest, parse_host};

use super::access::Admin;
use super::extract::ChangeRequest;
use super::reply::{Reply, Shared, ask, streamed};
use super::strict::NoBody;
use crate::network::broker::Broker;
use crate::pool::Pool;

/// Lists the named tokens.
pub async fn tokens(State(pool): Shared, _: Admin) -> Reply<Vec<TokenRow>> {
    ask(&pool, ListTokens).await
}

/// Makes a named token valid.
pub async fn create_token(
    State(pool): Shared,
    _: Admin,
    ChangeRequest { body, key }: ChangeRequest<NewToken>,
) -> Reply<()> {
    let change = CreateToken(body);
    ask(&pool, Once { key, change }).await
}

/// Revokes a named token.
pub async fn revoke_token(
    State(pool): Shared,
    _: Admin,
    Path(name): Path<String>,
    ChangeRequest { key, .. }: ChangeRequest<NoBody>,
) -> Reply<()> {
    let change = RevokeToken(name);
    ask(&pool, Once { key, change }).await
}

/// Gives the token with which a browser opens the local pool's dashboard.
pub async fn visit_token(State(pool): Shared, _: Admin) -> Reply<Option<String>> {
    // On a cluster it would outlast the revocation of the admin who asked.
    Ok(Json(pool.is_local.then(|| pool.visit_token.clone())))
}

fn broker(pool: &Pool) -> Result<Arc<Broker>, Refusal> {
    match &pool.settings.broker {
        Some(broker) => Ok(broker.clone()),
        None if pool.is_local => Err(Refusal::wrong_state(
            "this is the local pool, which other machines cannot join",
            "run `muster coordinator --nats-listen 0.0.0.0:4222` on this home first; it keeps the history",
        )),
        None => Err(Refusal::wrong_state(
            "this coordinator uses an outside NATS, whose users it does not manage",
            "on the machine, run `muster worker --nats URL` with that server's credentials for workers",
        )),
    }
}

/// Makes an invite, with which a machine joins the pool.
pub async fn invite(
    State(pool): Shared,
    _: Admin,
    ChangeRequest { mut body, .. }: ChangeRequest<InviteRequest>,
) -> Reply<InviteReply> {
    let broker = broker(&pool)?;
    let host = body.host.as_deref().map(parse_host).transpose();
    body.host = host.map_err(|why| Refusal::bad_input(why, "correct it"))?;
    Ok(Json(pool.blocking(move |_| broker.invite(body)).await?))
}

/// Revokes an invite.
pub async fn revoke_invite(
    State(pool): Shared,
    _: Admin,
    ChangeRequest { body, .. }: ChangeRequest<InviteRequest>,
) -> Reply<()> {
    let broker = broker(&pool)?;
    let named = body.worker.clone();
    pool.blocking(move |_| broker.revoke(body.worker.as_ref()))
        .await?;
    if let Some(worker) = named {
        let why = "its invite was revoked";
        pool.decider.ask(MarkWorkerGone { worker, why }).await?;
    }
    Ok(Json(()))
}

/// Answers with a backup of the pool.
pub async fn backup(State(pool): Shared, _: Admin) -> Response {
    streamed(pool, "application/x-tar", |pool, out| {
        let _no_gc = pool.long_gc_lock.blocking_read();
        crate::backup::write(pool, out)
    })
}
