//! `muster cancel`: cancels a job, or some of its units.

use muster_proto::api::{Cancel, Changed};
use muster_proto::text;

use super::{Selection, report_change};
use crate::{Global, Outcome};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    of: Selection,
}

pub fn run(global: &Global, args: Args) -> Outcome {
    let changed: Changed = global.connect()?.post(
        &format!("/jobs/{}/cancel", args.of.job),
        &Cancel { unit: args.of.unit },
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
