//! Looks for earlier receipts that can stand in for units with `reuse`.
//!
//! The index of fingerprints is brought up to date only when it is needed, so a pool that never
//! reuses pays nothing for it.

use std::sync::Arc;

use muster_engine::queue::Needed;
use muster_proto::api::Recipe;
use muster_proto::ledger::{Event, Verdict};
use muster_proto::receipt::fingerprint;
use muster_proto::{Hash, Refusal};

use crate::pool::Pool;
use crate::storage::error::{Error, Result};
use crate::storage::store::Batch;

/// The units that are settled in one commit.
const AT_ONCE: usize = 256;

pub async fn search(pool: Arc<Pool>) {
    loop {
        pool.signals.unchecked.notified().await;
        if let Err(refusal) = settle_some(&pool).await {
            tracing::warn!(
                "the search for receipts to reuse failed, and will be repeated: {refusal}"
            );
            tokio::time::sleep(std::time::Duration::from_secs(1)).await;
        }
    }
}

async fn settle_some(pool: &Arc<Pool>) -> Result<(), Refusal> {
    let _pinned = pool.long_pins.read().await;
    let units: Vec<(Recipe, Vec<Needed>)> = pool
        .decide(|transaction| {
            Ok(transaction
                .queue
                .unchecked()
                .take(AT_ONCE)
                .map(|(job, unit)| (job.recipe(unit), job.needed(unit).collect::<Vec<_>>()))
                .collect())
        })
        .await?;
    let searched = pool
        .blocking(move |pool| {
            catch_up(pool)?;
            units
                .into_iter()
                .map(|(recipe, needed)| Ok((find(pool, &recipe, &needed)?, recipe)))
                .collect::<Result<Vec<_>>>()
        })
        .await?;
    pool.decide(move |transaction| {
        searched
            .into_iter()
            .for_each(|(found, recipe)| transaction.queue.reuse(&recipe, found));
        Ok(())
    })
    .await
}

fn catch_up(pool: &Pool) -> Result<()> {
    let mut found = Vec::new();
    let searched = pool.store.walk(
        None,
        pool.store.read(|reader| reader.fingerprinted())?,
        |entry| {
            if let Event::Receipt {
                verdict: Verdict::Done,
                receipt,
                ..
            } = entry.event
            {
                found.extend(
                    receipt
                        .fingerprint
                        .map(|fingerprint| (fingerprint, entry.seq)),
                );
            }
            Ok(())
        },
    )?;
    pool.store.commit(&Batch {
        fingerprints: Some((found, searched)),
        ..Batch::default()
    })
}

/// The event, the attempt and the origin of a receipt whose files are all here and unaltered.
fn find(pool: &Pool, recipe: &Recipe, needed: &[Needed]) -> Result<Option<(u64, u32, String)>> {
    // What a data set holds now is known only on a worker.
    if !recipe.spec.ask.data.is_empty() {
        return Ok(None);
    }
    let inputs = pool.inputs(recipe, needed)?;
    let wanted = fingerprint(
        &recipe.spec,
        &recipe.params,
        recipe.snapshot,
        recipe.setup.as_ref(),
        &inputs,
    );
    let Some(seq) = pool.store.read(|reader| reader.fingerprint(wanted))? else {
        return Ok(None);
    };
    let receipt = pool.store.read(|reader| reader.receipt(seq))?;
    let files = match receipt.files.tree(|hash| pool.blobs.tree(hash)) {
        Err(Error::Refused(_)) => return Ok(None),
        tree => tree?.files,
    };
    for hash in files
        .iter()
        .map(|file| file.sha256)
        .chain(receipt.records())
    {
        if pool
            .blobs
            .find(hash)?
            .map(|(source, _)| Hash::of_reader(source))
            .transpose()?
            .is_none_or(|found| found.0 != hash)
        {
            return Ok(None);
        }
    }
    Ok(Some((
        seq,
        receipt.attempt,
        format!("{}/{}", receipt.job, receipt.unit),
    )))
}
