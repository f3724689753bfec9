//! `muster hosts upgrade`: replaces the binary on hosts, and restarts their workers in place, so that units go on.

use std::path::{Path, PathBuf};

use super::{list, on_host, record, ssh};
use crate::commands::print_result;
use crate::{CommandResult, Global};

#[derive(clap::Args)]
pub struct Args {
    /// The hosts, or the names of their workers [default: all]
    #[arg(value_name = "HOST")]
    hosts: Vec<String>,
    /// The build of muster to copy, for a host with another system [default: this one]
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,
}

pub fn run(global: &Global, root: &Path, args: &Args) -> CommandResult {
    let hosts = if args.hosts.is_empty() {
        record::all(root)?
    } else {
        record::named(root, &args.hosts)?
    };
    // A worker restarts only while it reaches the pool.
    let client = global.connect()?;
    super::for_each(&hosts, |host| {
        let installed = ssh::install(&host.host, &host.home, args.binary.as_deref())?;
        let had_worker: bool = ssh::ask(host, &format!("{} start", on_host::COMMAND), &[])?;
        if had_worker {
            ssh::ask::<serde_json::Value>(host, "worker --restart", &[])?;
        }
        Ok(super::report(
            global,
            &format!("{} runs muster {}", host.worker, installed.version),
        )?)
    })?;
    if hosts.is_empty() {
        super::report(global, "this pool has no host")?;
    }
    print_result(global, &list::rows(&client, root, hosts)?, || Ok(()))
}
