//! Manages the folder in which a user sees a study. The pool stores the study itself, and the folder
//! holds copies of its plan, reports and results.
//!
//! A small file links the folder to its job, and notes what was written there. So a copy that was
//! edited is noticed, and a file of the user's is moved aside, never written over.

mod exports;
mod permissions;
mod proof;
mod runners_files;
mod survey;

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::Context;
use muster_proto::api::JobStatus;
use muster_proto::files::to_json;
use muster_proto::ids::PoolKey;
use muster_proto::study::by_hand::QUEUE_FILE;
use muster_proto::{Code, Hash, JobId, Refusal, disk, study};
use serde::{Deserialize, Serialize};

use crate::Client;
use crate::terminal::note;

pub use exports::Refresh;
pub use proof::Proof;
pub use survey::{Evidence, list_files};

const LINK: &str = ".muster-study.json";
const REPLACED: &str = ".muster-replaced";
const PROOF: &str = ".muster-proof";
const EVENTS_FILE: &str = "workflow_events.jsonl";
const DECISIONS: &str = "decisions.log";
const PROVENANCE: &str = "idea_provenance.json";

/// The content of `.muster-study.json`, which ties a folder to its study and notes what muster wrote there.
#[derive(Serialize, Deserialize)]
pub struct Link {
    /// The key of the study's pool.
    pub pool: PoolKey,
    /// The study's job.
    pub job: JobId,
    /// The hash of the roles file that was given last.
    #[serde(default)]
    pub roles_file: Option<Hash>,
    /// The hash of each file as muster wrote it. While a file is replaced its earlier hash is kept too, in case the
    /// writing breaks off.
    #[serde(default)]
    written: BTreeMap<String, Vec<Hash>>,
    /// The number of the last event that the folder's logs have.
    #[serde(default)]
    logged: u64,
    /// How many of the study's runs have their files here.
    #[serde(default)]
    runs: usize,
}

/// A project folder, which may or may not have a study. It is locked for as long as this lives.
pub struct Folder {
    /// The folder's absolute path.
    pub root: PathBuf,
    _lock: fs::File,
}

/// A project folder that is linked to a study of the pool.
pub struct Project {
    /// The locked folder.
    pub folder: Folder,
    /// The folder's link to its study.
    pub link: Link,
}

