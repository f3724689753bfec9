//! `muster hosts`: makes workers of machines that the user reaches by SSH.
//!
//! The commands run on the coordinator's home, where each host has a [record](record). They act on a host by running
//! the binary that they have copied there ([`on_host`]), through the user's own [`ssh`]. The coordinator's process reads
//! the records, and keeps a [`tunnel`] open to each host that needs one.

mod add;
mod list;
pub mod on_host;
mod record;
mod remove;
mod ssh;
mod tunnel;
mod upgrade;

use std::path::PathBuf;

use muster_proto::Refusal;

use crate::{CommandResult, Global};

pub use record::any_on;
pub use tunnel::keep_tunnels;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Copy muster to each host, and start a worker there that outlives the connection
    Add(add::Args),
    /// List the hosts, with the state of their workers and tunnels
    List,
    /// Stop a host's worker, end its invite, and remove its files there
    Remove(remove::Args),
    /// Give hosts this binary, and restart their workers. Their units go on
    Upgrade(upgrade::Args),
}

pub fn run(global: &Global, command: Command) -> CommandResult {
    if global.server().is_some() {
        return Err(Refusal::bad_input(
            "hosts are managed on the coordinator's machine, which keeps their tunnels",
            "run this there, on its MUSTER_HOME, without --server and MUSTER_SERVER",
        )
        .into());
    }
    let root: PathBuf = muster_client::home()?;
    match command {
        Command::Add(args) => add::run(global, &root, &args),
        Command::List => list::run(global, &root),
        Command::Remove(args) => remove::run(global, &root, &args),
        Command::Upgrade(args) => upgrade::run(global, &root, &args),
    }
}

/// Refuses to forget the worker of a host, which would only join again.
pub fn refuse_to_forget(global: &Global, worker: &str) -> anyhow::Result<()> {
    if global.server().is_some() {
        return Ok(());
    }
    let hosts = record::all(&muster_client::home()?)?;
    if hosts.iter().any(|host| host.worker.as_str() == worker) {
        return Err(Refusal::wrong_state(
            format!("{worker} is an SSH host, whose worker would join again"),
            format!("run `muster hosts remove {worker}`, with --force if the machine is gone"),
        )
        .into());
    }
    Ok(())
}

/// Acts on every host, also after one has failed. It returns the results, or else the last failure, and prints the
/// earlier failures.
fn for_each<H, T>(
    hosts: &[H],
    mut act: impl FnMut(&H) -> anyhow::Result<T>,
) -> anyhow::Result<Vec<T>> {
    let mut results = Vec::new();
    let mut last_failure = None;
    for host in hosts {
        match act(host) {
            Ok(result) => results.push(result),
            Err(error) => {
                if let Some(earlier) = last_failure.replace(error) {
                    crate::print_refusal(&crate::as_refusal(earlier), false);
                }
            }
        }
    }
    last_failure.map_or(Ok(results), Err)
}

/// Tells a person what has been done to one host, while others are still to come.
fn report(global: &Global, sentence: &str) -> std::io::Result<()> {
    if global.json {
        return Ok(());
    }
    outln!("{}", crate::show::plain(sentence))
}
