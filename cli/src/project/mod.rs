//! A study's project folder. The pool has the truth, and the folder has copies of it.
//!
//! A small file links the folder to its job, and notes what was written there. So a copy that was
//! edited is noticed, and a file of the user's is moved aside, never written over.

mod exports;
mod survey;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Context;
use muster_proto::api::{JobStatus, PoolInfo};
use muster_proto::files::to_json;
use muster_proto::ids::PoolKey;
use muster_proto::study::by_hand::QUEUE_FILE;
use muster_proto::{Code, Hash, JobId, Refusal, disk, study};
use serde::{Deserialize, Serialize};

pub use survey::{Depth, list_files};

use crate::client::Client;

const LINK: &str = ".muster-study.json";
const REPLACED: &str = ".muster-replaced";
const EVENTS_FILE: &str = "workflow_events.jsonl";
const DECISIONS: &str = "decisions.log";
const PROVENANCE: &str = "idea_provenance.json";

#[derive(Serialize, Deserialize)]
pub struct Link {
    pool: PoolKey,
    pub job: JobId,
    /// The text of the roles file that was given last.
    #[serde(default)]
    pub roles_file: Option<Hash>,
    /// Each copy as it was written. An export also as it was before, in case the writing broke off.
    #[serde(default)]
    written: BTreeMap<String, Vec<Hash>>,
    /// The last event that the logs have, and how many runs have their files here.
    #[serde(default)]
    logged: u64,
    #[serde(default)]
    runs: usize,
}

/// It is locked for as long as this lives.
pub struct Folder {
    pub root: PathBuf,
    _lock: fs::File,
}

pub struct Project {
    pub folder: Folder,
    pub link: Link,
}

/// Whether `path` is a project, or one of the files that a study keeps there: of `root`, or of any other.
pub fn is_its_own(path: &Path, root: Option<&Path>) -> bool {
    let names = [
        LINK,
        REPLACED,
        EVENTS_FILE,
        DECISIONS,
        PROVENANCE,
        QUEUE_FILE,
        study::IDEA,
        study::PLAN,
        "code",
        "results",
    ];
    let is_project = |folder: &Path| Some(folder) == root || folder.join(LINK).exists();
    is_project(path)
        || (names
            .iter()
            .chain(&study::REPORTS)
            .any(|name| path.ends_with(name))
            && path.parent().is_some_and(is_project))
}

fn hash_of(path: &Path) -> Option<Hash> {
    path.is_file()
        .then(|| fs::File::open(path).and_then(Hash::of_reader).ok())
        .flatten()
        .map(|(hash, _)| hash)
}

impl Folder {
    pub fn lock(root: &Path) -> Result<Folder, Refusal> {
        let locked = root.canonicalize().and_then(|root| {
            fs::read_dir(&root)?;
            let file = fs::File::open(&root)?;
            file.lock().map(|()| Folder { root, _lock: file })
        });
        locked.map_err(|error| {
            Refusal::bad_input(
                format!("cannot open the project {}: {error}", root.display()),
                "check --project-root; `muster engine init` and `muster study start` make one",
            )
        })
    }

    pub fn create(root: &Path) -> anyhow::Result<Folder> {
        fs::create_dir_all(root).with_context(|| format!("cannot make {}", root.display()))?;
        Ok(Folder::lock(root)?)
    }

    /// A queue that was exported names its job too, so removing the link does not make it one to adopt.
    pub fn link(&self) -> Option<Link> {
        [LINK, QUEUE_FILE]
            .iter()
            .find_map(|name| serde_json::from_slice(&fs::read(self.root.join(name)).ok()?).ok())
    }

    pub fn open(self, client: &Client) -> Result<Project, Refusal> {
        let remedy = "`muster engine init` or `muster study start` begins one";
        let link = self.link().ok_or_else(|| {
            Refusal::wrong_state(format!("{} has no study", self.root.display()), remedy)
        })?;
        if client.get::<PoolInfo>("/pool", &[])?.key != link.pool {
            let message = format!(
                "the study of {} is {} of another pool, {:.12}",
                self.root.display(),
                link.job,
                link.pool
            );
            return Err(Refusal::wrong_state(
                message,
                "set MUSTER_HOME or MUSTER_SERVER as they were when it began",
            ));
        }
        Ok(Project { folder: self, link })
    }

