//! The command that handles a worker's sync request, which renews the worker's leases, reports its receipts and
//! claims new units.

use std::collections::BTreeMap;
use std::sync::Arc;

use muster_proto::ledger::{Bookmark, Head};
use muster_proto::wire::{
    Confirmation, Grant, LeaseRenewal, Report, ShellEnv, Stop, Sync, SyncReply,
};
use muster_proto::{Code, Hash, JobId, Refusal, Token, WorkerName};

use super::read_units::AttemptId;
use crate::decider::request::Command;
use crate::decider::transaction::Transaction;
use crate::queue::{Needed, Queue, SecretNames, SecretsToSeal};

/// A unit that needs at most this many others gets its inputs with its grant, which saves a request.
const FEW_NEEDS: usize = 4;

/// Handles a worker's request.
pub struct SyncWorker {
    /// The worker.
    pub worker: WorkerName,
    /// Its request. The sender has checked the blobs that it names.
    pub sync: Sync,
    /// The small blobs that came with the request. They are stored with its receipts.
    pub attached: Vec<(Hash, Vec<u8>)>,
    /// The receipts whose blobs are not all stored, each with some that are missing. They only
    /// renew their leases.
    pub incomplete: BTreeMap<Token, Vec<Hash>>,
    /// The secrets that people have now. They are not in the store, so they come with each request.
    pub secret_names: Arc<SecretNames>,
}

/// The reply to [`SyncWorker`].
pub struct SyncOutcome {
    /// The reply for the worker, still without shells and inputs.
    pub reply: SyncReply,
    /// The attempts whose receipts have brought their whole logs, so that the streamed ones can go.
    pub logged_attempts: Vec<AttemptId>,
    /// On the local pool, the secrets of each granted job's shell.
    pub secrets: BTreeMap<JobId, Arc<ShellEnv>>,
    /// The secrets of its owner that each grant must carry.
    pub secrets_to_seal: BTreeMap<Token, SecretsToSeal>,
    /// What each granted unit needs, if its inputs may go with its grant.
    pub needs: BTreeMap<Token, Vec<Needed>>,
}

impl Command for SyncWorker {
    type Reply = SyncOutcome;

    fn run(self, transaction: &mut Transaction) -> Result<SyncOutcome, Refusal> {
        let SyncWorker {
            worker,
            mut sync,
            attached,
            incomplete,
            secret_names,
        } = self;
        transaction.queue().set_secret_names(secret_names);
        check_ledger(transaction, &sync)?;
        let is_incomplete = |report: &mut Report| incomplete.contains_key(&report.token);
        for report in sync.reports.extract_if(.., is_incomplete) {
            sync.holds.push(LeaseRenewal::of_report(&report));
        }
        load_named_jobs(transaction, &sync)?;
        let logged_attempts = logged_attempts(transaction.queue(), &worker, &sync.reports);
        let (history, uncommitted) = (transaction.history, &transaction.commit.blobs);
        let read =
            |hash, most: usize| match attached.iter().chain(uncommitted).find(|it| it.0 == hash) {
                Some((_, bytes)) => Some(bytes[..most.min(bytes.len())].to_vec()),
                None => history.blob(hash, most).ok(),
            };
        let mut reply = transaction
            .memory
            .queue
            .sync_with_blobs(&worker, sync, &read)?;
        transaction.commit.blobs.extend(attached);
        for (token, missing) in incomplete {
            let confirmation = if reply.stop.contains(&(token, Stop::ClaimLost)) {
                Confirmation::ClaimLost
            } else {
                Confirmation::Missing(missing)
            };
            reply.confirmed.push((token, confirmation));
        }
        let mut secrets = BTreeMap::new();
        let mut secrets_to_seal = BTreeMap::new();
        let mut needs = BTreeMap::new();
        for grant in &reply.grants {
            if transaction.config.is_local {
                secrets.insert(grant.job, transaction.memory.secrets.of(grant.job));
            }
            if let Some(to_seal) = transaction.queue().secrets_to_seal(&worker, grant) {
                secrets_to_seal.insert(grant.token, to_seal);
            }
            if let Some(needed) = few_needs(transaction.queue(), grant) {
                needs.insert(grant.token, needed);
            }
        }
        Ok(SyncOutcome {
            reply,
            logged_attempts,
            secrets,
            secrets_to_seal,
            needs,
        })
    }

