//! Records in the worker's home when the coordinator last answered, which `muster health` reads,
//! and the newest head of its ledger, by which a rollback of history is detected.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use muster_proto::ids::PoolKey;
use muster_proto::ledger::Bookmark;

use crate::Worker;

/// The least time between two writes.
const WRITE_EVERY: Duration = Duration::from_secs(2);

/// What the coordinator's last reply said of its ledger, and how much of that is on disk.
pub struct LastContact {
    worker: Arc<Worker>,
    newest: Option<(PoolKey, Bookmark)>,
    written: Option<(PoolKey, Bookmark)>,
    written_at: Option<Instant>,
}

impl LastContact {
    /// Returns the state of a worker that has had no reply yet.
    pub fn new(worker: Arc<Worker>) -> LastContact {
        LastContact {
            worker,
            newest: None,
            written: None,
            written_at: None,
        }
    }

    /// Records a reply. The one with which the worker joins a pool is written at once.
    pub fn record(&mut self, pool: PoolKey, bookmark: Option<Bookmark>, is_first: bool) {
        self.newest = bookmark.map(|bookmark| (pool, bookmark));
        if is_first || self.written_at.is_none_or(|at| at.elapsed() > WRITE_EVERY) {
            self.write_in_background();
        }
    }

    fn write_in_background(&mut self) {
        let unwritten = if self.newest == self.written {
            None
        } else {
            self.newest
        };
        self.written = self.newest;
        self.written_at = Some(Instant::now());
        let worker = self.worker.clone();
        tokio::task::spawn_blocking(move || {
            if let Some((pool, bookmark)) = unwritten {
                worker.home.save_bookmark(pool, bookmark)?;
            }
            worker.home.note_contact()
        });
    }

    /// Writes the newest bookmark, and waits for the disk.
    pub fn flush(&self) -> io::Result<()> {
        match self.newest {
            Some((pool, bookmark)) => self.worker.home.save_bookmark(pool, bookmark),
            None => Ok(()),
        }
    }
}

/// Says so, in the log and to `muster health`, whenever the server turns out to have another TLS key.
pub async fn report_wrong_keys(worker: Arc<Worker>) {
    let mut wrong_key = worker.link.wrong_key.clone();
    loop {
        let why = wrong_key
            .borrow_and_update()
            .as_ref()
            .map(ToString::to_string);
        if let Some(why) = &why {
            tracing::error!("{why}");
        }
        let worker = worker.clone();
        // The log has it, also if the home cannot be written.
        tokio::task::spawn_blocking(move || worker.home.note_wrong_key(why))
            .await
            .ok();
        if wrong_key.changed().await.is_err() {
            return;
        }
    }
}
