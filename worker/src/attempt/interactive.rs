//! Lets an attempt take calls from `attach` and `exec`, and prepares the command of an interactive unit.

use std::path::{Path, PathBuf};

use super::Attempt;
use super::environment::path_text;
use super::workspace::SCRATCH;
use crate::keeper::{Run, channels};

impl Attempt<'_> {
    /// Returns the user's own folder, if the unit runs there and not in a working folder.
    pub(super) fn users_folder(&self) -> Option<&Path> {
        let spec = &self.grant.spec;
        let folder = spec.console.folder.as_deref()?;
        (spec.interactive && self.worker.is_local).then(|| Path::new(folder))
    }

    /// Returns the folder in which the attempt's keeper listens for calls.
    pub(super) fn channels_folder(&self) -> PathBuf {
        self.folder.join(SCRATCH)
    }

    /// Has the keeper take calls, and sets what a person's shell needs.
    pub(super) fn prepare_channels(&self, run: &mut Run) {
        let spec = &self.grant.spec;
        run.channels = Some(channels::Settings {
            token: self.grant.token,
            folder: self.channels_folder(),
            console: spec.interactive.then(|| spec.console.clone()),
        });
        if spec.interactive && !spec.console.is_piped && !spec.env.contains_key("TERM") {
            run.set("TERM", "xterm-256color");
        }
        // All members share the worker's Unix user, and would otherwise share its history.
        if !self.worker.is_local && !spec.env.contains_key("HISTFILE") {
            run.history_file = Some(path_text(&self.exchange("shell-history")));
        }
    }
}
