//! `muster invite`: prints the command that joins a machine to the pool.

use muster_proto::WorkerName;
use muster_proto::invite::{InviteReply, InviteRequest, parse_host};
use serde_json::json;

use super::print_result;
use crate::{CommandResult, Global, show};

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
}

pub fn run(global: &Global, Args { name, host, revoke }: Args) -> CommandResult {
    let client = global.connect()?;
    let inviting = InviteRequest {
        worker: name.clone(),
        host,
    };
    if revoke {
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
    let invited: InviteReply = client.post("/invites", &inviting)?;
    let outcome = print_result(global, &invited, || Ok(outln!("{}", invited.command)?));
    show::notes(&invited.notes);
    outcome
}
