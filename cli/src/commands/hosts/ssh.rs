//! Runs commands on a host through the user's own `ssh`, with its configuration.
//!
//! A command is one line for `sh -c`, so that any login shell passes it on. Whatever is secret or large goes through
//! standard input. The answer is the last line of standard output, since a login may print lines of its own.

use std::fs::File;
use std::io::{Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

use anyhow::Context;
use muster_proto::text::{self, shell_word};
use muster_proto::{Refusal, disk};
use serde::de::DeserializeOwned;

use super::on_host::{self, Installed};
use super::record::Host;

/// The exit code with which `ssh` says that it failed itself.
const SSH_FAILED: i32 = 255;
/// The exit codes of the script that installs a binary, if it cannot be stored, and if it runs but is another program.
const NOT_STORED: i32 = 73;
const NOT_MUSTER: i32 = 74;
const OPTIONS: [&str; 7] = [
    "ConnectTimeout=20",
    "ServerAliveInterval=5",
    "ServerAliveCountMax=3",
    "RequestTTY=no",
    "RemoteCommand=none",
    "ForwardAgent=no",
    "ForwardX11=no",
];

/// Checks what names a host. `ssh` must not take it for an option.
pub fn parse_host(given: &str) -> Result<String, String> {
    let is_allowed = |letter: char| letter.is_ascii_alphanumeric() || "._-@:/[]%".contains(letter);
    if given.is_empty() || given.starts_with('-') || !given.chars().all(is_allowed) {
        return Err(
            "give a host as ssh takes it: gpu1, ada@gpu1.example.org or ssh://gpu1:2222".to_owned(),
        );
    }
    Ok(given.to_owned())
}

/// Returns the `ssh` that runs `script` on `host`, with these `options` besides the usual ones.
pub fn command(host: &str, options: &[&str], script: &str) -> Command {
    let mut command = Command::new("ssh");
    for option in options.iter().chain(&OPTIONS) {
        command.args(["-o", option]);
    }
    command.args(["--", host, &format!("exec sh -c {}", shell_word(script))]);
    command
}

/// Returns the script that runs the host's copy of muster with these plain words.
pub fn muster_script(host: &Host, words: &str) -> String {
    let home = shell_word(&host.home);
    format!("export MUSTER_HOME={home}; exec {home}/muster {words}")
}

/// Returns the end of what a program has printed, on one line.
pub fn last_lines(printed: &[u8]) -> String {
    let printed = String::from_utf8_lossy(printed);
    let lines: Vec<&str> = printed
        .lines()
        .map(str::trim)
        .filter(|line| !line.is_empty())
        .collect();
    text::clip(&lines[lines.len().saturating_sub(4)..].join("; "), 1000)
}

/// Runs `script` to its end. It fails only if `ssh` itself does.
pub fn run(host: &str, script: &str, input: Stdio) -> Result<Output, Refusal> {
    let mut ssh = command(host, &["ClearAllForwardings=yes"], script);
    let output = ssh.stdin(input).output().map_err(|error| {
        Refusal::bad_input(
            format!("cannot run ssh: {error}"),
            "install OpenSSH's client",
        )
    })?;
    if output.status.code().is_none_or(|code| code == SSH_FAILED) {
        return Err(Refusal::unavailable(
            format!("ssh cannot reach {host}: {}", last_lines(&output.stderr)),
            format!("see that `ssh {host}` logs in"),
        ));
    }
    Ok(output)
}

/// Returns the answer or the refusal of the host's muster, if it has given one.
fn answer<T: DeserializeOwned>(host: &str, output: &Output) -> Option<Result<T, Refusal>> {
    let printed = String::from_utf8_lossy(&output.stdout);
    let mut value: serde_json::Value = serde_json::from_str(printed.lines().next_back()?).ok()?;
    if output.status.success() {
        return serde_json::from_value(value).ok().map(Ok);
    }
    let refusal: Refusal = serde_json::from_value(value.get_mut("error")?.take()).ok()?;
    let message = format!("on {host}, {}", refusal.message);
    Some(Err(Refusal { message, ..refusal }))
}

/// Runs the host's muster with these plain words and this input, and returns its answer.
pub fn ask<T: DeserializeOwned>(host: &Host, words: &str, input: &[u8]) -> anyhow::Result<T> {
    let mut file = tempfile::tempfile()?;
    file.write_all(input)?;
    file.rewind()?;
    let script = muster_script(host, &format!("{words} --json"));
    let output = run(&host.host, &script, file.into())?;
    let answer = answer(&host.host, &output).ok_or_else(|| {
        Refusal::wrong_state(
            format!(
                "muster does not answer on {}: {}",
                host.host,
                last_lines(&output.stderr)
            ),
            format!(
                "remove the host with `muster hosts remove {} --force`, and add it again",
                host.worker
            ),
        )
    })?;
    Ok(answer?)
}

/// Has the host's muster carry out one of the verbs of [`on_host`] that take nothing.
pub fn tell(host: &Host, verb: &str) -> anyhow::Result<()> {
    ask(host, &format!("{} {verb}", on_host::COMMAND), &[])
}

/// Copies a binary into the folder `home`. It replaces the one that is there only once it has run on the host.
pub fn install(host: &str, home: &str, binary: Option<&Path>) -> anyhow::Result<Installed> {
    let path = binary.map_or_else(disk::own_program, PathBuf::from);
    let cannot_read = || format!("cannot read {}", path.display());
    let mut file = File::open(&path).with_context(cannot_read)?;
    file.read_exact(&mut [0]).with_context(cannot_read)?;
    file.rewind()?;
    let bytes = file.metadata()?.len();
    let folder = shell_word(home);
    let verb = on_host::COMMAND;
    // A copy that has installed itself is no longer under its first name.
    let script = format!(
        "umask 077; new={folder}/muster.$$; code={NOT_STORED}; \
         if mkdir -p {folder} && cat > \"$new\" && chmod 700 \"$new\"; then \
         \"$new\" {verb} install {bytes} --json; ended=$?; test -e \"$new\" || exit $ended; \
         if test $ended = 0; then code={NOT_MUSTER}; else code=1; \
         echo \"it exited with $ended, and the host is $(uname -sm)\" >&2; fi; fi; \
         rm -f \"$new\" 2>/dev/null; rmdir {folder} 2>/dev/null; exit $code"
    );
    let output = run(host, &script, file.into())?;
    let installed =
        answer(host, &output).ok_or_else(|| not_installed(host, home, &path, &output))?;
    Ok(installed?)
}

/// Says why the script of [`install`] has given no answer.
fn not_installed(host: &str, home: &str, binary: &Path, output: &Output) -> Refusal {
    let cause = last_lines(&output.stderr);
    match output.status.code() {
        Some(NOT_STORED) => Refusal::wrong_state(
            format!("cannot write to {home} on {host}: {cause}"),
            "the host needs a folder that you may write to and that has room; `muster hosts add --home DIR` chooses it",
        ),
        Some(0 | NOT_MUSTER) => Refusal::bad_input(
            format!(
                "{} runs on {host}, but does not answer as muster does",
                binary.display()
            ),
            "give --binary a build of muster, or leave the flag out to copy this one",
        ),
        _ => Refusal::wrong_state(
            format!("muster cannot run in {home} on {host}: {cause}"),
            "give a build of muster for that system with --binary FILE, or add the host with --home DIR, a folder that allows programs",
        ),
    }
}

/// Removes the host's line from its crontab or its systemd unit, and its folder. Units may have left folders that cannot be written to.
pub fn erase(host: &Host) -> anyhow::Result<()> {
    let home = shell_word(&host.home);
    let verb = on_host::COMMAND;
    let script = format!(
        "{home}/muster {verb} retire && chmod -R u+w {home}; test -e {home}/invite || rm -rf {home}; test -e {home} && exit 1; exit 0"
    );
    let output = run(&host.host, &script, Stdio::null())?;
    anyhow::ensure!(output.status.success(), "{}", last_lines(&output.stderr));
    Ok(())
}
