//! Has cron start a host's worker after a reboot, with one line in the user's crontab. Other lines stay as they are.

use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::Context;
use muster_proto::text::shell_word;

use super::{BINARY, COMMAND};
use crate::commands::hosts::ssh::last_lines;

fn line(home: &Path) -> String {
    let program = shell_word(&home.join(BINARY).to_string_lossy());
    // Cron takes a bare `%` for the end of the command.
    format!("@reboot {program} {COMMAND} boot >/dev/null 2>&1\n").replace('%', "\\%")
}

/// Returns the crontab. One that cannot be read is an error, since writing would then lose its lines.
fn read() -> anyhow::Result<String> {
    let mut crontab = Command::new("crontab");
    let listed = crontab
        .arg("-l")
        .env("LC_ALL", "C")
        .output()
        .context("cannot run crontab")?;
    if !listed.status.success() {
        let cause = last_lines(&listed.stderr);
        anyhow::ensure!(cause.contains("no crontab for"), "{cause}");
        return Ok(String::new());
    }
    let mut table = String::from_utf8(listed.stdout).context("the crontab is not UTF-8")?;
    if !table.is_empty() && !table.ends_with('\n') {
        table.push('\n');
    }
    Ok(table)
}

fn write(table: &str) -> anyhow::Result<()> {
    let mut crontab = Command::new("crontab");
    crontab
        .arg("-")
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::piped());
    let mut child = crontab.spawn()?;
    if let Some(mut input) = child.stdin.take() {
        input.write_all(table.as_bytes())?;
    }
    let written = child.wait_with_output()?;
    anyhow::ensure!(written.status.success(), "{}", last_lines(&written.stderr));
    Ok(())
}

pub fn add(home: &Path) -> anyhow::Result<()> {
    let table = read()?;
    if table.contains(&line(home)) {
        return Ok(());
    }
    write(&(table + &line(home)))
}

/// A host whose crontab cannot be read was given no line.
pub fn remove(home: &Path) -> anyhow::Result<()> {
    match read() {
        Ok(table) if table.contains(&line(home)) => write(&table.replace(&line(home), "")),
        _ => Ok(()),
    }
}
