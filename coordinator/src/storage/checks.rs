//! Runs the last checks of uploads on threads of their own, since they may take longer than a request may.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::storage::error::{Error, Result};

enum State {
    Running,
    /// Its uploader has not been told yet.
    Failed(Error),
}

/// The checks that run or have failed, each by the path of the file that stands for its upload.
#[derive(Clone, Default)]
pub struct Checks(Arc<Mutex<HashMap<PathBuf, State>>>);

impl Checks {
    fn lock(&self) -> MutexGuard<'_, HashMap<PathBuf, State>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Starts `check`, unless the upload has one already.
    pub fn start(&self, upload: &Path, check: impl FnOnce() -> Result<()> + Send + 'static) {
        let earlier = self.lock().insert(upload.to_owned(), State::Running);
        if matches!(earlier, Some(State::Running)) {
            return;
        }
        let (checks, upload) = (self.clone(), upload.to_owned());
        std::thread::spawn(move || match check() {
            Ok(()) => checks.lock().remove(&upload),
            Err(error) => checks.lock().insert(upload, State::Failed(error)),
        });
    }

    /// Whether an upload is being checked.
    pub fn is_running(&self, upload: &Path) -> bool {
        matches!(self.lock().get(upload), Some(State::Running))
    }

    /// The same for its uploader, who is also told, once, of a check that has failed.
    pub fn poll(&self, upload: &Path) -> Result<bool> {
        let mut checks = self.lock();
        if matches!(checks.get(upload), Some(State::Running)) {
            return Ok(true);
        }
        match checks.remove(upload) {
            Some(State::Failed(error)) => Err(error),
            _ => Ok(false),
        }
    }
}
