//! Answers a worker's sync request (its heartbeat). The decider does no I/O, so this file does the I/O that the
//! request needs before it is decided, and completes the reply from the store afterwards.

use std::sync::Arc;

use muster_engine::decider::commands::{MarkWorkerGone, SyncOutcome, SyncWorker};
use muster_engine::decider::restore_secrets;
use muster_proto::files::to_json;
use muster_proto::secrets::{GrantedSecrets, PrivateKey};
use muster_proto::wire::{LeaseRenewal, Sync, SyncReply, unpack};
use muster_proto::{Code, Refusal, WorkerName, limits};

use super::receipt_files::{self, Attached, Missing};
use crate::pool::Pool;
use crate::storage::error::Result;
use crate::storage::home::random;
use crate::storage::secrets::AllSecrets;

/// Answers a heartbeat. `bytes` holds the small blobs that came with it.
pub async fn answer(
    pool: &Arc<Pool>,
    worker: WorkerName,
    mut sync: Sync,
    bytes: &[u8],
) -> Result<SyncReply, Refusal> {
    let mut attached = Attached::new();
    for (hash, blob) in unpack(&sync.attached, bytes)? {
        attached.insert(hash, blob.to_vec());
    }
    let no_gc = pool.gc_lock.try_read();
    let mut missing = Missing::default();
    if no_gc.is_err() {
        keep_only_renewals(&mut sync);
        attached.clear();
    } else if receipt_files::needs_check(&sync, &attached) {
        let check = move |pool: &Pool| {
            let missing = receipt_files::check(pool, &mut sync, &attached)?;
            Ok((sync, attached, missing))
        };
        (sync, attached, missing) = pool.blocking(check).await?;
    }
    let lacks = std::mem::take(&mut sync.lacks);
    let space = sync.disk.take();
    let home_parts = sync.home_parts.take();
    let brings_bulky = sync
        .reports
        .iter()
        .flat_map(|report| report.receipt.file_lists())
        .any(|files| files.bulky_size() > 0);
    let personal_secrets = pool.secrets.current();
    let command = SyncWorker {
        worker: worker.clone(),
        sync,
        attached: attached.into_iter().collect(),
        incomplete: missing.receipts,
        secret_names: personal_secrets.names.clone(),
    };
    let outcome = pool.decider.ask(command).await;
    if outcome
        .as_ref()
        .is_err_and(|refusal| refusal.code == Code::QueueRewritten)
    {
        report_rollback(pool, &worker).await?;
    }
    let mut outcome = outcome?;
    // A shell's environment, with its secrets, never leaves the local pool's machine.
    if pool.settings.broker.is_some() && worker.as_str() != muster_engine::LOCAL_WORKER {
        outcome.secrets.clear();
    }
    let mut reply = complete_reply(pool, outcome, &personal_secrets)?;
    reply.unsaved = missing.checkpoints;
    reply.has_calls = pool.relay.has_calls_for(&worker);
    reply.measure_home = pool.disks.exchange(&worker, space, home_parts);
    pool.bulky_requests
        .exchange(&worker, lacks, brings_bulky, &mut reply);
    Ok(reply)
}

/// While `gc` removes blobs, leases are renewed and nothing that names a blob is taken. The worker brings
/// the rest again.
fn keep_only_renewals(sync: &mut Sync) {
    for hold in &mut sync.holds {
        hold.checkpoint = None;
        hold.review = None;
    }
    for report in sync.reports.drain(..) {
        sync.holds.push(LeaseRenewal::of_report(&report));
    }
}

/// Says, in the log and in `muster workers`, why a worker was refused.
async fn report_rollback(pool: &Pool, worker: &WorkerName) -> Result<(), Refusal> {
    let why = "it has seen events that this ledger lacks; put the newest home back, or record the loss with `muster restore --in-place`";
    if pool
        .decider
        .ask(MarkWorkerGone {
            worker: worker.clone(),
            why,
        })
        .await?
    {
        tracing::error!("{worker} has left, because {why}");
    }
    Ok(())
}

/// Adds to the decider's reply what must be read from the store.
fn complete_reply(
    pool: &Arc<Pool>,
    outcome: SyncOutcome,
    personal_secrets: &AllSecrets,
) -> Result<SyncReply> {
    let SyncOutcome {
        mut reply,
        logged_attempts,
        secrets,
        secrets_to_seal,
        needs,
    } = outcome;
    if !logged_attempts.is_empty() {
        let pool = pool.clone();
        tokio::task::spawn_blocking(move || {
            logged_attempts
                .iter()
                .try_for_each(|it| pool.live_logs.remove(it))
        });
    }
    for grant in &mut reply.grants {
        // Without its inputs here, the worker asks for them.
        let inputs = needs
            .get(&grant.token)
            .and_then(|needed| pool.receipts_as_inputs(needed).ok());
        let list = inputs.and_then(|inputs| serde_json::to_string(&inputs).ok());
        grant.inputs = list.filter(|list| list.len() as u64 <= limits::SMALL_BLOB_BYTES);
        if let Some(to_seal) = secrets_to_seal.get(&grant.token) {
            let values = personal_secrets.values(&grant.owner, &to_seal.names);
            let fresh = PrivateKey(random()?);
            grant.secrets = Some(GrantedSecrets::seal(
                &values,
                grant.token,
                to_seal.key,
                fresh,
            ));
        }
    }
    fit_into_a_message(&mut reply);
    for (job, secrets) in secrets {
        if let Some(stored) = pool.store.read(|reader| reader.shell(job))? {
            let look_up = |name: &str| {
                secrets
                    .get(name)
                    .cloned()
                    .or_else(|| std::env::var(name).ok())
            };
            reply
                .shells
                .extend([(job, Arc::new(restore_secrets(stored, look_up)))]);
        }
    }
    Ok(reply)
}

/// Grants that are left out are repeated, since the worker will not name them.
fn fit_into_a_message(reply: &mut SyncReply) {
    // No grant is larger than a unit's settings, its parameters and its setup together, and a few inputs,
    // unless it carries secrets.
    let has_secrets = reply.grants.iter().any(|grant| grant.secrets.is_some());
    if !has_secrets && reply.grants.len() * 3 * limits::UNIT_BYTES <= limits::PART_BYTES {
        return;
    }
    let mut bytes = 0;
    let all = reply.grants.len();
    reply.grants.retain(|grant| {
        bytes += to_json(grant).len();
        bytes <= limits::PART_BYTES
    });
    reply.more = reply.grants.len() < all;
}