    fn add_head(outcome: &mut SyncOutcome, head: Head) {
        outcome.reply.head = Some(head);
    }
}

/// Tells the queue that a person's secrets have changed, so that units which wait for one are offered.
pub struct NoteSecretNames(pub Arc<SecretNames>);

impl Command for NoteSecretNames {
    type Reply = ();

    fn run(self, transaction: &mut Transaction) -> Result<(), Refusal> {
        transaction.queue().set_secret_names(self.0);
        Ok(())
    }
}

/// Refuses a worker that has joined another pool, or has seen an event which this ledger lacks.
fn check_ledger(transaction: &Transaction, sync: &Sync) -> Result<(), Refusal> {
    if sync.pool != transaction.config.key {
        let message = "this is another pool than the one that the worker joined";
        return Err(Refusal::not_found(message, "join again"));
    }
    let Some(head) = sync.head else { return Ok(()) };
    let bookmark = Bookmark {
        head,
        restored: sync.restored,
    };
    if head == transaction.memory.head
        || bookmark.is_excused_by(transaction.memory.queue.state().pool.restored)
        || transaction.history.contains(head)?
    {
        return Ok(());
    }
    Err(Refusal::new(
        Code::QueueRewritten,
        format!(
            "the coordinator's ledger lacks event {} as this worker saw it, so it was rolled back or rewritten",
            head.seq
        ),
        "put the coordinator's newest home back; to accept the loss instead, stop it and run `muster restore --in-place` there",
    ))
}

/// A repeated receipt may name a job that has come to rest. So may an expired lease, since a unit
/// that has lost three is blocked.
fn load_named_jobs(transaction: &mut Transaction, sync: &Sync) -> Result<(), Refusal> {
    let reported = sync.reports.iter().map(|report| report.receipt.job);
    let held = sync
        .holds
        .iter()
        .filter_map(|hold| Some(hold.progress?.job));
    for id in reported.chain(held) {
        match transaction.load(id) {
            // To go on would have the worker throw away work that the store could take in a moment.
            Err(refusal) if refusal.code == Code::Unavailable => return Err(refusal),
            // A job that is damaged must not cost the worker its other leases.
            _ => {}
        }
    }
    Ok(())
}

fn logged_attempts(queue: &Queue, worker: &WorkerName, reports: &[Report]) -> Vec<AttemptId> {
    let mut attempts = Vec::new();
    for Report { token, receipt, .. } in reports {
        let has_log = receipt.log.is_some() || receipt.setup_log.is_some();
        let is_of_its_lease = queue.leased_unit(worker, *token).is_some_and(|(id, unit)| {
            let job = queue.find_job(id);
            id == receipt.job && job.is_some_and(|job| job.unit_name(unit) == receipt.unit)
        });
        if has_log && is_of_its_lease {
            attempts.push(AttemptId {
                job: receipt.job,
                unit: receipt.unit.clone(),
                number: receipt.attempt,
                node: queue.rank_of(*token),
            });
        }
    }
    attempts
}

fn few_needs(queue: &Queue, grant: &Grant) -> Option<Vec<Needed>> {
    if !grant.has_inputs {
        return None;
    }
    let job = queue.find_job(grant.job)?;
    let index = job.find(&grant.unit).ok()?;
    let has_pinned_inputs = job.recipe(index).inputs.is_some();
    let needed: Vec<Needed> = job.needed(index).take(FEW_NEEDS + 1).collect();
    (!has_pinned_inputs && needed.len() <= FEW_NEEDS).then_some(needed)
}
