//! Looks for earlier receipts that can stand in for units with `reuse`.
//!
//! The index of fingerprints is brought up to date only when it is needed, so a pool that never
//! reuses pays nothing for it.

use std::sync::{Arc, Mutex, PoisonError};

use muster_engine::decider::commands::{
    GetOwner, IndexFingerprints, ListReuseSearches, RecordReuseSearches, ReusableReceipt,
    ReuseSearch, UnitRecipe,
};
use muster_proto::api::Recipe;
use muster_proto::ledger::{Event, Verdict};
use muster_proto::receipt::{Receipt, fingerprint};
use muster_proto::{Hash, Refusal, image};

use super::plan_edits::PlanEdits;
use crate::pool::Pool;
use crate::storage::error::{Result, if_whole};

/// The units whose searches are recorded in one commit.
const AT_ONCE: usize = 256;
/// The fingerprints that are indexed in one commit. A heartbeat may have to wait for it.
const FINGERPRINTS_AT_ONCE: usize = 10_000;

/// Searches for each unit that waits, for as long as the coordinator runs.
pub async fn search(pool: Arc<Pool>) {
    let edits = Arc::default();
    loop {
        pool.signals.reuse_search_needed.notified().await;
        if let Err(refusal) = search_for_some(&pool, Arc::clone(&edits)).await {
            tracing::warn!(
                "the search for receipts to reuse failed, and will be repeated: {refusal}"
            );
            tokio::time::sleep(std::time::Duration::from_secs(1)).await;
        }
    }
}

async fn search_for_some(pool: &Arc<Pool>, edits: Arc<Mutex<PlanEdits>>) -> Result<(), Refusal> {
    let _no_gc = pool.long_gc_lock.read().await;
    let units = pool
        .decider
        .ask(ListReuseSearches { most: AT_ONCE })
        .await?;
    let search_each = move |pool: &Pool| {
        update_index(pool)?;
        let mut edits = edits.lock().unwrap_or_else(PoisonError::into_inner);
        let mut searches = Vec::new();
        let mut outcome = Ok(());
        for unit in units {
            // A unit whose earlier files are in a bucket that is away must not hold up the others.
            match find(pool, &unit, &mut edits) {
                Ok(found) => searches.push(ReuseSearch {
                    recipe: unit.recipe,
                    found,
                }),
                Err(error) => outcome = Err(Refusal::from(error)),
            }
        }
        Ok((searches, outcome))
    };
    let (searches, outcome) = pool.blocking(search_each).await?;
    pool.decider.ask(RecordReuseSearches(searches)).await?;
    outcome
}

/// Indexes the receipts that have been committed since the last search.
fn update_index(pool: &Pool) -> Result<()> {
    let indexed = pool.store.read(|reader| reader.fingerprinted())?;
    let mut fingerprints = Vec::new();
    let up_to = pool.store.walk(None, indexed, |entry| {
        if let Event::Receipt {
            verdict: Verdict::Done,
            receipt,
            ..
        } = entry.event
            && let Some(fingerprint) = receipt.fingerprint
        {
            fingerprints.push((fingerprint, entry.seq));
        }
        if fingerprints.len() == FINGERPRINTS_AT_ONCE {
            let fingerprints = std::mem::take(&mut fingerprints);
            pool.decider.ask_blocking(IndexFingerprints {
                fingerprints,
                up_to: entry.seq,
            })?;
        }
        Ok(())
    })?;
    Ok(pool.decider.ask_blocking(IndexFingerprints {
        fingerprints,
        up_to,
    })?)
}

fn find(pool: &Pool, unit: &UnitRecipe, edits: &mut PlanEdits) -> Result<Option<ReusableReceipt>> {
    let recipe = &unit.recipe;
    // What a folder that a worker declares holds now is known only there.
    if recipe.spec.ask.declared_data().next().is_some() {
        return Ok(None);
    }
    // So is what an image's tag or path stands for.
    if recipe
        .spec
        .image
        .as_ref()
        .is_some_and(|name| !image::is_named_by_digest(name))
    {
        return Ok(None);
    }
    let inputs = pool.inputs(recipe, &unit.needed)?;
    let setup = recipe.setup.as_ref();
    let in_snapshot = |snapshot| {
        let wanted = fingerprint(&recipe.spec, &recipe.params, snapshot, setup, &inputs);
        whole_receipt(pool, wanted, recipe)
    };
    if let Some(found) = in_snapshot(recipe.snapshot)? {
        return Ok(Some(found));
    }
    for &snapshot in edits.equal_snapshots(pool, unit)? {
        if let Some(found) = in_snapshot(Some(snapshot))? {
            return Ok(Some(found));
        }
    }
    Ok(None)
}

/// Returns the newest receipt with this fingerprint, if none of its files is lost and it may stand in for `unit`.
fn whole_receipt(pool: &Pool, wanted: Hash, unit: &Recipe) -> Result<Option<ReusableReceipt>> {
    let Some(event) = pool.store.read(|reader| reader.fingerprint(wanted))? else {
        return Ok(None);
    };
    let receipt = pool.store.read(|reader| reader.receipt(event))?;
    if is_for_another_account(pool, &receipt, unit)? || !has_all_files(pool, &receipt)? {
        return Ok(None);
    }
    Ok(Some(ReusableReceipt {
        event,
        attempt: receipt.attempt,
        origin: format!("{}/{}", receipt.job, receipt.unit),
    }))
}

/// Whether `unit` would get a secret of its owner, and the receipt is another person's. A fingerprint holds no
/// secret, and what a command did with one person's account it has not done with another's.
fn is_for_another_account(pool: &Pool, receipt: &Receipt, unit: &Recipe) -> Result<bool> {
    if unit.spec.secrets.is_empty() {
        return Ok(false);
    }
    let owner = pool.decider.ask_blocking(GetOwner(unit.job))?;
    let own_secrets = pool.secrets.current().values(&owner, &unit.spec.secrets);
    Ok(!own_secrets.is_empty() && pool.decider.ask_blocking(GetOwner(receipt.job))? != owner)
}

/// Whether a receipt's artifacts and records are all stored and unaltered.
fn has_all_files(pool: &Pool, receipt: &Receipt) -> Result<bool> {
    let Some(tree) = if_whole(receipt.files.tree(|hash| pool.blobs.tree(hash)))? else {
        return Ok(false);
    };
    for hash in tree
        .files
        .iter()
        .map(|file| file.sha256)
        .chain(receipt.records())
    {
        if !pool.blobs.is_intact(hash)? {
            return Ok(false);
        }
    }
    Ok(true)
}
