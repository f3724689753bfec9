//! `muster answer`: answers a unit that waits for a review.

use muster_proto::api::ChangeReply;
use muster_proto::attention::{Action, Response};

use super::{Unit, report_change};
use crate::{CommandResult, Global};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    unit: Unit,
    /// continue or abort
    action: Action,
    /// The unit finds it in REVIEW_RESPONSE.json
    #[arg(
        long,
        short,
        value_name = "TEXT",
        default_value = "",
        allow_hyphen_values = true,
        hide_default_value = true
    )]
    message: String,
}

pub fn run(global: &Global, args: Args) -> CommandResult {
    let response = Response {
        action: args.action,
        message: args.message,
    };
    let changed: ChangeReply = global
        .connect()?
        .post(&args.unit.route("answer"), &response)?;
    let job = changed.job;
    report_change(
        global,
        &changed,
        &format!(
            "{job}/{} is told to {}\nnext: muster wait {job}",
            args.unit.unit, args.action
        ),
    )
}
