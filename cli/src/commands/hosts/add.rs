//! `muster hosts add`: copies the binary to each host, invites it, and waits until its worker has joined.
//!
//! The pool changes only once the binary has run on the host. If a later step fails, all steps are undone.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use clap::Parser;
use muster_client::Client;
use muster_coordinator::broker;
use muster_proto::api::WorkerState;
use muster_proto::invite::{Invite, InviteReply, InviteRequest, InviteRow};
use muster_proto::{Code, Refusal, WorkerName, text};

use super::on_host::{self, Joined, Settings};
use super::record::{self, Host};
use super::{list, remove, ssh};
use crate::commands::print_result;
use crate::{CommandResult, Global, show};

/// Each host may cost the coordinator's machine one `ssh`.
const MOST_HOSTS: usize = 64;
/// How long a local pool may take to start again with a nats-server.
const OPENING_TIMEOUT: Duration = Duration::from_secs(30);
/// The worker's flags that the command sets itself, or with which no worker would stay.
const OWN_FLAGS: [&str; 7] = [
    "--join",
    "--nats",
    "--name",
    "--restart",
    "--local",
    "--idle-exit",
    "--lifetime",
];

#[derive(clap::Args)]
#[command(after_help = "Examples:
  muster hosts add gpu1 ada@gpu2.example.org
  muster hosts add gpu3 --home /scratch/ada -- --slots 8 --label site=lab")]
pub struct Args {
    /// A machine as ssh takes it, such as a name from ~/.ssh/config
    #[arg(required = true, value_name = "HOST", value_parser = ssh::parse_host)]
    hosts: Vec<String>,
    /// The name of its worker [default: the first part of HOST]
    #[arg(long)]
    name: Option<WorkerName>,
    /// The folder on the host in which the worker gets its home, best on a local disk
    #[arg(long, default_value = ".muster-hosts", value_name = "DIR", value_parser = parse_folder)]
    home: String,
    /// Use a tunnel even if the host can reach the pool
    #[arg(long)]
    tunnel: bool,
    /// The build of muster to copy, for a host with another system [default: this one]
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,
    /// Flags for `muster worker` there
    #[arg(last = true, value_name = "WORKER_FLAGS")]
    flags: Vec<String>,
}

/// A relative folder is in the user's home on the host.
fn parse_folder(given: &str) -> Result<String, String> {
    if given.is_empty()
        || given.contains(|letter: char| letter.is_control() || "\\!%".contains(letter))
    {
        return Err("give a folder without control characters, `\\`, `!` and `%`, which shells and cron would change".to_owned());
    }
    if given.starts_with('/') {
        return Ok(given.to_owned());
    }
    Ok(format!("./{}", given.strip_prefix("~/").unwrap_or(given)))
}

/// Returns the first part of a host's name, or the whole of its address, without the user and the port.
fn default_name(host: &str) -> Result<WorkerName, Refusal> {
    let machine = host.rsplit(['@', '/']).next().unwrap_or_default();
    let machine = machine.split(':').next().unwrap_or_default();
    let name = if machine.parse::<std::net::Ipv4Addr>().is_ok() {
        machine.replace('.', "-")
    } else {
        machine.split('.').next().unwrap_or_default().to_owned()
    };
    name.parse().map_err(|_| {
        Refusal::bad_input(
            format!("`{host}` gives no name for a worker"),
            "choose one with --name",
        )
    })
}

impl Args {
    fn check(&self) -> Result<(), Refusal> {
        if self.name.is_some() && self.hosts.len() > 1 {
            return Err(Refusal::bad_input(
                "--name is for one host",
                "add the hosts one at a time",
            ));
        }
        let mut names = self.flags.iter().filter_map(|flag| flag.split('=').next());
        if let Some(flag) = names.find(|name| OWN_FLAGS.contains(name)) {
            let message = format!("{flag} cannot be given to a host's worker");
            return Err(Refusal::bad_input(message, "leave it out after `--`"));
        }
        let words = ["muster", "worker"]
            .into_iter()
            .chain(self.flags.iter().map(String::as_str));
        crate::Cli::try_parse_from(words)
            .map(drop)
            .map_err(|error| {
                let text = error.to_string();
                let cause = text
                    .lines()
                    .next()
                    .unwrap_or_default()
                    .trim_start_matches("error: ");
                Refusal::bad_input(
                    format!("in the worker's flags: {cause}"),
                    "see `muster worker --help`",
                )
            })
    }
}

