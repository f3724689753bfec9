//! For the local pool: the environment of the shell that submitted each unfinished job.
//!
//! It is stored, outside the ledger, so that a queue goes on after a restart. Secrets are only kept
//! in memory. After a restart they come from the environment of the command that started the pool.

use std::collections::HashMap;
use std::sync::Arc;

use muster_proto::JobId;
use muster_proto::wire::Shell;

use crate::decider::Turn;

/// Stands in the store for a secret's value. No variable can hold it.
const WITHHELD: &str = "\0";
/// A shell holds many secrets that the job at hand does not name.
const TELLING_WORDS: [&str; 8] =
    ["KEY", "APIKEY", "TOKEN", "SECRET", "PASSWORD", "PASS", "CREDENTIALS", "HEADERS"];

#[derive(Default)]
pub struct Withheld(HashMap<JobId, Arc<Shell>>);

impl Withheld {
    pub fn of(&self, job: JobId) -> Arc<Shell> {
        self.0.get(&job).cloned().unwrap_or_default()
    }

    pub fn forget(&mut self, job: JobId) {
        self.0.remove(&job);
    }
}

impl Turn {
    pub fn keep_shell(&mut self, job: JobId, mut shell: Shell) {
        let is_secret = |name: &str| {
            name.to_uppercase().split('_').any(|word| TELLING_WORDS.contains(&word))
                || self.queue.state().jobs.values().any(|job| job.names_secret(name))
        };
        let secrets = shell.iter_mut().filter(|(name, _)| is_secret(name));
        let withheld =
            secrets.map(|(name, value)| (name.clone(), std::mem::replace(value, WITHHELD.to_owned())));
        self.withheld.0.insert(job, Arc::new(withheld.collect()));
        self.batch.shells.insert(job, Some(Arc::new(shell)));
    }
}

/// A stored shell, with its secrets put back as far as they are known.
pub fn complete(stored: Shell, withheld: &Shell) -> Shell {
    let variable = |(name, value): (String, String)| match value == WITHHELD {
        true => withheld.get(&name).cloned().or_else(|| std::env::var(&name).ok()).map(|value| (name, value)),
        false => Some((name, value)),
    };
    stored.into_iter().filter_map(variable).collect()
}
