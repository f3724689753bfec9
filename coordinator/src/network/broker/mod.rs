//! The coordinator's own nats-server, for when it is given none. It speaks only TLS, with the pool's
//! own certificate, and admits the machines that were invited.

mod users;

use std::io;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use muster_proto::invite::{Invite, InviteReply, InviteRequest};
use muster_proto::subjects::Subjects;
use muster_proto::{Hash, Refusal, WorkerName, disk, text};
use rustix::process::{Pid, Signal};
use serde_json::json;
use tokio::process::{Child, Command};

use crate::network::tls::Identity;
use crate::storage::error::Result;
use crate::storage::home::{Home, NATS_COORDINATOR, NATS_FOLLOWER, TLS_CERT, TLS_KEY};
use users::Invites;

const CONFIG: &str = "nats.conf";
const LOG: &str = "nats.log";
/// Ends the server when its standard input closes, which also happens when the coordinator is killed.
const TETHER: &str = r#"exec 3<&0; (read -r _ <&3; kill 0) & exec "$0" -c "$1""#;

/// The nats-server that a coordinator runs as its own child.
pub struct Broker {
    folder: PathBuf,
    listen: SocketAddr,
    /// The name by which other machines reach this one.
    host: String,
    pool: Subjects,
    /// The hash of the server's public key, which an invite carries.
    pub pin: Hash,
    /// The coordinator's, and that of whoever follows events.
    passwords: [String; 2],
    invites: Mutex<Invites>,
    pid: AtomicU32,
}

/// Debian puts it in /usr/sbin, which is not on users' PATH.
pub fn find_program() -> Option<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let folders =
        std::env::split_paths(&path).chain(["/usr/sbin".into(), "/usr/local/sbin".into()]);
    folders
        .map(|folder| folder.join("nats-server"))
        .find(|program| program.is_file())
}

impl Broker {
    /// Starts the server, and starts it again whenever it ends.
    pub async fn start(
        home: &Home,
        listen: SocketAddr,
        host: &str,
        pool: Subjects,
    ) -> anyhow::Result<Arc<Broker>> {
        let program = find_program().ok_or_else(|| {
            Refusal::bad_input(
                "nats-server is not installed",
                "install it (`apt install nats-server`), or name one with --nats URL",
            )
        })?;
        let broker = Arc::new(Broker {
            folder: home.folder.clone(),
            listen,
            host: host.to_owned(),
            pool,
            pin: Identity::of(home, host)?.pin,
            passwords: [home.secret(NATS_COORDINATOR)?, home.secret(NATS_FOLLOWER)?],
            invites: Mutex::new(Invites::load(&home.folder)?),
            pid: AtomicU32::new(0),
        });
        broker.change(|_| Ok(()))?;
        await_free(listen).await?;
        let server = spawn(&program, &broker.folder)?;
        tokio::spawn(broker.clone().keep_running(program, server));
        Ok(broker)
    }

    async fn keep_running(self: Arc<Self>, program: PathBuf, mut server: Child) {
        loop {
            self.pid.store(server.id().unwrap_or(0), Ordering::SeqCst);
            let tether = server.stdin.take();
            let status = server.wait().await;
            self.pid.store(0, Ordering::SeqCst);
            drop(tether);
            let log = self.folder.join(LOG);
            tracing::warn!(
                "nats-server ended ({status:?}) and is started again; see {}",
                log.display()
            );
            tokio::time::sleep(Duration::from_secs(1)).await;
            server = spawn(&program, &self.folder).unwrap_or(server);
        }
    }

    /// Where the coordinator itself connects, with its credentials.
    pub fn url(&self) -> String {
        let address = crate::network::addresses::reachable(self.listen, "127.0.0.1");
        format!(
            "tls://{}:{}@{address}",
            users::COORDINATOR,
            self.passwords[0]
        )
    }

    fn spell(&self, worker: Option<WorkerName>, password: String, host: Option<String>) -> Invite {
        let address = match host {
            Some(host) => crate::network::addresses::with_port(&host, self.listen.port()),
            None => crate::network::addresses::reachable(self.listen, &self.host),
        };
        Invite {
            worker,
            password,
            address,
            pool: self.pool.clone(),
            pin: self.pin,
        }
    }

