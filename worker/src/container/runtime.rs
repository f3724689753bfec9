//! Finds the container runtimes of a machine, and asks them about images.
//!
//! A worker only looks at its `PATH` when it starts. Whether a runtime works is tried when a unit first needs it.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Read, Seek, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Mutex;
use std::time::{Duration, Instant, SystemTime};

use muster_proto::ids::Hashing;
use muster_proto::{Hash, text};
use serde::{Deserialize, Serialize};

use crate::mutex::lock;

/// A runtime that has not answered a question by then is taken to hang.
const ANSWER_WITHIN: Duration = Duration::from_secs(60);
/// How Apptainer names an image in a registry. The other runtimes take the rest of such a name.
const REGISTRY_PREFIX: &str = "docker://";

/// A program that runs containers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum RuntimeKind {
    /// Podman, with or without root.
    Podman,
    /// Docker, whose daemon must run on the worker's machine.
    Docker,
    /// Apptainer, which also runs SIF files and folders.
    Apptainer,
}

impl RuntimeKind {
    /// All kinds, in the order of preference.
    pub const ALL: [RuntimeKind; 3] = [Self::Podman, Self::Docker, Self::Apptainer];

    /// Returns the name of its command.
    pub fn program(self) -> &'static str {
        match self {
            Self::Podman => "podman",
            Self::Docker => "docker",
            Self::Apptainer => "apptainer",
        }
    }

    /// Whether its command is on this process's `PATH`.
    pub fn is_installed(self) -> bool {
        let path = std::env::var_os("PATH").unwrap_or_default();
        std::env::split_paths(&path).any(|folder| folder.join(self.program()).is_file())
    }

    fn understands(self, image: &str) -> bool {
        let is_for_apptainer = image.starts_with('/') || in_registry(image).contains("://");
        self == Self::Apptainer || !is_for_apptainer
    }

    /// Runs its command with `arguments`. Returns what that prints, or else its complaint.
    pub(super) fn ask(self, arguments: &[&str]) -> Result<String, String> {
        let mut command = Command::new(self.program());
        command.args(arguments);
        let answer = run_briefly(&mut command).unwrap_or_else(|error| Err(error.to_string()));
        answer.map_err(|why| format!("{}: {}", self.program(), text::clip(why.trim(), 500)))
    }
}

fn in_registry(image: &str) -> &str {
    image.strip_prefix(REGISTRY_PREFIX).unwrap_or(image)
}

/// Returns a command's standard output if it succeeds, and otherwise its standard error. Both go to files,
/// because a runtime may leave a process behind that would hold a pipe open.
fn run_briefly(command: &mut Command) -> io::Result<Result<String, String>> {
    let output = tempfile::tempfile()?;
    let errors = tempfile::tempfile()?;
    command.stdin(Stdio::null());
    command.stdout(output.try_clone()?);
    let mut child = command.stderr(errors.try_clone()?).spawn()?;
    let deadline = Instant::now() + ANSWER_WITHIN;
    let status = loop {
        if let Some(status) = child.try_wait()? {
            break status;
        }
        if deadline <= Instant::now() {
            child.kill()?;
            child.wait()?;
            return Err(io::ErrorKind::TimedOut.into());
        }
        std::thread::sleep(Duration::from_millis(5));
    };
    let read = |mut file: File| -> io::Result<String> {
        let mut bytes = Vec::new();
        file.rewind()?;
        file.take(1 << 20).read_to_end(&mut bytes)?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    };
    if status.success() {
        read(output).map(Ok)
    } else {
        read(errors).map(Err)
    }
}

/// A runtime that has been found to work.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Runtime {
    pub kind: RuntimeKind,
    /// Whether root in a container is the worker's user outside it.
    pub maps_root_to_user: bool,
}

/// An image that is on this machine.
pub(crate) struct LocalImage {
    /// What the runtime is told to run.
    pub reference: String,
    pub digest: String,
    /// The name under which a registry serves exactly this content.
    pub source: Option<String>,
}

/// What the slots of a worker share about its runtimes.
#[derive(Default)]
pub(crate) struct Runtimes {
    working: Mutex<HashMap<RuntimeKind, Runtime>>,
    /// The hash of each SIF file, with the time of the change that it was taken after.
    file_hashes: Mutex<HashMap<PathBuf, (SystemTime, Hash)>>,
}

impl Runtimes {
    /// Returns the first of `installed` that works and can run `image`, or else what is wrong with each that could.
    pub fn choose(&self, installed: &[RuntimeKind], image: &str) -> Result<Runtime, Vec<String>> {
        let mut complaints = Vec::new();
        for &kind in installed.iter().filter(|kind| kind.understands(image)) {
            let known = lock(&self.working).get(&kind).copied();
            match known.map_or_else(|| Runtime::try_out(kind), Ok) {
                Ok(runtime) => {
                    lock(&self.working).insert(kind, runtime);
                    return Ok(runtime);
                }
                Err(why) => complaints.push(why),
            }
        }
        Err(complaints)
    }

