//! `muster cancel`: cancels a job, or some of its units.

use muster_client::job_route;
use muster_proto::api::{Cancel, ChangeReply};
use muster_proto::text;

use super::{Selection, report_change};
use crate::{CommandResult, Global};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    selection: Selection,
}

pub fn run(global: &Global, args: Args) -> CommandResult {
    let changed: ChangeReply = global.connect()?.post(
        &format!("{}/cancel", job_route(&args.selection.job)),
        &Cancel {
            unit: args.selection.unit,
        },
    )?;
    report_change(
        global,
        &changed,
        &format!(
            "{}: {} cancelled",
            changed.job,
            text::count(changed.units, "unit")
        ),
    )
}
