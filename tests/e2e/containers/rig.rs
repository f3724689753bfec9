//! A cluster whose worker has one real container runtime and an image of BusyBox. The worker runs as `nobody`.

use std::fs;
use std::net::TcpStream;
use std::ops::Deref;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;
use std::process::Command;

use rustix::process::Signal;

use crate::nvml::add_driver;
use crate::support::*;

pub const NOBODY: u32 = 65534;
pub const SECRET: &str = "hf_not_on_a_command_line";

/// Lays out the image's files in `root`, and the settings with which Podman keeps all its state in the sandbox.
const PREPARE: &str = r#"
mkdir -p root/bin root/proc root/sys root/dev root/tmp root/var/tmp root/etc user/run user/.config/containers bin data
cp "$TOOLS/deb/bin/busybox" root/bin/
for name in $(root/bin/busybox --list | grep -vx busybox); do ln -s busybox "root/bin/$name"; done
touch root/etc/passwd root/etc/group
echo "$PWD" > root/etc/edition
echo 42 > data/numbers
cp -a "$TOOLS/deb" deb
cd user/.config/containers
cp "$TOOLS/deb/etc/containers/policy.json" .
printf '[storage]\ndriver="vfs"\n' > storage.conf
printf '[[registry]]\nlocation="%s"\ninsecure=true\n' "$REGISTRY" > registries.conf
printf '%s\n' '[containers]' "init_path='$ALL/deb/usr/bin/catatonit'" '[engine]' 'runtime="runc"' \
    'cgroup_manager="cgroupfs"' 'events_logger="none"' "conmon_path=['$ALL/deb/usr/bin/conmon']" \
    "conmon_env_vars=['PATH=/usr/bin:/usr/sbin', 'LD_LIBRARY_PATH=$(echo "$ALL"/deb/usr/lib/*-linux-gnu)']" > containers.conf
"#;

/// Stands before the real client. It records its arguments, and drops those that ask for a GPU, which the machine lacks.
const CLIENT: &str = r#"#!/bin/sh
echo "$*" >> "$ALL/marks/calls"
for word; do
    shift
    case $word in --gpus=* | --device=nvidia* | --nv) ;; *) set -- "$@" "$word" ;; esac
done
LD_LIBRARY_PATH=$(echo "$ALL"/deb/usr/lib/*-linux-gnu) PATH=${PATH#*:} exec "${0##*/}" "$@"
"#;

pub struct Rig {
    pub runtime: &'static str,
    /// The name of the image.
    pub image: String,
    /// The address of a registry that has the image `tiny`, once it has been started.
    pub registry: String,
    port: Port,
    /// The images that were put into Docker's daemon, which outlives the test.
    made: Vec<String>,
    cluster: Cluster,
}

