//! Reads a campaign's file, takes a snapshot of its code, and uploads both.

use std::path::{Path, PathBuf};

use muster_client::Client;
use muster_client::git::Git;
use muster_client::snapshot::{self, Snapshot};
use muster_proto::campaign::Rules;
use muster_proto::files::{InnerPath, Tree, to_json};
use muster_proto::plan::campaign::{self, Harness, matcher};
use muster_proto::plan::{SnapshotSource, document};
use muster_proto::{Hash, Refusal, features};

use crate::{plan_args, roles_file, show, submission};

/// A campaign's file that has been read and checked, with the snapshot of its code.
pub struct CampaignFile {
    pub rules: Rules,
    pub harness: Harness,
    pub snapshot: Snapshot,
}

/// The hashes under which the pool has a campaign's parts.
pub struct Uploaded {
    pub harness: Hash,
    /// The code, less its held-out files.
    pub code: Hash,
}

impl CampaignFile {
    /// Reads the file at `path`, and prints notes on what looks wrong in it.
    pub fn read(path: &Path) -> Result<CampaignFile, Refusal> {
        let name = path.display().to_string();
        let bytes = plan_args::read(path, "campaign", "docs/campaigns.md shows one")?;
        let is_json = path
            .extension()
            .is_some_and(|extension| extension == "json");
        let default_name = plan_args::name_after(path, "campaign");
        let (rules, harness, code) = document::parse(&bytes, is_json)
            .and_then(|root| campaign::read(&root, &default_name))
            .map_err(|error| error.in_file(&name))?;
        let SnapshotSource::Folder(folder) = code else {
            return Err(Refusal::bad_input(
                format!("{name}: a campaign changes code, so `code` cannot be `none`"),
                "name a folder",
            ));
        };
        let snapshot = snapshot::take(&folder_of(path).join(folder))?;
        let mut file = CampaignFile {
            rules,
            harness,
            snapshot,
        };
        file.leave_out_outputs();
        plan_args::check_setup_files(&file.harness.plan, Some(&file.snapshot), &name)?;
        file.record_origin(path);
        file.read_instructions(path)?;
        file.check_globs(&name)?;
        show::notes(file.snapshot.warnings.iter().take(5));
        Ok(file)
    }

    /// Takes what an earlier run by hand has written out of the snapshot, and warns of what has to stay.
    fn leave_out_outputs(&mut self) {
        let files = &mut self.snapshot.tree.files;
        let is_output = self.harness.is_output();
        files.retain(|file| !is_output(file.path.as_str()));
        let is_named = matcher(&self.harness.evaluate.outputs);
        if self.harness.score.is_some()
            && let Some(file) = files.iter().find(|file| is_named(file.path.as_str()))
        {
            show::note(format!(
                "{} is in the snapshot, so `score` sees that copy; a trial's is in $MUSTER_IN/evaluate",
                file.path
            ));
        }
    }

    /// Notes where the file is, which commit its code is at, and which files of the snapshot are the campaign's own.
    fn record_origin(&mut self, path: &Path) {
        let code_folder = &self.snapshot.folder;
        let harness = &mut self.harness;
        let mut own_files = vec![path.to_owned()];
        let instructions = folder_of(path).join(&harness.instructions);
        if instructions.is_file() {
            own_files.push(instructions);
        }
        let in_snapshot = |file: &PathBuf| {
            let inner = InnerPath::below(code_folder, &file.canonicalize().ok()?).ok()?;
            Some(inner.to_string())
        };
        harness.own_files = own_files.iter().filter_map(in_snapshot).collect();
        harness.file = path
            .canonicalize()
            .ok()
            .map(|path| path.to_string_lossy().into_owned());
        harness.commit = Git::of_user(code_folder)
            .run(&["rev-parse", "--verify", "HEAD"])
            .ok();
    }

    /// Replaces the name of the file with the instructions by its text.
    fn read_instructions(&mut self, path: &Path) -> Result<(), Refusal> {
        let instructions = &mut self.harness.instructions;
        if !instructions.is_empty() {
            *instructions = roles_file::read_prompt(path, instructions).map_err(|why| {
                Refusal::bad_input(
                    format!("{}: `instructions`: {why}", path.display()),
                    "name a text file beside it",
                )
            })?;
        }
        Ok(())
    }

    /// Refuses a held-out glob that matches no file, and warns of any other.
    fn check_globs(&self, name: &str) -> Result<(), Refusal> {
        let matches_nothing = |glob: &&String| {
            let matches = matcher(std::slice::from_ref(glob));
            !self
                .snapshot
                .tree
                .files
                .iter()
                .any(|file| matches(file.path.as_str()))
        };
        if let Some(glob) = self.harness.held_out.iter().find(matches_nothing) {
            return Err(Refusal::bad_input(
                format!("{name}: the held-out `{glob}` is not in the snapshot"),
                "check its name, and that .gitignore and .musterignore do not exclude it",
            ));
        }
        let others = self.harness.protected.iter().chain(&self.harness.editable);
        for glob in others.filter(matches_nothing) {
            show::note(format!("`{glob}` matches no file of the snapshot"));
        }
        Ok(())
    }

    /// Uploads the harness and the code. The held-out files go with the harness, so that no proposer sees them.
    pub fn upload(mut self, client: &Client) -> anyhow::Result<Uploaded> {
        submission::check_features(client, features::needed_by_harness(&self.harness))?;
        submission::check_secrets(client, self.harness.specs())?;
        client.upload(&self.snapshot.blobs)?;
        let mut code = self.snapshot.tree;
        let is_held_out = matcher(&self.harness.held_out);
        let mut held_out = Tree {
            files: code
                .files
                .extract_if(.., |file| is_held_out(file.path.as_str()))
                .collect(),
            ..Tree::default()
        };
        if !held_out.files.is_empty() {
            self.harness.held_out_files = Some(client.upload_bytes(held_out.encode())?);
        }
        Ok(Uploaded {
            harness: client.upload_bytes(to_json(&self.harness))?,
            code: client.upload_bytes(code.encode())?,
        })
    }
}

fn folder_of(file: &Path) -> PathBuf {
    Path::new(".").join(file.with_file_name(""))
}
