//! Takes backups on a schedule, and keeps the newest few.
//!
//! The folder is the only state: a backup's name says which pool it is of and when it was taken, so a restart neither
//! skips a backup nor takes one early. An old backup is removed only after a new one has been read back whole, and no
//! file with another kind of name is touched.

use std::fs::{self, File};
use std::io::{self, BufWriter, Seek, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use muster_engine::decider::commands::RecordFailedBackup;
use muster_proto::api::BackupsKept;
use muster_proto::space::DiskSpace;
use muster_proto::{Timestamp, disk, limits, text};

use crate::decider::wall_clock;
use crate::pool::{BackupSchedule, Pool};
use crate::storage::error::Error;

/// The time in a backup's name, in UTC.
const TIME_FORMAT: &str = "%Y%m%dT%H%M%SZ";
/// The wait after a first failure. It doubles with each further one, up to the schedule's period.
const FIRST_RETRY: Duration = Duration::from_secs(60);
/// A backup leaves this much of its disk free, since that may be the coordinator's own.
const RESERVE_BYTES: u64 = 256 * limits::MIB;

/// One pool's backups in one folder.
struct Backups<'a> {
    pool: &'a Pool,
    schedule: &'a BackupSchedule,
}

/// Starts the thread that takes the backups, if the coordinator has a schedule.
pub(crate) fn start_schedule(pool: &Arc<Pool>) -> io::Result<()> {
    if let Some(schedule) = pool.settings.backups.clone() {
        let pool = pool.clone();
        let thread = std::thread::Builder::new().name("backups".to_owned());
        thread.spawn(move || {
            let backups = Backups {
                pool: &pool,
                schedule: &schedule,
            };
            backups.follow_schedule()
        })?;
    }
    Ok(())
}

/// Describes the scheduled backups that are there, if the coordinator has a schedule.
pub(crate) fn kept(pool: &Pool) -> Option<BackupsKept> {
    let schedule = pool.settings.backups.as_ref()?;
    // A folder that cannot be read fails the next backup, which is reported.
    let found = Backups { pool, schedule }.list().unwrap_or_default();
    let sizes = found.iter().filter_map(|(_, path)| path.metadata().ok());
    Some(BackupsKept {
        folder: schedule.folder.display().to_string(),
        count: found.len() as u64,
        bytes: sizes.map(|file| file.len()).sum(),
        newest: found.last().map(|(taken, _)| *taken),
    })
}

