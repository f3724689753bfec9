//! Handles a running unit's requests for a review. If a request pauses the unit, its processes are
//! frozen until the answer arrives.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use muster_proto::attention::{
    Action, REQUEST_FILE, RESPONSE_FILE, Response, Review, ReviewReason,
};
use muster_proto::files::{File, InnerPath, Tree, to_json};
use muster_proto::wire::Stop;
use muster_proto::{Hash, disk, limits, text};
use serde_json::Value;

use super::listing::{is_executable, list};
use super::workspace::{OUT, SCRATCH, WORK};
use super::{Attempt, AttemptError};
use crate::Worker;
use crate::host::{Event, Events};
use crate::keeper::Order;
use crate::link::Transfer;
use crate::slot::Task;
use crate::storage::folders;
use crate::storage::outbox::BlobBatch;

const POLL_EVERY: Duration = Duration::from_millis(100);
/// A file that is not JSON for this long is no longer being written.
const UNREADABLE_FOR: Duration = Duration::from_secs(2);
const ARTIFACTS: usize = 20;

/// The text of the request, if there is one. Only a regular file counts, since a pipe would never end.
fn read_request(slot: &Path) -> Option<Vec<u8>> {
    folders::read_inside(slot, &slot.join(OUT).join(REQUEST_FILE), limits::MIB).ok()
}

/// Parses a request and removes its file, so that the unit can write another. A request that cannot
/// be parsed pauses the unit, since the unit is probably waiting.
fn take_request(slot: &Path, task: &Task, bytes: &[u8], count: &AtomicU32) -> Review {
    for name in [REQUEST_FILE, RESPONSE_FILE] {
        fs::remove_file(slot.join(OUT).join(name)).ok();
    }
    let fields: Value = serde_json::from_slice(bytes).unwrap_or_default();
    let field_text = |value: &Value, most| {
        let given = match value {
            Value::Null => String::new(),
            Value::String(text) => text.clone(),
            other => other.to_string(),
        };
        text::clip(&task.secrets.mask(&given), most)
    };
    let unreadable = Value::from(format!(
        "its request is not a JSON object: {}",
        String::from_utf8_lossy(bytes)
    ));
    let artifacts = fields["artifacts"]
        .as_array()
        .into_iter()
        .flatten()
        .take(ARTIFACTS);
    Review {
        number: count.fetch_add(1, Ordering::Relaxed) + 1,
        reason: field_text(&fields["reason"], 20)
            .parse()
            .unwrap_or(ReviewReason::Checkpoint),
        message: field_text(
            if fields.is_object() {
                &fields["message"]
            } else {
                &unreadable
            },
            limits::MESSAGE_BYTES,
        ),
        stage: field_text(&fields["stage"], limits::LABEL_BYTES),
        artifacts: artifacts
            .map(|path| field_text(path, limits::LABEL_BYTES * 2))
            .collect(),
        files: None,
    }
}

/// Watches `$MUSTER_OUT` for requests for a review, passes them to the session, and writes the
/// responses.
pub struct ReviewWatcher<'a> {
    pub worker: &'a Worker,
    pub task: &'a Task,
    pub slot: &'a Path,
    /// The number of the attempt's last request.
    pub count: &'a AtomicU32,
    pub events: &'a Events,
    /// Set when the command has ended.
    pub is_over: &'a AtomicBool,
}

