//! Names the folders of an attempt, such as its working folder, `$MUSTER_IN` and `$MUSTER_OUT`, and fills them
//! before the command starts.

use std::collections::BTreeSet;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use muster_proto::Hash;
use muster_proto::files::{InnerPath, Tree};
use muster_proto::receipt::{Input, fingerprint};
use muster_proto::wire::Request;

use super::{Attempt, AttemptError, WorkingCopy};
use crate::link::Transfer;
use crate::storage::folders;

/// The folder that holds the attempt's private copy of the snapshot.
pub const WORK: &str = "work";
/// The folder that is `$MUSTER_OUT`.
pub const OUT: &str = "out";
/// The folder that is `$MUSTER_IN`.
pub const IN: &str = "in";
/// The folder that is `$MUSTER_CHECKPOINT`, unless the unit names another.
pub const CHECKPOINT: &str = "checkpoint";
/// The worker's own files for the attempt: its logs, its series, links to data sets.
pub const SCRATCH: &str = "scratch";
/// The files that the worker and an isolated command pass to each other, since that cannot see [`SCRATCH`].
pub const EXCHANGE: &str = "exchange";
/// The folder in [`SCRATCH`] to which the keeper writes the command's output.
pub const LOG: &str = "log";
/// The file in [`SCRATCH`] to which the keeper writes every value of its metrics.
pub const SERIES: &str = "series";
/// The named pipe on which the Python listeners report. It serves one attempt after another.
pub const METRICS_PIPE: &str = "metrics";
/// The folder of an earlier input, which is kept empty for the next.
pub const SPARE: &str = "spare";

/// Empties the folders of a slot, except the working copy.
pub fn clear(slot: &Path) -> std::io::Result<()> {
    // Without a spare, the next input only gets a new folder.
    folders::keep_spare(&slot.join(IN), &slot.join(SPARE)).ok();
    [OUT, IN, CHECKPOINT, SCRATCH]
        .into_iter()
        .try_for_each(|name| folders::empty(&slot.join(name)))
}

impl Attempt<'_> {
    /// Returns the path of one of the worker's own files for this attempt.
    pub(super) fn scratch(&self, name: &str) -> PathBuf {
        self.folder.join(SCRATCH).join(name)
    }

    /// Returns the path of a file that the worker and the command pass to each other.
    pub(super) fn exchange(&self, name: &str) -> PathBuf {
        let folder = if self.is_isolated() {
            EXCHANGE
        } else {
            SCRATCH
        };
        self.folder.join(folder).join(name)
    }

    /// Lays out the snapshot, the checkpoint, the inputs and the data sets.
    pub(super) fn prepare(&mut self, copy: &mut WorkingCopy) -> Result<(), AttemptError> {
        self.clear_isolated_slot()?;
        clear(&self.folder)?;
        if self.is_isolated() {
            // A folder's attributes would pass from one person's unit to another's.
            folders::remove(&self.folder.join(SPARE))?;
        }
        let worker = self.worker.clone();
        let grant = self.grant;
        let control = self.task.control.clone();
        let transfer = Transfer {
            worker: &worker,
            should_stop: &|| control.stopped().is_some(),
        };
        let lay_out = |tree: &Tree, folder: &Path| {
            let _pin = worker
                .cache
                .fetch(&transfer, tree.files.iter().map(|file| (file, None)))?;
            Ok::<_, AttemptError>(worker.cache.lay_out(&worker.home, tree, folder, true)?)
        };
        match grant.snapshot {
            Some(snapshot) => {
                self.snapshot = worker.cache.tree(&transfer, snapshot)?;
                copy.sync_to(&self.snapshot, lay_out)?;
            }
            None => copy.clear()?,
        }
        self.checkpoint = self.locate_checkpoint()?;
        if let Some(checkpoint) = grant.checkpoint {
            self.restored = worker.cache.tree(&transfer, checkpoint)?;
            self.checkpoint.restore(&self.restored, lay_out)?;
        }
        self.earlier_series = self.fetch_earlier_series(&transfer)?;
        let inputs = if grant.has_inputs {
            self.fetch_inputs(&transfer)?
        } else {
            Vec::new()
        };
        self.receipt.fingerprint = Some(fingerprint(
            &grant.spec,
            &grant.params,
            grant.snapshot,
            grant.setup.as_ref(),
            &inputs,
        ));
        self.link_stored_data(&transfer)?;
        self.link_declared_data()
    }

    /// Returns the JSON that lists the unit's inputs. A short list comes with the grant.
    fn fetch_list_of_inputs(&self, transfer: &Transfer<'_>) -> Result<Vec<u8>, AttemptError> {
        if let Some(list) = &self.grant.inputs {
            return Ok(list.clone().into_bytes());
        }
        let token = self.grant.token;
        let (hash, attached) = transfer.ask::<Hash>(&Request::Inputs { token })?;
        if attached.is_empty() {
            self.worker.cache.document(transfer, hash)
        } else {
            Ok(attached.to_vec())
        }
    }

    /// Puts the files of the units that this one needs into `$MUSTER_IN`, and returns their list.
    fn fetch_inputs(&mut self, transfer: &Transfer<'_>) -> Result<Vec<Input>, AttemptError> {
        let cache = &transfer.worker.cache;
        let root = self.folder.join(IN);
        let list = self.fetch_list_of_inputs(transfer)?;
        let inputs: Vec<Input> = serde_json::from_slice(&list)
            .map_err(|error| AttemptError::Unit(format!("its inputs: {error}")))?;
        fs::write(self.exchange("inputs.json"), &list)?;
        self.receipt.inputs = Some(self.blobs.add_bytes(list)?);

        let trees: Vec<Tree> = inputs
            .iter()
            .map(|input| input.files.tree(|hash| cache.tree(transfer, hash)))
            .collect::<Result<_, _>>()?;
        let files = inputs
            .iter()
            .zip(&trees)
            .flat_map(|(input, tree)| tree.files.iter().map(|file| (file, input.worker.as_ref())));
        let _pin = cache.fetch(transfer, files)?;
        for (input, mut tree) in inputs.iter().zip(trees) {
            let name: InnerPath = input.folder.parse().map_err(AttemptError::Unit)?;
            let folder = root.join(&name);
            let inner_folders = folders_of(&tree);
            self.share_input(name.as_ref(), &mut tree)?;
            cache.lay_out(&self.worker.home, &tree, &folder, false)?;
            for inner in inner_folders {
                fs::set_permissions(folder.join(inner), Permissions::from_mode(0o555))?;
            }
        }
        self.watch_shared_files()?;
        Ok(inputs)
    }
}

/// Returns the paths of the folders that hold the files of `tree`. That of the top is empty.
fn folders_of(tree: &Tree) -> Vec<PathBuf> {
    let mut folders = BTreeSet::from([""]);
    for file in &tree.files {
        folders.extend(file.path.parents());
    }
    folders.into_iter().map(PathBuf::from).collect()
}
