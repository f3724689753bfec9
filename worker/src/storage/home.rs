//! The worker's home, `$MUSTER_HOME/worker`: its lock, its identity, and the files that outlive a
//! restart.

use std::fs::{self, File};
use std::io;

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use muster_proto::disk::{self, if_found};
use muster_proto::files::to_json;
use muster_proto::ids::{HomeId, PoolKey};
use muster_proto::ledger::Bookmark;
use muster_proto::secrets::PrivateKey;
use muster_proto::{Hash, Refusal};
use serde::{Deserialize, Serialize};

use super::folders::remove;
use crate::attempt::{
    TEMPORARY_LINK, has_unfinished_attempt, install_python_modules, remove_temporary_folder,
};

const FORMAT: u32 = 1;
const CLUSTER_MARK: &str = "cluster";
/// The file whose modification time says when the coordinator last answered.
const CONTACT: &str = "contact";
/// The file that says why the worker does not trust the server that answers it, for as long as that is so.
const WRONG_KEY: &str = "wrong-key";
/// The file that holds the period of a lease, as the coordinator last gave it.
const LEASE: &str = "lease-ms";
const INVITE: &str = "invite";
/// Lists the paths that `--hide` named. It is there if the worker that was given the invite isolated its units.
const ISOLATION: &str = "isolation.json";
const IDENTITY: &str = "identity.json";
/// Holds the incarnation of the last worker that was ready to restart on USR2. An older release would die of it.
const CAN_RESTART: &str = "can-restart";
/// A copy of a home is told from the home itself unless this many starts in a row have failed to join.
const STARTS_REMEMBERED: usize = 256;

/// The content of `identity.json`, by which the coordinator tells homes, and starts on one home,
/// apart.
#[derive(Serialize, Deserialize)]
pub struct Identity {
    format: u32,
    /// The random id that the home got when it was first used.
    pub id: HomeId,
    /// How many times a worker has started on this home.
    pub incarnation: u64,
    /// A random number for each of the last starts, the newest first.
    #[serde(default)]
    pub starts: Vec<u64>,
    /// The key that opens the secrets in this home's grants. It outlasts a start, because the next
    /// worker must mask the secrets of the attempts that it takes over.
    #[serde(default)]
    pub(crate) key: Option<PrivateKey>,
}

impl Identity {
    /// Reads the identity of a home, or makes one if the home has none that can be read.
    fn read_or_create(home: &Path) -> anyhow::Result<Identity> {
        let bytes = if_found(fs::read(home.join(IDENTITY)))?.unwrap_or_default();
        let Ok(identity) = serde_json::from_slice::<Identity>(&bytes) else {
            return Ok(Identity {
                format: FORMAT,
                id: HomeId(getrandom::u64().map_err(io::Error::other)?.to_be_bytes()),
                incarnation: 0,
                starts: Vec::new(),
                key: None,
            });
        };
        if identity.format > FORMAT {
            let message = "a later release of muster has used this home";
            return Err(Refusal::wrong_state(message, "upgrade muster").into());
        }
        Ok(identity)
    }

    fn count_start(&mut self) -> io::Result<()> {
        self.incarnation += 1;
        // 53 bits, which every reader of JSON can hold.
        let number = getrandom::u64().map_err(io::Error::other)? >> 11;
        self.starts.insert(0, number);
        self.starts.truncate(STARTS_REMEMBERED);
        if self.key.is_none() {
            let mut key = PrivateKey([0; 32]);
            getrandom::fill(&mut key.0).map_err(io::Error::other)?;
            self.key = Some(key);
        }
        Ok(())
    }

    fn save(&self, home: &Path) -> io::Result<()> {
        let write = || disk::write_durably(&home.join(IDENTITY), &to_json(self));
        if write().is_ok() {
            return Ok(());
        }
        // What an attempt left may be what fills the disk.
        free_disk_space(home)?;
        write()
    }
}

/// A worker's home directory, which this process has locked.
pub struct Home {
    pub(crate) folder: PathBuf,
    /// The home's identity, which already counts this start.
    pub identity: Identity,
    _lock: File,
}

/// Returns the process id of the worker that runs on `root`, if one does.
pub fn holder(root: &Path) -> Option<u32> {
    disk::lock_holder(&root.join("worker/lock"))
}

