//! The coordinator's own nats-server, for when it is given none.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::{Duration, Instant};

use muster_proto::{Refusal, disk};
use tokio::process::{Child, Command};

use crate::home::Home;

/// Ends the server when its standard input closes, which also happens when the coordinator is killed.
const TETHER: &str = r#"exec 3<&0; (read -r _ <&3; kill 0) & exec "$0" -c "$1""#;

pub struct Broker {
    /// With its credentials.
    pub url: String,
    /// A private file that holds `url`.
    pub url_file: PathBuf,
}

/// Debian puts it in /usr/sbin, which is not on users' PATH.
pub fn find_program() -> Option<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let folders = std::env::split_paths(&path).chain(["/usr/sbin".into(), "/usr/local/sbin".into()]);
    folders.map(|folder| folder.join("nats-server")).find(|program| program.is_file())
}

/// Starts the server, and starts it again whenever it ends.
pub async fn start(home: &Home, listen: SocketAddr) -> anyhow::Result<Broker> {
    let program = find_program().ok_or_else(|| {
        Refusal::bad_input(
            "nats-server is not installed",
            "install it (`apt install nats-server`), or name one with --nats URL",
        )
    })?;
    let password = home.secret("nats-password")?;
    let config = format!(
        "listen: \"{listen}\"\nlog_file: \"nats.log\"\njetstream {{ store_dir: \"nats\" }}\n\
         authorization {{ user: \"muster\", password: \"{password}\" }}\n"
    );
    disk::write_durably(&home.folder.join("nats.conf"), config.as_bytes())?;

    // The server of a coordinator that was just killed may still be closing its port.
    let deadline = Instant::now() + Duration::from_secs(3);
    while let Err(error) = std::net::TcpListener::bind(listen) {
        if Instant::now() > deadline {
            let remedy =
                "choose another address with --nats-listen, or use the server that is there with --nats URL";
            return Err(Refusal::bad_input(
                format!("nats-server cannot listen on {listen}: {error}"),
                remedy,
            )
            .into());
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    let folder = home.folder.clone();
    let mut server = spawn(&program, &folder)?;
    tokio::spawn(async move {
        loop {
            let tether = server.stdin.take();
            let status = server.wait().await;
            drop(tether);
            tracing::warn!(
                "nats-server ended ({status:?}) and is started again; see {}",
                folder.join("nats.log").display()
            );
            tokio::time::sleep(Duration::from_secs(1)).await;
            server = spawn(&program, &folder).unwrap_or(server);
        }
    });

    let host = match listen.ip().is_unspecified() {
        true => format!("{}:{}", rustix::system::uname().nodename().to_string_lossy(), listen.port()),
        false => listen.to_string(),
    };
    let url_file = home.folder.join("nats-url");
    disk::write_durably(&url_file, format!("nats://muster:{password}@{host}\n").as_bytes())?;
    let own = if listen.ip().is_unspecified() { format!("127.0.0.1:{}", listen.port()) } else { host };
    Ok(Broker { url: format!("nats://muster:{password}@{own}"), url_file })
}

fn spawn(program: &Path, folder: &Path) -> std::io::Result<Child> {
    let mut command = Command::new("sh");
    command.args(["-c", TETHER]).arg(program).arg("nats.conf").current_dir(folder).process_group(0);
    command.stdin(Stdio::piped()).stdout(Stdio::null()).spawn()
}