pub fn run(global: &Global, root: &Path, args: &Args) -> CommandResult {
    args.check()?;
    let is_local = global
        .connect_if_running()?
        .is_none_or(|client| client.is_local());
    if is_local && broker::find_program().is_none() {
        return Err(Refusal::bad_input(
            "nats-server is not installed on this machine, and hosts join through it",
            "install it (`apt install nats-server`); the hosts do not need it",
        )
        .into());
    }
    let client = global.connect()?;
    if !client.is_local() {
        // A coordinator with an outside NATS refuses this, and says how its workers join.
        client.get::<Vec<InviteRow>>("/invites", &[])?;
    }
    let added = super::for_each(&args.hosts, |host| {
        let host = add(&client, root, args, host)?;
        let way = if host.tunnel {
            ", through a tunnel"
        } else {
            ""
        };
        super::report(
            global,
            &format!(
                "{} has joined{way}; its home there is {}",
                host.worker, host.home
            ),
        )?;
        note_same_machine(&client, &host.worker)?;
        Ok(host)
    })?;
    print_result(global, &list::rows(&client, root, added)?, || Ok(()))
}

fn add(client: &Client, root: &Path, args: &Args, destination: &str) -> anyhow::Result<Host> {
    let worker = match &args.name {
        Some(name) => name.clone(),
        None => default_name(destination)?,
    };
    check_room(client, root, &worker)?;
    let address = worker.as_str().replace('-', ".");
    if args.name.is_none() && address.parse::<std::net::Ipv4Addr>().is_ok() {
        show::note(format!(
            "the worker is named {worker} after its address; `muster hosts add {destination} --name NAME` chooses a name instead"
        ));
    }
    // Hosts may share their disks, and one host may serve several pools.
    let pool = client.pool_info()?.key.to_string();
    let home = format!("{}/{worker}-{pool:.8}", args.home);
    let installed = ssh::install(destination, &home, args.binary.as_deref())?;
    let mut host = Host {
        worker,
        host: destination.to_owned(),
        home: installed.home,
        tunnel: args.tunnel || client.is_local(),
        starts_at_boot: false,
        agent: std::env::var_os("SSH_AUTH_SOCK").map(PathBuf::from),
    };
    let Err(mut error) = join(client, root, &mut host, &args.flags) else {
        return Ok(host);
    };
    if let (Some(refusal), Some(cause)) = (error.downcast_mut::<Refusal>(), host.tunnel_error(root))
    {
        refusal.message += &format!("; its tunnel is down: {cause}");
        refusal.remedy = format!(
            "a tunnel needs `ssh -o BatchMode=yes {destination}` to log in, and sshd to allow TCP forwarding"
        );
    }
    if installed.was_set_up {
        // That home is older than this command, and may have the only copy of a file.
        ssh::tell(&host, "stop").ok();
    } else {
        ssh::erase(&host).ok();
    }
    remove::revoke_invite(client, &host).ok();
    host.delete(root)?;
    Err(error)
}

/// Says so if another worker's machine has the same host name as that of `worker`.
fn note_same_machine(client: &Client, worker: &WorkerName) -> Result<(), Refusal> {
    let rows = client.workers()?;
    let Some(own) = rows.iter().find(|row| row.name == *worker) else {
        return Ok(());
    };
    let others: Vec<&str> = rows
        .iter()
        .filter(|row| row.name != *worker && row.machine.host == own.machine.host)
        .map(|row| row.name.as_str())
        .collect();
    if !others.is_empty() {
        show::note(format!(
            "{worker} seems to be on the same machine as {} ({}), which can then be given more than it can run; \
             `muster hosts remove {worker}` undoes this",
            text::some_of(others, 3),
            own.machine.host
        ));
    }
    Ok(())
}