/// The incarnation of the last worker on `root`, if that worker can be restarted in place.
pub fn restartable_incarnation(root: &Path) -> Option<u64> {
    let folder = root.join("worker");
    let identity: Identity = serde_json::from_slice(&fs::read(folder.join(IDENTITY)).ok()?).ok()?;
    let announced = fs::read_to_string(folder.join(CAN_RESTART))
        .ok()?
        .parse()
        .ok();
    announced.filter(|incarnation| *incarnation == identity.incarnation)
}

/// How long ago the coordinator last answered the worker on `root`, if it has since its start.
pub fn last_contact(root: &Path) -> Option<Duration> {
    let contact = root.join("worker").join(CONTACT).metadata().ok()?;
    Some(contact.modified().ok()?.elapsed().unwrap_or_default())
}

/// Why the worker on `root` does not trust the server that answers it, if that is so.
pub fn wrong_key(root: &Path) -> Option<String> {
    fs::read_to_string(root.join("worker").join(WRONG_KEY)).ok()
}

/// Whether a worker runs on `root` and belongs to a cluster, not to the local pool.
pub fn serves_a_cluster(root: &Path) -> bool {
    holder(root).is_some() && root.join("worker").join(CLUSTER_MARK).exists()
}

impl Home {
    /// Records whether this worker belongs to a cluster, for [`serves_a_cluster`] to read.
    pub fn mark(&self, serves_a_cluster: bool) -> io::Result<()> {
        let mark = self.folder.join(CLUSTER_MARK);
        if serves_a_cluster {
            fs::write(mark, "")
        } else {
            if_found(fs::remove_file(mark)).map(drop)
        }
    }

    /// Locks the home, and counts one more start on it.
    pub fn lock(root: &Path) -> anyhow::Result<Home> {
        let unusable = |error: io::Error| {
            let message = format!("cannot use {}: {error}", root.join("worker").display());
            Refusal::bad_input(
                message,
                "set MUSTER_HOME to a folder on a local disk that you can write to",
            )
        };
        let folder = root.join("worker");
        let folder = disk::private_folder(&folder)
            .and_then(|()| folder.canonicalize())
            .map_err(unusable)?;
        folder
            .to_str()
            .ok_or_else(|| unusable(io::Error::other("its path is not UTF-8")))?;
        let Some(lock) = disk::lock(&folder.join("lock")).map_err(unusable)? else {
            return Err(already_in_use(root).into());
        };
        for name in ["slots", "outbox", "bulky", "envs", "heads"] {
            fs::create_dir_all(folder.join(name)).map_err(unusable)?;
        }
        if_found(fs::remove_file(folder.join(CONTACT))).map_err(unusable)?;
        let mut identity = Identity::read_or_create(&folder)?;
        identity.count_start()?;
        identity.save(&folder).map_err(unusable)?;
        install_python_modules(&folder).map_err(unusable)?;
        Ok(Home {
            folder,
            identity,
            _lock: lock,
        })
    }

    /// Removes what the attempts of an earlier worker left, except in the slots that are `in_use`.
    pub(crate) fn clear_slots(&self, in_use: &[usize]) -> io::Result<()> {
        clear_slots(&self.folder, |slot| {
            in_use
                .iter()
                .any(|number| slot.ends_with(number.to_string()))
        })
    }

    /// Records that this worker now handles USR2, for [`restartable_incarnation`] to read.
    pub(crate) fn mark_as_restartable(&self) -> io::Result<()> {
        fs::write(
            self.folder.join(CAN_RESTART),
            self.identity.incarnation.to_string(),
        )
    }

    /// Returns the folder of the slot with this number.
    pub(crate) fn slot(&self, number: usize) -> PathBuf {
        self.folder.join("slots").join(number.to_string())
    }

    /// Where a bulky file is kept until `gc` drops it.
    pub(crate) fn bulky(&self, hash: Hash) -> PathBuf {
        self.folder.join("bulky").join(hash.to_string())
    }

    /// The newest head that this worker has seen of a pool's ledger.
    pub(crate) fn bookmark(&self, pool: PoolKey) -> Option<Bookmark> {
        fs::read_to_string(self.folder.join("heads").join(pool.to_string()))
            .ok()?
            .trim()
            .parse()
            .ok()
    }