impl ReviewWatcher<'_> {
    /// Waits until `found` gives something, or the command has ended.
    fn poll_until<T>(&self, mut found: impl FnMut() -> Option<T>) -> Option<T> {
        while !self.is_over.load(Ordering::Relaxed) {
            if let Some(found) = found() {
                return Some(found);
            }
            thread::park_timeout(POLL_EVERY);
        }
        None
    }

    /// Handles one request after another, until the command has ended.
    pub fn run(&self) {
        let control = &self.task.control;
        while let Some(bytes) = self.next_request() {
            let mut review = take_request(self.slot, self.task, &bytes, self.count);
            if review.pauses() {
                control.order(&Order::Freeze);
            }
            match self.upload(&review.artifacts) {
                Ok(files) => review.files = files,
                Err(why) => tracing::warn!("the files of a review were not uploaded: {why}"),
            }
            control.ask(review);
            self.events.send(Event::StatusChanged);
            if let Some(Some(response)) = self.poll_until(|| control.take_answer()) {
                self.respond(&response);
            }
        }
    }

    /// Waits for a request that the unit has finished writing, or for the command's end.
    fn next_request(&self) -> Option<Vec<u8>> {
        let mut first_seen = None;
        self.poll_until(|| {
            let bytes = read_request(self.slot)?;
            let is_whole = serde_json::from_slice::<Value>(&bytes).is_ok();
            let age = first_seen.get_or_insert_with(Instant::now).elapsed();
            (is_whole || age > UNREADABLE_FOR).then_some(bytes)
        })
    }

    /// Writes the response for the unit, and lets the unit go on.
    fn respond(&self, response: &Response) {
        let control = &self.task.control;
        let written = self.write_response(response);
        control.order(&Order::Thaw);
        let is_aborted = response.action == Action::Abort;
        if written.is_err() || (is_aborted && self.outlasts_grace_period()) {
            control.stop(Stop::HandBack);
        }
    }

    /// Writes the response among the worker's own files, where the unit can have put no link, and moves it.
    fn write_response(&self, response: &Response) -> io::Result<()> {
        let draft = self.slot.join(SCRATCH).join(RESPONSE_FILE);
        let place = self.slot.join(OUT).join(RESPONSE_FILE);
        if !folders::is_inside(self.slot, &place) {
            return Err(io::Error::other(
                "$MUSTER_OUT is no longer the unit's folder",
            ));
        }
        disk::write_durably(&draft, &to_json(response))?;
        fs::rename(draft, place)
    }

    /// Gives a unit that was told to abort the grace period to do so by itself, and at least a moment to notice.
    /// Returns whether it still runs after that.
    fn outlasts_grace_period(&self) -> bool {
        let started = Instant::now();
        let timeout = self.task.control.grace().max(Duration::from_secs(5));
        self.poll_until(|| (started.elapsed() > timeout).then_some(()))
            .is_some()
    }

    /// A regular file that `name` stands for, in `$MUSTER_OUT` or else in the working folder.
    fn find(&self, name: &str) -> Option<(InnerPath, PathBuf, u64)> {
        [OUT, WORK].into_iter().find_map(|folder| {
            let root = self.slot.join(folder);
            let path = root
                .join(name)
                .canonicalize()
                .ok()
                .filter(|path| path.is_file())?;
            Some((
                InnerPath::below(&root, &path).ok()?,
                path.clone(),
                path.metadata().ok()?.len(),
            ))
        })
    }

    /// Uploads the files that a request names, so that a person with no access to this machine can
    /// look at them. Returns the hash of their list.
    fn upload(&self, names: &[String]) -> Result<Option<Hash>, AttemptError> {
        let copy = self.slot.join(SCRATCH).join("review");
        let mut room = limits::REVIEW_FILES_BYTES;
        folders::empty(&copy)?;
        for (name, path, size) in names.iter().filter_map(|name| self.find(name)) {
            let Some(left) = room.checked_sub(size) else {
                continue;
            };
            let place = copy.join(name);
            if let Some(parent) = place.parent() {
                fs::create_dir_all(parent)?;
            }
            let mut original = folders::open_inside(self.slot, &path)?;
            io::copy(&mut original, &mut fs::File::create(&place)?)?;
            fs::set_permissions(&place, original.metadata()?.permissions())?;
            self.task.secrets.mask_file(&place)?;
            room = left;
        }
        let mut blobs = BlobBatch::at(self.slot.join(SCRATCH).join("review-parcel"));
        let mut tree = Tree::default();
        for (path, found) in list(&copy)?.files {
            let (sha256, size) = blobs.add_file(&copy.join(&path))?;
            tree.files.push(File {
                path,
                sha256,
                size,
                executable: is_executable(&found),
                bulky: false,
            });
        }
        let tree = (!tree.files.is_empty())
            .then(|| blobs.add_bytes(tree.encode()))
            .transpose()?;
        let uploaded = blobs.upload(&Transfer {
            worker: self.worker,
            should_stop: &|| self.is_over.load(Ordering::Relaxed),
        });
        blobs.discard(None);
        uploaded.map(|()| tree)
    }
}

impl Attempt<'_> {
    /// Reports a request that the unit wrote as it ended, although there is nothing left to pause.
    pub(super) fn take_last_review(&mut self) {
        if let Some(bytes) = read_request(&self.folder) {
            let review = take_request(&self.folder, self.task, &bytes, &self.reviews);
            if review.pauses() {
                self.receipt.warnings.push(format!(
                    "it asked for a review, and ended without waiting for {RESPONSE_FILE}"
                ));
            }
            self.task.control.ask(review);
        }
    }
}