fn check_room(client: &Client, root: &Path, worker: &WorkerName) -> anyhow::Result<()> {
    let hosts = record::all(root)?;
    let refusal = if hosts.iter().any(|host| host.worker == *worker) {
        Refusal::wrong_state(
            format!("{worker} is a host already"),
            format!(
                "`muster hosts upgrade {worker}` starts its worker if none runs; for another machine, give --name"
            ),
        )
    } else if worker.as_str() == muster_engine::LOCAL_WORKER {
        Refusal::wrong_state(
            format!("the name {worker} is kept for the local pool's own worker"),
            "choose another name with --name",
        )
    } else if let Some(row) = client.workers()?.iter().find(|row| row.name == *worker) {
        let mut remedy = "choose another name with --name".to_owned();
        if row.state == WorkerState::Lost {
            remedy += &format!(", or run `muster workers forget {worker}` if it is gone for good");
        }
        Refusal::wrong_state(format!("the pool has a worker named {worker}"), remedy)
    } else if hosts.len() >= MOST_HOSTS {
        Refusal::wrong_state(
            format!("a pool has at most {MOST_HOSTS} hosts"),
            "join further machines with `muster invite`",
        )
    } else {
        return Ok(());
    };
    Err(refusal.into())
}

/// Records the host, invites it, and has it start its worker.
fn join(client: &Client, root: &Path, host: &mut Host, flags: &[String]) -> anyhow::Result<()> {
    host.save(root)?;
    let invite = invite(client, &host.worker)?;
    if !host.tunnel && !reaches(host, &invite)? {
        host.tunnel = true;
        host.save(root)?;
    }
    let settings = Settings {
        tunnel: host.tunnel,
        flags: flags.to_vec(),
    };
    let input = serde_json::to_vec(&(invite.to_string(), settings))?;
    let joined: Joined = ssh::ask(host, &format!("{} join", on_host::COMMAND), &input)?;
    host.starts_at_boot = joined.no_boot_because.is_none();
    if let Some(cause) = joined.no_boot_because {
        let instead = if host.tunnel {
            "the tunnel starts it instead".to_owned()
        } else {
            format!("run `muster hosts upgrade {}` then", host.worker)
        };
        show::note(format!(
            "neither cron nor systemd can start {} after a reboot ({cause}); {instead}",
            host.worker
        ));
    }
    Ok(host.save(root)?)
}

/// Makes the worker's invite. A local pool refuses that until it has seen its first host, and started a nats-server.
fn invite(client: &Client, worker: &WorkerName) -> anyhow::Result<Invite> {
    let request = InviteRequest {
        worker: Some(worker.clone()),
        ..InviteRequest::default()
    };
    let started = Instant::now();
    loop {
        match client.post::<InviteReply>("/invites", &request) {
            Ok(reply) => return reply.invite.parse().map_err(anyhow::Error::msg),
            Err(refusal) if refusal.code != Code::WrongState || !client.is_local() => {
                return Err(refusal.into());
            }
            Err(_) if started.elapsed() < OPENING_TIMEOUT => {
                std::thread::sleep(Duration::from_millis(50))
            }
            Err(_) => {
                return Err(Refusal::wrong_state(
                    "the local pool runs a release of muster that takes no hosts",
                    "run `muster stop`; the next command starts the local pool with this release",
                )
                .into());
            }
        }
    }
}

/// Whether the host can connect to the invite's address. On its own loopback it would find something else.
fn reaches(host: &Host, invite: &Invite) -> anyhow::Result<bool> {
    let address = invite.address.parse::<SocketAddr>();
    if address.is_ok_and(|address| address.ip().is_loopback()) {
        return Ok(false);
    }
    ssh::ask(
        host,
        &format!("{} reaches", on_host::COMMAND),
        invite.address.as_bytes(),
    )
}

#[cfg(test)]
mod tests {
    use super::default_name;

    #[test]
    fn a_worker_is_named_after_its_host() {
        let name = |host| default_name(host).ok().map(|name| name.to_string());
        assert_eq!(name("ada@gpu1.example.org").as_deref(), Some("gpu1"));
        assert_eq!(name("ssh://ada@gpu2:2222").as_deref(), Some("gpu2"));
        assert_eq!(name("10.0.0.7").as_deref(), Some("10-0-0-7"));
        assert_eq!(name("ssh://[::1]"), None);
    }
}
