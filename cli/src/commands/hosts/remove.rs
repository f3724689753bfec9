//! `muster hosts remove`: stops a host's worker, has the pool forget it, and removes its files.
//!
//! The files go last, and only when the pool has all that it needs of them. A removal that is refused leaves the
//! worker running.

use std::path::Path;
use std::time::{Duration, Instant};

use muster_client::Client;
use muster_proto::api::{Forget, Forgotten, WorkerRow, WorkerState};
use muster_proto::invite::InviteRequest;
use muster_proto::{Code, JobId, Refusal, text};
use serde::Deserialize;
use serde_json::{Value, json};

use super::record::{self, Host};
use super::{on_host, ssh};
use crate::commands::print_result;
use crate::{CommandResult, Global, show};

/// How long the pool may take to see that a worker has gone. It is longer than the default lease.
const DEPARTURE_TIMEOUT: Duration = Duration::from_secs(45);

#[derive(clap::Args)]
pub struct Args {
    /// The hosts, or the names of their workers
    #[arg(required = true, value_name = "HOST")]
    hosts: Vec<String>,
    /// Do so even if it has the only copy of a file, or cannot be reached
    #[arg(long)]
    force: bool,
}

#[derive(Deserialize)]
struct OnlyCopies {
    files: u64,
    bytes: u64,
    jobs: Vec<JobId>,
}

pub fn run(global: &Global, root: &Path, args: &Args) -> CommandResult {
    let hosts = record::named(root, &args.hosts)?;
    let client = global.connect()?;
    client.disable_timeout();
    let removed = super::for_each(&hosts, |host| {
        let removed = remove(&client, root, host, args.force)?;
        super::report(global, &format!("{} is removed", host.worker))?;
        Ok(removed)
    })?;
    print_result(global, &removed, || Ok(()))
}

fn remove(client: &Client, root: &Path, host: &Host, force: bool) -> anyhow::Result<Value> {
    let bulky_files = if force {
        abandon(client, host)?
    } else {
        retire(client, host)?;
        0
    };
    host.delete(root)?;
    let erased = ssh::erase(host);
    if let Err(error) = &erased {
        show::note(format!(
            "{} is left on {}, and perhaps a worker and a line in its crontab or a systemd unit: {error:#}",
            host.home, host.host
        ));
    }
    Ok(json!({"worker": host.worker, "bulky_files": bulky_files, "erased": erased.is_ok()}))
}

/// Takes the worker out of the pool, unless something would be lost.
fn retire(client: &Client, host: &Host) -> anyhow::Result<()> {
    refuse_loss(client, host)?;
    if let Err(mut error) = ssh::tell(host, "stop") {
        if let Some(refusal) = error.downcast_mut::<Refusal>() {
            refusal.remedy += "; if the host is gone for good, add --force";
        }
        return Err(error);
    }
    if let Err(refusal) = forget_stopped(client, host) {
        ssh::ask::<bool>(host, &format!("{} start", on_host::COMMAND), &[]).ok();
        return Err(refusal.into());
    }
    Ok(revoke_invite(client, host)?)
}

fn forget_stopped(client: &Client, host: &Host) -> Result<(), Refusal> {
    let Some(row) = await_departure(client, host)? else {
        return Ok(());
    };
    if !row.stopped {
        return Err(Refusal::wrong_state(
            format!(
                "{} is out of contact with the pool, and may have results that it has not reported",
                host.worker
            ),
            "try again when `muster hosts list` shows it as up; or give those up with --force",
        ));
    }
    // Its last units may have left further files.
    refuse_loss(client, host)?;
    forget(client, host, false).map(drop)
}

/// Takes the worker out of the pool, whatever it has. Returns how many bulky files are lost with it.
fn abandon(client: &Client, host: &Host) -> Result<u64, Refusal> {
    // A host that still answers hands its units back.
    ssh::tell(host, "stop").ok();
    revoke_invite(client, host)?;
    match await_departure(client, host)? {
        None => Ok(0),
        Some(row) if row.state == WorkerState::Lost => forget(client, host, true),
        Some(row) => {
            show::note(format!(
                "once it is lost, `muster workers forget {} --force` takes it off the list",
                row.name
            ));
            Ok(0)
        }
    }
}

fn refuse_loss(client: &Client, host: &Host) -> Result<(), Refusal> {
    let copies: OnlyCopies = client.get(&format!("/workers/{}/only-copies", host.worker), &[])?;
    if copies.files == 0 {
        return Ok(());
    }
    Err(Refusal::wrong_state(
        format!(
            "{} has the only copy of {} ({}) of {}",
            host.worker,
            text::count(copies.files, "bulky file"),
            text::bytes(copies.bytes),
            text::some_of(copies.jobs.iter().map(ToString::to_string), 8)
        ),
        "run `muster get JOB`, which brings them to the pool; or give them up with --force",
    ))
}

/// Waits a while for the pool to see that the worker has gone, and returns its row if it has one.
fn await_departure(client: &Client, host: &Host) -> Result<Option<WorkerRow>, Refusal> {
    let started = Instant::now();
    loop {
        let row = client
            .workers()?
            .into_iter()
            .find(|row| row.name == host.worker);
        let has_gone = row
            .as_ref()
            .is_none_or(|row| row.state == WorkerState::Lost);
        if has_gone || started.elapsed() > DEPARTURE_TIMEOUT {
            return Ok(row);
        }
        std::thread::sleep(Duration::from_millis(100));
    }
}

fn forget(client: &Client, host: &Host, force: bool) -> Result<u64, Refusal> {
    let forgotten: Forgotten = client.post(
        &format!("/workers/{}/forget", host.worker),
        &Forget { force },
    )?;
    Ok(forgotten.bulky_files)
}

/// Ends the host's invite, if it has one.
pub fn revoke_invite(client: &Client, host: &Host) -> Result<(), Refusal> {
    let request = InviteRequest {
        worker: Some(host.worker.clone()),
        ..InviteRequest::default()
    };
    match client.post("/invites/revoke", &request) {
        Err(refusal) if refusal.code == Code::NotFound => Ok(()),
        outcome => outcome,
    }
}
