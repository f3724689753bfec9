//! The I/O around a worker's sync: a receipt reaches the engine only if all that it names is stored.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use muster_engine::queue::{Needed, Queue};
use muster_proto::files::{Artifacts, Tree, to_json};
use muster_proto::ledger::Bookmark;
use muster_proto::receipt::{Outcome, Receipt};
use muster_proto::wire::{Confirmation, Grant, LeaseRenewal, Stop, Sync, SyncReply, unpack};
use muster_proto::{Code, Hash, Refusal, Token, WorkerName, limits, role};

use crate::decider::shells;
use crate::pool::Pool;
use crate::storage::error::{Error, Result};
use crate::storage::live_logs::Attempt;

const FEW_NEEDS: usize = 4;

type Attached = HashMap<Hash, Vec<u8>>;

pub async fn answer(
    pool: &Arc<Pool>,
    worker: WorkerName,
    mut sync: Sync,
    bytes: &[u8],
) -> Result<SyncReply, Refusal> {
    if let Err(refusal) = check_history(pool, &sync) {
        let why = "it has seen events that this ledger lacks; put the newest home back, or record the loss with `muster restore --in-place`";
        let name = worker.clone();
        if refusal.code == Code::QueueRewritten
            && pool
                .decide(move |transaction| Ok(transaction.queue.note_gone(&name, why)))
                .await?
        {
            tracing::error!("{worker} has left, because {why}");
        }
        return Err(refusal);
    }
    let attached: Attached = unpack(&sync.attached, bytes)?
        .into_iter()
        .map(|(hash, it)| (hash, it.to_vec()))
        .collect();
    let lacks = std::mem::take(&mut sync.lacks);
    let names_blobs = |receipt: &Receipt| {
        receipt.records().any(|hash| !attached.contains_key(&hash))
            || receipt.checkpoint.is_some()
            || receipt
                .file_lists()
                .iter()
                .any(|files| **files != Artifacts::default())
    };
    let needs_disk = sync.reports.iter().any(|it| names_blobs(&it.receipt))
        || sync.reports.iter().any(|it| it.review.is_some())
        || sync
            .holds
            .iter()
            .any(|it| it.checkpoint.is_some() || it.review.is_some());
    let pinned = pool.pins.try_read();
    let (sync, attached, unready, unsaved) = match (&pinned, needs_disk) {
        (Ok(_), true) => {
            let check = move |pool: &Pool| {
                let unsaved = admit_checkpoints(pool, &mut sync);
                admit_reports(pool, &mut sync, &attached)
                    .map(|unready| (sync, attached, unready, unsaved))
            };
            pool.blocking(check).await?
        }
        (Ok(_), false) => (sync, attached, Vec::new(), Vec::new()),
        // `gc` is removing blobs. Leases are renewed meanwhile, and the worker brings the rest again.
        (Err(_), _) => {
            sync.holds
                .iter_mut()
                .for_each(|hold| (hold.checkpoint, hold.review) = (None, None));
            sync.holds.extend(
                sync.reports
                    .drain(..)
                    .map(|report| LeaseRenewal::of_report(&report)),
            );
            (sync, Attached::new(), Vec::new(), Vec::new())
        }
    };
    let brings_bulky = sync
        .reports
        .iter()
        .flat_map(|report| report.receipt.file_lists())
        .any(|files| files.bulky_size() > 0);
    let logged = sync
        .reports
        .iter()
        .filter(|report| report.receipt.log.is_some() || report.receipt.setup_log.is_some());
    let logged: Vec<_> = logged
        .map(|it| {
            (
                it.token,
                it.receipt.job,
                it.receipt.unit.clone(),
                it.receipt.attempt,
            )
        })
        .collect();

    let name = worker.clone();
    let is_local = pool.is_local;
    let (mut reply, finished, withheld, needs) = pool
        .decide(move |transaction| {
            for report in &sync.reports {
                // A repeated receipt may name a job that has come to rest. One that names no job is refused below.
                transaction.load(report.receipt.job).ok();
            }
            // So may a lease that has expired. A unit that has lost three is blocked.
            for progress in sync.holds.iter().filter_map(|hold| hold.progress) {
                transaction.load(progress.job).ok();
            }
            let holds = |token| {
                transaction
                    .queue
                    .holder(&name, token)
                    .and_then(|(job, unit)| Some(transaction.queue.job(job).ok()?.unit_name(unit)))
            };
            let finished = logged
                .into_iter()
                .filter(|(token, _, unit, _)| holds(*token).as_ref() == Some(unit));
            let finished: Vec<_> = finished
                .map(|(_, job, unit, number)| Attempt { job, unit, number })
                .collect();
            let reply = transaction.queue.sync(&name, sync)?;
            transaction.batch.blobs.extend(attached);
            let jobs = reply
                .grants
                .iter()
                .filter(|_| is_local)
                .map(|grant| grant.job);
            let withheld: HashMap<_, _> = jobs
                .map(|job| (job, transaction.shell_secrets.of(job)))
                .collect();
            let needs: Vec<_> = reply
                .grants
                .iter()
                .map(|grant| few_needs(&transaction.queue, grant))
                .collect();
            Ok((reply, finished, withheld, needs))
        })
        .await?;

    for (token, missing) in unready {
        let is_lost = reply.stop.contains(&(token, Stop::ClaimLost));
        reply.confirmed.push((
            token,
            if is_lost {
                Confirmation::ClaimLost
            } else {
                Confirmation::Missing(missing)
            },
        ));
    }
    if !finished.is_empty() {
        let pool = pool.clone();
        tokio::task::spawn_blocking(move || {
            finished
                .iter()
                .try_for_each(|attempt| pool.live_logs.remove(attempt))
        });
    }
    for (grant, needed) in reply.grants.iter_mut().zip(needs) {
        let list = needed
            .and_then(|needed| serde_json::to_string(&pool.receipts_as_inputs(&needed).ok()?).ok());
        grant.inputs = list.filter(|list| list.len() as u64 <= limits::SMALL_BLOB_BYTES);
    }
    fit_into_a_message(&mut reply);
    reply.unsaved = unsaved;
    pool.bulky_requests
        .exchange(&worker, lacks, brings_bulky, &mut reply);
    for (job, withheld) in withheld {
        let stored = pool.store.read(|reader| reader.shell(job))?;
        reply
            .shells
            .extend(stored.map(|shell| (job, Arc::new(shells::complete(shell, &withheld)))));
    }
    reply.head = Some(pool.head());
    Ok(reply)
}

