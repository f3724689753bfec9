//! Makes, lists and ends invites, and ends each by itself when its time is up.
//!
//! The ledger records who was invited and until when, and the broker holds the passwords. An invite is recorded
//! before its password exists, and its end after the password is gone. So whatever a crash interrupts, no invite
//! works for longer than the ledger says.

use std::sync::Arc;
use std::time::Duration;

use muster_engine::decider::commands::{ListInvites, RecordEndOfInvite, RecordInvite};
use muster_proto::invite::{InviteReply, InviteRequest, InviteRow};
use muster_proto::{Refusal, Timestamp, WorkerName, text};

use crate::decider::wall_clock;
use crate::network::broker::Broker;
use crate::pool::Pool;

/// The longest sleep between two looks at the expiries. The wall clock may be set meanwhile.
const LONGEST_SLEEP: Duration = Duration::from_secs(30);

fn broker(pool: &Pool) -> Result<Arc<Broker>, Refusal> {
    match &pool.settings.broker {
        Some(broker) => Ok(broker.clone()),
        None if pool.is_local => Err(Refusal::wrong_state(
            "this is the local pool, which other machines cannot join",
            "add them with `muster hosts add HOST`, or run `muster coordinator --nats-listen 0.0.0.0:4222` on this home first; it keeps the history",
        )),
        None => Err(Refusal::wrong_state(
            "this coordinator uses an outside NATS, whose users it does not manage",
            "on the machine, run `muster worker --nats URL` with that server's credentials for workers",
        )),
    }
}

/// Hands out an invite to the token `by`, and makes it if it does not exist.
pub async fn make(
    pool: &Arc<Pool>,
    request: InviteRequest,
    by: String,
) -> Result<InviteReply, Refusal> {
    let broker = broker(pool)?;
    let _alone = pool.invites_lock.lock().await;
    end_expired(pool).await?;
    let record = RecordInvite {
        worker: request.worker.clone(),
        by,
        expires: request.expires,
    };
    let row = pool.decider.ask(record).await?;
    pool.invite_made.notify_one();
    let mut reply = pool.blocking(move |_| broker.invite(request)).await?;
    if let Some(at) = row.expires {
        reply.notes.push(format!(
            "it expires at {}, which cuts off the workers that use it; a later --expires extends it",
            text::utc(at)
        ));
    }
    Ok(reply)
}

/// Lists the invites that work now, the one for any worker first.
pub async fn list(pool: &Arc<Pool>) -> Result<Vec<InviteRow>, Refusal> {
    let broker = broker(pool)?;
    let recorded = pool.decider.ask(ListInvites).await?;
    let named = pool.blocking(move |_| Ok(broker.invited())).await?;
    let row = |worker: Option<WorkerName>| {
        let found = recorded.iter().find(|row| row.worker == worker);
        found.cloned().unwrap_or(InviteRow {
            worker,
            ..InviteRow::default()
        })
    };
    let workers = std::iter::once(None).chain(named.into_iter().map(Some));
    Ok(workers.map(row).collect())
}

/// Revokes an invite for the token `by`.
pub async fn revoke(
    pool: &Arc<Pool>,
    worker: Option<WorkerName>,
    by: String,
) -> Result<(), Refusal> {
    let _alone = pool.invites_lock.lock().await;
    let mut known = list(pool).await?;
    known.extend(pool.decider.ask(ListInvites).await?);
    if let Some(name) = &worker
        && known.iter().all(|row| row.worker != worker)
    {
        return Err(Refusal::not_found(
            format!("`{name}` has no invite of its own"),
            "`muster invite --revoke`, with no name, ends the invite that admits any name",
        ));
    }
    end(pool, worker, Some(by)).await
}

async fn end(
    pool: &Arc<Pool>,
    worker: Option<WorkerName>,
    by: Option<String>,
) -> Result<(), Refusal> {
    let broker = broker(pool)?;
    let revoked = worker.clone();
    pool.blocking(move |_| broker.revoke(revoked.as_ref()))
        .await?;
    pool.decider.ask(RecordEndOfInvite { worker, by }).await
}

/// Ends the invites whose time is up, and returns when the next one's is. The caller holds `invites_lock`.
async fn end_expired(pool: &Arc<Pool>) -> Result<Option<Timestamp>, Refusal> {
    let mut later = Vec::new();
    for row in pool.decider.ask(ListInvites).await? {
        match row.expires {
            Some(at) if at <= wall_clock() => end(pool, row.worker, None).await?,
            expires => later.extend(expires),
        }
    }
    Ok(later.into_iter().min())
}

/// Ends the invites that expired while the coordinator was away, and starts the task that ends the others. Call it
/// before workers are answered.
pub async fn start_expiry(pool: &Arc<Pool>) {
    if pool.settings.broker.is_none() {
        return;
    }
    let mut pause = expire(pool).await;
    let pool = pool.clone();
    tokio::spawn(async move {
        loop {
            tokio::time::timeout(pause, pool.invite_made.notified())
                .await
                .ok();
            pause = expire(&pool).await;
        }
    });
}

/// Ends the invites whose time is up, and returns how long to wait before looking again.
async fn expire(pool: &Arc<Pool>) -> Duration {
    let _alone = pool.invites_lock.lock().await;
    match end_expired(pool).await {
        Ok(Some(next)) => {
            let left = Duration::try_from(next.duration_since(wall_clock()));
            left.unwrap_or_default().min(LONGEST_SLEEP)
        }
        Ok(None) => LONGEST_SLEEP,
        Err(refusal) => {
            tracing::warn!("the invites that have expired could not be ended: {refusal}");
            LONGEST_SLEEP
        }
    }
}
