//! Decides when to record which pages of the store are free, so that a start after a crash need not read them all.
//!
//! redb trusts that record, which it calls quick repair, only if the very last commit wrote it. Writing it takes two
//! syncs, and more time as the file grows. So ordinary commits leave the record out, and an empty commit writes it
//! once the store is calm. After a crash amid a stream of commits, redb still reads the whole file.

use std::time::{Duration, Instant};

use super::database::Store;
use crate::storage::error::Result;

/// A smaller file is read in a moment, and has each page's checksum checked on the way.
const LARGE_STORE_BYTES: u64 = 64 << 20;
/// The store is calm once nothing has been written for this long.
const CALM_AFTER: Duration = Duration::from_millis(100);
/// The store must also have been calm for this many times as long as the last record took to write.
/// So writing records takes at most about a twentieth of the time.
const CALM_PER_RECORD: u32 = 20;

/// Knows whether the store's record of its free pages is current.
pub struct FreePages {
    is_recorded: bool,
    last_write: Instant,
    /// The pause before that write. Where writes are rare, each is followed by a record at once.
    last_pause: Duration,
    calm_after: Duration,
}

impl Default for FreePages {
    fn default() -> FreePages {
        FreePages {
            is_recorded: false,
            last_write: Instant::now(),
            last_pause: Duration::ZERO,
            calm_after: CALM_AFTER,
        }
    }
}

impl FreePages {
    /// Notes a commit, which has dropped the record.
    pub fn note_write(&mut self) {
        self.is_recorded = false;
        self.last_pause = self.last_write.elapsed();
        self.last_write = Instant::now();
    }

    /// Writes the record, if the store lacks it, is large and is calm.
    pub fn record_if_calm(&mut self, store: &Store) {
        if self.is_recorded || self.last_pause.max(self.last_write.elapsed()) < self.calm_after {
            return;
        }
        let started = Instant::now();
        let recorded = record(store);
        self.is_recorded = recorded.is_ok();
        if let Err(error) = recorded
            && !store.is_closed()
        {
            tracing::warn!("a start after a crash would have to read the whole store: {error}");
            // Until then, redb would refuse the next commit too.
            store.reopen().ok();
            self.last_write = Instant::now();
            self.last_pause = Duration::ZERO;
        }
        self.calm_after = CALM_AFTER.max(started.elapsed() * CALM_PER_RECORD);
    }
}

fn record(store: &Store) -> Result<()> {
    if store.file_size()? < LARGE_STORE_BYTES {
        return Ok(());
    }
    store.with(|database| {
        let mut transaction = database.begin_write()?;
        transaction.set_quick_repair(true);
        Ok(transaction.commit()?)
    })
}

#[cfg(test)]
#[allow(clippy::unwrap_used)]
mod tests {
    use muster_engine::decider::Commit;
    use muster_proto::Hash;

    use super::super::database::FILE;
    use super::*;
    use crate::storage::store::Writer;

    /// Whether redb would read the whole of the store in `folder`, if its coordinator were killed now.
    fn needs_repair(folder: &std::path::Path) -> bool {
        std::fs::copy(folder.join(FILE), folder.join("copy")).unwrap();
        let mut builder = redb::Database::builder();
        builder.set_repair_callback(|repair| repair.abort());
        builder.open(folder.join("copy")).is_err()
    }

    #[test]
    fn a_large_store_needs_no_repair_once_it_has_been_calm() {
        let folder = tempfile::tempdir().unwrap();
        let writer = Writer::open(folder.path()).unwrap();
        let commit = Commit {
            blobs: vec![(Hash([0; 32]), vec![0; LARGE_STORE_BYTES as usize / 2])],
            ..Commit::default()
        };
        writer.write(&commit, None).unwrap();
        assert!(needs_repair(folder.path()));
        let mut free_pages = FreePages {
            last_pause: CALM_AFTER,
            ..FreePages::default()
        };
        free_pages.record_if_calm(writer.store());
        assert!(!needs_repair(folder.path()));
    }
}
