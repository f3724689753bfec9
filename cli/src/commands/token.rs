//! `muster token`: makes, lists and revokes users' tokens.

use muster_client::Client;
use muster_proto::Hash;
use muster_proto::access::{NewToken, Role, TokenRow};
use muster_proto::ids::parse_name;
use serde_json::json;

use super::print_result;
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
    },
    /// List the named tokens
    List,
    /// End a token at once. Its jobs go on
    Revoke {
        #[arg(value_parser = parse_name)]
        name: String,
    },
}

pub fn run(global: &Global, command: Command) -> CommandResult {
    let client = global.connect()?;
    match command {
        Command::Create { name, role } => create(global, &client, name, role),
        Command::List => list(global, &client),
        Command::Revoke { name } => {
            client.post::<()>(&format!("/tokens/{name}/revoke"), &())?;
            print_result(global, &json!({"name": name, "revoked": true}), || {
                Ok(outln!("the token `{name}` is revoked")?)
            })
        }
    }
}

/// Makes a token here, and sends the pool only its hash.
fn create(global: &Global, client: &Client, name: String, role: Role) -> CommandResult {
    let mut random = [0; 24];
    getrandom::fill(&mut random).map_err(std::io::Error::other)?;
    let token = format!("muster_{}", hex::encode(random));
    client.post::<()>(
        "/tokens",
        &NewToken {
            name: name.clone(),
            role,
            sha256: Hash::of(token.as_bytes()),
        },
    )?;
    print_result(
        global,
        &json!({"name": name, "role": role, "token": token}),
        || {
            outln!("{token}")?;
            errln!(
                "note: this {role} token is not shown again; {name} sets MUSTER_TOKEN to it, and MUSTER_SERVER to the coordinator's --listen address"
            );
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
        let mut table = Table::new(["name", "role", "created"]);
        for TokenRow { token, created } in &rows {
            table.row([
                token.name.clone(),
                token.role.to_string(),
                crate::show::time(*created),
            ]);
        }
        Ok(table.print()?)
    })
}
