//! Keeps a tunnel open from each host that needs one to the coordinator's nats-server.
//!
//! A tunnel is an `ssh` with a remote forward, which is started again whenever it ends. Each start takes a new port on
//! the host, because after a silent cut sshd may hold the old one for hours. The command at the far end tells the
//! host's supervisor that port, and ends when its input closes. So no tunnel outlives the coordinator's process.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::task::JoinHandle;

use super::record::{self, Host};
use super::{on_host, ssh};

const RECORDS_INTERVAL: Duration = Duration::from_millis(200);
const FIRST_PAUSE: Duration = Duration::from_millis(500);
/// It is well below a lease, so that a short cut costs no unit.
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// The pause after a refused login. Quicker tries could get the user's address banned.
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_secs(300);
/// These lie below the ports that Linux hands out by itself.
const PORTS: Range<u32> = 20_000..32_000;
/// How much is read of what `ssh` prints.
const OUTPUT_BYTES: u64 = 64 << 10;

/// Follows the records on `root` for ever, with one tunnel to `nats` for each host that has asked for one.
pub async fn keep_tunnels(root: PathBuf, mut nats: SocketAddr) {
    if nats.ip().is_unspecified() {
        nats.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    let mut tunnels: BTreeMap<String, (Host, JoinHandle<()>)> = BTreeMap::new();
    loop {
        // The commands report a record that cannot be read. Until it is mended, the tunnels stay as they are.
        if let Ok(hosts) = record::all(&root) {
            tunnels.retain(|_, (old, task)| {
                let is_same = |host: &Host| {
                    host.home == old.home && host.host == old.host && host.agent == old.agent
                };
                let is_wanted = hosts.iter().any(is_same);
                if !is_wanted {
                    task.abort();
                }
                is_wanted
            });
            for host in hosts.into_iter().filter(|host| host.tunnel) {
                let start = || {
                    (
                        host.clone(),
                        tokio::spawn(keep_open(root.clone(), host.clone(), nats)),
                    )
                };
                tunnels.entry(host.worker.to_string()).or_insert_with(start);
            }
        }
        tokio::time::sleep(RECORDS_INTERVAL).await;
    }
}

async fn keep_open(root: PathBuf, host: Host, nats: SocketAddr) {
    let mut pause = FIRST_PAUSE;
    loop {
        let error = match open(&root, &host, nats).await {
            Ok(Closed { was_open, error }) => {
                if was_open {
                    pause = FIRST_PAUSE;
                }
                error
            }
            Err(error) => format!("cannot run ssh: {error}"),
        };
        if host.tunnel_error(&root).as_ref() != Some(&error) {
            tracing::warn!(
                "the tunnel of {} is down, and is tried again: {error}",
                host.worker
            );
            host.set_tunnel_error(&root, Some(&error)).ok();
        }
        if error.contains("Permission denied (") {
            pause = PAUSE_AFTER_REFUSAL;
        }
        tokio::time::sleep(pause).await;
        pause = (pause * 2).min(LONGEST_PAUSE);
    }
}

/// How a tunnel ended.
struct Closed {
    was_open: bool,
    error: String,
}

/// Opens one tunnel, and returns when it has closed.
async fn open(root: &Path, host: &Host, nats: SocketAddr) -> anyhow::Result<Closed> {
    let random = getrandom::u32().map_err(anyhow::Error::msg)?;
    let port = PORTS.start + random % (PORTS.end - PORTS.start);
    let options = [
        &format!("RemoteForward=127.0.0.1:{port} {nats}"),
        "BatchMode=yes",
        // A shared connection that has died in silence would never be noticed.
        "ControlPath=none",
        "ClearAllForwardings=no",
        // The user's own forwards may be taken. The far end checks the one that matters.
        "ExitOnForwardFailure=no",
    ];
    let script = ssh::muster_script(host, &format!("{} tunnel {port}", on_host::COMMAND));
    let mut command = tokio::process::Command::from(ssh::command(&host.host, &options, &script));
    if let Some(agent) = host.agent.as_ref().filter(|agent| agent.exists()) {
        command.env("SSH_AUTH_SOCK", agent);
    }
    command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let mut child = command.kill_on_drop(true).spawn()?;
    let _tether = child.stdin.take();
    let (Some(stdout), Some(mut stderr)) = (child.stdout.take(), child.stderr.take()) else {
        anyhow::bail!("its output cannot be read");
    };
    let opening = async {
        let mut lines = BufReader::new(stdout.take(OUTPUT_BYTES)).split(b'\n');
        while let Ok(Some(line)) = lines.next_segment().await {
            if line.ends_with(on_host::TUNNEL_IS_OPEN.as_bytes()) {
                host.set_tunnel_error(root, None).ok();
                return true;
            }
        }
        false
    };
    let mut printed = Vec::new();
    let reading = async {
        (&mut stderr)
            .take(OUTPUT_BYTES)
            .read_to_end(&mut printed)
            .await?;
        tokio::io::copy(&mut stderr, &mut tokio::io::sink()).await
    };
    let (was_open, _, status) = tokio::join!(opening, reading, child.wait());
    let mut error = ssh::last_lines(&printed);
    if error.is_empty() {
        error = format!("ssh ended with {}", status?);
    }
    Ok(Closed { was_open, error })
}
