//! Keeps in a closed study's folder the few stored files with which it can be verified without its pool.

use std::fs;
use std::path::PathBuf;

use muster_proto::ledger::Event;
use muster_proto::study::View;
use muster_proto::{Code, Hash, Refusal};

use super::{EVENTS_FILE, PROOF, Project, hash_of};
use crate::{Client, response};

/// The stored files in a closed study's folder, each of which is named by its hash.
pub struct Proof {
    folder: PathBuf,
    /// The hash of the study's last state, as the folder's copy of the ledger names it.
    pub state: Hash,
    /// The number of the event that names that state.
    pub event: u64,
}

impl Proof {
    /// Reads the file that has this hash.
    pub fn read(&self, hash: Hash) -> Result<Vec<u8>, Refusal> {
        match fs::read(self.folder.join(hash.to_string())) {
            Ok(bytes) if Hash::of(&bytes) == hash => Ok(bytes),
            _ => Err(Refusal::new(
                Code::EvidenceAltered,
                format!("{PROOF}/{hash} is missing or was edited"),
                "`muster study sync` restores it, from the study's own pool",
            )),
        }
    }
}

impl Project {
    /// Downloads the files of the study's proof that the folder does not have as they are.
    pub(super) fn export_proof(&mut self, client: &Client, view: &View) -> anyhow::Result<()> {
        let name = |hash: Hash| format!("{PROOF}/{hash}");
        let mut lacking = view.proof.clone();
        lacking.retain(|&hash| hash_of(&self.path(&name(hash))) != Some(hash));
        for (&hash, content) in lacking.iter().zip(client.blobs(lacking.clone())) {
            self.write(&name(hash), &content?)?;
        }
        Ok(())
    }

    /// Returns the folder's proof, if its copy of the ledger ends with a closed study.
    pub fn proof(&self) -> Option<Proof> {
        let lines = fs::read(self.path(EVENTS_FILE)).ok()?;
        let mut newest = None;
        for entry in response::ledger_entries(&lines) {
            if let Event::Steered { steering, .. } = entry.event {
                newest = Some((entry.seq, steering));
            }
        }
        let (event, steering) = newest?;
        let folder = self.path(PROOF);
        (steering.study?.closed && folder.is_dir()).then_some(Proof {
            folder,
            state: steering.state,
            event,
        })
    }
}
