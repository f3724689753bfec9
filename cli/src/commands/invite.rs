//! `muster invite`: prints the command that joins a machine to the pool, and lists and revokes invites.

use muster_client::Client;
use muster_proto::invite::{InviteReply, InviteRequest, InviteRow, parse_host};
use muster_proto::{Timestamp, WorkerName, features};
use serde_json::json;

use super::{expiry, print_result};
use crate::show::Table;
use crate::{CommandResult, Global, show, submission};

#[derive(clap::Args)]
#[command(
    after_help = "An invite holds a password. Whoever has it can take units, and so read their code and inputs."
)]
pub struct Args {
    /// Make an invite for this one worker, which can be revoked by itself [default: one for any worker]
    name: Option<WorkerName>,
    /// The name or address by which the machine reaches the coordinator's
    #[arg(long, value_parser = parse_host)]
    host: Option<String>,
    /// End the invite, and cut off the workers that used it
    #[arg(long, conflicts_with = "host")]
    revoke: bool,
    /// Print a command whose worker isolates its units, as a pool of several people should
    #[arg(long, conflicts_with_all = ["revoke", "list"])]
    isolate: bool,
    /// End it by itself after this span, such as 12h or 90d, or on this date. That cuts off its workers too
    #[arg(long, value_name = "WHEN", value_parser = expiry::parse, conflicts_with = "revoke")]
    expires: Option<Timestamp>,
    /// List the invites that work now, without their passwords
    #[arg(long, conflicts_with_all = ["name", "host", "revoke", "expires"])]
    list: bool,
}

pub fn run(global: &Global, args: Args) -> CommandResult {
    let client = global.connect()?;
    if args.list {
        return list(global, &client);
    }
    expiry::check_support(&client, args.expires)?;
    let name = args.name;
    let inviting = InviteRequest {
        worker: name.clone(),
        host: args.host,
        expires: args.expires,
    };
    if args.revoke {
        client.post::<()>("/invites/revoke", &inviting)?;
        return print_result(global, &json!({"revoked": true, "worker": name}), || {
            match &name {
                Some(name) => outln!(
                    "the invite of {name} is revoked; its units go to others when its lease runs out"
                )?,
                None => outln!(
                    "the invite for any worker is revoked, and its workers are cut off\nnext: muster invite"
                )?,
            }
            Ok(())
        });
    }
    let mut invited: InviteReply = client.post("/invites", &inviting)?;
    if args.isolate {
        invited.command += " --isolate";
    }
    if name.is_some_and(|name| name.as_str() == "list") {
        let slip = "this is a live invite for a worker named `list`; `muster invite --list` lists the invites, and `muster invite list --revoke` ends this one";
        invited.notes.push(slip.to_owned());
    }
    let outcome = print_result(global, &invited, || Ok(outln!("{}", invited.command)?));
    show::notes(&invited.notes);
    outcome
}

fn list(global: &Global, client: &Client) -> CommandResult {
    submission::check_features(client, [features::LIST_INVITES])?;
    let rows: Vec<InviteRow> = client.get("/invites", &[])?;
    print_result(global, &rows, || {
        let mut table = Table::new(["admits", "created", "by", "expires"]);
        for row in &rows {
            let worker = row.worker.as_ref();
            table.row([
                worker.map_or("any worker", WorkerName::as_str).to_owned(),
                show::or_empty(row.created.map(show::time)),
                show::or_empty(row.by.as_ref()),
                expiry::describe(row.expires),
            ]);
        }
        Ok(table.print()?)
    })
}
