use muster_proto::api::{Cancel, Changed};
use muster_proto::text;

use super::{Job, report_change, word};
use crate::client::Client;
use crate::{Global, Outcome};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    job: Job,
    /// Only this unit, or the cells of this matrix
    #[arg(value_parser = word)]
    unit: Option<String>,
}

pub fn run(global: &Global, args: Args) -> Outcome {
    let changed: Changed = Client::connect(global)?
        .post(&format!("/jobs/{}/cancel", args.job.job), &Cancel { unit: args.unit })?;
    report_change(
        global,
        &changed,
        &format!("{}: {} cancelled", changed.job, text::count(changed.units, "unit")),
    )
}
