//! Invites: the address and credentials with which a worker joins a pool whose coordinator runs its own
//! nats-server.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::formats::ids::is_name;
use crate::formats::subjects::Subjects;
use crate::{Hash, Timestamp, WorkerName};

/// The text with which every invite begins.
pub const SCHEME: &str = "muster://";
/// The user whose password admits a worker of any name.
pub const ANY_WORKER: &str = "worker";

/// The address and the credentials with which a worker joins a pool. It is written
/// `muster://USER:PASSWORD@HOST:PORT/POOL/PIN`, which needs no quotes in a shell.
#[derive(Clone)]
pub struct Invite {
    /// The one worker that it admits. If it is absent, it admits any name.
    pub worker: Option<WorkerName>,
    /// The password of its NATS user.
    pub password: String,
    /// The address of the nats-server, as `HOST:PORT`.
    pub address: String,
    /// The pool's name, from which its subjects follow.
    pub pool: Subjects,
    /// The SHA-256 of the server's public key, which stands in for a certificate authority.
    pub pin: Hash,
}

/// The NATS user of the invite for `worker`, or for any.
pub fn user(worker: Option<&WorkerName>) -> String {
    worker.map_or(ANY_WORKER.to_owned(), |name| format!("{ANY_WORKER}.{name}"))
}

impl fmt::Display for Invite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Invite {
            worker,
            password,
            address,
            pool,
            pin,
        } = self;
        write!(
            f,
            "{SCHEME}{}:{password}@{address}/{}/{pin}",
            user(worker.as_ref()),
            pool.pool()
        )
    }
}

/// An error never repeats the text, which holds a password.
impl FromStr for Invite {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let rest = text
            .trim()
            .strip_prefix(SCHEME)
            .ok_or("it does not begin with muster://")?;
        parse_parts(rest).ok_or("a part of it is missing or changed")
    }
}

/// Reads `USER:PASSWORD@HOST:PORT/POOL/PIN`.
fn parse_parts(text: &str) -> Option<Invite> {
    let (credentials, place) = text.split_once('@')?;
    let (user, password) = credentials.split_once(':')?;
    if !is_name(password) {
        return None;
    }
    let worker = match user.strip_prefix(ANY_WORKER)? {
        "" => None,
        name => Some(name.strip_prefix('.')?.parse().ok()?),
    };
    let [address, pool, pin] = place.split('/').collect::<Vec<_>>()[..] else {
        return None;
    };
    Some(Invite {
        worker,
        password: password.to_owned(),
        address: address.to_owned(),
        pool: pool.parse().ok()?,
        pin: pin.parse().ok()?,
    })
}

/// Returns a machine's name or IP address without brackets, or says why `text` is neither.
pub fn parse_host(text: &str) -> Result<String, String> {
    let bare = text.trim_matches(['[', ']']);
    if bare.parse::<std::net::IpAddr>().is_ok() || bare.split('.').all(is_name) {
        return Ok(bare.to_owned());
    }
    Err(format!(
        "`{text}` is not a host: give a name or an address, without a port"
    ))
}

/// A request for an invite, or to revoke one.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct InviteRequest {
    /// The one worker that the invite admits. If it is absent, the invite admits any name.
    pub worker: Option<WorkerName>,
    /// The host name by which the new machine reaches the coordinator's machine.
    pub host: Option<String>,
    /// When the invite ends by itself. If it is absent, an invite that exists keeps its expiry.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires: Option<Timestamp>,
}

/// The answer to a request for an invite.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct InviteReply {
    /// The command to run on the machine that is to join.
    pub command: String,
    /// The [`Invite`] as text, which holds a password.
    pub invite: String,
    /// Remarks for the person who asked.
    pub notes: Vec<String>,
}

/// One entry in the list of a pool's invites. It holds no password.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct InviteRow {
    /// The one worker that the invite admits. If it is absent, the invite admits any name.
    pub worker: Option<WorkerName>,
    /// When it was first handed out. It is absent if the ledger does not record that.
    pub created: Option<Timestamp>,
    /// The name of the token that first asked for it.
    pub by: Option<String>,
    /// When it ends by itself.
    pub expires: Option<Timestamp>,
}
