//! A coordinator's or a worker's connection to NATS: its address, its credentials and its TLS.

use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use async_nats::{Client, ConnectError, ConnectErrorKind, ConnectOptions, Event, ServerAddr};
use muster_proto::invite::{self, Invite};
use muster_proto::subjects::Subjects;
use muster_proto::{Code, Hash, Refusal};
use percent_encoding::percent_decode_str;
use tokio::sync::watch;

/// A connection is made anew after three pings without an answer. With the client's default, a silent partition
/// would go unnoticed for three minutes.
const PING: Duration = Duration::from_secs(5);
/// On a slow network, a ping waits behind the parts of files that were sent before it.
const PING_AMONG_TRANSFERS: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
#[command(next_help_heading = "NATS")]
pub struct NatsArgs {
    /// The pool's name on NATS, where several share one server
    #[arg(
        long,
        env = "MUSTER_POOL",
        default_value = "default",
        value_name = "NAME"
    )]
    pub pool: Subjects,
    /// The authority that signed the server's certificate, as PEM. It makes TLS a must
    #[arg(long, env = "MUSTER_NATS_CA", value_name = "FILE")]
    nats_ca: Option<PathBuf>,
    /// A client certificate, for a server that asks for one
    #[arg(
        long,
        env = "MUSTER_NATS_CERT",
        value_name = "FILE",
        requires = "nats_key"
    )]
    nats_cert: Option<PathBuf>,
    /// The key of that certificate
    #[arg(
        long,
        env = "MUSTER_NATS_KEY",
        value_name = "FILE",
        requires = "nats_cert"
    )]
    nats_key: Option<PathBuf>,
    /// A .creds file, or a file that holds an NKey's seed
    #[arg(long, env = "MUSTER_NATS_CREDS", value_name = "FILE")]
    nats_creds: Option<PathBuf>,
    /// Allow a NATS server off loopback that asks for no credentials
    #[arg(long)]
    insecure: bool,
}

/// Where to connect.
pub struct Server {
    addresses: Vec<ServerAddr>,
    /// The hash of its public key, if that is how it is known.
    pin: Option<Hash>,
    pub invite: Option<Invite>,
}

pub fn read(path: &Path, what: &str) -> Result<String, Refusal> {
    let unreadable = |error| {
        Refusal::bad_input(
            format!("cannot read {}: {error}", path.display()),
            format!("name a file with {what}"),
        )
    };
    Ok(std::fs::read_to_string(path)
        .map_err(unreadable)?
        .trim_start_matches('\u{feff}')
        .trim()
        .to_owned())
}

impl Server {
    /// From URLs, an invite, or `@FILE` with either in it. No error repeats the text, which may hold a password.
    pub fn parse(given: &str) -> Result<Server, Refusal> {
        let given = given
            .strip_prefix('@')
            .map_or(Ok(given.to_owned()), |path| {
                read(path.as_ref(), "the address of NATS")
            })?;
        // The whole line that `muster invite` prints will do.
        let given = given
            .split_whitespace()
            .map(|word| word.trim_matches(['\'', '"']))
            .find(|word| word.starts_with(invite::SCHEME))
            .unwrap_or(&given);
        if !given.starts_with(invite::SCHEME) {
            return Server::at(given, None);
        }
        let wrong = |why| {
            Refusal::bad_input(
                format!("this is not an invite: {why}"),
                "copy the whole line that `muster invite` prints",
            )
        };
        let invite: Invite = given.parse().map_err(wrong)?;
        let url = format!(
            "tls://{}:{}@{}",
            invite::user(invite.worker.as_ref()),
            invite.password,
            invite.address
        );
        Ok(Server {
            invite: Some(invite.clone()),
            ..Server::at(&url, Some(invite.pin))?
        })
    }

