//! `muster add`: adds the units of a plan to a job.

use super::{Job, report_change};
use crate::plan_args::PlanArgs;
use crate::{CommandResult, Global, show};

#[derive(clap::Args)]
#[command(
    after_help = "The plan's units may name the job's own in `needs` and `each`. Its ids must be new."
)]
pub struct Args {
    #[command(flatten)]
    job: Job,
    #[command(flatten)]
    plan: PlanArgs,
}

pub fn run(global: &Global, args: &Args) -> CommandResult {
    let client = global.connect()?;
    let job = client.status_for_change(&args.job.job)?.job;
    let existing = client.get(&format!("/jobs/{job}/outline"), &[])?;
    let prepared = args.plan.prepare(global, Some((job, existing)))?;
    if prepared.plan.max_parallel.is_some() || prepared.plan.max_gpus.is_some() {
        show::note(
            "an added plan's `max_parallel` and `max_gpus` are not used: the job keeps its own",
        );
    }
    let added = prepared.send(&client, &format!("/jobs/{job}/add"))?;
    report_change(
        global,
        &added,
        &format!(
            "{job}: added {}\nnext: muster wait {job}",
            prepared.describe()
        ),
    )
}
