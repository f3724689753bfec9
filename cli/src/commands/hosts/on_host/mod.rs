//! The hidden command that `muster hosts` runs on a host. Each verb prints its answer as one line of JSON.
//!
//! The folder that holds the binary is the worker's home. Beside the worker's own files it has the invite, the
//! settings, and the lock and the log of the [`supervisor`], which is the process that outlives the connection.

mod cron;
mod relay;
mod supervisor;
mod systemd;

use std::io::{self, Read};
use std::net::{TcpStream, ToSocketAddrs};
use std::path::Path;
use std::process::ExitCode;
use std::time::{Duration, Instant};
use std::{env, fs};

use anyhow::Context;
use muster_proto::{Refusal, disk};
use serde::{Deserialize, Serialize};

use crate::CommandResult;
use crate::service::LogArgs;

pub const COMMAND: &str = "__host";
/// The line that the far end of a tunnel prints once it has reached the pool.
pub const TUNNEL_IS_OPEN: &str = "the tunnel is open";

const BINARY: &str = "muster";
const INVITE: &str = "invite";
const SETTINGS: &str = "settings.json";
/// The `PATH` of a login by SSH, which cron does not give.
const SEARCH_PATH: &str = "path";
/// While this file is there, neither a tunnel nor a reboot starts the worker.
const STOPPED_MARK: &str = "held";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// A forward is in place before the session's command starts, but the pool's machine may be slow to answer.
const FORWARD_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(clap::Subcommand)]
pub enum Command {
    /// Become the home's binary, if this copy has all its bytes
    Install { bytes: u64 },
    /// Say whether a nats-server answers at the address on standard input
    Reaches,
    /// Keep the invite and the settings on standard input, start the worker, and wait until it has joined
    Join,
    /// Start the worker if none runs, and say whether one did
    Start,
    /// Start the worker, unless it was stopped
    Boot,
    /// Be the far end of a tunnel from this port, until standard input closes
    Tunnel { port: u16 },
    /// Stop the worker, which hands its units back
    Stop,
    /// Stop the worker for good, and take it out of the crontab and of systemd
    Retire,
    /// Keep the worker running
    Supervise(LogArgs),
}

/// The answer to `install`.
#[derive(Serialize, Deserialize)]
pub struct Installed {
    pub home: String,
    pub version: String,
    /// Whether a worker has used this home before.
    pub was_set_up: bool,
}

/// How a host's worker is started.
#[derive(Serialize, Deserialize)]
pub struct Settings {
    pub tunnel: bool,
    pub flags: Vec<String>,
}

/// The answer to `join`.
#[derive(Serialize, Deserialize)]
pub struct Joined {
    pub no_boot_because: Option<String>,
}

pub fn run(command: Command) -> CommandResult {
    let program = env::current_exe()?;
    let home = program.parent().context("the binary is in no folder")?;
    match command {
        Command::Install { bytes } => answer(&install(home, &program, bytes)?),
        Command::Reaches => answer(&greets(&io::read_to_string(io::stdin())?, CONNECT_TIMEOUT)),
        Command::Join => answer(&join(home)?),
        Command::Start => answer(&start(home)?),
        Command::Boot => answer(&supervisor::start_unless_stopped(home)?),
        Command::Tunnel { port } => hold_tunnel(home, port),
        Command::Stop => answer(&supervisor::stop(home)?),
        Command::Retire => answer(&retire(home)?),
        Command::Supervise(log) => supervisor::run(home, log),
    }
}

fn answer(value: &impl Serialize) -> CommandResult {
    // A login may have printed half a line.
    outln!("\n{}", serde_json::to_string(value)?)?;
    Ok(ExitCode::SUCCESS)
}

fn install(home: &Path, copy: &Path, bytes: u64) -> anyhow::Result<Installed> {
    if copy.metadata()?.len() != bytes {
        return Err(
            Refusal::unavailable("the binary has arrived only in part", "try again").into(),
        );
    }
    fs::File::open(copy)?.sync_all()?;
    fs::rename(copy, home.join(BINARY))?;
    Ok(Installed {
        home: home
            .to_str()
            .context("its folder's path is not UTF-8")?
            .to_owned(),
        version: env!("CARGO_PKG_VERSION").to_owned(),
        was_set_up: home.join("worker").exists(),
    })
}

/// Whether a nats-server answers at `address`. It speaks first, and before TLS begins.
fn greets(address: &str, timeout: Duration) -> bool {
    let greeting = |address| -> io::Result<[u8; 4]> {
        let mut stream = TcpStream::connect_timeout(&address, timeout)?;
        stream.set_read_timeout(Some(timeout))?;
        let mut word = [0; 4];
        stream.read_exact(&mut word)?;
        Ok(word)
    };
    let mut addresses = address.to_socket_addrs().into_iter().flatten();
    addresses.any(|address| greeting(address).is_ok_and(|word| word == *b"INFO"))
}

fn join(home: &Path) -> anyhow::Result<Joined> {
    let (invite, settings): (String, Settings) = serde_json::from_reader(io::stdin().lock())?;
    // A host that was removed while it was away may still run with its old invite.
    supervisor::stop(home)?;
    disk::write_durably(&home.join(INVITE), invite.as_bytes())?;
    disk::write_durably(
        &home.join(SEARCH_PATH),
        env::var("PATH").unwrap_or_default().as_bytes(),
    )?;
    disk::write_durably(&home.join(SETTINGS), &serde_json::to_vec(&settings)?)?;
    start(home)?;
    Ok(Joined {
        no_boot_because: start_at_boot(home).err(),
    })
}

/// Has cron start the worker after a reboot, or else systemd. The error says what each has answered.
fn start_at_boot(home: &Path) -> Result<(), String> {
    cron::add(home).or_else(|of_cron| {
        systemd::add(home).map_err(|of_systemd| format!("{of_cron:#}; {of_systemd:#}"))
    })
}

/// Returns whether a worker ran already. If none did, it starts one and waits until that has reached the pool.
fn start(home: &Path) -> anyhow::Result<bool> {
    if !home.join(SETTINGS).exists() {
        return Err(Refusal::wrong_state(
            "no worker has been set up",
            "remove the host, and add it again",
        )
        .into());
    }
    let had_worker = muster_worker::home::holder(home).is_some();
    let since = Instant::now();
    disk::if_found(fs::remove_file(home.join(STOPPED_MARK)))?;
    supervisor::start_unless_stopped(home)?;
    if !had_worker {
        supervisor::await_contact(home, since)?;
    }
    Ok(had_worker)
}

fn hold_tunnel(home: &Path, port: u16) -> CommandResult {
    if !greets(&format!("127.0.0.1:{port}"), FORWARD_TIMEOUT) {
        return Err(Refusal::unavailable(
            "the forwarded port does not lead to the pool",
            "sshd must allow TCP forwarding",
        )
        .into());
    }
    relay::announce_tunnel(home, port)?;
    supervisor::start_unless_stopped(home)?;
    outln!("{TUNNEL_IS_OPEN}")?;
    io::copy(&mut io::stdin(), &mut io::sink())?;
    Ok(ExitCode::SUCCESS)
}

/// The invite goes last. Its absence tells `muster hosts remove` that the folder may go too.
fn retire(home: &Path) -> anyhow::Result<()> {
    supervisor::stop(home)?;
    cron::remove(home)?;
    systemd::remove(home)?;
    disk::if_found(fs::remove_file(home.join(INVITE)))?;
    Ok(())
}
