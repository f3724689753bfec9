//! The routes with which a person sets, lists and removes their own secrets. No route gives a value back, and none
//! reaches another person's secrets, also for an admin.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::extract::{Path, State};
use axum::{Extension, Json};
use muster_engine::decider::commands::{ListTokens, ListWorkers, NoteSecretNames};
use muster_proto::access::{Caller, TokenRow};
use muster_proto::api::WorkerState;
use muster_proto::secrets::{NewSecret, SecretRow, SecretSet, check_name};
use muster_proto::{Hash, Refusal, limits, text};

use super::extract::ChangeRequest;
use super::reply::{Reply, Shared};
use super::strict::NoBody;
use crate::decider::wall_clock;
use crate::pool::Pool;
use crate::storage::secrets::{People, Person, Secret};

/// The hash of each named token.
type Tokens = BTreeMap<String, Hash>;

fn hashes(rows: Vec<TokenRow>) -> Tokens {
    rows.into_iter()
        .map(|row| (row.token.name, row.token.sha256))
        .collect()
}

/// Lets `edit` change the secrets, after those of revoked tokens have been taken out.
async fn change<T: Send + 'static>(
    pool: &Arc<Pool>,
    edit: impl FnOnce(&mut People, &Tokens) -> Result<T, Refusal> + Send + 'static,
) -> Result<T, Refusal> {
    let write = move |pool: &Pool| {
        pool.secrets.change(|people| {
            // They are listed within the change, so that no secret is newer than the list.
            let tokens = hashes(pool.decider.ask_blocking(ListTokens)?);
            people.retain(|name, person| person.token.as_ref() == tokens.get(name));
            edit(people, &tokens)
        })
    };
    let result = pool.blocking(write).await?;
    let names = pool.secrets.current().names.clone();
    pool.decider.ask(NoteSecretNames(names)).await?;
    Ok(result)
}

/// Erases the secrets that were set with tokens which have been revoked.
pub async fn erase_revoked(pool: &Arc<Pool>) -> Result<(), Refusal> {
    change(pool, |_, _| Ok(())).await
}

/// Lists the names of the caller's secrets.
pub async fn list(
    State(pool): Shared,
    Extension(caller): Extension<Caller>,
) -> Reply<Vec<SecretRow>> {
    let token = hashes(pool.decider.ask(ListTokens).await?).remove(&caller.name);
    let all = pool.secrets.current();
    let own = all
        .people
        .get(&caller.name)
        .filter(|own| own.token == token);
    let mut rows = Vec::new();
    for (name, secret) in own.into_iter().flat_map(|own| &own.secrets) {
        rows.push(SecretRow {
            name: name.clone(),
            set: secret.set,
        });
    }
    Ok(Json(rows))
}

/// Sets one of the caller's secrets.
pub async fn set(
    State(pool): Shared,
    Extension(caller): Extension<Caller>,
    ChangeRequest { body, .. }: ChangeRequest<NewSecret>,
) -> Reply<SecretSet> {
    let NewSecret { name, value } = body;
    check_name(&name)?;
    refuse_system_variable(&name)?;
    check_value(&value)?;
    let mut answer = SecretSet {
        name: name.clone(),
        owner: caller.name.clone(),
        replaced: false,
        warnings: warnings(&pool, &value).await?,
    };
    let insert = move |people: &mut People, tokens: &Tokens| {
        let token = tokens.get(&caller.name).copied();
        if token.is_none() && caller != Caller::admin() {
            return Err(Refusal::wrong_state(
                "this token has just been revoked",
                "ask an admin for another",
            ));
        }
        let person = people.entry(caller.name).or_default();
        person.token = token;
        let set = wall_clock();
        let replaced = person.secrets.insert(name, Secret { value, set }).is_some();
        check_size(person)?;
        Ok(replaced)
    };
    answer.replaced = change(&pool, insert).await?;
    Ok(Json(answer))
}

/// Removes one of the caller's secrets, and says whether there was one of that name.
pub async fn remove(
    State(pool): Shared,
    Extension(caller): Extension<Caller>,
    Path(name): Path<String>,
    _: ChangeRequest<NoBody>,
) -> Reply<bool> {
    let remove = move |people: &mut People, _: &Tokens| {
        let own = people.get_mut(&caller.name);
        Ok(own.is_some_and(|own| own.secrets.remove(&name).is_some()))
    };
    Ok(Json(change(&pool, remove).await?))
}

/// Refuses a variable on which a unit's programs depend, or which the worker sets.
fn refuse_system_variable(name: &str) -> Result<(), Refusal> {
    const NAMES: [&str; 8] = [
        "PATH",
        "HOME",
        "USER",
        "SHELL",
        "PWD",
        "TMPDIR",
        "PYTHONPATH",
        "CUDA_VISIBLE_DEVICES",
    ];
    if NAMES.contains(&name) || name.starts_with("LD_") {
        return Err(Refusal::bad_input(
            format!("{name} decides how a unit's programs run, so it cannot be a secret"),
            "use the name under which your program reads the secret, such as HF_TOKEN",
        ));
    }
    Ok(())
}

fn check_value(value: &str) -> Result<(), Refusal> {
    if value.trim().is_empty() {
        return Err(Refusal::bad_input(
            "the secret's value is empty",
            "give it on standard input, as in `muster secret set NAME < FILE`",
        ));
    }
    if value.contains('\0') {
        return Err(Refusal::bad_input(
            "the secret's value has a zero byte, which no environment variable can hold",
            "encode it, as with `base64`",
        ));
    }
    Ok(())
}

fn check_size(person: &Person) -> Result<(), Refusal> {
    let secrets = person.secrets.iter();
    let bytes: usize = secrets
        .map(|(name, secret)| name.len() + secret.value.len())
        .sum();
    if bytes <= limits::PERSONAL_SECRETS_BYTES {
        return Ok(());
    }
    Err(Refusal::bad_input(
        format!(
            "one person's secrets may have {} together, and with this one yours would have more",
            text::bytes(limits::PERSONAL_SECRETS_BYTES as u64)
        ),
        "give a shorter value, or make room with `muster secret remove NAME`",
    ))
}

/// Returns what a person who sets a secret to `value` should know of its safety.
async fn warnings(pool: &Pool, value: &str) -> Result<Vec<String>, Refusal> {
    let mut warnings = Vec::new();
    let workers = pool.decider.ask(ListWorkers).await?;
    let mut exposed = Vec::new();
    for worker in workers.iter().filter(|worker| !worker.machine.isolated) {
        exposed.push(match worker.state {
            WorkerState::Lost => format!("{} (away now)", worker.name),
            _ => worker.name.to_string(),
        });
    }
    // The local pool has one user.
    if !exposed.is_empty() && !pool.is_local {
        warnings.push(format!(
            "other people's units can read this secret on workers that are not isolated: {}; start those with `muster worker --isolate`",
            text::some_of(&exposed, 8)
        ));
    }
    if value.trim().len() < limits::SECRET_BYTES_IN_FILES {
        warnings.push(format!(
            "a value of under {} bytes is masked wherever it stands in a log, and is not masked in files",
            limits::SECRET_BYTES_IN_FILES
        ));
    }
    Ok(warnings)
}
