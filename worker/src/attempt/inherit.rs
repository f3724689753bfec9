//! Finishes the attempts that an earlier worker on this home began.
//!
//! | The new worker finds | It |
//! |---|---|
//! | a keeper that still runs the command | takes the keeper over, and goes on as if it had started the command |
//! | a command that ended by itself | collects its files, and reports the result |
//! | a command that was stopped, or no record of its end | saves its checkpoint, and sends its log |

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use muster_proto::files::to_json;
use muster_proto::receipt::{Outcome, Receipt};
use muster_proto::wire::Grant;
use serde::{Deserialize, Serialize};

use super::shared_inputs::SharedFile;
use super::workspace::{LOG, SCRATCH, SERIES};
use super::{Attempt, AttemptError, gpu_record, now};
use crate::keeper::handover::{self, Handover, Record};
use crate::keeper::metrics::Settings;
use crate::keeper::{Ended, Keeper, Run, StopCause};
use crate::link::Transfer;
use crate::os;
use crate::slot::Control;
use crate::slot::{Slot, Task};
use crate::storage::outbox::SavedBlobBatch;
use crate::storage::shared_inputs::EarlierLinks;

/// The time after a file's last change within which Linux has written it to the disk.
const WRITTEN_BACK_MS: i64 = 60_000;

/// What a later worker must know to finish an attempt. It is stored as JSON and read by later
/// releases. The secrets in its grant are still sealed.
#[derive(Serialize, Deserialize)]
struct AttemptRecord<G, R> {
    grant: G,
    /// The receipt as it was when the command started.
    receipt: R,
    #[serde(rename = "parcel")]
    blobs: SavedBlobBatch,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    shared_inputs: Vec<SharedFile>,
}

/// An attempt that an earlier worker left in a slot.
pub struct InheritedAttempt {
    /// The number of the slot.
    pub slot: usize,
    pub grant: Grant,
    receipt: Receipt,
    blobs: SavedBlobBatch,
    shared_inputs: Vec<SharedFile>,
    earlier_links: Arc<EarlierLinks>,
    state: State,
}

/// The state in which a new worker finds the command of an inherited attempt.
enum State {
    Running(Keeper),
    Ended(Box<Ended>),
    /// There is no keeper and no record of the command's end, as after a reboot.
    Unknown,
}

impl State {
    fn find(scratch: &Path, record: &Record) -> State {
        if record.boot.is_none() || record.boot != os::boot_id() {
            return State::Unknown;
        }
        // A keeper writes the ending before it exits, so this order misses neither.
        if let Some(keeper) = Keeper::adopt(scratch, record.keeper) {
            return State::Running(keeper);
        }
        match handover::read_ending(scratch) {
            Some(ended) => State::Ended(Box::new(ended)),
            None => State::Unknown,
        }
    }
}

/// Whether an earlier worker has left an attempt in this slot.
pub fn has_unfinished_attempt(slot: &Path) -> bool {
    handover::read_record(&slot.join(SCRATCH)).is_some()
}

/// Sends the log of an attempt that is salvaged. The pool records no receipt for it, and so keeps
/// only its live log. That can be added to until the report has ended the lease.
pub(super) fn send_salvaged_log(slot: &Slot, task: &Task) {
    let transfer = Transfer {
        worker: &slot.worker,
        should_stop: &|| task.control.is_lost(),
    };
    let log = slot.folder.join(SCRATCH).join(LOG);
    match transfer.upload_live_log(task.grant.token, &log) {
        Ok(()) | Err(AttemptError::Stopped) => {}
        Err(error) => tracing::warn!("the end of an attempt's log was not sent: {error}"),
    }
}

impl InheritedAttempt {
    /// Finds the attempts in the slots of `home`, and connects to those keepers that still run.
    pub fn find_all(home: &Path) -> Vec<InheritedAttempt> {
        let links = Arc::new(EarlierLinks::find(home));
        let slots = fs::read_dir(home.join("slots"))
            .into_iter()
            .flatten()
            .flatten();
        slots
            .filter_map(|entry| {
                let slot = entry.file_name().to_str()?.parse().ok()?;
                InheritedAttempt::find(slot, &entry.path(), links.clone())
            })
            .collect()
    }

    fn find(
        slot: usize,
        folder: &Path,
        earlier_links: Arc<EarlierLinks>,
    ) -> Option<InheritedAttempt> {
        let scratch = folder.join(SCRATCH);
        let record = handover::read_record(&scratch)?;
        let AttemptRecord {
            grant,
            receipt,
            blobs,
            shared_inputs,
        } = serde_json::from_str(&record.attempt).ok()?;

        let state = State::find(&scratch, &record);
        Some(InheritedAttempt {
            slot,
            grant,
            receipt,
            blobs,
            shared_inputs,
            earlier_links,
            state,
        })
    }

    /// Tells `control` how far the attempt has come, and gives it the keeper.
    pub fn connect(&self, control: &Control, linger: Duration) {
        if let State::Running(keeper) = &self.state {
            control.adopt(keeper, linger);
        }
        match &self.state {
            State::Ended(ended) => {
                control.begin_command(self.grant.job, Duration::from_millis(ended.duration_ms));
                control.end_command(ended.stopped.is_none() && ended.exit_code == Some(0), true);
            }
            State::Running(_) | State::Unknown => control.begin_command(self.grant.job, self.age()),
        }
    }

    /// How long ago its command started.
    fn age(&self) -> Duration {
        Duration::try_from(now().duration_since(self.receipt.started)).unwrap_or_default()
    }

