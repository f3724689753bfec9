//! Who may do what through the API.

use serde::{Deserialize, Serialize};

use crate::api::states;
use crate::{Code, Hash, JobId, Refusal, Timestamp};

/// The name of the token in the coordinator's home. It owns the jobs that name no owner.
pub const ADMIN: &str = "admin";

states!(Role { ReadOnly = "read-only", Member = "member", Admin = "admin" });

/// Whose token a request carries.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Caller {
    pub name: String,
    pub role: Role,
}

impl Caller {
    pub fn admin() -> Caller {
        Caller { name: ADMIN.to_owned(), role: Role::Admin }
    }

    /// `what` ends the sentence "it cannot …".
    pub fn must_be(&self, role: Role, what: &str) -> Result<(), Refusal> {
        if self.role as u8 >= role as u8 {
            return Ok(());
        }
        Err(Refusal::new(
            Code::NotAllowed,
            format!("the token `{}` has the role {}, so it cannot {what}", self.name, self.role),
            format!("ask an admin for another: muster token create NAME --role {role}"),
        ))
    }

    pub fn must_own(&self, job: JobId, owner: &str) -> Result<(), Refusal> {
        if self.role == Role::Admin || (self.role == Role::Member && self.name == owner) {
            return Ok(());
        }
        Err(Refusal::new(
            Code::NotAllowed,
            format!("{job} belongs to {owner}, and this is the token of {}", self.name),
            format!("ask {owner} or an admin; `muster status` shows each job's owner"),
        ))
    }
}

/// A named token. The pool keeps only its hash, which is safe to publish because the token is random.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NewToken {
    pub name: String,
    pub role: Role,
    pub sha256: Hash,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TokenRow {
    #[serde(flatten)]
    pub token: NewToken,
    pub created: Timestamp,
}
