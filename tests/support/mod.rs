//! Helpers that run the real binary in a sandbox, with folders and ports of its own. The end-to-end tests and the
//! benchmarks share them.
#![allow(dead_code, reason = "each benchmark uses only a part")]

mod browser;
mod cluster;
mod process;
mod server;
mod terminal;

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;

#[allow(unused_imports, reason = "each benchmark uses only a part")]
pub use {
    browser::Browser,
    cluster::{Cluster, http, nats_server},
    process::{Port, Process, inside, is_alive, peak_mib, signal},
    server::{Server, response},
    terminal::Terminal,
};

pub const ROOT: &str = env!("CARGO_MANIFEST_DIR");
/// Far longer than anything takes, so that only a hang reaches it.
const DEADLINE: Duration = Duration::from_secs(120);

#[track_caller]
pub fn wait_for<T>(what: &str, mut found: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        let asked = Instant::now();
        if let Some(found) = found() {
            return found;
        }
        assert!(started.elapsed() < DEADLINE, "waited in vain until {what}");
        // A check that starts a process would otherwise take a whole core from what it waits for.
        std::thread::sleep(
            (asked.elapsed() * 4).clamp(Duration::from_millis(25), Duration::from_secs(1)),
        );
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}

#[track_caller]
pub fn assert_has(text: &str, words: &str) {
    assert!(text.contains(words), "`{words}` is not in:\n{text}");
}

/// One field of each object of a JSON array, as text.
pub fn column(rows: &Value, pointer: &str) -> Vec<String> {
    let text = |value: &Value| {
        value
            .as_str()
            .map_or_else(|| value.to_string(), str::to_owned)
    };
    rows.as_array()
        .unwrap()
        .iter()
        .map(|row| text(row.pointer(pointer).unwrap_or(&Value::Null)))
        .collect()
}

pub struct Ran {
    pub code: i32,
    pub bytes: Vec<u8>,
    pub out: String,
    pub err: String,
}

impl Ran {
    pub fn of(command: &mut Command) -> Ran {
        let output = command.output().unwrap();
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Ran {
            code: output.status.code().unwrap_or(-1),
            out: text(&output.stdout),
            err: text(&output.stderr),
            bytes: output.stdout,
        }
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Ran {
        assert_eq!(
            self.code, code,
            "it printed:\n{:.3000}\n{:.3000}",
            self.out, self.err
        );
        self
    }

    /// On either stream.
    #[track_caller]
    pub fn says(self, words: &str) -> Ran {
        assert_has(&format!("{}{}", self.out, self.err), words);
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.out)
            .unwrap_or_else(|error| panic!("{error}:\n{}\n{}", self.out, self.err))
    }
}

/// A project folder, a home, and a folder `$MARKS` in which units leave signs of what they did.
pub struct Sandbox {
    root: tempfile::TempDir,
    pub project: PathBuf,
    pub home: PathBuf,
    pub env: Vec<(&'static str, OsString)>,
}

impl Sandbox {
    pub fn new() -> Sandbox {
        Sandbox::within(&std::env::temp_dir())
    }

    pub fn within(parent: &Path) -> Sandbox {
        let root = tempfile::Builder::new()
            .prefix("muster-")
            .tempdir_in(parent)
            .unwrap();
        let project = root.path().join("projet d'été");
        let marks = root.path().join("marks");
        [&project, &marks]
            .into_iter()
            .for_each(|folder| fs::create_dir(folder).unwrap());
        let env = vec![
            ("MARKS", marks.into()),
            ("MUSTER_GRACE", "300ms".into()),
            ("MUSTER_SLOTS", "4".into()),
        ];
        Sandbox {
            home: root.path().join("home"),
            root,
            project,
            env,
        }
    }

