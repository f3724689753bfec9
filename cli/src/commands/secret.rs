//! `muster secret`: sets, lists and removes the caller's own secrets.

use std::io::{self, IsTerminal, Read};

use muster_client::Client;
use muster_proto::plan::is_pool_variable;
use muster_proto::secrets::{NewSecret, SecretRow, SecretSet, check_name};
use muster_proto::{Refusal, features, limits, text};
use serde_json::json;

use super::print_result;
use crate::show::{self, Table};
use crate::submission::check_features;
use crate::{CommandResult, Global};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Store a value from standard input. Your units get it if their `secrets` name it
    #[command(after_help = "Examples:
  muster secret set HF_TOKEN                # asks for the value, and does not show it
  muster secret set HF_TOKEN < token.txt
  muster run --secrets HF_TOKEN -- python3 train.py")]
    Set {
        /// The name of the environment variable
        name: String,
        /// Catches a value that is given here by mistake, so that no error repeats it
        #[arg(hide = true)]
        rest: Vec<String>,
    },
    /// List the names of your secrets. No command shows a value
    List,
    /// Erase one of your secrets. Units that are running keep it
    Remove {
        /// The name of the environment variable
        name: String,
    },
}

pub fn run(global: &Global, command: Command) -> CommandResult {
    if let Command::Set { name, .. } | Command::Remove { name } = &command {
        check_name(name).map_err(|mut refusal| {
            if !is_pool_variable(name) {
                refusal.remedy = format!(
                    "a name may hold only letters, digits and `_`; {}",
                    refusal.remedy
                );
            }
            refusal
        })?;
    }
    let client = global.connect()?;
    check_features(&client, [features::PERSONAL_SECRETS])?;
    match command {
        Command::Set { name, rest } if rest.is_empty() => set(global, &client, name),
        Command::Set { name, .. } => Err(Refusal::bad_input(
            "a value on the command line stays in your shell's history, and shows in `ps`",
            format!("run `muster secret set {name}`, which reads it from standard input"),
        )
        .into()),
        Command::List => list(global, &client),
        Command::Remove { name } => remove(global, &client, &name),
    }
}

fn set(global: &Global, client: &Client, name: String) -> CommandResult {
    let value = read_value(&name)?;
    let answer: SecretSet = client.post("/secrets", &NewSecret { name, value })?;
    let outcome = print_result(global, &answer, || {
        let SecretSet { name, owner, .. } = &answer;
        let verb = if answer.replaced { "replaced" } else { "set" };
        Ok(outln!(
            "{name} is {verb}; the units of {owner} get it with `secrets: [{name}]`"
        )?)
    });
    for warning in &answer.warnings {
        errln!("warning: {}", show::plain(warning));
    }
    outcome
}

/// Reads a line from a terminal, or else all of standard input, without the line breaks at its end.
fn read_value(name: &str) -> anyhow::Result<String> {
    let mut bytes = Vec::new();
    if io::stdin().is_terminal() {
        bytes = rpassword::prompt_password(format!("value of {name} (not shown): "))?.into_bytes();
    } else {
        // One byte more than the limit is enough to be refused.
        let most = limits::PERSONAL_SECRETS_BYTES as u64 + 1;
        io::stdin().take(most).read_to_end(&mut bytes)?;
    }
    if bytes.len() > limits::PERSONAL_SECRETS_BYTES {
        let limit = text::bytes(limits::PERSONAL_SECRETS_BYTES as u64);
        let message =
            format!("the value has more than {limit}, the limit of one person's secrets together");
        return Err(Refusal::bad_input(message, "give only the token or the key").into());
    }
    let value = String::from_utf8(bytes).map_err(|_| {
        Refusal::bad_input("the value is not UTF-8 text", "encode it, as with `base64`")
    })?;
    Ok(value.trim_end_matches(['\r', '\n']).to_owned())
}

fn list(global: &Global, client: &Client) -> CommandResult {
    let rows: Vec<SecretRow> = client.get("/secrets", &[])?;
    print_result(global, &rows, || {
        if rows.is_empty() {
            return Ok(outln!(
                "you have no secret yet; `muster secret set NAME` stores one"
            )?);
        }
        let mut table = Table::new(["name", "set"]);
        for row in &rows {
            table.row([row.name.clone(), show::time(row.set)]);
        }
        Ok(table.print()?)
    })
}

fn remove(global: &Global, client: &Client, name: &str) -> CommandResult {
    if !client.post::<bool>(&format!("/secrets/{name}/remove"), &())? {
        let message = format!("you have no secret {name}");
        return Err(Refusal::not_found(message, "`muster secret list` shows yours").into());
    }
    print_result(global, &json!({"name": name, "removed": true}), || {
        Ok(outln!("{name} is removed; units that are running keep it")?)
    })
}