    /// The process of its keeper, if that still runs the command.
    pub fn keeper(&self) -> Option<u32> {
        match &self.state {
            State::Running(keeper) => Some(keeper.pid()),
            State::Ended(_) | State::Unknown => None,
        }
    }
}

impl Attempt<'_> {
    /// Returns what the keeper is to leave for a later worker, or `None` if the attempt must end
    /// with this worker. That is so for a unit with locks, and for one whose secrets came from a
    /// user's shell, since a later worker could not mask them in its files.
    pub(super) fn handover(&self) -> Option<Handover> {
        let has_secrets_of_a_shell =
            self.task.shell.is_some() && !self.task.secrets.values.is_empty();
        if !self.grant.spec.locks.is_empty() || has_secrets_of_a_shell {
            return None;
        }
        let begun = AttemptRecord {
            grant: self.grant,
            receipt: &self.receipt,
            blobs: self.blobs.to_saved(),
            shared_inputs: self.shared.to_saved(),
        };
        Some(Handover {
            folder: self.folder.join(SCRATCH),
            attempt: String::from_utf8(to_json(&begun)).ok()?,
            linger_ms: self.worker.config.linger.as_millis() as u64,
        })
    }

    /// Takes up an earlier worker's attempt where that worker left it.
    pub(super) fn finish_inherited(
        &mut self,
        slot: &mut Slot,
        inherited: InheritedAttempt,
    ) -> Result<(), AttemptError> {
        // Requests for a review must have rising numbers, and the earlier worker has used fewer than these.
        self.reviews
            .store(inherited.age().as_secs() as u32 + 1, Ordering::Relaxed);
        self.receipt = inherited.receipt;
        // Whatever goes wrong with the rest, a command that runs is seen to its end first.
        let guarded = self.resume_sharing(inherited.shared_inputs, inherited.earlier_links);
        let restored = guarded.and(self.restore_state(inherited.blobs));
        let has_died = matches!(inherited.state, State::Unknown);
        let ended = match inherited.state {
            State::Running(keeper) => self.wait_for_adopted(slot, keeper)?,
            State::Ended(ended) => {
                let measured = gpu_record::load(&self.folder);
                self.receipt.gpus = self.worker.gpus.for_receipt(self.grant, &measured);
                *ended
            }
            State::Unknown => Ended {
                stopped: Some(StopCause::Abandoned),
                ..Ended::default()
            },
        };
        restored?;
        self.check_secrets_are_readable()?;
        if let Some(name) = self.task.secrets.lacking.first() {
            return Err(AttemptError::Machine(format!(
                "the restarted worker lacks the secret {name}, and cannot mask it"
            )));
        }
        match ended.stopped {
            Some(StopCause::Abandoned) => self.salvage(has_died),
            _ => self.conclude(slot, ended),
        }
    }

    /// Sees the command that an earlier worker's keeper runs to its end.
    fn wait_for_adopted(&mut self, slot: &mut Slot, keeper: Keeper) -> Result<Ended, AttemptError> {
        slot.adopt(keeper)?;
        // The keeper has the command already. This only tells the helper threads where its output is.
        let run = Run {
            log: self.scratch(LOG),
            metrics: Some(Settings {
                series: self.scratch(SERIES),
                ..Settings::default()
            }),
            ..Run::default()
        };
        self.run_on_gpus(slot, run, gpu_record::load(&self.folder))
    }

    /// Works out again what the earlier worker knew of the attempt when it started the command.
    fn restore_state(&mut self, blobs: SavedBlobBatch) -> Result<(), AttemptError> {
        self.blobs.restore(blobs)?;
        let transfer = Transfer {
            worker: &self.worker,
            should_stop: &|| self.task.control.is_lost(),
        };
        if let Some(snapshot) = self.grant.snapshot {
            self.snapshot = self.worker.cache.tree(&transfer, snapshot)?;
        }
        self.environment_pin = self.pin_environment()?.map(|(_, pin)| pin);
        self.checkpoint = self.locate_checkpoint()?;
        Ok(())
    }

    /// Reports only the checkpoint and the curves of an attempt that ended because its worker did.
    /// One that `has_died` with its keeper had no chance to finish writing.
    fn salvage(&mut self, has_died: bool) -> Result<(), AttemptError> {
        self.is_salvage = true;
        self.receipt.outcome = Outcome::HandedBack;
        if self.scratch(SERIES).exists() {
            self.receipt.series = Some(self.blobs.add_file(&self.scratch(SERIES))?.0);
        }
        if !self.shared.are_unchanged() {
            return Ok(());
        }
        let saved_at_ms = self.checkpoint.saved_at_ms()?;
        // With `checkpoint_every` the pool has a whole checkpoint, which half of a newer one must not replace.
        let has_another = self.grant.spec.checkpoint_every_ms.is_some();
        if has_died && has_another && self.last_output_ms() < saved_at_ms + WRITTEN_BACK_MS {
            return Ok(());
        }
        self.pack_checkpoint()?;
        // The attempt is as far on as its checkpoint is. Without one it must not displace another attempt.
        if self.receipt.checkpoint.is_some() {
            self.receipt.duration_ms =
                (saved_at_ms - self.receipt.started.as_millisecond()).max(0) as u64;
        }
        Ok(())
    }

    /// When the command last printed, in milliseconds since 1970.
    fn last_output_ms(&self) -> i64 {
        let parts = fs::read_dir(self.scratch(LOG))
            .into_iter()
            .flatten()
            .flatten();
        parts
            .filter_map(|part| Some(part.metadata().ok()?.mtime() * 1000))
            .max()
            .unwrap_or(0)
    }
}
