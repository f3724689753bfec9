//! The coordinator's folder, `$MUSTER_HOME/pool`. Only its owner can enter it.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use anyhow::Context;
use ed25519_dalek::SigningKey;
use muster_proto::api::Endpoint;
use muster_proto::files::to_json;
use muster_proto::{Refusal, disk};

pub(crate) const KEY: &str = "key";
pub(crate) const TOKEN: &str = "token";
pub(crate) const TLS_KEY: &str = "tls-key.pem";
pub(crate) const TLS_CERT: &str = "tls-cert.pem";
pub(crate) const NATS_COORDINATOR: &str = "nats-coordinator";
pub(crate) const NATS_FOLLOWER: &str = "nats-follower";
pub(crate) const INVITES: &str = "invites.json";
pub(crate) const CLUSTER_MARK: &str = "cluster";
pub(crate) const SLURM_ALLOCATORS: &str = "slurm.json";
pub(crate) const BUCKET: &str = "bucket";
pub(crate) const REPORTS: &str = "reports";
/// The files that make a pool the same pool to its workers and users. A backup holds them.
pub(crate) const IDENTITY: [&str; 8] = [
    KEY,
    TOKEN,
    TLS_KEY,
    NATS_COORDINATOR,
    NATS_FOLLOWER,
    INVITES,
    CLUSTER_MARK,
    SLURM_ALLOCATORS,
];

/// A home that this process has locked.
pub struct Home {
    /// The folder `pool` in the home.
    pub folder: PathBuf,
    _lock: File,
}

pub(crate) fn folder(root: &Path) -> PathBuf {
    root.join("pool")
}

/// The folder in which the pool on `root` leaves the report of each campaign that has ended.
pub fn reports(root: &Path) -> PathBuf {
    folder(root).join(REPORTS)
}

/// Whether `muster coordinator` was the last to use `root`.
pub fn is_a_clusters(root: &Path) -> bool {
    folder(root).join(CLUSTER_MARK).exists()
}

/// The process of the coordinator that runs on `root`.
pub fn holder(root: &Path) -> Option<u32> {
    disk::lock_holder(&folder(root).join("lock"))
}

/// The address and the token of the coordinator that runs on `root`, once it serves.
pub fn endpoint(root: &Path) -> Option<(Endpoint, String)> {
    let endpoint: Endpoint =
        serde_json::from_slice(&fs::read(folder(root).join("endpoint.json")).ok()?).ok()?;
    let token = fs::read_to_string(folder(root).join(TOKEN)).ok()?;
    (holder(root) == Some(endpoint.pid)).then(|| (endpoint, token.trim().to_owned()))
}

pub(crate) fn random<const N: usize>() -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).map_err(io::Error::other)?;
    Ok(bytes)
}

impl Home {
    /// Locks the home at `root`, so that no second coordinator uses it.
    pub fn lock(root: &Path) -> anyhow::Result<Home> {
        let folder = folder(root);
        let lock = disk::private_folder(&folder)
            .and_then(|()| disk::lock(&folder.join("lock")))
            .map_err(|error| {
                let message = format!("cannot use {}: {error}", folder.display());
                Refusal::bad_input(
                    message,
                    "set MUSTER_HOME to a folder on a local disk that you can write to",
                )
            })?;
        let taken = || {
            let message = format!(
                "a coordinator already runs on {} (process {})",
                root.display(),
                holder(root).unwrap_or(0)
            );
            Refusal::wrong_state(
                message,
                "stop it first (`muster stop` ends a local pool), or use another MUSTER_HOME",
            )
        };
        let home = Home {
            _lock: lock.ok_or_else(taken)?,
            folder,
        };
        home.withdraw();
        Ok(home)
    }

    /// The hexadecimal secret in the file `name`, which is made on first use.
    pub(crate) fn secret(&self, name: &str) -> anyhow::Result<String> {
        let path = self.folder.join(name);
        if !path.exists() {
            disk::write_durably(&path, (hex::encode(random::<32>()?) + "\n").as_bytes())?;
        }
        let secret =
            fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))?;
        anyhow::ensure!(
            secret.trim().len() >= 16,
            "{} is damaged: remove it to have a new one made",
            path.display()
        );
        Ok(secret.trim().to_owned())
    }

    pub(crate) fn signing_key(&self) -> anyhow::Result<SigningKey> {
        let mut seed = [0; 32];
        hex::decode_to_slice(self.secret(KEY)?, &mut seed)
            .context("the pool's key is damaged: put back a copy")?;
        Ok(SigningKey::from_bytes(&seed))
    }

    pub(crate) fn announce(&self, endpoint: &Endpoint) -> io::Result<()> {
        disk::write_durably(&self.folder.join("endpoint.json"), &to_json(endpoint))
    }

    pub(crate) fn withdraw(&self) {
        // One that is left behind is harmless: `endpoint` believes it only while its process has the lock.
        fs::remove_file(self.folder.join("endpoint.json")).ok();
    }
}
