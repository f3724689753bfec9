//! The admin's routes for tokens, invites and backups.

use axum::extract::{Path, State};
use axum::response::Response;
use axum::{Extension, Json};
use muster_engine::decider::commands::{CreateToken, ListTokens, Once, RevokeToken};
use muster_proto::Refusal;
use muster_proto::access::{Caller, NewToken, TokenRow};
use muster_proto::invite::{InviteReply, InviteRequest, InviteRow, parse_host};

use super::access::Admin;
use super::extract::ChangeRequest;
use super::reply::{Refused, Reply, Shared, ask, streamed};
use super::strict::NoBody;
use crate::decider::stopping;
use crate::tasks::invites;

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
    let revoked = ask(&pool, Once { key, change }).await?;
    // No unit gets them any more, whether or not they can be erased now.
    if let Err(refusal) = super::secrets::erase_revoked(&pool).await {
        tracing::warn!("the secrets of a revoked token are not yet erased: {refusal}");
    }
    Ok(revoked)
}

/// Gives the token with which a browser opens the local pool's dashboard.
pub async fn visit_token(State(pool): Shared, _: Admin) -> Reply<Option<String>> {
    // On a cluster it would outlast the revocation of the admin who asked.
    Ok(Json(pool.is_local.then(|| pool.visit_token.clone())))
}

/// Lists the invites that work now, without their passwords.
pub async fn invites(State(pool): Shared, _: Admin) -> Reply<Vec<InviteRow>> {
    Ok(Json(invites::list(&pool).await?))
}

/// Makes an invite, with which a machine joins the pool.
pub async fn invite(
    State(pool): Shared,
    _: Admin,
    Extension(caller): Extension<Caller>,
    ChangeRequest { mut body, .. }: ChangeRequest<InviteRequest>,
) -> Reply<InviteReply> {
    let host = body.host.as_deref().map(parse_host).transpose();
    body.host = host.map_err(|why| Refusal::bad_input(why, "correct it"))?;
    Ok(Json(invites::make(&pool, body, caller.name).await?))
}

/// Revokes an invite.
pub async fn revoke_invite(
    State(pool): Shared,
    _: Admin,
    Extension(caller): Extension<Caller>,
    ChangeRequest { body, .. }: ChangeRequest<InviteRequest>,
) -> Reply<()> {
    if body.expires.is_some() {
        let remedy = "leave it out, or give it to POST /invites; nothing was changed";
        return Err(Refusal::bad_input("a revocation takes no `expires`", remedy).into());
    }
    // A task of its own: were the user to hang up, the revocation must still be recorded.
    let revoking =
        tokio::spawn(async move { invites::revoke(&pool, body.worker, caller.name).await });
    Ok(Json(revoking.await.map_err(|_| stopping())??))
}

/// Answers with a backup of the pool.
pub async fn backup(State(pool): Shared, _: Admin) -> Result<Response, Refused> {
    // Once the archive has begun, a failure can only break the connection.
    pool.blocking(|pool| pool.blobs.must_reach_bucket()).await?;
    Ok(streamed(pool, "application/x-tar", |pool, out| {
        let _no_gc = pool.long_gc_lock.blocking_read();
        crate::backup::write(pool, out)
            .inspect_err(|error| tracing::warn!("a backup broke off: {error}"))
    }))
}
