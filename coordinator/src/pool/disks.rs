//! What the coordinator knows of the pool's disks, and the warnings that follow from it.
//!
//! Each heartbeat says how much room its worker has. What takes that room is slow to measure, so a worker does that
//! only when it is asked. None of this is stored: after a restart, the next heartbeats bring it back.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use muster_engine::decider::commands::ListWorkers;
use muster_proto::api::{HomeDisk, Warning, WarningKind, WorkerState};
use muster_proto::space::DiskSpace;
use muster_proto::wire::HomeParts;
use muster_proto::{Refusal, WorkerName};
use tokio::sync::watch;

use super::shared::Pool;
use crate::decider::wall_clock;

/// How long `muster disk` waits for the workers to measure their homes.
const MEASURING_TIMEOUT: Duration = Duration::from_secs(30);

/// What one worker has said of its disk.
struct WorkerDisk {
    space: DiskSpace,
    /// The number of the measurement that it was asked for and has not brought yet.
    asked: Option<u64>,
    parts: Option<HomeParts>,
}

/// The last word on each disk of the pool.
#[derive(Default)]
pub struct Disks {
    /// The coordinator's own disk. A task measures it, so that no request waits for a disk that hangs.
    pub own: watch::Sender<Option<DiskSpace>>,
    /// Why the last scheduled backup failed, if it did.
    pub backup_failure: watch::Sender<Option<String>>,
    /// Held while `muster disk` is answered, so that many callers do not multiply its work.
    pub measuring: tokio::sync::Mutex<()>,
    workers: Mutex<HashMap<WorkerName, WorkerDisk>>,
    /// Changes whenever a worker has brought a measurement.
    measured: watch::Sender<()>,
}

impl Disks {
    fn workers(&self) -> MutexGuard<'_, HashMap<WorkerName, WorkerDisk>> {
        self.workers.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Takes in what a heartbeat says of its worker's disk, and returns the number of the measurement to ask for.
    pub fn exchange(
        &self,
        worker: &WorkerName,
        space: Option<DiskSpace>,
        parts: Option<HomeParts>,
    ) -> Option<u64> {
        let mut workers = self.workers();
        let Some(space) = space else {
            workers.remove(worker);
            return None;
        };
        let disk = workers.entry(worker.clone()).or_insert(WorkerDisk {
            space,
            asked: None,
            parts: None,
        });
        disk.space = space;
        if let Some(parts) = parts.filter(|parts| disk.asked == Some(parts.number)) {
            disk.asked = None;
            disk.parts = Some(parts);
            self.measured.send_replace(());
        }
        disk.asked
    }
}

impl Pool {
    /// Returns the warnings about the coordinator's own disk.
    pub fn own_disk_warnings(&self) -> Vec<Warning> {
        match *self.disks.own.borrow() {
            Some(space) => Warning::about_disk(None, space, self.settings.low_disk_bytes),
            None => Vec::new(),
        }
    }

    /// Returns all warnings that hold now. A worker that is not in contact has none.
    pub async fn warnings(&self) -> Result<Vec<Warning>, Refusal> {
        let mut warnings = self.own_disk_warnings();
        let failure = self.disks.backup_failure.borrow().clone();
        warnings.extend(failure.map(|reason| Warning {
            kind: WarningKind::BackupFailed,
            worker: None,
            message: format!("the last scheduled backup failed: {reason}"),
        }));
        let bucket = self.blobs.bucket.as_ref();
        let trouble = bucket.and_then(|bucket| bucket.trouble());
        warnings.extend(trouble.map(|Refusal { message, remedy, .. }| Warning {
            kind: WarningKind::Bucket,
            worker: None,
            message: format!("{message}, so its files cannot be read, and new ones wait on the coordinator's disk; {remedy}"),
        }));
        if self.is_local && self.settings.broker.is_none() {
            return Ok(warnings);
        }
        let mut rows = self.decider.ask(ListWorkers).await?;
        // The local pool's own worker has the coordinator's home.
        rows.retain(|row| !self.is_local || row.name.as_str() != muster_engine::LOCAL_WORKER);
        let disks = self.disks.workers();
        for row in rows.iter().filter(|row| row.state != WorkerState::Lost) {
            if let Some(disk) = disks.get(&row.name) {
                let low_bytes = self.settings.low_disk_bytes;
                warnings.extend(Warning::about_disk(Some(&row.name), disk.space, low_bytes));
            }
        }
        Ok(warnings)
    }

    /// Has `workers` measure their homes, and returns what has come in time. One that is too old to say anything of
    /// its disk is left out.
    pub async fn measure_workers(&self, workers: &[WorkerName]) -> Vec<(WorkerName, HomeDisk)> {
        // It differs from any number that an earlier start of the coordinator has used.
        let number = wall_clock().as_microsecond().unsigned_abs();
        let mut measured = self.disks.measured.subscribe();
        for worker in workers {
            if let Some(disk) = self.disks.workers().get_mut(worker) {
                disk.asked = Some(number);
                disk.parts = None;
                self.signals.wake(worker.clone());
            }
        }
        let is_awaited = |worker: &WorkerName| {
            let disks = self.disks.workers();
            disks.get(worker).is_some_and(|disk| disk.asked.is_some())
        };
        let all_answer = async {
            while workers.iter().any(is_awaited) {
                // The pool holds the sender, so this cannot fail.
                measured.changed().await.ok();
            }
        };
        tokio::time::timeout(MEASURING_TIMEOUT, all_answer)
            .await
            .ok();
        let mut disks = self.disks.workers();
        let home_of = |worker: &WorkerName| {
            let disk = disks.get_mut(worker)?;
            disk.asked = None;
            let home = HomeDisk {
                space: Some(disk.space),
                parts: disk.parts.take().map(|parts| parts.bytes),
                bulky_bytes: 0,
            };
            Some((worker.clone(), home))
        };
        workers.iter().filter_map(home_of).collect()
    }
}