/// Whether `path` is a project folder, or one of the files that a study keeps in one. `root` counts as a project
/// folder even before it has a link.
pub fn belongs_to_a_study(path: &Path, root: Option<&Path>) -> bool {
    let names = [
        LINK,
        REPLACED,
        PROOF,
        study::FINAL_REPORT,
        study::GATE,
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

/// The file in which a user described a study's idea.
pub struct Idea<'a> {
    /// Where the file was read.
    pub path: &'a Path,
    /// Its content.
    pub bytes: &'a [u8],
}

fn hash_of(path: &Path) -> Option<Hash> {
    if !path.is_file() {
        return None;
    }
    let (hash, _) = fs::File::open(path).and_then(Hash::of_reader).ok()?;
    Some(hash)
}

fn create_parent(path: &Path) -> io::Result<()> {
    match path.parent() {
        Some(parent) => fs::create_dir_all(parent),
        None => Ok(()),
    }
}

impl Folder {
    /// Locks a folder that exists, and waits for any other command that has it locked.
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

    /// Makes the folder if it is not there, and locks it.
    pub fn create(root: &Path) -> anyhow::Result<Folder> {
        fs::create_dir_all(root).with_context(|| format!("cannot make {}", root.display()))?;
        Ok(Folder::lock(root)?)
    }

    /// Reads the folder's link, if it has a study. An exported queue names its job too, so removing the link does
    /// not make that queue one to adopt.
    pub fn link(&self) -> Option<Link> {
        [LINK, QUEUE_FILE]
            .iter()
            .find_map(|name| serde_json::from_slice(&fs::read(self.root.join(name)).ok()?).ok())
    }

    /// Opens the folder's study, which must be in the client's pool.
    pub fn open(self, client: &Client) -> Result<Project, Refusal> {
        let project = self.open_alone()?;
        let link = &project.link;
        if client.pool_info()?.key != link.pool {
            let message = format!(
                "the study of {} is {} of another pool, {:.12}",
                project.folder.root.display(),
                link.job,
                link.pool
            );
            return Err(Refusal::wrong_state(
                message,
                "set MUSTER_HOME or MUSTER_SERVER as they were when it began",
            ));
        }
        Ok(project)
    }

    /// Opens the folder's study without asking any pool.
    pub fn open_alone(self) -> Result<Project, Refusal> {
        let remedy = "`muster engine init` or `muster study start` begins one";
        let link = self.link().ok_or_else(|| {
            Refusal::wrong_state(format!("{} has no study", self.root.display()), remedy)
        })?;
        Ok(Project { folder: self, link })
    }

    /// Links the folder to the study `job`, and writes its files there.
    pub fn bind(
        self,
        client: &Client,
        job: JobId,
        roles_file: Option<Hash>,
        idea: Option<Idea<'_>>,
    ) -> anyhow::Result<Project> {
        let link = Link {
            pool: client.pool_info()?.key,
            job,
            roles_file,
            written: BTreeMap::new(),
            logged: 0,
            runs: 0,
        };
        let mut project = Project { folder: self, link };
        project.save()?;
        // Another tool may have written the provenance, and check the idea against it.
        if let Some(Idea { path, bytes }) = idea
            && !project.path(PROVENANCE).exists()
        {
            let source = std::path::absolute(path)?.to_string_lossy().into_owned();
            let about = serde_json::json!({"source": source, "sha256": Hash::of(bytes), "bytes": bytes.len(), "job": job, "bound_at": muster_proto::Timestamp::now()});
            project.write(PROVENANCE, format!("{about:#}\n").as_bytes())?;
        }
        project.sync(client, Refresh::Everything)?;
        Ok(project)
    }
}

impl Project {
    /// Opens the folder that a job's study keeps on this machine, if it has one.
    pub fn of(client: &Client, status: &JobStatus) -> Option<Project> {
        status.study.as_ref()?;
        let folder = Folder::lock(Path::new(status.folder.as_ref()?)).ok()?;
        let project = folder.open(client).ok()?;
        (project.link.job == status.job).then_some(project)
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.root.join(name)
    }

    /// Writes the link to the folder.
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

    /// Refuses a folder whose exports of the queue or of the ledger have been edited.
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

    /// Makes room at `name`. What muster did not write there is kept, under `.muster-replaced`.
    pub fn move_aside(&self, name: &str) -> io::Result<()> {
        if self.path(name).symlink_metadata().is_err() || self.is_as_written(name) {
            return Ok(());
        }
        let mut places =
            (1..).map(|number| self.path(REPLACED).join(number.to_string()).join(name));
        let place = places
            .find(|place| place.symlink_metadata().is_err())
            .unwrap_or_default();
        create_parent(&place)?;
        fs::rename(self.path(name), &place)?;
        note(format!(
            "{name} is replaced; what was there is now {}",
            place.display()
        ));
        Ok(())
    }

    /// Writes one of the exports, and notes its hash in the link.
    fn write(&mut self, name: &str, bytes: &[u8]) -> anyhow::Result<()> {
        let path = self.path(name);
        let new = Hash::of(bytes);
        if hash_of(&path) != Some(new) {
            self.move_aside(name)?;
            let accepted = match hash_of(&path) {
                Some(old) => vec![old, new],
                None => vec![new],
            };
            self.link.written.insert(name.to_owned(), accepted);
            self.save()?;
            create_parent(&path)?;
            disk::write_durably(&path, bytes)?;
            fs::set_permissions(path, fs::Permissions::from_mode(0o644))?;
        }
        self.link.written.insert(name.to_owned(), vec![new]);
        Ok(())
    }
}

/// Adds `bytes` to the end of a file, which is made with its folder if it is not there.
pub fn append(path: &Path, bytes: &[u8]) -> io::Result<()> {
    create_parent(path)?;
    let mut file = fs::File::options().create(true).append(true).open(path)?;
    file.write_all(bytes)
}
