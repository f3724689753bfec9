//! `muster cancel`: cancels a job, some of its units, or all jobs of an owner.

use muster_client::job_route;
use muster_proto::api::{Cancel, ChangeReply};
use muster_proto::ids::parse_name;
use muster_proto::text;

use super::owners_jobs::{self, Change};
use super::{parse_id, parse_job, report_change};
use crate::{CommandResult, Global};

#[derive(clap::Args)]
pub struct Args {
    /// A job's id or name, or `last`
    #[arg(value_parser = parse_job, required_unless_present = "owner")]
    job: Option<String>,
    /// Only this unit, or the cells of this matrix
    #[arg(value_parser = parse_id)]
    unit: Option<String>,
    /// Every job of this token that is running, held or blocked
    #[arg(long, value_name = "NAME", value_parser = parse_name, conflicts_with = "job")]
    owner: Option<String>,
}

pub fn run(global: &Global, args: Args) -> CommandResult {
    let client = global.connect()?;
    let request = Cancel { unit: args.unit };
    let cancel = |job: String| client.post(&format!("{}/cancel", job_route(job)), &request);
    if let Some(owner) = &args.owner {
        let change = Change {
            applies_to: |_| true,
            none: "no unfinished job",
            make: &|job| cancel(job.to_string()),
            describe,
            next: None,
        };
        return owners_jobs::change(global, &client, owner, &change);
    }
    let changed = cancel(args.job.unwrap_or_default())?;
    report_change(global, &changed, &describe(&changed))
}

fn describe(changed: &ChangeReply) -> String {
    let units = text::count(changed.units, "unit");
    format!("{}: {units} cancelled", changed.job)
}
