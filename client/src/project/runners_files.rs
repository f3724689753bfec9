//! Restores a run's summary and receipt after an agent has written over them. The agent's versions
//! are kept in `results/run_accounts/`.

use std::fs;

use muster_proto::study::SUMMARY;
use muster_proto::study::by_hand::RECEIPTS;

use super::{Project, Refresh, create_parent};
use crate::Client;
use crate::terminal::note;

/// The folder that keeps what runners have written in place of the study's files.
const ACCOUNTS: &str = "results/run_accounts";

impl Project {
    /// Moves the agent's own summary and receipt of the run `step` out of the way, and restores the study's.
    pub fn restore_run_files(&mut self, client: &Client, step: &str) -> anyhow::Result<()> {
        let receipt = format!("{RECEIPTS}/{step}.json");
        for (name, kept_as) in [(SUMMARY, "summary.md"), (&receipt[..], "receipt.json")] {
            if self.is_as_written(name) {
                continue;
            }
            self.link.written.remove(name);
            if self.path(name).is_file() {
                let kept = format!("{ACCOUNTS}/{step}/{kept_as}");
                self.move_aside(&kept)?;
                create_parent(&self.path(&kept))?;
                fs::rename(self.path(name), self.path(&kept))?;
                note(format!("{name} is restored; what was there is now {kept}"));
            }
        }
        let view = self.sync(client, Refresh::New)?;
        let run = view.runs.iter().rfind(|run| run.step == step);
        if let Some(stored) = run.and_then(|run| run.receipt)
            && !self.is_as_written(&receipt)
        {
            self.write(&receipt, &client.blob(stored)?)?;
        }
        self.save()
    }
}
