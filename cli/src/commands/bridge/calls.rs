//! Carries the files of Python calls to the pool and back.
//!
//! A call is a cell of a matrix that grows. Its pickles are pinned inputs, like those that `reproduce` gives a unit, so all
//! calls of a job share one snapshot, and `reuse`, `reproduce`, `checkout` and `gc` know of them.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use anyhow::Context;
use muster_client::{Client, Source, snapshot};
use muster_proto::api::{ChangeReply, StoredReceipt, UnitState};
use muster_proto::files::{Artifacts, File, InnerPath, Tree, to_json};
use muster_proto::plan::{self, Options, Plan, document};
use muster_proto::receipt::{Input, Revision};
use muster_proto::{Code, Hash, JobId, Refusal, features};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::submission::{self, UploadedCode};

/// The folder of `$MUSTER_IN` that has a call's files.
const INPUT_FOLDER: &str = "call";

/// Calls that are submitted together.
#[derive(Deserialize)]
pub struct Batch {
    /// The job to add them to. Without one, they start a job.
    job: Option<JobId>,
    /// The text of a plan file, with an entry for each call.
    plan: String,
    /// The matrix whose cells the calls become, whatever ids their entries have.
    matrix: String,
    /// The number of the first call's cell.
    first_cell: u32,
    code: Option<StoredSnapshot>,
    /// For each entry, the names of its files, and where they are on this machine.
    inputs: Vec<BTreeMap<InnerPath, PathBuf>>,
}

/// What [`upload_snapshot`] answered.
#[derive(Deserialize)]
struct StoredSnapshot {
    hash: Hash,
    folder: String,
    git: Option<Revision>,
}

/// Takes a snapshot and uploads it. The answer is a [`StoredSnapshot`], with `notes` for the user.
pub fn upload_snapshot(client: &Client, folder: &Path) -> anyhow::Result<Value> {
    let snapshot = snapshot::take(folder)?;
    let code = UploadedCode::upload(client, Some(&snapshot))?;
    let notes: Vec<_> = snapshot.warnings.iter().take(5).collect();
    Ok(json!({"hash": snapshot.hash, "folder": code.folder, "git": code.git, "notes": notes}))
}

impl Batch {
    /// Uploads the calls' files, and submits their units.
    pub fn submit(self, client: &Client) -> anyhow::Result<ChangeReply> {
        let mut plan = self.resolve_plan()?;
        if self.job.is_none() {
            submission::check_features(client, [features::EXTEND])?;
        }
        let mut uploads = Uploads::default();
        let calls = plan.units.iter_mut().zip(self.inputs);
        for ((block, files), cell) in calls.zip(self.first_cell..) {
            block.id.clone_from(&self.matrix);
            block.first_cell = cell;
            block.inputs = Some(uploads.add_inputs(files)?);
        }
        client.upload(&uploads.blobs)?;
        let code = self
            .code
            .map_or_else(UploadedCode::default, |code| UploadedCode {
                snapshot: Some(code.hash),
                folder: Some(code.folder),
                git: code.git,
            });
        let route = match self.job {
            Some(job) => format!("/jobs/{job}/add"),
            None => "/jobs".to_owned(),
        };
        submission::post(client, &route, &plan, code)
    }

    fn resolve_plan(&self) -> Result<Plan, Refusal> {
        // The user wrote arguments, so a line of the plan would mean nothing to them.
        let refusal = |error: plan::PlanError| Refusal::bad_input(error.message, error.remedy);
        let root = document::parse(self.plan.as_bytes(), true).map_err(refusal)?;
        let loaded = plan::resolve(&root, &Options::default()).map_err(refusal)?;
        Ok(Plan {
            keep_changes: true,
            ..loaded.plan
        })
    }
}

/// The files and the lists of inputs of a batch. A file that many calls share is hashed once.
#[derive(Default)]
struct Uploads {
    blobs: BTreeMap<Hash, Source>,
    hashed: HashMap<PathBuf, (Hash, u64)>,
}

impl Uploads {
    /// Adds the files of one call, and returns the hash of its list of inputs.
    fn add_inputs(&mut self, files: BTreeMap<InnerPath, PathBuf>) -> anyhow::Result<Hash> {
        let mut listed = Vec::new();
        for (path, source) in files {
            let (sha256, size) = self.add_file(source)?;
            listed.push(File {
                path,
                sha256,
                size,
                executable: false,
                bulky: false,
            });
        }
        let list = to_json(&[Input {
            unit: INPUT_FOLDER.to_owned(),
            folder: INPUT_FOLDER.to_owned(),
            state: UnitState::Done,
            params: Default::default(),
            metrics: Default::default(),
            files: Artifacts::Listed(listed),
            worker: None,
        }]);
        let hash = Hash::of(&list);
        self.blobs.insert(hash, Source::Bytes(list));
        Ok(hash)
    }

    fn add_file(&mut self, path: PathBuf) -> anyhow::Result<(Hash, u64)> {
        if let Some(&known) = self.hashed.get(&path) {
            return Ok(known);
        }
        let (hash, size) = std::fs::File::open(&path)
            .and_then(Hash::of_reader)
            .with_context(|| format!("cannot read {}", path.display()))?;
        self.hashed.insert(path.clone(), (hash, size));
        self.blobs.insert(hash, Source::File(path));
        Ok((hash, size))
    }
}

/// Saves the artifacts that lie in `folder` into `to`, and returns how many there were.
pub fn save_artifacts(
    client: &Client,
    job: JobId,
    unit: &str,
    folder: &str,
    to: &Path,
) -> anyhow::Result<usize> {
    let stored: StoredReceipt = client.get(&format!("/jobs/{job}/units/{unit}/receipt"), &[])?;
    if stored.dropped {
        return Err(Refusal::new(
            Code::EvidenceMissing,
            format!("`gc` has dropped the files of {job} {unit}"),
            format!("`muster reproduce {job} {unit}` makes them again"),
        )
        .into());
    }
    let prefix = format!("{folder}/");
    let moved_up = |file: File| {
        let path = file.path.as_str().strip_prefix(&prefix)?.parse().ok()?;
        Some(File { path, ..file })
    };
    let all = stored.receipt.files.tree(|hash| client.tree(hash))?;
    let tree = Tree {
        files: all.files.into_iter().filter_map(moved_up).collect(),
        ..Tree::default()
    };
    client.save(&tree, Some(&stored.receipt.worker), to)?;
    Ok(tree.files.len())
}
