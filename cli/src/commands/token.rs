//! `muster token`: makes, lists and revokes users' tokens.

use muster_client::Client;
use muster_proto::access::{NewToken, Role, TokenRow};
use muster_proto::ids::parse_name;
use muster_proto::{Hash, JobId, Timestamp, text};
use serde_json::json;

use super::{expiry, print_result};
use crate::show::Table;
use crate::{CommandResult, Global};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Make a token, and print it. It is not shown again
    #[command(after_help = "A member or an admin can run any code on the workers.")]
    Create {
        /// Whose it is. Jobs are owned under this name
        #[arg(value_parser = parse_name)]
        name: String,
        /// read-only looks; member also submits, and changes its own jobs; admin does everything
        #[arg(long, default_value = "member")]
        role: Role,
        /// End it by itself after this span, such as 12h or 90d, or on this date. Its jobs go on
        #[arg(long, value_name = "WHEN", value_parser = expiry::parse)]
        expires: Option<Timestamp>,
    },
    /// List the named tokens
    List,
    /// End a token at once, and erase its secrets. Its jobs go on
    Revoke {
        #[arg(value_parser = parse_name)]
        name: String,
    },
}

pub fn run(global: &Global, command: Command) -> CommandResult {
    let client = global.connect()?;
    match command {
        Command::Create {
            name,
            role,
            expires,
        } => create(global, &client, name, role, expires),
        Command::List => list(global, &client),
        Command::Revoke { name } => revoke(global, &client, &name),
    }
}

/// Revokes a token, and says what becomes of its jobs.
fn revoke(global: &Global, client: &Client, name: &str) -> CommandResult {
    // Asked first, since the token may be the caller's own.
    let live = client
        .live_jobs()?
        .into_iter()
        .filter(|job| job.owner == name);
    let jobs: Vec<JobId> = live.map(|status| status.job).collect();
    client.post::<()>(&format!("/tokens/{name}/revoke"), &())?;
    print_result(
        global,
        &json!({"name": name, "revoked": true, "jobs": jobs}),
        || {
            outln!("the token `{name}` is revoked")?;
            outln!("any secrets of {name} are erased; with a new token they must be set again")?;
            if jobs.is_empty() {
                return Ok(outln!(
                    "{name} has no job that runs or waits; finished jobs and their files stay"
                )?);
            }
            let listed = text::some_of(jobs.iter().map(ToString::to_string), 8);
            outln!(
                "the jobs of {name} are not stopped: {listed}; an admin can change them, and so can a new token of that name"
            )?;
            Ok(outln!(
                "next: muster cancel --owner {name}, or muster hold --owner {name}"
            )?)
        },
    )
}

/// Makes a token here, and sends the pool only its hash.
fn create(
    global: &Global,
    client: &Client,
    name: String,
    role: Role,
    expires: Option<Timestamp>,
) -> CommandResult {
    expiry::check_support(client, expires)?;
    let mut random = [0; 24];
    getrandom::fill(&mut random).map_err(std::io::Error::other)?;
    let token = format!("muster_{}", hex::encode(random));
    client.post::<()>(
        "/tokens",
        &NewToken {
            name: name.clone(),
            role,
            sha256: Hash::of(token.as_bytes()),
            expires,
        },
    )?;
    print_result(
        global,
        &json!({"name": name, "role": role, "token": token, "expires": expires}),
        || {
            outln!("{token}")?;
            errln!(
                "note: this {role} token is not shown again; {name} sets MUSTER_TOKEN to it, and MUSTER_SERVER to the coordinator's --listen address"
            );
            if let Some(at) = expires {
                errln!("note: it expires at {}", crate::show::time(at));
            }
            Ok(())
        },
    )
}

fn list(global: &Global, client: &Client) -> CommandResult {
    let rows: Vec<TokenRow> = client.get("/tokens", &[])?;
    print_result(global, &rows, || {
        if rows.is_empty() {
            return Ok(outln!(
                "no named token yet; `muster token create NAME` makes one"
            )?);
        }
        let mut table = Table::new(["name", "role", "created", "expires"]);
        for TokenRow { token, created } in &rows {
            table.row([
                token.name.clone(),
                token.role.to_string(),
                crate::show::time(*created),
                expiry::describe(token.expires),
            ]);
        }
        Ok(table.print()?)
    })
}