/// What a granted unit needs, if its inputs may ride with its grant.
fn few_needs(queue: &Queue, grant: &Grant) -> Option<Vec<Needed>> {
    let job = queue.job(grant.job).ok().filter(|_| grant.has_inputs)?;
    let index = job
        .find(&grant.unit)
        .ok()
        .filter(|&index| job.recipe(index).inputs.is_none())?;
    Some(job.needed(index).take(FEW_NEEDS + 1).collect::<Vec<_>>())
        .filter(|needed| needed.len() <= FEW_NEEDS)
}

fn check_history(pool: &Pool, sync: &Sync) -> Result<(), Refusal> {
    if sync.pool != pool.key {
        return Err(Refusal::not_found(
            "this is another pool than the one that the worker joined",
            "join again",
        ));
    }
    let is_excused = |head| {
        Bookmark {
            head,
            restored: sync.restored,
        }
        .is_excused_by(*pool.signals.restored.borrow())
    };
    match sync.head {
        Some(head)
            if head != pool.head()
                && !is_excused(head)
                && !pool.store.read(|reader| reader.contains(head))? =>
        {
            Err(Refusal::new(
                Code::QueueRewritten,
                format!(
                    "the coordinator's ledger lacks event {} as this worker saw it, so it was rolled back or rewritten",
                    head.seq
                ),
                "put the coordinator's newest home back; to accept the loss instead, stop it and run `muster restore --in-place` there",
            ))
        }
        _ => Ok(()),
    }
}

/// Strikes out each checkpoint that is not whole, as after a `gc` during its upload, and names its lease.
fn admit_checkpoints(pool: &Pool, sync: &mut Sync) -> Vec<Token> {
    let is_whole =
        |tree| lacking(pool, &Attached::new(), Vec::new(), &[tree]).is_ok_and(|it| it.is_empty());
    let reviews = sync
        .holds
        .iter_mut()
        .map(|it| &mut it.review)
        .chain(sync.reports.iter_mut().map(|it| &mut it.review));
    reviews
        .flatten()
        .for_each(|review| _ = review.files.take_if(|tree| !is_whole(*tree)));
    let strike = |hold: &mut LeaseRenewal| {
        hold.checkpoint
            .take_if(|tree| !is_whole(*tree))
            .map(|_| hold.token)
    };
    sync.holds.iter_mut().filter_map(strike).collect()
}

