//! Gives a host's worker one address for the pool, although each tunnel has another port.
//!
//! The supervisor listens on loopback, and passes each connection on to the newest tunnel. The bytes are TLS, which ends
//! at the pool's nats-server.

use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use muster_proto::disk;
use muster_proto::invite::Invite;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;

use super::INVITE;

const TUNNEL_PORT: &str = "tunnel-port";
const CHECK_INTERVAL: Duration = Duration::from_millis(500);
/// A worker makes two. Further ones are closed at once.
const CONNECTIONS: usize = 64;

/// Makes `port` the way to the pool.
pub fn announce_tunnel(home: &Path, port: u16) -> io::Result<()> {
    disk::write_durably(&home.join(TUNNEL_PORT), port.to_string().as_bytes())
}

fn tunnel_port(home: &Path) -> Option<u16> {
    fs::read_to_string(home.join(TUNNEL_PORT))
        .ok()?
        .parse()
        .ok()
}

/// Starts to listen, and writes the address into the invite.
pub async fn start(home: &Path) -> anyhow::Result<()> {
    let file = home.join(INVITE);
    let mut invite: Invite = fs::read_to_string(&file)?
        .parse()
        .map_err(anyhow::Error::msg)?;
    // A worker that has outlived its supervisor still uses the earlier address.
    let has_worker = muster_worker::home::holder(home).is_some();
    let listener = if has_worker {
        TcpListener::bind(&invite.address).await?
    } else {
        TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?
    };
    invite.address = listener.local_addr()?.to_string();
    disk::write_durably(&file, invite.to_string().as_bytes())?;
    tokio::spawn(accept_all(listener, home.to_owned()));
    Ok(())
}

async fn accept_all(listener: TcpListener, home: PathBuf) {
    let room = Arc::new(Semaphore::new(CONNECTIONS));
    loop {
        let Ok((worker, _)) = listener.accept().await else {
            tokio::time::sleep(CHECK_INTERVAL).await;
            continue;
        };
        if let (Ok(permit), Some(port)) = (room.clone().try_acquire_owned(), tunnel_port(&home)) {
            let home = home.clone();
            tokio::spawn(async move {
                // A connection through an earlier tunnel may never hear that it is dead.
                tokio::select! {
                    _ = pass_on(worker, port) => {}
                    () = await_other_tunnel(&home, port) => {}
                }
                drop(permit);
            });
        }
    }
}

async fn pass_on(mut worker: TcpStream, port: u16) -> io::Result<()> {
    let mut tunnel = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await?;
    worker.set_nodelay(true)?;
    tunnel.set_nodelay(true)?;
    let (mut from_worker, mut to_worker) = worker.split();
    let (mut from_pool, mut to_pool) = tunnel.split();
    // A worker keeps a dead connection until it has a new one. Left half open, that would keep `ssh` from ending.
    tokio::select! {
        copied = tokio::io::copy(&mut from_worker, &mut to_pool) => copied.map(drop),
        copied = tokio::io::copy(&mut from_pool, &mut to_worker) => copied.map(drop),
    }
}

async fn await_other_tunnel(home: &Path, port: u16) {
    while tunnel_port(home).is_none_or(|newest| newest == port) {
        tokio::time::sleep(CHECK_INTERVAL).await;
    }
}
