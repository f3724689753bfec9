//! People's own secrets. They are in one sealed file beside the store, and in neither the ledger nor a backup.
//!
//! The file's key is in a second file, which is made with the first secret. A change replaces the whole file durably,
//! and only then what is in memory. Heartbeats read only the memory, so they never wait for that write.

use std::collections::BTreeMap;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use muster_engine::queue::{PersonalSecrets, SecretNames};
use muster_proto::files::to_json;
use muster_proto::secrets::{PrivateKey, Sealed, Values};
use muster_proto::{Hash, Refusal, Timestamp, disk};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::error::Result;
use super::home::random;

const FILE: &str = "secrets";
const KEY_FILE: &str = "secrets-key";
const CONTEXT: &[u8] = b"the secrets of a pool";

/// One secret of a person.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Secret {
    /// Its value.
    pub value: String,
    /// When that was set.
    pub set: Timestamp,
}

/// The secrets of one person.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Person {
    /// See [`PersonalSecrets::token`].
    pub token: Option<Hash>,
    /// The secrets, by name.
    pub secrets: BTreeMap<String, Secret>,
}

/// Everybody's secrets, by the name of their token.
pub type People = BTreeMap<String, Person>;

/// The secrets as they were at one moment.
pub struct AllSecrets {
    /// The secrets with their values.
    pub people: People,
    /// The same without their values, for the queue.
    pub names: Arc<SecretNames>,
}

impl AllSecrets {
    fn of(people: People) -> Arc<AllSecrets> {
        let mut names = SecretNames::new();
        for (owner, person) in &people {
            let own = PersonalSecrets {
                token: person.token,
                names: person.secrets.keys().cloned().collect(),
            };
            names.insert(owner.clone(), own);
        }
        let names = Arc::new(names);
        Arc::new(AllSecrets { people, names })
    }

    /// Returns the values of those of `names` that `owner` has set.
    pub fn values<'a>(&self, owner: &str, names: impl IntoIterator<Item = &'a String>) -> Values {
        let value_of = |name: &String| {
            let secret = self.people.get(owner)?.secrets.get(name)?;
            Some((name.clone(), secret.value.clone()))
        };
        names.into_iter().filter_map(value_of).collect()
    }
}

/// The file of secrets, and its content.
pub struct SecretsFile {
    folder: PathBuf,
    current: watch::Sender<Arc<AllSecrets>>,
    /// Held from the start of a change until it is in `current`.
    changing: Mutex<()>,
}

impl SecretsFile {
    /// Reads the secrets in a coordinator's folder, which may have none.
    pub fn open(folder: &Path) -> anyhow::Result<SecretsFile> {
        let path = folder.join(FILE);
        let mut people = People::new();
        if let Some(bytes) = disk::if_found(fs::read(&path))? {
            people = decrypt(folder, &bytes).ok_or_else(|| {
                Refusal::wrong_state(
                    format!("{} cannot be decrypted with `{KEY_FILE}` beside it", path.display()),
                    "put both files back as they were; or remove both, and have everybody set their secrets again",
                )
            })?;
        }
        Ok(SecretsFile {
            folder: folder.to_owned(),
            current: watch::Sender::new(AllSecrets::of(people)),
            changing: Mutex::default(),
        })
    }

    /// Returns the secrets as they are now.
    pub fn current(&self) -> Arc<AllSecrets> {
        self.current.borrow().clone()
    }

    /// Lets `edit` change the secrets, and makes the result durable. If `edit` refuses, nothing changes.
    pub fn change<T>(&self, edit: impl FnOnce(&mut People) -> Result<T, Refusal>) -> Result<T> {
        let _changing = self.changing.lock().unwrap_or_else(PoisonError::into_inner);
        let before = self.current();
        let mut people = before.people.clone();
        let result = edit(&mut people)?;
        people.retain(|_, person| !person.secrets.is_empty());
        if people != before.people {
            let recipient = read_or_make_key(&self.folder)?.public();
            let sealed = Sealed::new(to_json(&people), CONTEXT, recipient, PrivateKey(random()?));
            disk::write_durably(&self.folder.join(FILE), &to_json(&sealed))?;
            self.current.send_replace(AllSecrets::of(people));
        }
        Ok(result)
    }
}

fn decrypt(folder: &Path, bytes: &[u8]) -> Option<People> {
    let sealed: Sealed = serde_json::from_slice(bytes).ok()?;
    let opened = sealed.open(CONTEXT, &read_key(folder).ok()?)?;
    serde_json::from_slice(&opened).ok()
}

fn read_key(folder: &Path) -> io::Result<PrivateKey> {
    let mut key = PrivateKey([0; 32]);
    let text = fs::read_to_string(folder.join(KEY_FILE))?;
    hex::decode_to_slice(text.trim(), &mut key.0)
        .map_err(|_| io::Error::other(format!("`{KEY_FILE}` is damaged")))?;
    Ok(key)
}

fn read_or_make_key(folder: &Path) -> io::Result<PrivateKey> {
    if let Some(key) = disk::if_found(read_key(folder))? {
        return Ok(key);
    }
    let key = PrivateKey(random()?);
    disk::write_durably(&folder.join(KEY_FILE), hex::encode(key.0).as_bytes())?;
    Ok(key)
}