impl Backups<'_> {
    fn follow_schedule(&self) {
        let every = self.schedule.every;
        let mut pause = self.time_until_due();
        let mut retry = FIRST_RETRY.min(every);
        loop {
            std::thread::sleep(pause);
            let outcome = self.take();
            if self.pool.store.is_closed() {
                return;
            }
            match outcome {
                Ok(path) => {
                    tracing::info!("backed up to {}", path.display());
                    self.pool.disks.backup_failure.send_replace(None);
                    pause = every;
                    retry = FIRST_RETRY.min(every);
                }
                Err(error) => {
                    self.report_failure(format!("{error:#}"), retry);
                    pause = retry;
                    retry = retry.saturating_mul(2).min(every);
                }
            }
        }
    }

    /// Returns what is left of the period that began with the newest backup.
    fn time_until_due(&self) -> Duration {
        let Some((newest, _)) = self.list().unwrap_or_default().pop() else {
            return Duration::ZERO;
        };
        let age = Duration::try_from(wall_clock().duration_since(newest));
        self.schedule.every.saturating_sub(age.unwrap_or_default())
    }

    /// Logs a failure and makes it a warning. The first of a series is also an event.
    fn report_failure(&self, reason: String, retry: Duration) {
        let retry = text::duration(retry.as_millis() as u64);
        tracing::error!("a scheduled backup failed: {reason}; trying again in {retry}");
        let failure = &self.pool.disks.backup_failure;
        if failure.borrow().is_none() {
            // The store may be what has failed. The warning and the log do not need it.
            let record = RecordFailedBackup(reason.clone());
            self.pool.decider.ask_blocking(record).ok();
        }
        failure.send_replace(Some(reason));
    }

    fn prefix(&self) -> String {
        format!("muster-{:.12}-", self.pool.key)
    }

    fn path(&self, ending: &str) -> PathBuf {
        self.schedule.folder.join(self.prefix() + ending)
    }

    /// Returns the backups with their times, oldest first.
    fn list(&self) -> io::Result<Vec<(Timestamp, PathBuf)>> {
        let prefix = self.prefix();
        let time_in = |path: &Path| {
            let name = path.file_name()?.to_str()?;
            let time = name.strip_prefix(&prefix)?.strip_suffix(".tar")?;
            TimeZone::UTC
                .to_timestamp(DateTime::strptime(TIME_FORMAT, time).ok()?)
                .ok()
        };
        let mut found = Vec::new();
        for entry in fs::read_dir(&self.schedule.folder)? {
            let path = entry?.path();
            found.extend(time_in(&path).map(|taken| (taken, path)));
        }
        found.sort();
        Ok(found)
    }

    /// Takes a backup, removes those that are one too many, and returns the new one's path.
    fn take(&self) -> anyhow::Result<PathBuf> {
        // Its name is fixed, so that what a crash leaves is replaced.
        let draft = self.path("draft");
        let written = self.write_and_check(&draft);
        if written.is_err() {
            // The failure is what must be reported, even if the draft cannot be removed.
            fs::remove_file(&draft).ok();
        }
        let folder = self.schedule.folder.display();
        let contents = written.with_context(|| format!("cannot write it to {folder}"))?;
        if contents.altered > 0 {
            // It has the newest ledger, so it is kept, but it displaces no backup that is whole.
            let path = self.path("damaged.tar");
            fs::rename(&draft, &path)?;
            let files = text::count(contents.altered, "file");
            bail!(
                "the pool's copy of {files} is missing or altered, so it is kept apart as {}; `muster verify` names the first",
                path.display()
            );
        }
        let path = self.path(&format!(
            "{}.tar",
            contents.manifest.taken.strftime(TIME_FORMAT)
        ));
        fs::rename(&draft, &path)?;
        disk::sync_parent(&path)?;
        self.remove_oldest(&path)
            .with_context(|| format!("cannot remove an old backup from {folder}"))?;
        Ok(path)
    }

    fn write_and_check(&self, draft: &Path) -> anyhow::Result<super::Contents> {
        disk::if_found(fs::remove_file(draft))?;
        self.check_room()?;
        let mut options = File::options();
        let mut file = options
            .read(true)
            .write(true)
            .create_new(true)
            .mode(0o600)
            .open(draft)?;
        {
            let _no_gc = self.pool.long_gc_lock.blocking_read();
            let mut out = BufWriter::new(&file);
            super::write(self.pool, &mut out).map_err(|error| match error {
                // Its own words would blame the coordinator's disk.
                Error::Disk(error) => anyhow::Error::from(error),
                error => error.into(),
            })?;
            out.flush()?;
        }
        file.sync_all()?;
        file.rewind()?;
        Ok(super::check(&file)?)
    }

    /// Refuses a backup that might fill its disk. The store's file is at least as large as the ledger in it.
    fn check_room(&self) -> anyhow::Result<()> {
        let blobs: u64 = self.pool.blobs.list()?.iter().map(|(_, size)| size).sum();
        let needed = blobs + self.pool.store.file_size()? + RESERVE_BYTES;
        let space = DiskSpace::of(&self.schedule.folder)?;
        if space.free_bytes < needed {
            bail!(
                "it needs up to {}, and that disk has {space}; make room there, or run `muster gc`",
                text::bytes(needed)
            );
        }
        Ok(())
    }

    /// Keeps `newest` whatever its name says, since the clock may have been set back.
    fn remove_oldest(&self, newest: &Path) -> io::Result<()> {
        let earlier = self.list()?.into_iter().filter(|(_, path)| path != newest);
        for (_, path) in earlier.rev().skip(self.schedule.keep.saturating_sub(1)) {
            fs::remove_file(path)?;
        }
        Ok(())
    }
}
