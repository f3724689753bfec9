//! Builds the command with which a runtime's client starts a container, or another command in it.
//!
//! No value of a variable stands on a command line or in a file of muster's. Each travels in the client's environment under a
//! numbered name, so that a plan's `PATH` or `DOCKER_HOST` does not act on the client. A few lines of shell in the container
//! give the variables their names, and then become the command.

use std::fmt::Write;
use std::path::Path;
use std::process::Command;

use indexmap::IndexMap;

use super::{Container, Mount, RuntimeKind};
use crate::keeper::HOME_VARIABLE;
use crate::os::containers::NAME_VARIABLE;

const SHELL: &str = "/bin/sh";
/// Docker cannot do without keys that detach, and its usual Ctrl-P is a shell's key for the last command.
const UNLIKELY_KEYS: &str = "--detach-keys=ctrl-^,ctrl-_,ctrl-^,ctrl-_";

/// A command to start in a container.
pub struct Inner<'a> {
    pub argv: &'a [String],
    pub folder: &'a Path,
    pub variables: IndexMap<&'a str, &'a str>,
    pub has_input: bool,
    pub has_terminal: bool,
    /// Whether the container already runs the unit's own command.
    pub is_beside: bool,
}

impl Container {
    /// Returns the command that runs `inner` in this container.
    pub fn command(&self, inner: &Inner<'_>) -> Command {
        let mut command = Command::new(self.runtime.kind.program());
        match self.runtime.kind {
            RuntimeKind::Apptainer => self.add_apptainer_flags(&mut command, inner),
            _ if inner.is_beside => drop(command.arg("exec")),
            _ => self.add_run_flags(&mut command),
        }
        if self.runtime.kind != RuntimeKind::Apptainer {
            command.arg("--workdir").arg(inner.folder);
            command.args(inner.has_input.then_some("--interactive"));
            command.args(inner.has_terminal.then_some("--tty"));
            command.args(inner.has_input.then_some(UNLIKELY_KEYS));
        }
        let script = self.pass_variables(&mut command, inner);
        match self.runtime.kind {
            RuntimeKind::Apptainer => command.args([&self.image, SHELL]),
            _ if inner.is_beside => command.args([&self.name(), SHELL]),
            _ => command.args(["--entrypoint", SHELL, &self.image]),
        };
        command.args(["-c", &script, "muster"]).args(inner.argv);
        command
    }

    /// Adds the flags of `podman run` or `docker run`.
    fn add_run_flags(&self, command: &mut Command) {
        command.args(["run", "--rm", "--name", &self.name()]);
        // The keeper signals the container's processes itself, and keeps the log.
        command.args(["--init", "--sig-proxy=false", "--log-driver=none"]);
        command.args(["--pull=never", "--no-healthcheck", "--network=host"]);
        // SELinux would otherwise keep the container out of the worker's folders.
        command.arg("--security-opt=label=disable");
        command.arg(format!("--shm-size={}m", self.shared_memory_mib));
        self.add_user(command);
        self.add_mounts(command);
        if self.gpus.is_empty() {
            // CUDA's images ask for all GPUs, and get them where NVIDIA's runtime is the default.
            command.arg("--env=NVIDIA_VISIBLE_DEVICES=void");
        } else if self.runtime.kind == RuntimeKind::Docker {
            command.arg(format!("--gpus=\"device={}\"", self.gpus.join(",")));
        } else {
            command.arg("--env=NVIDIA_VISIBLE_DEVICES=void");
            for gpu in &self.gpus {
                command.arg(format!("--device=nvidia.com/gpu={gpu}"));
            }
        }
    }

    /// Has the container run as the worker's user.
    fn add_user(&self, command: &mut Command) {
        if self.runtime.maps_root_to_user {
            command.arg("--user=0:0");
            return;
        }
        let user = rustix::process::getuid().as_raw();
        let group = rustix::process::getgid().as_raw();
        command.arg(format!("--user={user}:{group}"));
        for other in rustix::process::getgroups().unwrap_or_default() {
            command.arg(format!("--group-add={}", other.as_raw()));
        }
    }

    fn add_apptainer_flags(&self, command: &mut Command, inner: &Inner<'_>) {
        // Without `--no-eval`, Apptainer's shell would expand what the variables hold.
        command.args(["--silent", "exec", "--containall", "--no-eval"]);
        command.arg("--pwd").arg(inner.folder);
        command.args((!self.gpus.is_empty()).then_some("--nv"));
        self.add_mounts(command);
    }

    fn add_mounts(&self, command: &mut Command) {
        for Mount { path, is_read_only } in &self.mounts {
            // Each runtime reads this value as a line of CSV.
            let path = path.to_string_lossy().replace('"', "\"\"");
            let mode = if *is_read_only { ",readonly" } else { "" };
            command.arg("--mount").arg(format!(
                "type=bind,\"source={path}\",\"destination={path}\"{mode}"
            ));
        }
    }

    /// Passes the variables on, and returns the script that unpacks them and runs its arguments.
    fn pass_variables(&self, command: &mut Command, inner: &Inner<'_>) -> String {
        let mut script = String::new();
        for (number, (&name, value)) in inner.variables.iter().enumerate() {
            let carrier = format!("MUSTER_SET_{number}");
            self.pass(command, &carrier, &format!("{name}={value}"));
            let rest = if self.continued_paths.contains(name) {
                format!("${{{name}:+:${name}}}")
            } else {
                String::new()
            };
            write!(script, "export \"${carrier}{rest}\"; unset {carrier}; ").ok();
        }
        // The container's first process must have these two, by which it is found.
        if let Some(home) = inner.variables.get(HOME_VARIABLE) {
            self.pass(command, HOME_VARIABLE, home);
        }
        self.pass(command, NAME_VARIABLE, &self.name());
        script + "exec \"$@\""
    }

    fn pass(&self, command: &mut Command, name: &str, value: &str) {
        match self.runtime.kind {
            RuntimeKind::Apptainer => command.env(format!("APPTAINERENV_{name}"), value),
            _ => command.env(name, value).args(["--env", name]),
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::container::Runtime;

    fn words(kind: RuntimeKind, gpus: &[&str]) -> String {
        let container = Container {
            runtime: Runtime {
                kind,
                maps_root_to_user: false,
            },
            image: "tiny".to_owned(),
            id: 1,
            mounts: Vec::new(),
            gpus: gpus.iter().map(|gpu| gpu.to_string()).collect(),
            shared_memory_mib: 512,
            continued_paths: Default::default(),
        };
        let command = container.command(&Inner {
            argv: &["true".to_owned()],
            folder: Path::new("/work"),
            variables: IndexMap::from([("TOKEN", "hunter2")]),
            has_input: false,
            has_terminal: false,
            is_beside: false,
        });
        let words: Vec<_> = command.get_args().map(|it| it.to_string_lossy()).collect();
        words.join(" ")
    }

    #[test]
    fn each_runtime_is_given_the_granted_gpus_and_no_value_of_a_variable() {
        for (kind, flags) in [
            (RuntimeKind::Docker, "--gpus=\"device=GPU-a,GPU-b\""),
            (
                RuntimeKind::Podman,
                "--device=nvidia.com/gpu=GPU-a --device=nvidia.com/gpu=GPU-b",
            ),
            (RuntimeKind::Apptainer, "--nv"),
        ] {
            let with_gpus = words(kind, &["GPU-a", "GPU-b"]);
            assert!(with_gpus.contains(flags), "{with_gpus}");
            assert!(!with_gpus.contains("hunter2"), "{with_gpus}");
            assert!(!words(kind, &[]).contains(&flags[..4]));
        }
    }
}
