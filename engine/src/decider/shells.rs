//! Keeps secrets out of the stored environments of the local pool's jobs.
//!
//! The environment of the shell that submitted a job is stored, outside the ledger, so that the job goes
//! on after a restart. Its secrets are only kept in memory. After a restart they come from the
//! environment of the command that started the pool.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use muster_proto::wire::{LOST_VARIABLES, ShellEnv};
use muster_proto::{JobId, text};

use crate::queue::Job;

/// Stands in the store for a secret's value. No variable can hold it.
const PLACEHOLDER: &str = "\0";

/// The secret variables of each job's shell.
pub struct ShellSecrets {
    values: HashMap<JobId, Arc<ShellEnv>>,
    /// Every name that a plan has called a secret. Later shells hold those variables too.
    names: BTreeSet<String>,
}

impl ShellSecrets {
    /// Begins with the names that are known to be secret, and no values.
    pub fn new(names: BTreeSet<String>) -> ShellSecrets {
        ShellSecrets {
            values: HashMap::new(),
            names,
        }
    }

    /// Returns the names that are known to be secret.
    pub fn names(&self) -> &BTreeSet<String> {
        &self.names
    }

    /// Returns the secrets of a job's shell.
    pub fn of(&self, job: JobId) -> Arc<ShellEnv> {
        self.values.get(&job).cloned().unwrap_or_default()
    }

    /// Takes the secrets out of a job's shell, and returns what may be stored.
    pub fn extract(&mut self, job: &Job, mut shell: ShellEnv) -> ShellEnv {
        self.names.extend(job.secrets().cloned());
        let mut secrets = ShellEnv::new();
        for (name, value) in &mut shell {
            if self.names.contains(name) || looks_secret(name, value) {
                secrets.insert(
                    name.clone(),
                    std::mem::replace(value, PLACEHOLDER.to_owned()),
                );
            }
        }
        self.values.insert(job.id, Arc::new(secrets));
        shell
    }

    /// Forgets the secrets of a job that is done.
    pub fn forget(&mut self, job: JobId) {
        self.values.remove(&job);
    }
}

/// A shell holds many secrets that no plan names. `EOS_TOKEN=</s>` and the path of a key are none.
fn looks_secret(name: &str, value: &str) -> bool {
    let has = |words: &[&str]| words.iter().any(|word| name.to_uppercase().contains(word));
    has(&["PASSWORD", "PASSWD", "SECRET"])
        || (has(&["KEY", "TOKEN", "CREDENTIAL", "HEADERS"])
            && value.len() >= 16
            && !value.starts_with('/'))
}

/// Returns the GPUs to which a shell keeps its programs, if it does.
pub fn visible_devices(shell: &ShellEnv) -> Option<String> {
    shell.get("CUDA_VISIBLE_DEVICES").cloned()
}

/// Puts the secrets back into a stored shell. Those that `look_up` does not know are left out, and
/// named in a variable of their own.
pub fn restore_secrets(stored: ShellEnv, look_up: impl Fn(&str) -> Option<String>) -> ShellEnv {
    let mut shell = ShellEnv::new();
    let mut lost = Vec::new();
    for (name, value) in stored {
        if value != PLACEHOLDER {
            shell.insert(name, value);
        } else if let Some(secret) = look_up(&name) {
            shell.insert(name, secret);
        } else {
            lost.push(name);
        }
    }
    if !lost.is_empty() {
        shell.insert(LOST_VARIABLES.to_owned(), text::some_of(lost, 5));
    }
    shell
}