    pub fn with(mut self, name: &'static str, value: impl Into<OsString>) -> Sandbox {
        self.env.push((name, value.into()));
        self
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        let path = self.project.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    pub fn read(&self, name: impl AsRef<Path>) -> String {
        fs::read_to_string(self.project.join(name)).unwrap()
    }

    /// `line` is split at spaces.
    pub fn command(&self, line: &str) -> Command {
        let mut command = self.program(env!("CARGO_BIN_EXE_muster"));
        command.args(line.split_whitespace());
        command
    }

    /// Returns a command that runs `program` in the project, with this pool as its own.
    pub fn program(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        let is_setting = |name: &str| {
            ["MUSTER_", "OTEL_", "TRACEPARENT"]
                .iter()
                .any(|it| name.starts_with(it))
        };
        for (name, _) in std::env::vars_os().filter(|(name, _)| is_setting(&name.to_string_lossy()))
        {
            command.env_remove(name);
        }
        command.current_dir(&self.project).stdin(Stdio::null());
        // What commands print must not depend on how full this machine's disk is.
        command.env("MUSTER_DISK_WARNING", "1MiB");
        // Only what a test declares is a GPU, also on a machine that has some.
        command
            .env("CUDA_VISIBLE_DEVICES", "")
            .env("MUSTER_HOME", &self.home)
            .envs(self.env.iter().cloned());
        command
    }

    pub fn run(&self, line: &str) -> Ran {
        Ran::of(&mut self.command(line))
    }

    #[track_caller]
    pub fn ok(&self, line: &str) -> Ran {
        self.run(line).exits(0)
    }

    #[track_caller]
    pub fn json(&self, line: &str) -> Value {
        self.ok(&format!("{line} --json")).json()
    }

    /// Submits a plan, and returns its job's id.
    #[track_caller]
    pub fn submit(&self, plan: &str) -> String {
        self.write("plan.yaml", plan);
        self.json("submit plan.yaml")["job"]
            .as_str()
            .unwrap()
            .to_owned()
    }

    /// Waits for the newest job.
    #[track_caller]
    pub fn wait(&self, code: i32) -> Ran {
        self.run("wait last --timeout 120s").exits(code)
    }

    #[track_caller]
    pub fn finish(&self, plan: &str) {
        self.submit(plan);
        self.wait(0);
    }

    /// One field of each unit of the newest job.
    pub fn units(&self, pointer: &str) -> Vec<String> {
        column(&self.json("units last"), pointer)
    }

    pub fn events(&self, kind: &str) -> Vec<Value> {
        let lines = self.ok("events --json").out;
        lines
            .lines()
            .map(|line| serde_json::from_str::<Value>(line).unwrap())
            .filter(|event| event["kind"] == kind)
            .collect()
    }

    /// The lines of the file `$MARKS/name`.
    pub fn marks(&self, name: &str) -> Vec<String> {
        fs::read_to_string(self.path("marks").join(name))
            .unwrap_or_default()
            .lines()
            .map(str::to_owned)
            .collect()
    }

    #[track_caller]
    pub fn await_marks(&self, name: &str, count: usize) -> Vec<String> {
        wait_for(&format!("`{name}` has {count} lines"), || {
            Some(self.marks(name)).filter(|lines| lines.len() >= count)
        })
    }

    /// Lets units past [`GATE`].
    pub fn open_gate(&self) {
        fs::write(self.path("marks/gate"), "").unwrap();
    }

    /// The process that holds `part` of the home: `pool` or `worker`.
    pub fn holder(&self, part: &str) -> Option<u32> {
        muster_proto::disk::lock_holder(&self.home.join(part).join("lock"))
    }
}

/// Shell that waits until the test opens the gate, or has ended.
pub const GATE: &str = "while [ -d $MARKS -a ! -e $MARKS/gate ]; do sleep 0.05; done";

impl Drop for Sandbox {
    fn drop(&mut self) {
        self.run("stop");
        if std::thread::panicking() {
            for log in fs::read_dir(self.root.path())
                .unwrap()
                .flatten()
                .map(|entry| entry.path())
                .chain([self.home.join("pool.log")])
            {
                if log.extension().is_some_and(|extension| extension == "log") {
                    eprintln!(
                        "--- {}\n{:.4000}",
                        log.display(),
                        fs::read_to_string(&log).unwrap_or_default()
                    );
                }
            }
        }
    }
}
