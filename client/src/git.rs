//! Runs the `git` program, without any of the user's hooks.

use std::ffi::OsStr;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use muster_proto::receipt::Revision;

/// A folder in which git is run. Errors are sentences for the user.
pub struct Git {
    folder: PathBuf,
    env: Vec<(&'static str, String)>,
}

impl Git {
    /// Returns git for a repository of muster's own. It ignores the user's configuration, so its commits are the
    /// same on every machine.
    pub fn isolated(folder: &Path) -> Git {
        let fixed = [
            ("GIT_CONFIG_GLOBAL", "/dev/null"),
            ("GIT_CONFIG_NOSYSTEM", "1"),
            ("GIT_AUTHOR_NAME", "muster"),
            ("GIT_AUTHOR_EMAIL", "muster@localhost"),
            ("GIT_AUTHOR_DATE", "2000-01-01T00:00:00Z"),
            ("GIT_COMMITTER_NAME", "muster"),
            ("GIT_COMMITTER_EMAIL", "muster@localhost"),
            ("GIT_COMMITTER_DATE", "2000-01-01T00:00:00Z"),
        ];
        Git {
            folder: folder.to_owned(),
            env: fixed.map(|(name, value)| (name, value.to_owned())).into(),
        }
    }

    /// Returns git with the user's configuration, for one of the user's repositories.
    pub fn of_user(folder: &Path) -> Git {
        Git {
            folder: folder.to_owned(),
            env: Vec::new(),
        }
    }

    /// Runs git with these arguments, and returns what it prints.
    pub fn run(&self, words: &[&str]) -> Result<String, String> {
        self.run_with_input(words, &[])
            .map(|out| String::from_utf8_lossy(&out).trim_end().to_owned())
    }

    /// Runs git with `input` on its standard input, and returns the exact bytes that it prints.
    pub fn run_with_input(&self, words: &[&str], input: &[u8]) -> Result<Vec<u8>, String> {
        let mut command = Command::new("git");
        command
            .args([
                "-c",
                "core.hooksPath=/dev/null",
                "-c",
                "core.quotePath=false",
                "-c",
                "gc.auto=0",
                "-c",
                "commit.gpgSign=false",
            ])
            .args(words);
        for name in ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE"] {
            command.env_remove(name);
        }
        command
            .current_dir(&self.folder)
            .envs(self.env.iter().cloned())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let mut child = command
            .spawn()
            .map_err(|error| format!("git cannot be started ({error}); install it"))?;
        let stdin = child.stdin.take();
        let output = std::thread::scope(|scope| {
            if let Some(mut stdin) = stdin {
                scope.spawn(move || stdin.write_all(input));
            }
            child.wait_with_output().map_err(|error| error.to_string())
        })?;
        if !output.status.success() {
            let complaint = String::from_utf8_lossy(&output.stderr);
            return Err(format!("git {} failed: {}", words[0], complaint.trim()));
        }
        Ok(output.stdout)
    }

    /// Whether the folder lies in a repository. This starts no process.
    pub fn is_in_repository(&self) -> bool {
        self.folder
            .ancestors()
            .any(|folder| folder.join(".git").exists())
    }

    /// Returns the commit that is checked out, and whether the folder differs from it.
    pub fn revision(&self) -> Option<Revision> {
        let words = [
            "--no-optional-locks",
            "status",
            "--porcelain=v2",
            "--branch",
            "--no-ahead-behind",
            "-unormal",
            ".",
        ];
        if !self.is_in_repository() {
            return None;
        }
        let status = self.run(&words).ok()?;
        let commit = status
            .lines()
            .find_map(|line| line.strip_prefix("# branch.oid "))?;
        // A snapshot never holds Python's caches.
        let is_change = |line: &str| !line.starts_with('#') && !line.ends_with("__pycache__/");
        (commit != "(initial)").then(|| Revision {
            commit: commit.to_owned(),
            dirty: status.lines().any(is_change),
        })
    }

    /// Returns the files that git tracks below the folder, those of submodules too. Outside a repository there are
    /// none.
    pub fn tracked_files(&self) -> Vec<PathBuf> {
        if !self.is_in_repository() {
            return Vec::new();
        }
        let listed = self
            .run_with_input(&["ls-files", "-z", "--recurse-submodules"], &[])
            .unwrap_or_default();
        let names = listed
            .split(|byte| *byte == 0)
            .filter(|name| !name.is_empty());
        names
            .map(|name| self.folder.join(OsStr::from_bytes(name)))
            .collect()
    }

    /// Makes the folder a repository with one commit of all that it holds, and returns that commit.
    pub fn init_with_commit(&self) -> Result<String, String> {
        self.run(&["init", "--quiet", "--initial-branch=work", "--template="])?;
        for (key, value) in [("user.name", "agent"), ("user.email", "agent@localhost")] {
            self.run(&["config", key, value])?;
        }
        self.run(&["add", "--all", "--force"])?;
        self.commit("The code as it was given")
    }

    /// Commits every change in the folder but Python's caches, and returns the commit.
    pub fn commit(&self, message: &str) -> Result<String, String> {
        self.run(&[
            "add",
            "--all",
            "--",
            ".",
            ":(exclude,glob)**/__pycache__/**",
        ])?;
        self.run(&["commit", "--quiet", "--allow-empty", "--message", message])?;
        self.run(&["rev-parse", "HEAD"])
    }
}
