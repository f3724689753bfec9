//! The HTTP API's tokens, and the roles that say what each of them allows.

use serde::{Deserialize, Serialize};

use crate::formats::{is_default, states};
use crate::{Code, Hash, JobId, Refusal, Timestamp};

/// The name of the token in the coordinator's home. It owns the jobs that name no owner.
pub const ADMIN: &str = "admin";

states!(
    /// What a token allows. Each role includes the ones before it.
    Role {
        /// It may read, and change nothing.
        ReadOnly = "read-only",
        /// It may also submit jobs, and change the jobs that it owns.
        Member = "member",
        /// It may change any job, and manage workers and tokens.
        Admin = "admin"
    }
);

/// The holder of the token that a request carries.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Caller {
    /// The token's name, which becomes the owner of the jobs that it submits.
    pub name: String,
    /// What the token allows.
    pub role: Role,
}

impl Caller {
    /// The caller who holds the token in the coordinator's home.
    pub fn admin() -> Caller {
        Caller {
            name: ADMIN.to_owned(),
            role: Role::Admin,
        }
    }

    /// Refuses a caller whose role is below `role`. `what` ends the sentence "it cannot …".
    pub fn must_be(&self, role: Role, what: &str) -> Result<(), Refusal> {
        if self.role as u8 >= role as u8 {
            return Ok(());
        }
        Err(Refusal::new(
            Code::NotAllowed,
            format!(
                "the token `{}` has the role {}, so it cannot {what}",
                self.name, self.role
            ),
            format!("ask an admin for another: muster token create NAME --role {role}"),
        ))
    }

    /// Refuses a caller who is neither an admin nor the member that owns `job`.
    pub fn must_own(&self, job: JobId, owner: &str) -> Result<(), Refusal> {
        if self.role == Role::Admin || (self.role == Role::Member && self.name == owner) {
            return Ok(());
        }
        Err(Refusal::new(
            Code::NotAllowed,
            format!(
                "{job} belongs to {owner}, and this is the token of {}",
                self.name
            ),
            format!("ask {owner} or an admin; `muster status` shows each job's owner"),
        ))
    }
}

/// A named token. The pool keeps only its hash, which is safe to publish because the token is random.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NewToken {
    /// The name by which the token is listed and revoked.
    pub name: String,
    /// What the token allows.
    pub role: Role,
    /// The hash of the token's text.
    pub sha256: Hash,
    /// From when the token is no longer accepted.
    #[serde(default, skip_serializing_if = "is_default")]
    pub expires: Option<Timestamp>,
}

impl NewToken {
    /// Whether the token has expired by `now`.
    pub fn has_expired(&self, now: Timestamp) -> bool {
        self.expires.is_some_and(|expires| expires <= now)
    }
}

/// One entry in the list of a pool's tokens.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TokenRow {
    /// The token's name, role and hash.
    #[serde(flatten)]
    pub token: NewToken,
    /// When the token was created.
    pub created: Timestamp,
}