/// Turns each report whose blobs are not all here into a mere hold, and returns what those lack.
fn admit_reports(
    pool: &Pool,
    sync: &mut Sync,
    attached: &Attached,
) -> Result<Vec<(Token, Vec<Hash>)>> {
    let mut unready = Vec::new();
    let mut room = limits::HASHES_PER_REQUEST;
    for mut report in std::mem::take(&mut sync.reports) {
        let receipt = &mut report.receipt;
        let mut missing = match lacking_of(pool, attached, receipt) {
            // A store that is away is no fault of the receipt, which its worker brings again.
            Err(Error::Refused(refusal)) if refusal.code != Code::Unavailable => {
                receipt.outcome = Outcome::Failed;
                receipt.files = Artifacts::default();
                receipt.checkpoint = None;
                receipt.kept = Default::default();
                receipt.error = Some(format!("its files were refused: {}", refusal.message));
                lacking_of(pool, attached, receipt)?
            }
            missing => missing?,
        };
        if missing.is_empty() {
            report.next = follow_ups(pool, attached, &report.receipt)?;
            sync.reports.push(report);
        } else {
            missing.truncate(room);
            room -= missing.len();
            sync.holds.push(LeaseRenewal::of_report(&report));
            unready.push((report.token, missing));
        }
    }
    Ok(unready)
}

/// The artifact in which a receipt lists follow-ups. One byte past the limit shows that it is too large.
fn follow_ups(
    pool: &Pool,
    attached: &Attached,
    receipt: &Receipt,
) -> Result<Option<(String, Vec<u8>)>> {
    if receipt.outcome != Outcome::Succeeded {
        return Ok(None);
    }
    let decode = |hash| {
        attached.get(&hash).map_or_else(
            || pool.blobs.tree(hash),
            |it| Tree::decode(it).map_err(not_a_list),
        )
    };
    let files = receipt.files.tree(decode)?.files;
    let is_role = receipt
        .command
        .first()
        .is_some_and(|program| program == role::SHOWN_AS);
    let names = ["next.yaml", "next.yml", "next.json", role::ANSWER_FILE];
    let mut named = names[..3 + usize::from(is_role)].iter().filter_map(|name| {
        files
            .iter()
            .find(|it| it.path.as_str() == *name && !it.bulky)
    });
    let Some(file) = named.next() else {
        return Ok(None);
    };
    let bytes = match attached.get(&file.sha256) {
        Some(bytes) => bytes.clone(),
        None => {
            pool.blobs
                .part(file.sha256, 0, limits::FOLLOW_UP_BYTES as usize + 1)?
                .0
        }
    };
    Ok(Some((file.path.to_string(), bytes)))
}

fn not_a_list(why: String) -> Error {
    Refusal::bad_input(why, "run the same release of muster everywhere").into()
}

fn lacking_of(pool: &Pool, attached: &Attached, receipt: &Receipt) -> Result<Vec<Hash>> {
    let (mut hashes, mut trees): (Vec<Hash>, Vec<Hash>) = (
        receipt.records().collect(),
        receipt.checkpoint.into_iter().collect(),
    );
    for list in receipt.file_lists() {
        match list {
            Artifacts::Stored { tree, .. } => trees.push(*tree),
            Artifacts::Listed(files) => {
                let tree = Tree {
                    files: files.clone(),
                    ..Tree::default()
                };
                tree.check().map_err(not_a_list)?;
                hashes.extend(tree.stored_blobs());
            }
        }
    }
    lacking(pool, attached, hashes, &trees)
}

/// Those of `hashes`, of `trees` and of the trees' files that are neither attached nor stored.
/// If there are none, their upload is over.
fn lacking(
    pool: &Pool,
    attached: &Attached,
    mut hashes: Vec<Hash>,
    trees: &[Hash],
) -> Result<Vec<Hash>> {
    for &hash in trees {
        let tree = match attached.get(&hash) {
            Some(bytes) => Tree::decode(bytes).map_err(not_a_list)?,
            None if pool.blobs.has(hash)? => pool.blobs.tree(hash)?,
            None => {
                hashes.push(hash);
                continue;
            }
        };
        hashes.extend(tree.stored_blobs());
    }
    let hashes: BTreeSet<Hash> = hashes.into_iter().collect();
    let lacking = pool.blobs.lacking(
        hashes
            .iter()
            .copied()
            .filter(|hash| !attached.contains_key(hash)),
    )?;
    if lacking.is_empty() {
        pool.uploads
            .end(hashes.into_iter().chain(trees.iter().copied()));
    }
    Ok(lacking)
}

/// Grants that are left out are repeated, since the worker will not name them.
fn fit_into_a_message(reply: &mut SyncReply) {
    // No grant is larger than a unit's settings, its parameters and its setup together, and a few inputs.
    if reply.grants.len() * 3 * limits::UNIT_BYTES <= limits::PART_BYTES {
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