    pub fn at(urls: &str, pin: Option<Hash>) -> Result<Server, Refusal> {
        let wrong = |error| {
            Refusal::bad_input(
                format!("this is not an address of NATS: {error}"),
                "write nats://USER:PASSWORD@HOST:4222",
            )
        };
        let addresses = urls
            .split(',')
            .map(|url| url.trim().parse().map_err(wrong))
            .collect::<Result<_, _>>()?;
        Ok(Server {
            addresses,
            pin,
            invite: None,
        })
    }

    fn hosts(&self) -> String {
        self.addresses
            .iter()
            .map(|it| format!("{}:{}", it.host(), it.port()))
            .collect::<Vec<_>>()
            .join(", ")
    }

    /// What it means if a connection failed in a way that waiting will not mend.
    fn refusal(&self, error: &ConnectError) -> Option<Refusal> {
        let hosts = self.hosts();
        let is_invited = self.invite.is_some();
        let is_about_certificates =
            error.kind() == ConnectErrorKind::Tls || error.to_string().contains("ertificate");
        let (message, remedy) = match error.kind() {
            ConnectErrorKind::AuthorizationViolation | ConnectErrorKind::Authentication
                if is_invited =>
            {
                (
                    format!(
                        "the pool at {hosts} does not take this invite; it may have been revoked"
                    ),
                    "get another with `muster invite`",
                )
            }
            ConnectErrorKind::AuthorizationViolation | ConnectErrorKind::Authentication => (
                format!("NATS at {hosts} wants other credentials"),
                "put them in the address, as in nats://USER:PASSWORD@HOST, or give --nats-creds or --nats-cert",
            ),
            _ if is_about_certificates && is_invited => (
                format!("the server at {hosts} is not the one that made this invite"),
                "check its address, or get another with `muster invite`",
            ),
            _ if is_about_certificates => (
                format!("TLS with NATS at {hosts} failed: {error}"),
                "give its authority with --nats-ca; for a coordinator's own server, use what `muster invite` prints",
            ),
            _ => return None,
        };
        Some(Refusal::new(Code::NotAllowed, message, remedy))
    }
}

fn is_loopback(address: &ServerAddr) -> bool {
    let host = address.host().trim_matches(['[', ']']);
    host == "localhost"
        || host
            .parse::<std::net::IpAddr>()
            .is_ok_and(|ip| ip.is_loopback())
}

impl NatsArgs {
    /// Connects, trying for `patience` or for ever. The receiver changes with each reconnection.
    pub async fn connect(
        &self,
        server: &Server,
        inbox: String,
        patience: Option<Duration>,
    ) -> Result<(Client, watch::Receiver<u64>), Refusal> {
        self.open(server, inbox, patience, PING).await
    }

    /// The same for the second connection, which carries files and logs so that they cannot delay a heartbeat.
    pub async fn connect_for_transfers(
        &self,
        server: &Server,
        inbox: String,
        patience: Option<Duration>,
    ) -> Result<(Client, watch::Receiver<u64>), Refusal> {
        self.open(server, inbox, patience, PING_AMONG_TRANSFERS)
            .await
    }

