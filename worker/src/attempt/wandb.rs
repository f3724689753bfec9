//! Starts a cell of a W&B sweep as `wandb agent` would start it, but with no account.

use std::fs;
use std::path::Path;

use muster_proto::plan::wandb::Launch;

use super::environment::path_text;
use super::{Attempt, AttemptError};
use crate::keeper::Run;

impl Attempt<'_> {
    /// Prepares the environment, and returns `words` with their macros expanded.
    pub(super) fn launch_as_agent(
        &self,
        launch: &Launch,
        words: &[String],
        run: &mut Run,
    ) -> Result<Vec<String>, AttemptError> {
        let folder = self.exchange("wandb");
        let params = &self.grant.params;
        let config = folder.join("config.yaml");
        let json = folder.join("config.json");
        fs::create_dir_all(&folder)?;
        fs::write(&config, launch.config_file(params))?;
        fs::write(&json, launch.json(params))?;
        run.set("WANDB_SWEEP_PARAM_PATH", path_text(&config));
        run.set_default("WANDB_MODE", "offline");
        run.set_default("WANDB_ERROR_REPORTING", "false");
        // Where the working folder is kept, an offline run is written there, for a later `wandb sync`.
        if self.grant.keep_bytes.is_none() {
            run.set_default("WANDB_DIR", path_text(&folder));
        }
        // The agent says `python`, which many systems have only inside a virtual environment.
        let has_python = run
            .get("PATH")
            .unwrap_or_default()
            .split(':')
            .any(|folder| Path::new(folder).join("python").is_file());
        Ok(launch.argv(
            words,
            params,
            if has_python { "python" } else { "python3" },
            &path_text(&json),
            |name| run.get(name),
        ))
    }
}