    /// For a study that has just begun. `idea` says where its idea came from.
    pub fn bind(
        self,
        client: &Client,
        job: JobId,
        roles_file: Option<Hash>,
        idea: Option<(&Path, &[u8])>,
    ) -> anyhow::Result<Project> {
        let link = Link {
            pool: client.get::<PoolInfo>("/pool", &[])?.key,
            job,
            roles_file,
            written: BTreeMap::new(),
            logged: 0,
            runs: 0,
        };
        let mut project = Project { folder: self, link };
        project.save()?;
        if let Some((path, bytes)) = idea {
            let source = std::path::absolute(path)?.to_string_lossy().into_owned();
            let about = serde_json::json!({"source": source, "sha256": Hash::of(bytes), "bytes": bytes.len(), "job": job, "bound_at": muster_proto::Timestamp::now()});
            project.write(PROVENANCE, format!("{about:#}\n").as_bytes())?;
        }
        project.sync(client, true)?;
        Ok(project)
    }
}

impl Project {
    /// The project that a job's study keeps on this machine, if it has one.
    pub fn of(client: &Client, status: &JobStatus) -> Option<Project> {
        let folder = Folder::lock(Path::new(
            status.folder.as_ref().filter(|_| status.study.is_some())?,
        ))
        .ok()?;
        folder
            .open(client)
            .ok()
            .filter(|project| project.link.job == status.job)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.root.join(name)
    }

    pub fn save(&self) -> anyhow::Result<()> {
        disk::write_durably(&self.path(LINK), &to_json(&self.link))
            .with_context(|| format!("cannot write to {}", self.folder.root.display()))
    }

    fn is_as_written(&self, name: &str) -> bool {
        hash_of(&self.path(name)).is_some_and(|hash| {
            self.link
                .written
                .get(name)
                .is_some_and(|known| known.contains(&hash))
        })
    }

    pub fn check_exports(&self) -> Result<(), Refusal> {
        let Some(name) = [QUEUE_FILE, EVENTS_FILE]
            .into_iter()
            .find(|name| !self.is_as_written(name))
        else {
            return Ok(());
        };
        let root = muster_proto::text::shell_word(&self.folder.root.to_string_lossy());
        let remedy = format!(
            "`muster study sync --project-root {root}` restores it, and `muster add {} PLAN` adds units for the pool's workers",
            self.link.job
        );
        Err(Refusal::new(
            Code::QueueRewritten,
            format!("{name} was edited or removed, and it is only an export of the ledger"),
            remedy,
        ))
    }

    /// Makes room at `name`. What muster did not write there is kept.
    pub fn move_aside(&self, name: &str) -> std::io::Result<()> {
        if self.path(name).symlink_metadata().is_err() || self.is_as_written(name) {
            return Ok(());
        }
        let mut places =
            (1..).map(|number| self.path(REPLACED).join(number.to_string()).join(name));
        let place = places
            .find(|place| place.symlink_metadata().is_err())
            .unwrap_or_default();
        place.parent().map_or(Ok(()), fs::create_dir_all)?;
        fs::rename(self.path(name), &place)?;
        tell!(
            "note: {name} is replaced; what was there is now {}",
            place.display()
        );
        Ok(())
    }

    fn write(&mut self, name: &str, bytes: &[u8]) -> anyhow::Result<()> {
        let path = self.path(name);
        let new = Hash::of(bytes);
        if hash_of(&path) != Some(new) {
            self.move_aside(name)?;
            self.link.written.insert(
                name.to_owned(),
                hash_of(&path).into_iter().chain([new]).collect(),
            );
            self.save()?;
            path.parent().map_or(Ok(()), fs::create_dir_all)?;
            disk::write_durably(&path, bytes)?;
            fs::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(0o644))?;
        }
        self.link.written.insert(name.to_owned(), vec![new]);
        Ok(())
    }

    pub fn append(&self, name: &str, bytes: &[u8]) -> std::io::Result<()> {
        append(&self.path(name), bytes)
    }
}

pub fn append(path: &Path, bytes: &[u8]) -> std::io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    std::io::Write::write_all(
        &mut fs::File::options().create(true).append(true).open(path)?,
        bytes,
    )
}
