//! The folders of an attempt, and what is put into them before it starts.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use muster_proto::Hash;
use muster_proto::files::{InnerPath, Tree};
use muster_proto::receipt::{Input, fingerprint};
use muster_proto::wire::Request;

use super::{Attempt, AttemptError, WorkingCopy};
use crate::home;
use crate::link::Transfer;

/// The folder that holds the attempt's private copy of the snapshot.
pub const WORK: &str = "work";
pub const OUT: &str = "out";
pub const IN: &str = "in";
pub const CHECKPOINT: &str = "checkpoint";
/// The worker's own files for the attempt: its logs, its series, links to data sets.
pub const SCRATCH: &str = "scratch";
/// The file in [`SCRATCH`] to which the keeper writes every value of its metrics.
pub const SERIES: &str = "series";

/// Empties the folders of a slot, except the working copy.
pub fn clear(slot: &Path) -> std::io::Result<()> {
    [OUT, IN, CHECKPOINT, SCRATCH]
        .into_iter()
        .try_for_each(|name| home::empty(&slot.join(name)))
}

impl Attempt<'_> {
    pub(super) fn scratch(&self, name: &str) -> PathBuf {
        self.folder.join(SCRATCH).join(name)
    }

    pub(super) fn prepare(&mut self, copy: &mut WorkingCopy) -> Result<(), AttemptError> {
        clear(&self.folder)?;
        let worker = self.worker.clone();
        let grant = self.grant;
        let control = self.task.control.clone();
        let transfer = Transfer {
            worker: &worker,
            gives_up: &|| control.stopped().is_some(),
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
        self.link_data()
    }

    fn fetch_inputs(&mut self, transfer: &Transfer<'_>) -> Result<Vec<Input>, AttemptError> {
        let cache = &transfer.worker.cache;
        let root = self.folder.join(IN);
        let list = match &self.grant.inputs {
            Some(list) => list.clone().into_bytes(),
            None => match transfer.ask::<Hash>(&Request::Inputs {
                token: self.grant.token,
            })? {
                (hash, bytes) if bytes.is_empty() => cache.document(transfer, hash)?,
                (_, bytes) => bytes.to_vec(),
            },
        };
        let inputs: Vec<Input> = serde_json::from_slice(&list)
            .map_err(|error| AttemptError::Unit(format!("its inputs: {error}")))?;
        fs::write(self.scratch("inputs.json"), &list)?;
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
        for (input, tree) in inputs.iter().zip(&trees) {
            let folder = root.join(
                input
                    .folder
                    .parse::<InnerPath>()
                    .map_err(AttemptError::Unit)?,
            );
            fs::create_dir(&folder)?;
            cache.lay_out(&self.worker.home, tree, &folder, false)?;
            let parents = tree
                .files
                .iter()
                .flat_map(|file| Path::new(file.path.as_str()).ancestors().skip(1));
            for inner in parents
                .chain([Path::new("")])
                .collect::<std::collections::BTreeSet<_>>()
            {
                fs::set_permissions(folder.join(inner), Permissions::from_mode(0o555))?;
            }
        }
        Ok(inputs)
    }
}
