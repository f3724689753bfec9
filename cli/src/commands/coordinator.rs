//! `muster coordinator`: runs a pool's coordinator in the foreground.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use muster_client::Client;
use muster_coordinator::broker::Broker;
use muster_coordinator::home::Home;
use muster_coordinator::{BackupSchedule, Bus, Coordinator, Settings, tls};
use muster_net::nats::{Connection, Connector, Security, Server};
use muster_net::otlp::Otlp;
use muster_proto::invite::parse_host;
use muster_proto::subjects::Subjects;
use muster_proto::{Refusal, disk, limits, text};

use super::{hosts, stop};
use crate::CommandResult;
use crate::blob_args::BlobArgs;
use crate::nats_args::NatsArgs;
use crate::service::{self, LogArgs};

/// How long a start waits for a local pool that has the home, but does not serve yet.
const HOME_TIMEOUT: Duration = Duration::from_secs(3);
/// How long a start waits for a nats-server that may be starting too.
const NATS_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
#[command(after_help = "Its files are under MUSTER_HOME. A local pool's home keeps its history.")]
pub struct Args {
    /// A nats-server with JetStream, as nats://USER:PASSWORD@HOST:4222, or @FILE with that in it [default: it runs its own]
    #[arg(long, env = "MUSTER_NATS", hide_env_values = true, value_name = "URL")]
    nats: Option<String>,
    /// Where its own nats-server listens. Use 0.0.0.0:4222 for workers on other machines
    #[arg(
        long,
        default_value = "127.0.0.1:4222",
        value_name = "ADDR",
        conflicts_with = "nats"
    )]
    nats_listen: SocketAddr,
    /// Where the HTTP API and the dashboard listen
    #[arg(long, default_value = "127.0.0.1:7420", value_name = "ADDR")]
    listen: SocketAddr,
    /// Where workers put and get large files, over TLS. `off` sends them over NATS [default: a free port at the address of its own nats-server, or else at that of --listen]
    #[arg(long, env = "MUSTER_TRANSFER_LISTEN", value_name = "ADDR")]
    transfer_listen: Option<String>,
    /// How long a worker may be silent before its units go to others
    #[arg(long, default_value = "30s", value_name = "DURATION", value_parser = parse_lease)]
    lease: u64,
    /// The name by which other machines reach this one, for invites and its certificate [default: the host's name]
    #[arg(long, value_parser = parse_host)]
    host: Option<String>,
    /// Serve the API over TLS, with the pool's own certificate. Users trust a copy of pool/tls-cert.pem
    #[arg(long, conflicts_with = "tls_cert")]
    tls: bool,
    /// Serve it with this certificate and its chain, as PEM
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The key of that certificate
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// A file with a token that opens /metrics and nothing else
    #[arg(long, value_name = "FILE")]
    metrics_token_file: Option<PathBuf>,
    #[command(flatten)]
    disk_warning: DiskWarningArgs,
    #[command(flatten)]
    backups: BackupArgs,
    #[command(flatten)]
    log: LogArgs,
    #[command(flatten)]
    blobs: BlobArgs,
    #[command(flatten)]
    bus: NatsArgs,
}

#[derive(clap::Args)]
pub struct DiskWarningArgs {
    /// Warn when its disk or a worker's has less than this free [default: 5% of the disk, from 1GiB to 50GiB]
    #[arg(long, env = "MUSTER_DISK_WARNING", value_name = "SIZE", value_parser = text::parse_mib)]
    disk_warning: Option<u64>,
}

impl DiskWarningArgs {
    pub fn bytes(&self) -> Option<u64> {
        self.disk_warning.map(|mib| mib.saturating_mul(limits::MIB))
    }
}

#[derive(clap::Args)]
struct BackupArgs {
    /// Take backups into this folder, best on another disk. They hold the pool's keys
    #[arg(long, value_name = "DIR")]
    backup_dir: Option<PathBuf>,
    /// The time from one backup to the next
    #[arg(long, default_value = "24h", value_name = "DURATION", value_parser = parse_period, requires = "backup_dir")]
    backup_every: Duration,
    /// How many of the newest backups to keep
    #[arg(long, default_value_t = 7, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1000), requires = "backup_dir")]
    backup_keep: u16,
}

impl BackupArgs {
    /// Returns the schedule, if there is one, and makes its folder.
    fn schedule(&self) -> Result<Option<BackupSchedule>, Refusal> {
        let Some(given) = &self.backup_dir else {
            return Ok(None);
        };
        let folder = disk::private_folder(given)
            .and_then(|()| std::path::absolute(given))
            .map_err(|error| {
                Refusal::bad_input(
                    format!("cannot keep backups in {}: {error}", given.display()),
                    "give --backup-dir a folder that you can write to",
                )
            })?;
        Ok(Some(BackupSchedule {
            folder,
            every: self.backup_every,
            keep: self.backup_keep.into(),
        }))
    }
}

/// A backup's name gives its time to the second.
fn parse_period(given: &str) -> Result<Duration, String> {
    let millis = text::parse_duration(given)?;
    if millis < 1000 {
        return Err("backups are at least 1s apart".to_owned());
    }
    Ok(Duration::from_millis(millis))
}

fn parse_lease(given: &str) -> Result<u64, String> {
    let millis = text::parse_duration(given)?;
    if millis < 200 {
        return Err("a lease is at least 200ms".to_owned());
    }
    Ok(millis)
}

fn read_metrics_token(path: &Path) -> Result<String, Refusal> {
    let token = muster_net::read_setting(path, "a token")?;
    if token.len() < 16 {
        return Err(Refusal::bad_input(
            "the token in --metrics-token-file is too short",
            "use 16 random characters or more",
        ));
    }
    Ok(token)
}

