//! Creates and revokes named access tokens, and finds the job that `last` means for a caller.

use muster_proto::access::{ADMIN, Caller, NewToken, Role, TokenRow};
use muster_proto::ids::parse_name;
use muster_proto::ledger::Event;
use muster_proto::{JobId, Refusal, Timestamp, limits, text};

use super::Queue;

impl Queue {
    /// Registers a named access token. It refuses a name or a secret that is already in use, but replaces an
    /// expired token of the same name.
    pub fn create_token(&mut self, token: NewToken) -> Result<(), Refusal> {
        self.check_expiry(token.expires)?;
        let name = &token.name;
        let tokens = &self.state.pool.tokens;
        parse_name(name).map_err(|why| Refusal::bad_input(why, "name it after its user"))?;
        if name == ADMIN {
            return Err(Refusal::bad_input(
                "`admin` is the token in the coordinator's home",
                "choose another name",
            ));
        }
        let is_replaced =
            |row: &TokenRow| row.token.name == *name && row.token.has_expired(self.now.wall);
        let mut others = tokens.values().filter(|row| !is_replaced(row));
        let has_room = others.clone().count() < limits::TOKENS;
        if let Some(existing) =
            others.find(|it| it.token.name == *name || it.token.sha256 == token.sha256)
        {
            let name = &existing.token.name;
            let remedy = format!(
                "to replace it, first run `muster token revoke {name}`, which erases the secrets of {name}; its jobs stay with the name"
            );
            return Err(Refusal::wrong_state(
                format!("there already is the token `{name}`"),
                remedy,
            ));
        }
        if !has_room {
            return Err(Refusal::wrong_state(
                format!("the pool has {} tokens", limits::TOKENS),
                "revoke some",
            ));
        }
        self.emit(Event::TokenCreated { token });
        Ok(())
    }

    /// Refuses a token or an invite that would have expired already.
    pub(super) fn check_expiry(&self, expires: Option<Timestamp>) -> Result<(), Refusal> {
        match expires {
            Some(at) if at <= self.now.wall => Err(Refusal::bad_input(
                format!(
                    "it would expire at {}, and the coordinator's clock says {}",
                    text::utc(at),
                    text::utc(self.now.wall)
                ),
                "give a later --expires",
            )),
            _ => Ok(()),
        }
    }

    /// Revokes the access token with this name. The admin token cannot be revoked.
    pub fn revoke_token(&mut self, name: String) -> Result<(), Refusal> {
        let tokens = &self.state.pool.tokens;
        if name == ADMIN {
            let remedy =
                "remove `pool/token` there and restart the coordinator, which makes a new one";
            return Err(Refusal::bad_input(
                "`admin` is the token in the coordinator's home",
                remedy,
            ));
        }
        if !tokens.contains_key(&name) {
            let remedy = text::suggest(&name, tokens.keys().map(String::as_str));
            return Err(Refusal::not_found(
                format!("there is no token `{name}`"),
                remedy,
            ));
        }
        self.emit(Event::TokenRevoked { name });
        Ok(())
    }

    /// Returns the job that `last` means: the caller's newest, or the pool's newest for a read-only
    /// caller.
    pub fn last(&self, caller: &Caller) -> Result<JobId, Refusal> {
        let pool = &self.state.pool;
        match (pool.jobs, pool.newest_of(&caller.name)) {
            (0, _) => Err(Refusal::not_found(
                "this pool has no job yet",
                "submit one with `muster run PLAN`",
            )),
            (newest, _) if caller.role == Role::ReadOnly => Ok(JobId(newest)),
            (_, Some(own)) => Ok(own),
            (newest, None) => Err(Refusal::not_found(
                format!(
                    "`last` is your own newest job, and {} has submitted none",
                    caller.name
                ),
                format!("name the job: the pool's newest is {}", JobId(newest)),
            )),
        }
    }
}
