//! `muster worker`: runs units for a pool.

mod invocation;
mod isolate;
mod machine;
mod restart;
mod term;

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::time::Duration;

use anyhow::Context;
use muster_net::nats::{Connection, Connector, Server};
use muster_net::otlp::Otlp;
use muster_proto::ids::parse_name;
use muster_proto::invite::Invite;
use muster_proto::{Refusal, WorkerName};
use muster_worker::home::Home;
use muster_worker::{Bus, Exit};

use crate::nats_args::NatsArgs;
use crate::service::{self, LogArgs};
use crate::{CommandResult, Global};
use invocation::Invocation;

pub use isolate::IsolationArgs;
pub use machine::MachineArgs;

const JOIN: &str = "MUSTER_JOIN";
/// The local pool's worker exits when it has been without a coordinator for this long.
const LOCAL_POOL_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(clap::Args)]
#[command(
    after_help = "Its files are under MUSTER_HOME, and each worker needs a home of its own.
TERM or Ctrl-C hands its units back with their checkpoints. A second one stops it at once.
USR1 drains it: it hands back the units that have a checkpoint, and exits when the others have ended.
USR2 does what --restart does."
)]
pub struct Args {
    /// What `muster invite` printed, or @FILE with that in it. The home remembers it for later starts
    #[arg(long, env = JOIN, hide_env_values = true, value_name = "INVITE")]
    join: Option<String>,
    /// Or an outside nats-server, as nats://USER:PASSWORD@HOST:4222, or @FILE with that in it
    #[arg(long, env = "MUSTER_NATS", hide_env_values = true, value_name = "URL")]
    nats: Option<String>,
    /// Its name in the pool [default: the host's name, with a suffix unless its home is ~/.muster]
    #[arg(long)]
    name: Option<WorkerName>,
    /// The types of unit that it takes [default: all]
    #[arg(long, value_delimiter = ',', value_name = "A,B", value_parser = parse_name)]
    types: Vec<String>,
    /// Take all types but these
    #[arg(long, value_delimiter = ',', value_name = "A,B", value_parser = parse_name, conflicts_with = "types")]
    except_types: Vec<String>,
    /// Replace the worker that runs on this home with the binary that is now on disk. Its units go on
    #[arg(long)]
    restart: bool,
    #[command(flatten)]
    term: term::TermArgs,
    #[command(flatten)]
    machine: MachineArgs,
    #[command(flatten)]
    isolation: IsolationArgs,
    #[command(flatten)]
    log: LogArgs,
    #[command(flatten)]
    bus: NatsArgs,
    /// Be the local pool's worker
    #[arg(long, hide = true)]
    local: bool,
}

/// Returns the host's name. Several workers on one host have homes of their own, which tell them apart.
fn default_name(root: &Path, home: &Home) -> Result<WorkerName, String> {
    let host = muster_worker::host_name();
    let host = host.split('.').next().unwrap_or_default().replace(
        |letter: char| !letter.is_ascii_alphanumeric() && letter != '_',
        "-",
    );
    if Some(root) == muster_client::default_home().as_deref() && !host.is_empty() {
        format!("{host:.56}").parse()
    } else {
        format!("{host:.56}-{:.4}", home.identity.id).parse()
    }
}

/// Starts this process again with the invite in its environment, where `ps` does not show it to other users.
fn hide_invite(invite: &str, invocation: &Invocation) {
    let mut words: Vec<OsString> = std::env::args_os().skip(1).collect();
    let Some(at) = words
        .iter()
        .position(|word| word.to_string_lossy().starts_with("--join"))
    else {
        return;
    };
    words.drain(at..at + if words[at] == "--join" { 2 } else { 1 });
    // It returns only if it fails, and then this process goes on as it is.
    let _error = std::process::Command::new(invocation.program())
        .args(words)
        .env(JOIN, invite)
        .exec();
}

impl Args {
    /// Returns the NATS server that the flags name, or else the one of the invite that the home remembers.
    fn server(&self, home: &Home) -> Result<Server, Refusal> {
        let given = [&self.join, &self.nats]
            .into_iter()
            .flatten()
            .find(|text| !text.is_empty());
        let Some(address) = given.cloned().or_else(|| home.invite()) else {
            let remedy = "run `muster invite` on the coordinator's machine, and what it prints here; or give --nats URL";
            return Err(Refusal::bad_input(
                "this worker has not been told which pool to join",
                remedy,
            ));
        };
        Server::parse(&address)
    }

