//! All that a machine needs to join a pool whose coordinator runs its own nats-server.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::ids::is_name;
use crate::subjects::Subjects;
use crate::{Hash, WorkerName};

pub const SCHEME: &str = "muster://";
/// The user whose password admits a worker of any name.
pub const ANY_WORKER: &str = "worker";

/// Written `muster://USER:PASSWORD@HOST:PORT/POOL/PIN`, which needs no quotes in a shell.
#[derive(Clone)]
pub struct Invite {
    /// The one name that it admits.
    pub worker: Option<WorkerName>,
    pub password: String,
    /// `HOST:PORT`.
    pub address: String,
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
        let Invite { worker, password, address, pool, pin } = self;
        write!(f, "{SCHEME}{}:{password}@{address}/{}/{pin}", user(worker.as_ref()), pool.pool())
    }
}

/// An error never repeats the text, which holds a password.
impl FromStr for Invite {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let rest = text.trim().strip_prefix(SCHEME).ok_or("it does not begin with muster://")?;
        let parse = || {
            let (credentials, place) = rest.split_once('@')?;
            let (user, password) = credentials.split_once(':').filter(|(_, it)| is_name(it))?;
            let worker = match user.strip_prefix(ANY_WORKER)? {
                "" => None,
                name => Some(name.strip_prefix('.')?.parse().ok()?),
            };
            let [address, pool, pin] = place.split('/').collect::<Vec<_>>()[..] else { return None };
            let (password, address) = (password.to_owned(), address.to_owned());
            Some(Invite { worker, password, address, pool: pool.parse().ok()?, pin: pin.parse().ok()? })
        };
        parse().ok_or("a part of it is missing or changed")
    }
}

/// Whether `text` may be a machine's name or address.
pub fn parse_host(text: &str) -> Result<String, String> {
    let bare = text.trim_matches(['[', ']']);
    match bare.parse::<std::net::IpAddr>().is_ok() || bare.split('.').all(is_name) {
        true => Ok(bare.to_owned()),
        false => Err(format!("`{text}` is not a host: give a name or an address, without a port")),
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Inviting {
    /// Absent: the invite that admits any name.
    pub worker: Option<WorkerName>,
    /// The name by which the machine reaches the coordinator's.
    pub host: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Invited {
    /// What to run on the machine.
    pub command: String,
    pub invite: String,
    pub notes: Vec<String>,
}