    async fn open(
        &self,
        server: &Server,
        inbox: String,
        patience: Option<Duration>,
        ping: Duration,
    ) -> Result<(Client, watch::Receiver<u64>), Refusal> {
        let hosts = server.hosts();
        let addresses = &server.addresses[..];
        let may_be_open =
            self.insecure || self.nats_cert.is_some() || addresses.iter().all(is_loopback);
        let open = |why: &str| {
            let message = format!(
                "{hosts} is not on loopback and {why}, so anyone there could run code on the workers"
            );
            Err(Refusal::new(
                Code::NotAllowed,
                message,
                "give it users and write nats://USER:PASSWORD@HOST, or pass --insecure",
            ))
        };
        if !may_be_open
            && self.nats_creds.is_none()
            && addresses.iter().all(|it| it.username().is_none())
        {
            return open("has no credentials");
        }
        let connections = watch::Sender::new(0);
        let started = Instant::now();
        let mut next_warning = Duration::from_secs(1);
        loop {
            let options = self.with_tls(self.credentials(server)?, server)?;
            let options = keep_alive(options.ping_interval(ping), connections.clone());
            let error = match options.custom_inbox_prefix(&inbox).connect(addresses).await {
                Ok(client) if !may_be_open && !client.server_info().auth_required => {
                    return open("checks no credentials");
                }
                Ok(client) => return Ok((client, connections.subscribe())),
                Err(error) => error,
            };
            if let Some(refusal) = server.refusal(&error) {
                return Err(refusal);
            }
            if patience.is_some_and(|patience| started.elapsed() > patience) {
                return Err(Refusal::unavailable(
                    format!("cannot reach NATS at {hosts}: {error}"),
                    "start it with `nats-server -js`",
                ));
            }
            if started.elapsed() > next_warning {
                next_warning += Duration::from_secs(60);
                tracing::warn!("cannot reach NATS at {hosts} ({error}); trying again");
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }

    fn credentials(&self, server: &Server) -> Result<ConnectOptions, Refusal> {
        let decoded = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let options = match server
            .addresses
            .iter()
            .find_map(|address| Some((address.username()?, address.password())))
        {
            Some((user, Some(password))) => {
                ConnectOptions::new().user_and_password(decoded(user), decoded(password))
            }
            Some((token, None)) => ConnectOptions::new().token(decoded(token)),
            None => ConnectOptions::new(),
        };
        let Some(path) = &self.nats_creds else {
            return Ok(options);
        };
        let text = read(path, "credentials for NATS")?;
        if text.starts_with("SU") {
            return Ok(options.nkey(text));
        }
        options.credentials(&(text + "\n")).map_err(|error| {
            Refusal::bad_input(
                format!("{} holds no credentials: {error}", path.display()),
                "name a .creds file, or one with an NKey's seed",
            )
        })
    }

    fn with_tls(
        &self,
        mut options: ConnectOptions,
        server: &Server,
    ) -> Result<ConnectOptions, Refusal> {
        if let Some(pin) = server.pin {
            return Ok(options.tls_client_config(crate::tls::pinned(pin)?));
        }
        for path in [&self.nats_ca, &self.nats_cert, &self.nats_key]
            .into_iter()
            .flatten()
        {
            read(path, "PEM in it")?;
            options = options.require_tls(true);
        }
        if let Some(authority) = &self.nats_ca {
            options = options.add_root_certificates(authority.clone());
        }
        Ok(match self.nats_cert.clone().zip(self.nats_key.clone()) {
            Some((cert, key)) => options.add_client_certificate(cert, key),
            None => options,
        })
    }
}

fn keep_alive(options: ConnectOptions, connections: watch::Sender<u64>) -> ConnectOptions {
    let last_said = Mutex::new(String::new());
    let on_event = move |event| {
        let news = match event {
            Event::Connected => {
                connections.send_modify(|count| *count += 1);
                String::new()
            }
            Event::Disconnected => "the connection to NATS broke; reconnecting".to_owned(),
            // The client tidies up after a restart. A worker may delete no consumer, and its own expire.
            Event::ServerError(error) if error.to_string().contains(".CONSUMER.DELETE.") => {
                return std::future::ready(());
            }
            // A denied permission looks like a timeout everywhere else.
            Event::ServerError(error) => format!("NATS says: {error}"),
            Event::ClientError(error) if error.to_string().contains("uthoriz") => {
                "NATS no longer takes these credentials; if they were revoked, stop this process"
                    .to_owned()
            }
            Event::SlowConsumer(_) => {
                "messages from NATS were dropped; their senders will repeat them".to_owned()
            }
            _ => return std::future::ready(()),
        };
        let before = std::mem::replace(
            &mut *last_said.lock().unwrap_or_else(PoisonError::into_inner),
            news.clone(),
        );
        if !news.is_empty() && news != before {
            tracing::warn!("{news}");
        }
        std::future::ready(())
    };
    options
        .max_reconnects(None)
        .reconnect_delay_callback(|tries| Duration::from_millis((50 * tries as u64).min(500)))
        .event_callback(on_event)
}