    fn name(
        &self,
        invite: Option<&Invite>,
        root: &Path,
        home: &Home,
    ) -> anyhow::Result<WorkerName> {
        let invited = invite.and_then(|invite| invite.worker.clone());
        match (invited, self.name.clone()) {
            (Some(invited), Some(given)) if invited != given => {
                let message = format!("this invite is for the worker {invited}, not {given}");
                let remedy =
                    format!("leave out --name, or get another with `muster invite {given}`");
                Err(Refusal::bad_input(message, remedy).into())
            }
            (Some(name), _) | (_, Some(name)) => Ok(name),
            (None, None) => default_name(root, home).map_err(anyhow::Error::msg),
        }
    }
}

pub fn run(global: &Global, args: Args) -> CommandResult {
    let root = muster_client::home()?;
    if args.restart {
        return restart::run(global, &root);
    }
    let invocation = Invocation::of_this_process()?;
    if let Some(invite) = &args.join {
        hide_invite(invite, &invocation);
    }
    let home = Home::lock(&root)?;
    let server = if args.local {
        None
    } else {
        Some(args.server(&home)?)
    };
    home.mark(server.is_some())?;
    let invite = server.as_ref().and_then(|server| server.invite.as_ref());
    let mut config = args.machine.config(args.name(invite, &root, &home)?)?;
    let term = args.term.term()?;
    config.term = term;
    config.types = args.types.iter().cloned().collect();
    config.except_types = args.except_types.iter().cloned().collect();
    let addresses: Vec<&String> = [&args.join, &args.nats].into_iter().flatten().collect();
    let is_invite_remembered = !args.local && addresses.iter().all(|text| text.is_empty());
    let mut credentials = args.bus.credential_files();
    credentials.extend(
        addresses
            .iter()
            .filter_map(|text| Some(text.strip_prefix('@')?.into())),
    );
    config.isolation = args
        .isolation
        .start(&root, &home, is_invite_remembered, credentials)?;
    service::run(args.log, async {
        let taken_over = muster_worker::take_over(home)?;
        let bus = match &server {
            Some(server) => {
                let connecting = connect(&args.bus, server, &config.name, &taken_over.home);
                term::connect_within(term, connecting).await?
            }
            None => {
                std::env::set_current_dir(&root)?;
                config.exit_when_alone = Some(LOCAL_POOL_TIMEOUT);
                Bus::Local
            }
        };
        if let (Some(server), Bus::Nats { client, .. }) = (&server, &bus) {
            config.is_nats_forwarded = server.is_forwarded(client);
        }
        let nats = server.as_ref().and_then(Server::first_address);
        config.nats_host = nats.clone().map(|(host, _)| host);
        config
            .address
            .get_or_insert_with(|| muster_worker::default_address(nats).to_string());
        let otlp = Otlp::start("muster-worker");
        config.collector = otlp.clone().map(Otlp::into_collector);
        let exit = muster_worker::run(config, taken_over, bus).await;
        if let Some(otlp) = otlp {
            otlp.finish();
        }
        match exit? {
            Exit::Stopped => Ok(()),
            Exit::Restart => Err(invocation.repeat(term::for_restart(term)))
                .context("cannot start the worker again"),
        }
    })
}

/// Connects to NATS, for however long that takes. The home remembers an invite once it has been accepted.
async fn connect(
    args: &NatsArgs,
    server: &Server,
    name: &WorkerName,
    home: &Home,
) -> anyhow::Result<Bus> {
    let subjects = match &server.invite {
        Some(invite) => invite.pool.clone(),
        None => args.pool.clone(),
    };
    let connector = Connector {
        server,
        security: args.security(),
        inbox: subjects.inbox(name),
        timeout: None,
    };
    let Connection {
        client,
        connections,
    } = connector.connect().await?;
    if let Some(invite) = &server.invite {
        home.keep_invite(&invite.to_string())?;
    }
    let transfers = connector.connect_for_transfers().await?;
    Ok(Bus::Nats {
        client,
        connections,
        transfers: Some((transfers.client, transfers.connections)),
        wrong_key: server.wrong_key(),
        subjects,
    })
}
