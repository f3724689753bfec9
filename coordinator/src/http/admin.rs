//! Tokens, invites and backups.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, State};
use axum::response::Response;
use muster_proto::Refusal;
use muster_proto::access::{NewToken, TokenRow};
use muster_proto::invite::{InviteReply, InviteRequest, parse_host};

use super::Shared;
use super::access::Admin;
use super::reply::{Change, Reply, streamed};
use super::strict::NoBody;
use crate::network::broker::Broker;
use crate::pool::Pool;

pub async fn tokens(State(pool): Shared, _: Admin) -> Reply<Vec<TokenRow>> {
    Ok(Json(
        pool.decide(|transaction| {
            Ok(transaction
                .queue
                .state()
                .pool
                .tokens
                .values()
                .cloned()
                .collect())
        })
        .await?,
    ))
}

pub async fn create_token(
    State(pool): Shared,
    _: Admin,
    Change { body, key }: Change<NewToken>,
) -> Reply<()> {
    Ok(Json(
        pool.decide(move |transaction| {
            transaction.once(key, |transaction| transaction.queue.create_token(body))
        })
        .await?,
    ))
}

pub async fn revoke_token(
    State(pool): Shared,
    _: Admin,
    Path(name): Path<String>,
    Change { key, .. }: Change<NoBody>,
) -> Reply<()> {
    Ok(Json(
        pool.decide(move |transaction| {
            transaction.once(key, |transaction| transaction.queue.revoke_token(name))
        })
        .await?,
    ))
}

pub async fn visit_token(State(pool): Shared, _: Admin) -> Reply<Option<String>> {
    // On a cluster it would outlast the revocation of the admin who asked.
    Ok(Json(pool.is_local.then(|| pool.visit_token.clone())))
}

fn broker(pool: &Pool) -> Result<Arc<Broker>, Refusal> {
    pool.settings.broker.clone().ok_or_else(|| match pool.is_local {
        true => Refusal::wrong_state(
            "this is the local pool, which other machines cannot join",
            "run `muster coordinator --nats-listen 0.0.0.0:4222` on this home first; it keeps the history",
        ),
        false => Refusal::wrong_state(
            "this coordinator uses an outside NATS, whose users it does not manage",
            "on the machine, run `muster worker --nats URL` with that server's credentials for workers",
        ),
    })
}

pub async fn invite(
    State(pool): Shared,
    _: Admin,
    Change { mut body, .. }: Change<InviteRequest>,
) -> Reply<InviteReply> {
    let broker = broker(&pool)?;
    let host = body.host.as_deref().map(parse_host).transpose();
    body.host = host.map_err(|why| Refusal::bad_input(why, "correct it"))?;
    Ok(Json(pool.blocking(move |_| broker.invite(body)).await?))
}

pub async fn revoke_invite(
    State(pool): Shared,
    _: Admin,
    Change { body, .. }: Change<InviteRequest>,
) -> Reply<()> {
    let broker = broker(&pool)?;
    let named = body.worker.clone();
    pool.blocking(move |_| broker.revoke(body.worker.as_ref()))
        .await?;
    pool.decide(move |transaction| {
        Ok(named.map(|worker| {
            transaction
                .queue
                .note_gone(&worker, "its invite was revoked")
        }))
    })
    .await?;
    Ok(Json(()))
}

pub async fn backup(State(pool): Shared, _: Admin) -> Response {
    streamed(pool, "application/x-tar", |pool, out| {
        let _pinned = pool.long_pins.blocking_read();
        crate::backup::write(pool, out)
    })
}