    pub(crate) fn invite(
        &self,
        InviteRequest { worker, host, .. }: InviteRequest,
    ) -> Result<InviteReply> {
        let note = match self.listen.ip() {
            _ if host.is_some() => None,
            ip if ip.is_loopback() => Some(format!(
                "NATS listens on loopback, so only this machine can join; for others, start the coordinator with --nats-listen 0.0.0.0:{}",
                self.listen.port()
            )),
            ip if ip.is_unspecified() => Some(format!(
                "if other machines do not know this one as `{}`, add --host ADDRESS",
                self.host
            )),
            _ => None,
        };
        let password = self.change(|invites| Ok(invites.password(worker.as_ref())?))?;
        let invite = self.spell(worker, password, host).to_string();
        let command = format!("muster worker --join {}", text::shell_word(&invite));
        Ok(InviteReply {
            command,
            invite,
            notes: note.into_iter().collect(),
        })
    }

    /// Ends an invite, if there is one. The server drops the connections that used it.
    pub(crate) fn revoke(&self, worker: Option<&WorkerName>) -> Result<()> {
        self.change(|invites| {
            invites.remove(worker);
            Ok(())
        })
    }

    /// Returns the workers that have an invite of their own.
    pub(crate) fn invited(&self) -> Vec<WorkerName> {
        let invites = self.invites.lock().unwrap_or_else(PoisonError::into_inner);
        invites.named.keys().cloned().collect()
    }

    /// Returns once the change is on disk, and the server has taken it.
    fn change<T>(&self, change: impl FnOnce(&mut Invites) -> Result<T>) -> Result<T> {
        let mut current = self.invites.lock().unwrap_or_else(PoisonError::into_inner);
        let mut invites = current.clone();
        let answer = change(&mut invites)?;
        let open = self.spell(None, invites.password(None)?, None);
        invites.save(&self.folder)?;
        disk::write_durably(
            &self.folder.join("nats-url"),
            format!("{open}\n").as_bytes(),
        )?;
        let config = json!({
            "listen": self.listen.to_string(),
            "log_file": LOG,
            "jetstream": {"store_dir": "nats"},
            "tls": {"cert_file": TLS_CERT, "key_file": TLS_KEY, "timeout": 10},
            "authorization": {"timeout": 10, "users": users::all(&self.pool, &self.passwords, &invites)},
        });
        let path = self.folder.join(CONFIG);
        let config = format!("{config:#}\n");
        *current = invites;
        if std::fs::read_to_string(&path).ok().as_ref() != Some(&config) {
            disk::write_durably(&path, config.as_bytes())?;
            self.reload()?;
        }
        Ok(answer)
    }

    /// Only its log tells when it has read its configuration again.
    fn reload(&self) -> Result<()> {
        // One that does not run now reads it when it starts.
        let Some(pid) = Pid::from_raw(self.pid.load(Ordering::SeqCst) as i32) else {
            return Ok(());
        };
        let mut log = std::fs::File::open(self.folder.join(LOG))?;
        io::Seek::seek(&mut log, io::SeekFrom::End(0))?;
        rustix::process::kill_process(pid, Signal::HUP).map_err(io::Error::from)?;
        let started = Instant::now();
        let mut news = Vec::new();
        while !String::from_utf8_lossy(&news).contains("Reloaded server configuration") {
            if started.elapsed() > Duration::from_secs(20) {
                let remedy = format!(
                    "see {}; it takes it when the coordinator is restarted",
                    self.folder.join(LOG).display()
                );
                return Err(
                    Refusal::wrong_state("nats-server did not take the change", remedy).into(),
                );
            }
            std::thread::sleep(Duration::from_millis(10));
            io::Read::read_to_end(&mut log, &mut news)?;
        }
        Ok(())
    }
}

/// The server of a coordinator that was just killed may still be closing its port.
async fn await_free(listen: SocketAddr) -> Result<(), Refusal> {
    let deadline = Instant::now() + Duration::from_secs(3);
    while let Err(error) = std::net::TcpListener::bind(listen) {
        if Instant::now() > deadline {
            let remedy = "choose another address with --nats-listen, or use the server that is there with --nats URL";
            return Err(Refusal::bad_input(
                format!("nats-server cannot listen on {listen}: {error}"),
                remedy,
            ));
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    Ok(())
}

fn spawn(program: &Path, folder: &Path) -> std::io::Result<Child> {
    let mut command = Command::new("/bin/sh");
    command
        .args(["-c", TETHER])
        .arg(program)
        .arg(CONFIG)
        .current_dir(folder)
        .process_group(0);
    command.stdin(Stdio::piped()).stdout(Stdio::null()).spawn()
}
