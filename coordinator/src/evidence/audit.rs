//! Checks the ledger's hash chain, and every blob that the ledger names.

use std::sync::Arc;

use muster_proto::api::{Audit, BadFile};
use muster_proto::views::ChainCheck;
use muster_proto::{JobId, Refusal, ledger};

use super::references::{self, References, Retention};
use crate::pool::Pool;
use crate::storage::error::Result;

/// Checks the hash chain and the signature of the whole ledger. It blocks.
pub fn check_chain(pool: &Pool) -> Result<ChainCheck> {
    let (head, pages) = pool.store.export()?;
    let lines = pages.flat_map(|page| match page {
        Ok(lines) => lines.into_iter().map(Ok).collect(),
        Err(error) => vec![Err(error)],
    });
    let fault = ledger::check(lines, Some(pool.key), Some(head))?.err();
    Ok(ChainCheck {
        head,
        fault: fault.map(|fault| fault.to_string()),
    })
}

/// Hashes every blob that the ledger names, and keeps `gc` away meanwhile.
pub async fn audit_pool(pool: &Arc<Pool>) -> Result<Audit, Refusal> {
    let _no_gc = pool.long_gc_lock.read().await;
    pool.blocking(|pool| audit_blobs(pool, None)).await
}

/// Hashes the blobs that the events of one job name, or those of all. It blocks.
pub fn audit_blobs(pool: &Pool, job: Option<JobId>) -> Result<Audit> {
    let mut audit = Audit::default();
    let mut references = Vec::from_iter(References::gather(pool, job, Vec::new())?.blobs);
    references.sort_by_key(|(hash, reference)| (reference.event, *hash));
    for (sha256, reference) in references {
        let found = pool.blobs.rehash(sha256)?;
        match (found, &reference.retention) {
            (_, Retention::Dropped { artifact, .. }) => audit.dropped += u64::from(*artifact),
            (None, Retention::Borrowed) => audit.dropped += 1,
            (None, Retention::OnWorker) => audit.on_workers += 1,
            (Some((hash, size)), _) if hash == sha256 => {
                audit.files += 1;
                audit.bytes += size;
            }
            _ => {
                audit.bad += 1;
                if audit.first_bad.is_none() {
                    audit.first_bad = Some(BadFile {
                        event: reference.event,
                        what: references::describe(pool, reference.event, sha256)?,
                        sha256,
                        missing: found.is_none(),
                    });
                }
            }
        }
    }
    Ok(audit)
}
