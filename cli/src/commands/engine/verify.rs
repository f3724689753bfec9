//! `muster engine verify-close`: asks the study's pool, or else checks a closed study from its folder alone.

use std::path::Path;

use muster_client::project::{Evidence, Folder, Proof};
use muster_engine::{JobStorage, study};
use muster_proto::receipt::Receipt;
use muster_proto::study::by_hand::{Reply, Verb};
use muster_proto::{Hash, Refusal};

use super::Engine;

#[derive(clap::Args)]
pub struct Args {
    /// Ask no pool, and check a closed study from its folder alone
    #[arg(long)]
    pub folder_only: bool,
}

/// A folder's proof, as the storage from which the study's rules read.
struct ProofStorage(Proof);

impl JobStorage for ProofStorage {
    fn get(&self, hash: Hash) -> Result<Vec<u8>, Refusal> {
        self.0.read(hash)
    }

    /// A check stores nothing.
    fn put(&mut self, bytes: Vec<u8>) -> Hash {
        Hash::of(&bytes)
    }

    fn receipt(&self, event: u64) -> Result<Receipt, Refusal> {
        Err(Refusal::not_found(
            format!("the folder's proof does not have event {event}"),
            "ask the study's own pool",
        ))
    }

    /// The ledger's chain is the pool's to check, and each file here is checked as it is read.
    fn audit(&self) -> Result<Vec<String>, Refusal> {
        Ok(Vec::new())
    }
}

/// Verifies a closed study from its folder alone.
pub fn from_folder(root: &Path) -> anyhow::Result<Reply> {
    let project = Folder::lock(root)?.open_alone()?;
    project.check_exports()?;
    let proof = project.proof().ok_or_else(|| {
        Refusal::wrong_state(
            format!("{} has no proof of a closed study", root.display()),
            "close the study on its own pool, and run `muster study sync` there",
        )
    })?;
    let storage = ProofStorage(proof);
    let reply = study::verify_folder(
        &storage,
        storage.0.state,
        &project.folder.survey_artifacts()?,
    )?;
    Ok(reply
        .with("folder_only", true)
        .with("event", storage.0.event)
        .with("state", storage.0.state))
}

impl Engine<'_> {
    pub(super) fn verify_close(&self) -> anyhow::Result<Reply> {
        let root = &self.args.project_root;
        let project = Folder::lock(root)?.open_alone()?;
        let is_elsewhere = project.link.pool != self.client.pool_info()?.key;
        let has_proof = project.proof().is_some();
        // Both ways lock the folder themselves.
        drop(project);
        if is_elsewhere && has_proof {
            from_folder(root)
        } else {
            self.send(Verb::VerifyClose, Evidence::Artifacts)
        }
    }
}