    /// Returns the image that `name` stands for on this machine, if it is here. `home` is the worker's.
    pub fn look_up(&self, runtime: Runtime, name: &str, home: &Path) -> Option<LocalImage> {
        if runtime.kind != RuntimeKind::Apptainer {
            return inspect(runtime.kind, in_registry(name));
        }
        let path = Runtime::file_of(name, home);
        let is_exact = !name.starts_with('/') && name.contains("@sha256:");
        Some(LocalImage {
            digest: format!("sha256:{}", self.hash_of(&path).ok()?),
            reference: path.to_string_lossy().into_owned(),
            source: is_exact.then(|| in_registry(name).to_owned()),
        })
    }

    fn hash_of(&self, path: &Path) -> io::Result<Hash> {
        let found = path.metadata()?;
        if found.is_dir() {
            return hash_of_folder(path);
        }
        let changed = found.modified()?;
        let mut known = lock(&self.file_hashes);
        if let Some(&(_, hash)) = known.get(path).filter(|(at, _)| *at == changed) {
            return Ok(hash);
        }
        let (hash, _) = Hash::of_reader(File::open(path)?)?;
        known.insert(path.to_owned(), (changed, hash));
        Ok(hash)
    }
}

impl Runtime {
    fn try_out(kind: RuntimeKind) -> Result<Runtime, String> {
        let maps_root_to_user = match kind {
            RuntimeKind::Podman => kind.ask(&["info"]).map(|_| true)?,
            RuntimeKind::Docker => kind
                .ask(&["info", "--format", "{{.SecurityOptions}}"])?
                .contains("rootless"),
            RuntimeKind::Apptainer => kind.ask(&["version"]).map(|_| false)?,
        };
        Ok(Runtime {
            kind,
            maps_root_to_user,
        })
    }

    /// Returns where Apptainer's image `name` is, or is put when it has been pulled.
    pub fn file_of(name: &str, home: &Path) -> PathBuf {
        if name.starts_with('/') {
            return name.into();
        }
        let key = Hash::of(in_registry(name).as_bytes());
        home.join(format!("images/{key:.32}.sif"))
    }

    /// Returns the command that pulls `name`. Only Apptainer needs a `file` to write.
    pub fn pull_command(self, name: &str, file: &Path) -> Vec<String> {
        let mut words = vec![self.kind.program().to_owned(), "pull".to_owned()];
        if self.kind != RuntimeKind::Apptainer {
            words.push(in_registry(name).to_owned());
            return words;
        }
        let prefix = if name.contains("://") {
            ""
        } else {
            REGISTRY_PREFIX
        };
        words.push("--force".to_owned());
        words.push(file.to_string_lossy().into_owned());
        words.push(format!("{prefix}{name}"));
        words
    }
}

/// Asks Podman or Docker for an image that it has.
fn inspect(kind: RuntimeKind, name: &str) -> Option<LocalImage> {
    let format = "{{.Id}}{{range .RepoDigests}} {{.}}{{end}}";
    let answer = kind.ask(&["image", "inspect", "--format", format, name]);
    let answer = answer.ok()?;
    let mut words = answer.split_whitespace();
    let digest = format!("sha256:{}", words.next()?.trim_start_matches("sha256:"));
    // Podman gives this name to an image that no registry has.
    let mut sources = words.filter(|source| !source.starts_with("localhost/"));
    Some(LocalImage {
        reference: digest.clone(),
        digest,
        source: sources.next().map(str::to_owned),
    })
}

/// Hashes the names, sizes and times of the files below `root`. Links are not followed, since they lead into the image.
fn hash_of_folder(root: &Path) -> io::Result<Hash> {
    let mut hashing = Hashing::new(io::sink());
    let mut pending = vec![root.to_owned()];
    while let Some(folder) = pending.pop() {
        // What the worker cannot list, its units cannot use.
        let entries = fs::read_dir(&folder).into_iter().flatten().flatten();
        let mut paths: Vec<PathBuf> = entries.map(|entry| entry.path()).collect();
        paths.sort();
        for path in paths {
            let found = path.symlink_metadata()?;
            if found.is_dir() {
                pending.push(path);
                continue;
            }
            let inner = path.strip_prefix(root).unwrap_or(&path);
            hashing.write_all(inner.as_os_str().as_bytes())?;
            write!(hashing, "\0{}\0{}\0", found.len(), found.mtime())?;
        }
    }
    Ok(hashing.finish().0)
}