impl Deref for Rig {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

fn tools() -> String {
    let folder = format!("{ROOT}/target/containers");
    let advice = "run `tests/run -- --ignored` as root, which installs the runtimes";
    assert!(Path::new(&folder).exists(), "{advice}");
    assert!(rustix::process::getuid().is_root(), "{advice}");
    folder
}

impl Rig {
    pub fn new(runtime: &'static str) -> Rig {
        let sandbox = add_driver(Sandbox::new(), "GPU-aaaa 81920 1 -1\n", &[]);
        let port = Port::free();
        let mut rig = Rig {
            runtime,
            image: format!("muster-test-{}-{}", std::process::id(), port.0),
            registry: format!("127.0.0.1:{}", port.0),
            port,
            made: Vec::new(),
            cluster: Cluster::on(sandbox, "5s"),
        };
        rig.shell(PREPARE);
        let client = rig.path("bin").join(runtime);
        fs::write(&client, CLIENT).unwrap();
        fs::set_permissions(client, PermissionsExt::from_mode(0o755)).unwrap();
        // The folder of the build may be closed to `nobody`.
        fs::copy(env!("CARGO_BIN_EXE_muster"), rig.path("muster")).unwrap();
        if runtime == "apptainer" {
            rig.shell(r#"cp -al "$TOOLS/apptainer" . || cp -a "$TOOLS/apptainer" ."#);
            rig.image = rig.path("root").display().to_string();
        }
        rig.shell(&format!("chown {NOBODY} . marks; chown -R {NOBODY} user"));
        rig.build_image();
        rig
    }

    fn shell(&self, script: &str) {
        let mut command = Command::new("sh");
        command.args(["-ec", script]).current_dir(self.path(""));
        command.env("TOOLS", tools()).env("ALL", self.path(""));
        Ran::of(command.env("REGISTRY", &self.registry)).exits(0);
    }

    /// Returns a command that runs `program` as the worker's user.
    pub fn as_user(&self, program: &str) -> Command {
        let groups = match self.runtime {
            "docker" => Path::new("/var/run/docker.sock").metadata().unwrap().gid(),
            _ => NOBODY,
        };
        let mut command = self.program("setpriv");
        command.args([format!("--reuid={NOBODY}"), format!("--regid={NOBODY}")]);
        command.args([&format!("--groups={groups}"), program]);
        let all = self.path("").display().to_string();
        let path = format!(
            "{all}bin:{all}deb/usr/bin:{all}apptainer/bin:/usr/local/bin:/usr/bin:/bin:/usr/sbin"
        );
        command.env("PATH", path).env("ALL", &all).current_dir(&all);
        command.env("HOME", self.path("user"));
        command.env("XDG_RUNTIME_DIR", self.path("user/run"));
        // Only root may open /dev/fuse on some machines, so a SIF file is unpacked.
        command.envs([("APPTAINER_NO_HTTPS", "1"), ("APPTAINER_UNSQUASH", "1")]);
        command.env("MUSTER_HOME", self.path("w1"));
        command.env("HF_TOKEN", SECRET).env("NOT_FOR_UNITS", "1");
        command
    }

    /// Runs the runtime's own command.
    pub fn client(&self, line: &str) -> Ran {
        Ran::of(self.as_user(self.runtime).args(line.split_whitespace()))
    }

    /// Makes the image's name stand for the files that are in `root` now.
    pub fn build_image(&mut self) {
        self.shell("tar -C root -cf root.tar .");
        if self.runtime != "apptainer" {
            let line = format!("import --change ENV=PATH=/bin root.tar {}", self.image);
            let mut command = self.as_user(self.runtime);
            command.args(line.split(' ').map(|word| word.replace("ENV=", "ENV ")));
            let imported = Ran::of(&mut command).exits(0);
            self.made.push(imported.out.trim().to_owned());
        }
    }

    /// Returns the command of the worker.
    pub fn worker_with(&self, flags: &str) -> Command {
        let mut command = self.as_user(&self.path("muster").display().to_string());
        command.args(["worker"]).args(flags.split_whitespace());
        command
    }

    pub fn start_worker(&self) -> Process {
        let flags = format!(
            "--nats nats://127.0.0.1:{} --name w1 --container-runtime {} --data numbers={}",
            self.nats_port.0,
            self.runtime,
            self.path("data").display()
        );
        self.join("w1", &mut self.worker_with(&flags))
    }

    pub fn start_registry(&mut self) -> Process {
        let mut command = Command::new("python3");
        command.arg(format!("{ROOT}/tests/e2e/containers/registry.py"));
        command.arg(self.port.0.to_string());
        command.arg(self.path("root.tar"));
        command.arg(std::env::consts::ARCH);
        let process = Process::start(&mut command, &self.path("registry.txt"));
        wait_until("the registry listens", || {
            TcpStream::connect(&self.registry).is_ok()
        });
        self.made.push(format!("{}/tiny", self.registry));
        process
    }

    /// Submits a plan in which `IMAGE` stands for the image's name.
    pub fn submit_in_image(&self, plan: &str) {
        self.submit(&plan.replace("IMAGE", &self.image));
    }

    /// Returns the command with which units wait. No other test uses the same.
    pub fn sleep(&self) -> String {
        format!("sleep 600.{}", self.port.0)
    }

    /// Returns the processes, on the whole machine, that run [`Rig::sleep`].
    pub fn sleepers(&self) -> Vec<String> {
        let found = Ran::of(Command::new("pgrep").args(["-fx", &self.sleep()]));
        found.out.lines().map(str::to_owned).collect()
    }

    /// Waits until the runtime lists no container of the image, running or not.
    pub fn await_no_container(&self) {
        let line = format!("ps --all --quiet --filter ancestor={}", self.image);
        wait_until("the container is removed", || {
            self.runtime == "apptainer" || self.client(&line).exits(0).out.is_empty()
        });
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        for pid in self.sleepers() {
            signal(pid.parse().unwrap(), Signal::KILL);
        }
        if self.runtime == "docker" {
            self.client(&format!("rmi --force {}", self.made.join(" ")));
        }
        // Podman without root leaves a process that holds its namespaces.
        let pause = fs::read_to_string(self.path("user/run/libpod/tmp/pause.pid"));
        if let Some(pid) = pause.ok().filter(|pid| is_alive(pid)) {
            signal(pid.parse().unwrap(), Signal::KILL);
        }
    }
}
