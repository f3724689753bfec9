//! Opens and closes the redb file, and turns redb's panics on a damaged page into errors.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{PoisonError, RwLock, RwLockWriteGuard};

use redb::{CompactionMode, Database};

use super::{pool_record, shells, tables};
use crate::storage::error::{Error, Result};

/// The name of the store's file in the coordinator's folder.
pub const FILE: &str = "store.redb";
/// redb's own default is 1 GiB. The operating system caches the file anyway.
const CACHE_BYTES: usize = 16 << 20;

/// The store, as its readers share it.
pub struct Store {
    path: PathBuf,
    /// Absent after a reopening that failed, and once it is closed.
    database: RwLock<Option<Database>>,
    is_closed: AtomicBool,
}

impl Store {
    pub(super) fn open(folder: &Path) -> Result<Store> {
        let store = Store {
            path: folder.join(FILE),
            database: RwLock::new(None),
            is_closed: AtomicBool::new(false),
        };
        store.reopen()?;
        muster_proto::disk::sync_parent(&store.path)?;
        Ok(store)
    }

    pub(super) fn reopen(&self) -> Result<()> {
        let mut slot = self.exclusive();
        if self.is_closed() {
            return Err(Error::Closed);
        }
        close(slot.take());
        *slot = Some(guarded(|| {
            let database = Database::builder()
                .set_cache_size(CACHE_BYTES)
                .create(&self.path)?;
            let transaction = database.begin_write()?;
            tables::prepare(&transaction)?;
            pool_record::prepare(&transaction)?;
            shells::prepare(&transaction)?;
            transaction.commit()?;
            Ok(database)
        })?);
        Ok(())
    }

    /// Whether it has been closed for good.
    pub fn is_closed(&self) -> bool {
        self.is_closed.load(Ordering::SeqCst)
    }

    /// Closes it for good, after the reads and the commit that are under way.
    pub fn close(&self) {
        self.is_closed.store(true, Ordering::SeqCst);
        close(self.exclusive().take());
    }

    /// Returns the size of its file.
    pub fn file_size(&self) -> Result<u64> {
        Ok(self.path.metadata()?.len())
    }

    pub(super) fn with<T>(&self, work: impl FnOnce(&Database) -> Result<T>) -> Result<T> {
        let database = self.database.read().unwrap_or_else(PoisonError::into_inner);
        guarded(|| work(database.as_ref().ok_or(Error::Closed)?))
    }

    /// Gives the file's free pages back to the disk. Every other use of the store waits meanwhile.
    pub(super) fn compact(&self) -> Result<()> {
        let mut slot = self.exclusive();
        let database = slot.as_mut().ok_or(Error::Closed)?;
        guarded(|| Ok(database.compact(CompactionMode::Balanced)?))?;
        Ok(())
    }

    fn exclusive(&self) -> RwLockWriteGuard<'_, Option<Database>> {
        self.database
            .write()
            .unwrap_or_else(PoisonError::into_inner)
    }
}

thread_local!(static IS_GUARDED: Cell<bool> = const { Cell::new(false) });

/// Whether a panic on this thread would be caught, and reported as damage to the store.
pub fn is_in_store() -> bool {
    IS_GUARDED.get()
}

/// redb checks its pages only as it repairs itself after a crash. Otherwise a damaged one makes it panic.
fn guarded<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    let before = IS_GUARDED.replace(true);
    let result = panic::catch_unwind(AssertUnwindSafe(work));
    IS_GUARDED.set(before);
    result.unwrap_or_else(|cause| {
        let cause = cause
            .downcast_ref::<String>()
            .map(String::as_str)
            .or(cause.downcast_ref::<&str>().copied());
        Err(Error::Damaged(format!(
            "a page of {FILE} cannot be read ({})",
            cause.unwrap_or("no cause is given")
        )))
    })
}

/// Closing writes too, and so can meet a damaged page.
fn close(database: Option<Database>) {
    let close = || {
        drop(database);
        Ok(())
    };
    guarded(close).ok();
}
