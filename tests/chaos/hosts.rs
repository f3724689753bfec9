//! Sets up the eight simulated hosts of a chaos run on a network bridge. Each has a network namespace, a disk and
//! one program.

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;

use crate::support::{Process, ROOT, Ran, Sandbox, inside};

pub const COORDINATOR: &str = "c";
pub const SERVERS: [&str; 3] = ["n1", "n2", "n3"];
pub const WORKERS: [&str; 4] = ["w1", "w2", "w3", "w4"];
const DISK: &str = "size=1g";

pub fn all() -> impl Iterator<Item = &'static str> {
    SERVERS.into_iter().chain([COORDINATOR]).chain(WORKERS)
}

/// Half of the workers have units that outlive them.
fn linger(worker: &str) -> &'static str {
    if WORKERS[..2].contains(&worker) {
        "--linger 30s"
    } else {
        ""
    }
}

pub fn address(host: &str) -> String {
    format!("10.0.0.{}", all().position(|it| it == host).unwrap() + 1)
}

/// `line` is split at spaces.
pub fn system(line: &str) {
    let words: Vec<&str> = line.split(' ').collect();
    Ran::of(Command::new(words[0]).args(&words[1..])).exits(0);
}

pub struct Site {
    /// A host that is down has none.
    pub programs: BTreeMap<&'static str, Process>,
    /// How often each program has ended by itself.
    pub exits: BTreeMap<&'static str, u32>,
    pub sandbox: Sandbox,
}

impl Site {
    pub fn build() -> Site {
        let mut site = Site {
            programs: BTreeMap::new(),
            exits: BTreeMap::new(),
            sandbox: Sandbox::new(),
        };
        [
            "mount -t tmpfs none /run",
            "ip link add name switch up type bridge",
        ]
        .into_iter()
        .for_each(system);
        fs::copy(
            format!("{ROOT}/deploy/nats/users.conf"),
            site.sandbox.path("users.conf"),
        )
        .unwrap();
        let routes = SERVERS.map(|it| format!("nats://{}:6222", address(it)));
        let config =
            format!("include users.conf\ncluster {{name: chaos, port: 6222, routes: {routes:?}}}");
        site.sandbox.write("../nats.conf", config);
        for host in all() {
            fs::create_dir(site.disk(host)).unwrap();
            system(&format!(
                "mount -t tmpfs -o {DISK} none {}",
                site.disk(host)
            ));
            system(&format!("ip netns add {host}"));
            system(&format!(
                "ip link add name to-{host} master switch up type veth peer name eth0 netns {host}"
            ));
            system(&format!(
                "ip -n {host} address add {}/24 dev eth0",
                address(host)
            ));
            ["eth0", "lo"]
                .iter()
                .for_each(|link| system(&format!("ip -n {host} link set {link} up")));
            site.start(host);
        }
        site
    }

    pub fn disk(&self, host: &str) -> String {
        self.sandbox.path(host).display().to_string()
    }

    pub fn set_full(&self, host: &str, is_full: bool) {
        let disk = self.disk(host);
        // A size below what is in use is refused, and that may grow meanwhile.
        crate::support::wait_until("the disk is resized", || {
            let found = rustix::fs::statvfs(&disk).unwrap();
            let size = if is_full {
                format!("nr_blocks={}", (found.f_blocks - found.f_bfree).max(1))
            } else {
                DISK.to_owned()
            };
            Ran::of(Command::new("mount").args([
                "--options-mode",
                "ignore",
                "-o",
                &format!("remount,{size}"),
                &disk,
            ]))
            .code
                == 0
        });
    }

    pub fn start(&mut self, host: &'static str) {
        let nats = |user: &str| {
            SERVERS
                .map(|it| format!("nats://{user}:p{user}@{}", address(it)))
                .join(",")
        };
        let command = match host {
            COORDINATOR => self.sandbox.elsewhere(
                host,
                &format!(
                    "coordinator --listen 127.0.0.1:7878 --lease 4s --nats {}",
                    nats("coordinator")
                ),
            ),
            _ if WORKERS.contains(&host) => self.sandbox.elsewhere(
                host,
                &format!(
                    "worker --name {host} --slots 16 --nats {} {}",
                    nats("worker"),
                    linger(host)
                ),
            ),
            _ => {
                let mut command = Command::new("nats-server");
                command.args([
                    "-js",
                    "-n",
                    host,
                    "-a",
                    &address(host),
                    "-sd",
                    &self.disk(host),
                    "-c",
                    "nats.conf",
                ]);
                command.envs([
                    ("COORDINATOR_PASSWORD", "pcoordinator"),
                    ("WORKER_PASSWORD", "pworker"),
                ]);
                command.current_dir(self.sandbox.path(""));
                command
            }
        };
        let log = self.sandbox.path(&format!("{host}.log"));
        self.programs.insert(
            host,
            Process::start(&mut inside(&["ip", "netns", "exec", host], &command), &log),
        );
    }

    /// As systemd would. A program may not be able to start on a full disk.
    pub fn restart_what_has_ended(&mut self) {
        let ended: Vec<_> = self
            .programs
            .extract_if(.., |_, it| it.has_ended())
            .map(|(host, _)| host)
            .collect();
        for host in ended {
            *self.exits.entry(host).or_default() += 1;
            self.start(host);
        }
    }

    /// A coordinator that waits for NATS answers nothing yet, and the faults must go on meanwhile.
    pub fn ask(&self, line: &str) -> Ran {
        self.ask_within("1", line)
    }

    /// A command on the coordinator's host, which never starts a local pool.
    pub fn ask_within(&self, seconds: &str, line: &str) -> Ran {
        let mut command = self.sandbox.elsewhere("laptop", line);
        let token = fs::read_to_string(self.sandbox.path("c/pool/token")).unwrap_or_default();
        command
            .env("MUSTER_SERVER", "127.0.0.1:7878")
            .env("MUSTER_TOKEN", token.trim());
        Ran::of(&mut inside(
            &["timeout", seconds, "ip", "netns", "exec", COORDINATOR],
            &command,
        ))
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        self.programs.clear();
        all().for_each(|host| {
            drop(
                Command::new("umount")
                    .args(["--lazy", &self.disk(host)])
                    .status(),
            )
        });
    }
}
