//! Decides where the value of each secret that a unit names comes from: from its job's owner, or else from the
//! worker. The queue knows only the names of people's secrets. The coordinator keeps the values, and seals them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use muster_proto::ids::SealingKey;
use muster_proto::plan::Spec;
use muster_proto::wire::Grant;
use muster_proto::{Hash, WorkerName};

use super::Queue;

/// The secrets that one person has set, without their values.
#[derive(Clone, Debug, PartialEq)]
pub struct PersonalSecrets {
    /// The hash of the token that set them. They end with it, so that whoever is next given the same
    /// name does not get them. It is absent for the admin's token in the coordinator's home.
    pub token: Option<Hash>,
    /// Their names.
    pub names: BTreeSet<String>,
}

/// The secrets that people have set, by person.
pub type SecretNames = BTreeMap<String, PersonalSecrets>;

/// The secrets of a job's owner that must go with a grant.
#[derive(Debug, PartialEq)]
pub struct SecretsToSeal {
    /// Their names.
    pub names: Vec<String>,
    /// The key of the worker that holds the lease.
    pub key: SealingKey,
}

impl Queue {
    /// Takes in which secrets people have now.
    pub fn set_secret_names(&mut self, names: Arc<SecretNames>) {
        if !Arc::ptr_eq(&self.secret_names, &names) {
            self.needs_offers |= self.secret_names != names;
            self.secret_names = names;
        }
    }

    fn has_secret(&self, owner: &str, name: &str) -> bool {
        let token = || {
            self.state
                .pool
                .tokens
                .get(owner)
                .map(|row| row.token.sha256)
        };
        self.secret_names
            .get(owner)
            .is_some_and(|own| own.names.contains(name) && own.token == token())
    }

    /// Why a unit of `owner` cannot have its secrets on `worker`, as the end of a sentence about the worker.
    pub(super) fn secrets_misfit(
        &self,
        worker: &WorkerName,
        owner: &str,
        spec: &Spec,
    ) -> Option<String> {
        for name in &spec.secrets {
            if self.has_secret(owner, name) {
                if self.state.pool.workers[worker].key.is_none() {
                    return Some(format!(
                        "runs a release of muster that cannot receive {owner}'s secret {name}; upgrade it"
                    ));
                }
            } else if self.presence[worker].lacks_secrets.contains(name) {
                return Some(format!(
                    "lacks the secret {name} in its environment, and {owner} has not run `muster secret set {name}`"
                ));
            }
        }
        None
    }

    /// Says so if a worker may lack a secret that another is known to lack, as the end of a sentence about the worker.
    /// A worker tells only when it is granted the unit, and a multi-node unit is granted only to enough of them.
    pub(super) fn doubt_about_secrets(&self, owner: &str, spec: &Spec) -> Option<String> {
        let is_in_doubt = |name: &&String| {
            let mut workers = self.presence.values();
            !self.has_secret(owner, name) && workers.any(|it| it.lacks_secrets.contains(*name))
        };
        let name = spec.secrets.iter().find(is_in_doubt)?;
        Some(format!(
            "may lack the secret {name} too, which shows only when it is given a node; `muster secret set {name}` serves every worker"
        ))
    }

    /// Returns which of its owner's secrets must go with a grant to `worker`, if any.
    pub fn secrets_to_seal(&self, worker: &WorkerName, grant: &Grant) -> Option<SecretsToSeal> {
        let named = grant.spec.secrets.iter();
        let names: Vec<String> = named
            .filter(|name| self.has_secret(&grant.owner, name))
            .cloned()
            .collect();
        let key = self.state.pool.workers.get(worker)?.key?;
        (!names.is_empty()).then_some(SecretsToSeal { names, key })
    }
}
