//! Runs HyperQueue, with its journal on, so that the benchmarks can compare muster with it. HyperQueue listens on
//! every address, so it gets a network namespace of its own.

use std::process::Command;
use std::time::Duration;

use crate::measure::sandbox;
use crate::support::{Process, Ran, Sandbox, inside};

/// The flags with which a task keeps no output. By default each gets two files.
pub const NO_OUTPUT: &str = "--stdout none --stderr none";

pub fn version() -> Option<String> {
    let output = Command::new("hq").arg("--version").output().ok()?;
    Some(String::from_utf8_lossy(&output.stdout).trim().to_owned())
}

pub struct HyperQueue {
    workers: Vec<Process>,
    pub server: Process,
    folder: Sandbox,
}

fn hq(folder: &Sandbox, line: &str) -> Command {
    let mut command = Command::new("hq");
    command
        .args(line.split_whitespace())
        .current_dir(folder.path(""))
        .envs(folder.env.iter().cloned());
    command.env("HQ_SERVER_DIR", folder.path("server"));
    command
}

impl HyperQueue {
    /// Each worker has two slots. There is none if `hq` is not on PATH.
    pub fn start(workers: usize) -> Option<HyperQueue> {
        version()?;
        let folder = sandbox();
        let alone = [
            "unshare",
            "--map-root-user",
            "--net",
            "sh",
            "-c",
            r#"PATH=$PATH:/sbin ip link set lo up && exec "$@""#,
            "sh",
        ];
        let mut command = inside(
            &alone,
            &hq(&folder, "server start --host localhost --journal journal"),
        );
        let mut server = Process::start(&mut command, &folder.path("server.log"));
        while !folder.path("server/hq-current/access.json").exists() {
            assert!(!server.has_ended(), "HyperQueue's server has ended");
            std::thread::sleep(Duration::from_millis(1));
        }
        let mut peer = HyperQueue {
            workers: Vec::new(),
            server,
            folder,
        };
        let worker = |_| {
            let mut command = peer.command("worker start --cpus 2 --detect-resources none");
            // A worker syncs nothing, and its tasks would inherit the library of a slow disk.
            command.env_remove("LD_PRELOAD");
            Process::start(&mut command, &peer.folder.path("worker.log"))
        };
        peer.workers = (0..workers).map(worker).collect();
        Some(peer)
    }

    pub fn command(&self, line: &str) -> Command {
        let server = self.server.pid().to_string();
        inside(
            &[
                "nsenter",
                "--target",
                &server,
                "--user",
                "--net",
                "--preserve-credentials",
            ],
            &hq(&self.folder, line),
        )
    }

    pub fn run(&self, line: &str) {
        Ran::of(&mut self.command(line)).exits(0);
    }

    /// Writes `job.toml`. `fields` gives those of each task.
    pub fn define(&self, tasks: u32, fields: impl Fn(u32) -> String) {
        let task = |n| {
            format!(
                "[[task]]\nid = {n}\nstdout = \"none\"\nstderr = \"none\"\n{}\n",
                fields(n)
            )
        };
        self.folder
            .write("../job.toml", (0..tasks).map(task).collect::<String>());
    }
}
