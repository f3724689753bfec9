//! Who may connect to the coordinator's own nats-server, and to do what.

use std::collections::BTreeMap;
use std::fs;
use std::io;
use std::path::Path;

use anyhow::Context;
use muster_proto::files::to_json;
use muster_proto::subjects::{Rights, Subjects};
use muster_proto::{WorkerName, disk, invite};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::storage::home::{self, INVITES};

pub const COORDINATOR: &str = "coordinator";
const FOLLOWER: &str = "follower";

/// The password of each invite.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Invites {
    pub any: Option<String>,
    pub named: BTreeMap<WorkerName, String>,
}

impl Invites {
    pub fn load(folder: &Path) -> anyhow::Result<Invites> {
        let path = folder.join(INVITES);
        let Some(bytes) = disk::if_found(fs::read(&path))? else {
            return Ok(Invites::default());
        };
        serde_json::from_slice(&bytes).with_context(|| {
            format!(
                "{} is damaged: remove it, and invite the workers again",
                path.display()
            )
        })
    }

    pub fn save(&self, folder: &Path) -> io::Result<()> {
        disk::write_durably(&folder.join(INVITES), &to_json(self))
    }

    /// It is made when it is first asked for.
    pub fn password(&mut self, worker: Option<&WorkerName>) -> io::Result<String> {
        let fresh = hex::encode(home::random::<16>()?);
        Ok(match worker {
            Some(name) => self.named.entry(name.clone()).or_insert(fresh).clone(),
            None => self.any.get_or_insert(fresh).clone(),
        })
    }

    pub fn remove(&mut self, worker: Option<&WorkerName>) {
        match worker {
            Some(name) => drop(self.named.remove(name)),
            None => self.any = None,
        }
    }
}

/// The `users` of the server's configuration.
pub fn all(
    pool: &Subjects,
    [coordinator, follower]: &[String; 2],
    invites: &Invites,
) -> Vec<Value> {
    let named = invites
        .named
        .iter()
        .map(|(name, password)| (Some(name), password));
    let workers = named
        .chain(invites.any.iter().map(|password| (None, password)))
        .map(|(name, password)| {
            let Rights { publish, subscribe } =
                pool.worker_rights(name.map_or("*", WorkerName::as_str));
            let permissions = json!({"publish": publish, "subscribe": subscribe});
            json!({"user": invite::user(name), "password": password, "permissions": permissions})
        });
    let only_events = json!({"publish": {"deny": [">"]}, "subscribe": [pool.events()]});
    let own = [
        json!({"user": COORDINATOR, "password": coordinator}),
        json!({"user": FOLLOWER, "password": follower, "permissions": only_events}),
    ];
    own.into_iter().chain(workers).collect()
}
