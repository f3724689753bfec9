//! What the coordinator's home remembers of its hosts: one file for each, in the folder `hosts`. None holds a password.

use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::Context;
use muster_proto::{Refusal, WorkerName, disk};
use serde::{Deserialize, Serialize};

/// A machine that `muster hosts add` has made a worker.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Host {
    /// The name of its worker.
    pub worker: WorkerName,
    /// The machine, as `ssh` takes it.
    pub host: String,
    /// The worker's home there, which also holds the binary.
    pub home: String,
    /// Whether it reaches the pool through a tunnel.
    pub tunnel: bool,
    /// Whether cron or systemd starts the worker after a reboot.
    pub starts_at_boot: bool,
    /// The `SSH_AUTH_SOCK` of the shell that added it, which the coordinator's process may lack.
    pub agent: Option<PathBuf>,
}

fn folder(root: &Path) -> PathBuf {
    root.join("hosts")
}

fn files(root: &Path) -> io::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in disk::if_found(fs::read_dir(folder(root)))?
        .into_iter()
        .flatten()
    {
        let path = entry?.path();
        if path
            .extension()
            .is_some_and(|extension| extension == "json")
        {
            files.push(path);
        }
    }
    files.sort();
    Ok(files)
}

/// Whether the pool on `root` has a host.
pub fn any_on(root: &Path) -> bool {
    files(root).is_ok_and(|files| !files.is_empty())
}

/// Returns the hosts of the pool on `root`, in the order of their names.
pub fn all(root: &Path) -> anyhow::Result<Vec<Host>> {
    let mut hosts = Vec::new();
    for path in files(root)? {
        if let Some(bytes) = disk::if_found(fs::read(&path))? {
            let host = serde_json::from_slice(&bytes);
            hosts.push(host.with_context(|| format!("{} is damaged", path.display()))?);
        }
    }
    Ok(hosts)
}

/// Returns the hosts with these names. A name is that of the worker, or the one that `ssh` takes.
pub fn named(root: &Path, names: &[String]) -> anyhow::Result<Vec<Host>> {
    let hosts = all(root)?;
    let mut chosen = Vec::new();
    for name in names {
        let by_worker = hosts.iter().find(|host| host.worker.as_str() == name);
        let Some(host) = by_worker.or_else(|| hosts.iter().find(|host| host.host == *name)) else {
            let message = format!("`{name}` is not a host of this pool");
            return Err(Refusal::not_found(message, "`muster hosts list` shows them").into());
        };
        if !chosen.contains(host) {
            chosen.push(host.clone());
        }
    }
    Ok(chosen)
}

impl Host {
    fn file(&self, root: &Path, extension: &str) -> PathBuf {
        folder(root).join(format!("{}.{extension}", self.worker))
    }

    pub fn save(&self, root: &Path) -> io::Result<()> {
        disk::private_folder(&folder(root))?;
        disk::write_durably(&self.file(root, "json"), &serde_json::to_vec(self)?)
    }

    pub fn delete(&self, root: &Path) -> io::Result<()> {
        disk::if_found(fs::remove_file(self.file(root, "json")))?;
        self.set_tunnel_error(root, None)
    }

    /// Why its tunnel last ended, unless it has been opened again since.
    pub fn tunnel_error(&self, root: &Path) -> Option<String> {
        fs::read_to_string(self.file(root, "error")).ok()
    }

    pub fn set_tunnel_error(&self, root: &Path, error: Option<&str>) -> io::Result<()> {
        let file = self.file(root, "error");
        match error {
            Some(error) => fs::write(file, error),
            None => disk::if_found(fs::remove_file(file)).map(drop),
        }
    }
}