impl Args {
    fn transfer_listen(&self) -> Result<Option<SocketAddr>, Refusal> {
        let has_own_nats = self.nats.as_deref().is_none_or(str::is_empty);
        let beside = if has_own_nats {
            self.nats_listen
        } else {
            self.listen
        };
        match self.transfer_listen.as_deref() {
            None | Some("") => Ok(Some(SocketAddr::new(beside.ip(), 0))),
            Some("off") => Ok(None),
            Some(given) => given.parse().map(Some).map_err(|_| {
                Refusal::bad_input(
                    format!("`{given}` is not an address to listen on"),
                    "give --transfer-listen one such as 0.0.0.0:7421, or `off`",
                )
            }),
        }
    }

    fn settings(&self, home: &Home) -> anyhow::Result<Settings> {
        let host = self.host.clone().unwrap_or_else(muster_worker::host_name);
        let tls = match self.tls_cert.clone().zip(self.tls_key.clone()) {
            Some((cert, key)) => Some(tls::Files { cert, key }),
            None if self.tls => Some(tls::Identity::of(home, &host)?.files),
            None => None,
        };
        let metrics_token = self
            .metrics_token_file
            .as_deref()
            .map(read_metrics_token)
            .transpose()?;
        Ok(Settings {
            listen: self.listen,
            transfer_listen: self.transfer_listen()?,
            blobs: self.blobs.place()?,
            host,
            tls,
            lease_ms: self.lease,
            metrics_token,
            low_disk_bytes: self.disk_warning.bytes(),
            backups: self.backups.schedule()?,
            ..Settings::default()
        })
    }
}

pub fn run(args: Args) -> CommandResult {
    let external_nats = match args.nats.as_deref() {
        None | Some("") => None,
        Some(address) => Some(Server::parse(address)?),
    };
    let home = lock_home(&muster_client::home()?)?;
    let settings = args.settings(&home)?;
    service::run(args.log, serve(&args, home, settings, external_nats))
}

/// Runs the coordinator until it gets a signal, or another coordinator takes its place.
async fn serve(
    args: &Args,
    home: Home,
    mut settings: Settings,
    external_nats: Option<Server>,
) -> anyhow::Result<()> {
    let has_own_nats = external_nats.is_none();
    let server = match external_nats {
        Some(server) => server,
        None => {
            let subjects = args.bus.pool.clone();
            let broker = Broker::start(&home, args.nats_listen, &settings.host, subjects).await?;
            let server = Server::at(&broker.url(), Some(broker.pin))?;
            settings.broker = Some(broker);
            server
        }
    };
    let bus = connect(&args.bus.pool, args.bus.security(), &server).await?;
    settings.collector = Otlp::start("muster-coordinator").map(Otlp::into_collector);
    let signalled = service::on_signal()?;
    let coordinator = Coordinator::start(home, bus, settings).await?;
    log_start(args, &coordinator, has_own_nats);
    if has_own_nats {
        tokio::spawn(hosts::keep_tunnels(
            muster_client::home()?,
            args.nats_listen,
        ));
    }
    tokio::select! {
        () = signalled => {}
        refusal = coordinator.fenced() => {
            coordinator.close().await;
            return Err(refusal.into());
        }
    }
    tracing::info!("stopping; running units go on, and report when it is back");
    coordinator.close().await;
    Ok(())
}

/// Opens a coordinator's connections to NATS.
pub async fn connect(pool: &Subjects, security: Security, server: &Server) -> Result<Bus, Refusal> {
    let connector = Connector {
        server,
        security,
        inbox: pool.coordinator_inbox(),
        timeout: Some(NATS_TIMEOUT),
    };
    let Connection {
        client,
        connections,
    } = connector.connect().await?;
    let transfers = connector.connect_for_transfers().await?.client;
    Ok(Bus::Nats {
        client,
        connections,
        transfers,
        subjects: pool.clone(),
    })
}

/// Logs where the pool is served, and how users and workers get in.
fn log_start(args: &Args, coordinator: &Coordinator, has_own_nats: bool) {
    let endpoint = &coordinator.endpoint;
    let pool = args.bus.pool.pool();
    let url = endpoint.public.as_ref().unwrap_or(&endpoint.url);
    tracing::info!(
        "serving the pool `{pool}` at {url}; its key is {}",
        coordinator.key()
    );
    tracing::info!(
        "`muster dashboard` prints the page's address, and `muster token create NAME` lets a user in"
    );
    if has_own_nats {
        tracing::info!("a worker joins with the command that `muster invite` prints");
    }
    if !args.listen.ip().is_loopback() && endpoint.public.is_none() {
        tracing::warn!(
            "the API is plain HTTP and not on loopback; unless you trust the network, add --tls"
        );
    }
}

/// Locks the home. An idle local pool makes way, and so does one that a command was just starting.
fn lock_home(root: &Path) -> anyhow::Result<Home> {
    let started = Instant::now();
    loop {
        let error = match Home::lock(root) {
            Ok(home) => return Ok(home),
            Err(error) => error,
        };
        match Client::connect_if_running(None) {
            Ok(Some(client)) if client.is_local() && is_idle(&client)? => {
                stop::stop(&client)?;
            }
            Ok(None) | Err(_) if started.elapsed() < HOME_TIMEOUT => {
                std::thread::sleep(Duration::from_millis(50))
            }
            _ => return Err(error),
        }
    }
}

fn is_idle(client: &Client) -> Result<bool, Refusal> {
    Ok(client.workers()?.iter().all(|worker| worker.running == 0))
}
