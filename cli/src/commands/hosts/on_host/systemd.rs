//! Has the user's own systemd start a host's worker after a reboot, on a host that has no cron for that user.
//!
//! The unit's file is in the worker's home, and systemd links to it. A user's units start at boot only if that user
//! lingers. Lingering stays on after a removal, since other services may have come to depend on it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::Context;
use muster_proto::{Hash, disk};

use super::{BINARY, COMMAND};
use crate::commands::hosts::ssh::last_lines;

fn unit_name(home: &Path) -> String {
    let hash = Hash::of(home.as_os_str().as_encoded_bytes());
    format!("muster-host-{hash:.12}.service")
}

fn unit_file(home: &Path) -> PathBuf {
    home.join(unit_name(home))
}

/// Hosts may share the folder of the user's units, so the unit names its machine. The command leaves the supervisor
/// behind, which `RemainAfterExit` keeps systemd from ending.
fn unit_text(home: &Path, machine: &str) -> anyhow::Result<String> {
    let program = home.join(BINARY).to_string_lossy().replace('%', "%%");
    anyhow::ensure!(
        !program.contains(|letter: char| letter.is_control() || "\"'\\$".contains(letter)),
        "systemd takes no path with a quote, `\\` or `$`"
    );
    Ok(format!(
        "[Unit]\nDescription=A worker of muster\nConditionHost={machine}\n\n\
         [Service]\nType=oneshot\nRemainAfterExit=yes\nExecStart=\"{program}\" {COMMAND} boot\n\n\
         [Install]\nWantedBy=default.target\n"
    ))
}

/// Runs a program of systemd, and returns what it has printed.
fn call(program: &str, arguments: &[&str]) -> anyhow::Result<String> {
    let output = Command::new(program)
        .arg("--no-ask-password")
        .args(arguments)
        .stdin(Stdio::null())
        .output()
        .with_context(|| format!("cannot run {program}"))?;
    anyhow::ensure!(
        output.status.success(),
        "{program}: {}",
        last_lines(&output.stderr)
    );
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// An administrator may have let the user linger on a host where users cannot ask for that.
fn linger() -> anyhow::Result<()> {
    let user = rustix::process::getuid().as_raw().to_string();
    let shown = call("loginctl", &["show-user", &user, "--property=Linger"]);
    if !shown.is_ok_and(|shown| shown.trim() == "Linger=yes") {
        call("loginctl", &["enable-linger"])?;
    }
    Ok(())
}

pub fn add(home: &Path) -> anyhow::Result<()> {
    let file = unit_file(home);
    let text = unit_text(home, &muster_worker::host_name())?;
    disk::write_durably(&file, text.as_bytes())?;
    let enabled = call("systemctl", &["--user", "enable", &file.to_string_lossy()]);
    let added = enabled.and_then(|_| linger());
    if added.is_err() {
        remove(home)?;
    }
    added
}

/// A link that systemd could not remove leads nowhere once the file is gone, and starts nothing.
pub fn remove(home: &Path) -> anyhow::Result<()> {
    let file = unit_file(home);
    if file.exists() {
        call("systemctl", &["--user", "disable", &unit_name(home)]).ok();
        fs::remove_file(file)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_unit_keeps_its_path_whole_and_names_its_machine() {
        let text = unit_text(Path::new("/my disk/5%"), "gpu1").unwrap();
        assert!(text.contains("ExecStart=\"/my disk/5%%/muster\" __host boot\n"));
        assert!(text.contains("ConditionHost=gpu1\n"));
        assert!(unit_text(Path::new("/a\"b"), "gpu1").is_err());
    }
}