    /// Saves the newest head of a pool's ledger durably.
    pub(crate) fn save_bookmark(&self, pool: PoolKey, bookmark: Bookmark) -> io::Result<()> {
        disk::write_durably(
            &self.folder.join("heads").join(pool.to_string()),
            bookmark.to_string().as_bytes(),
        )
    }

    /// Returns the period of a lease in the pool that a worker on this home last joined.
    pub(crate) fn lease_ms(&self) -> Option<u64> {
        fs::read_to_string(self.folder.join(LEASE))
            .ok()?
            .parse()
            .ok()
    }

    /// Records the period of a lease, for the next worker.
    pub(crate) fn save_lease_ms(&self, lease_ms: u64) -> io::Result<()> {
        disk::write_durably(&self.folder.join(LEASE), lease_ms.to_string().as_bytes())
    }

    /// Records that the coordinator has just answered, for [`last_contact`] to read.
    pub(crate) fn note_contact(&self) -> io::Result<()> {
        File::create(self.folder.join(CONTACT))?.set_modified(SystemTime::now())
    }

    /// Records why the server is not trusted, or that it is, for [`wrong_key`] to read.
    pub(crate) fn note_wrong_key(&self, why: Option<String>) -> io::Result<()> {
        let path = self.folder.join(WRONG_KEY);
        match why {
            Some(why) => disk::write_durably(&path, why.as_bytes()),
            None => if_found(fs::remove_file(path)).map(drop),
        }
    }

    /// Returns the invite with which a worker on this home last joined a pool.
    pub fn invite(&self) -> Option<String> {
        fs::read_to_string(self.folder.join(INVITE)).ok()
    }

    /// Returns the paths that were hidden, if the last worker on this home isolated its units.
    pub fn isolation(&self) -> io::Result<Option<Vec<PathBuf>>> {
        let bytes = if_found(fs::read(self.folder.join(ISOLATION)))?;
        Ok(bytes
            .map(|bytes| serde_json::from_slice(&bytes))
            .transpose()?)
    }

    /// Records what [`Home::isolation`] is to return.
    pub fn keep_isolation(&self, hidden: Option<&[PathBuf]>) -> io::Result<()> {
        let file = self.folder.join(ISOLATION);
        match hidden {
            Some(hidden) => disk::write_durably(&file, &serde_json::to_vec(hidden)?),
            None => if_found(fs::remove_file(file)).map(drop),
        }
    }

    /// Saves `invite` durably, for later starts.
    pub fn keep_invite(&self, invite: &str) -> io::Result<()> {
        disk::write_durably(&self.folder.join(INVITE), invite.as_bytes())
    }
}

fn already_in_use(root: &Path) -> Refusal {
    let message = format!(
        "a worker already runs on {} (process {})",
        root.display(),
        holder(root).unwrap_or(0)
    );
    Refusal::wrong_state(
        message,
        "give each worker a MUSTER_HOME of its own; `muster stop` ends the local pool",
    )
}

/// Makes room on a full disk. The cache can be fetched again, and an attempt's checkpoint cannot, so that goes last.
fn free_disk_space(home: &Path) -> io::Result<()> {
    remove(&home.join("cache"))?;
    remove(&home.join(super::shared_inputs::FOLDER))?;
    clear_slots(home, has_unfinished_attempt)?;
    let has_room =
        || fs::write(home.join(CONTACT), "-").and_then(|()| fs::remove_file(home.join(CONTACT)));
    // A copy of a data set can be fetched again, and the checkpoint of an unfinished attempt cannot.
    if has_room().is_err() {
        remove(&home.join(super::data_sets::FOLDER))?;
    }
    has_room().or_else(|_| clear_slots(home, |_| false))
}

/// Removes slots with their temporary folders.
fn clear_slots(home: &Path, is_spared: impl Fn(&Path) -> bool) -> io::Result<()> {
    for entry in fs::read_dir(home.join("slots"))? {
        let slot = entry?.path();
        if !is_spared(&slot) {
            remove_temporary_folder(&slot.join(TEMPORARY_LINK));
            remove(&slot)?;
        }
    }
    Ok(())
}
