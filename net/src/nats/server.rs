//! The address of a NATS server, as a user gives it: URLs or an invite.

use async_nats::{ConnectError, ConnectErrorKind, ServerAddr};
use muster_proto::invite::{self, Invite};
use muster_proto::{Code, Hash, Refusal};
use tokio::sync::watch;

use crate::read_setting;

/// A NATS server, or the servers of one NATS cluster.
pub struct Server {
    pub(super) addresses: Vec<ServerAddr>,
    /// The hash of the server's public key, if it is trusted by that and not by an authority.
    pub(super) pin: Option<Hash>,
    /// The invite from which the address was taken, if there was one.
    pub invite: Option<Invite>,
    /// Why the server that last answered was not trusted, if it had another key than `pin`.
    wrong_key: watch::Sender<Option<Refusal>>,
}

impl Server {
    /// Reads URLs, an invite, or `@FILE` with either in it. No error repeats the text, which may hold a password.
    pub fn parse(given: &str) -> Result<Server, Refusal> {
        let text = match given.strip_prefix('@') {
            Some(path) => read_setting(path.as_ref(), "the address of NATS")?,
            None => given.to_owned(),
        };
        // The whole line that `muster invite` prints will do.
        let invite = text
            .split_whitespace()
            .map(|word| word.trim_matches(['\'', '"']))
            .find(|word| word.starts_with(invite::SCHEME));
        match invite {
            Some(invite) => Server::from_invite(invite),
            None => Server::at(&text, None),
        }
    }

    fn from_invite(text: &str) -> Result<Server, Refusal> {
        let invite: Invite = text.parse().map_err(|why| {
            Refusal::bad_input(
                format!("this is not an invite: {why}"),
                "copy the whole line that `muster invite` prints",
            )
        })?;
        let user = invite::user(invite.worker.as_ref());
        let url = format!("tls://{user}:{}@{}", invite.password, invite.address);
        let mut server = Server::at(&url, Some(invite.pin))?;
        server.invite = Some(invite);
        Ok(server)
    }

    /// Reads URLs with commas between them. With a `pin`, only the public key with that hash is trusted.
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
            wrong_key: watch::Sender::new(None),
        })
    }

    /// Returns a channel that holds a refusal while the server that last answered has another TLS key than the
    /// invite names. The client says of a failed reconnection only that it has failed.
    pub fn wrong_key(&self) -> watch::Receiver<Option<Refusal>> {
        self.wrong_key.subscribe()
    }

    /// Returns the function that is told, in each TLS handshake, whether the server has the pinned key.
    pub(super) fn key_listener(&self) -> impl Fn(bool) + Send + Sync + 'static {
        let sender = self.wrong_key.clone();
        // The right server may come back, so a worker that has joined goes on trying.
        let refusal = self.refuse_key(Code::Unavailable);
        move |has_the_key| {
            sender.send_if_modified(|known| {
                let has_changed = known.is_none() != has_the_key;
                *known = (!has_the_key).then(|| refusal.clone());
                has_changed
            });
        }
    }

    fn refuse_key(&self, code: Code) -> Refusal {
        Refusal::new(
            code,
            format!(
                "the server at {} has another TLS key, so it is not the one that made this invite",
                self.hosts()
            ),
            "if the pool was made anew, join with what `muster invite` prints now; otherwise check who listens there",
        )
    }

    /// Returns the host and the port of its first server.
    pub fn first_address(&self) -> Option<(String, u16)> {
        let first = self.addresses.first()?;
        Some((first.host().to_owned(), first.port()))
    }

    /// Whether `client` has reached it through a tunnel or a proxy: the server listens on another port than was given.
    pub fn is_forwarded(&self, client: &async_nats::Client) -> bool {
        let real_port = client.server_info().port;
        self.addresses.iter().all(|given| given.port() != real_port)
    }

    /// Returns the hosts and ports, without credentials, for messages.
    pub(super) fn hosts(&self) -> String {
        let hosts: Vec<String> = self
            .addresses
            .iter()
            .map(|address| format!("{}:{}", address.host(), address.port()))
            .collect();
        hosts.join(", ")
    }

    pub(super) fn is_on_loopback(&self) -> bool {
        self.addresses.iter().all(is_loopback)
    }

    /// Returns the user or the token in the first address that has one, and its password. Both are percent-encoded.
    pub(super) fn login(&self) -> Option<(&str, Option<&str>)> {
        self.addresses
            .iter()
            .find_map(|address| Some((address.username()?, address.password())))
    }

    /// Explains a failure to connect, if it is one that waiting will not mend.
    pub(super) fn explain_rejection(&self, error: &ConnectError) -> Option<Refusal> {
        let hosts = self.hosts();
        let is_invited = self.invite.is_some();
        let is_about_credentials = matches!(
            error.kind(),
            ConnectErrorKind::AuthorizationViolation | ConnectErrorKind::Authentication
        );
        let is_about_certificates =
            error.kind() == ConnectErrorKind::Tls || error.to_string().contains("ertificate");
        let refuse =
            |message: String, remedy: &str| Some(Refusal::new(Code::NotAllowed, message, remedy));
        if is_about_credentials && is_invited {
            refuse(
                format!(
                    "the pool at {hosts} does not take this invite; it may have expired or been revoked"
                ),
                "get another with `muster invite`",
            )
        } else if is_about_credentials {
            refuse(
                format!("NATS at {hosts} wants other credentials"),
                "put them in the address, as in nats://USER:PASSWORD@HOST, or give --nats-creds or --nats-cert",
            )
        } else if is_about_certificates && is_invited {
            Some(self.refuse_key(Code::NotAllowed))
        } else if is_about_certificates {
            refuse(
                format!("TLS with NATS at {hosts} failed: {error}"),
                "give its authority with --nats-ca; for a coordinator's own server, use what `muster invite` prints",
            )
        } else {
            None
        }
    }
}

fn is_loopback(address: &ServerAddr) -> bool {
    let host = address.host().trim_matches(['[', ']']);
    host == "localhost"
        || host
            .parse::<std::net::IpAddr>()
            .is_ok_and(|ip| ip.is_loopback())
}
