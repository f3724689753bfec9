//! For the local pool: the environment of the shell that submitted each unfinished job.
//!
//! It is stored, outside the ledger, so that a queue goes on after a restart. Secrets are only kept
//! in memory. After a restart they come from the environment of the command that started the pool.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use muster_proto::files::to_json;
use muster_proto::wire::{LOST_VARIABLES, ShellEnv};
use muster_proto::{JobId, text};

use crate::decider::Transaction;

/// Stands in the store for a secret's value. No variable can hold it.
const WITHHELD: &str = "\0";

/// The secret variables of each job's shell, which are kept in memory and never stored.
pub struct ShellSecrets {
    values: HashMap<JobId, Arc<ShellEnv>>,
    /// Every name that a plan has called a secret. Later shells hold those too.
    names: BTreeSet<String>,
}

impl ShellSecrets {
    pub fn new(mut names: BTreeSet<String>) -> ShellSecrets {
        names.extend(
            std::env::var("MUSTER_SECRETS")
                .unwrap_or_default()
                .split(',')
                .map(str::to_owned),
        );
        ShellSecrets {
            values: HashMap::new(),
            names,
        }
    }

    pub fn of(&self, job: JobId) -> Arc<ShellEnv> {
        self.values.get(&job).cloned().unwrap_or_default()
    }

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

/// The GPUs to which a shell keeps its programs, if it does.
pub fn visible_devices(shell: &ShellEnv) -> Option<String> {
    shell.get("CUDA_VISIBLE_DEVICES").cloned()
}

impl Transaction {
    pub fn keep_shell(&mut self, job: JobId, mut shell: ShellEnv) {
        self.queue.set_visible_devices(job, visible_devices(&shell));
        let ShellSecrets { values, names } = &mut self.shell_secrets;
        names.extend(
            self.queue
                .job(job)
                .iter()
                .flat_map(|job| job.secrets())
                .cloned(),
        );
        let secrets = shell
            .iter_mut()
            .filter(|(name, value)| names.contains(*name) || looks_secret(name, value));
        let withheld = secrets
            .map(|(name, value)| (name.clone(), std::mem::replace(value, WITHHELD.to_owned())));
        values.insert(job, Arc::new(withheld.collect()));
        self.batch.secret_names = Some(to_json(names));
        self.batch.shells.insert(job, Some(Arc::new(shell)));
    }
}

/// A stored shell, with its secrets put back as far as they are known.
pub fn complete(mut shell: ShellEnv, withheld: &ShellEnv) -> ShellEnv {
    let mut lost = Vec::new();
    shell.retain(|name, value| {
        let is_withheld = value == WITHHELD;
        match is_withheld.then(|| {
            withheld
                .get(name)
                .cloned()
                .or_else(|| std::env::var(name).ok())
        }) {
            Some(Some(known)) => *value = known,
            Some(None) => lost.push(name.clone()),
            None => {}
        }
        value != WITHHELD
    });
    shell.extend((!lost.is_empty()).then(|| (LOST_VARIABLES.to_owned(), text::some_of(lost, 5))));
    shell
}
