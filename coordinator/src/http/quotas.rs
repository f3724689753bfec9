//! The routes for quotas. Anybody may read them, as they may the ledger, and only an admin changes them.

use axum::extract::State;
use muster_engine::decider::commands::{ListQuotas, Once};
use muster_proto::quota::{QuotaChange, QuotaRow, RemoveQuota, SetQuota};

use super::access::Admin;
use super::extract::ChangeRequest;
use super::reply::{Reply, Shared, ask};

/// Lists the quotas that are set.
pub async fn list(State(pool): Shared) -> Reply<Vec<QuotaRow>> {
    ask(&pool, ListQuotas).await
}

/// Sets terms of a quota.
pub async fn set(
    State(pool): Shared,
    _: Admin,
    ChangeRequest { body: change, key }: ChangeRequest<SetQuota>,
) -> Reply<QuotaChange> {
    ask(&pool, Once { key, change }).await
}

/// Removes a quota.
pub async fn remove(
    State(pool): Shared,
    _: Admin,
    ChangeRequest { body: change, key }: ChangeRequest<RemoveQuota>,
) -> Reply<QuotaChange> {
    ask(&pool, Once { key, change }).await
}
