//! `muster hold` and `muster resume`: stop and resume starting the units of a job, or of all jobs of an owner.

use muster_client::job_route;
use muster_proto::api::{ChangeReply, JobState, Resume};
use muster_proto::ids::parse_name;
use muster_proto::text;

use super::owners_jobs::{self, Change};
use super::{parse_job, report_change};
use crate::submission;
use crate::{CommandResult, Global};

#[derive(clap::Args)]
pub struct Args {
    /// A job's id or name, or `last`
    #[arg(value_parser = parse_job, required_unless_present = "owner")]
    job: Option<String>,
    /// All jobs of this token, in place of one job
    #[arg(long, value_name = "NAME", value_parser = parse_name, conflicts_with = "job")]
    owner: Option<String>,
}

pub fn hold(global: &Global, args: &Args) -> CommandResult {
    let client = global.connect()?;
    let hold = |job: String| client.post(&format!("{}/hold", job_route(job)), &());
    if let Some(owner) = &args.owner {
        let change = Change {
            applies_to: |job| job.state == JobState::Running && job.held.is_none(),
            none: "no running job that is not held",
            make: &|job| hold(job.to_string()),
            describe: describe_held,
            next: Some(format!("muster resume --owner {owner}")),
        };
        return owners_jobs::change(global, &client, owner, &change);
    }
    let changed = hold(args.job.clone().unwrap_or_default())?;
    let sentence = format!(
        "{}\nnext: muster resume {}",
        describe_held(&changed),
        changed.job
    );
    report_change(global, &changed, &sentence)
}

fn describe_held(changed: &ChangeReply) -> String {
    let units = text::count(changed.units, "pending unit");
    format!("{} is held, with {units}; what runs goes on", changed.job)
}

pub fn resume(global: &Global, args: &Args) -> CommandResult {
    let client = global.connect()?;
    let request = Resume {
        shell: submission::shell(&client),
    };
    let resume = |job: String| client.post(&format!("{}/resume", job_route(job)), &request);
    if let Some(owner) = &args.owner {
        let change = Change {
            applies_to: |job| job.held.is_some(),
            none: "no held job",
            make: &|job| resume(job.to_string()),
            describe: describe_resumed,
            next: None,
        };
        return owners_jobs::change(global, &client, owner, &change);
    }
    let changed = resume(args.job.clone().unwrap_or_default())?;
    let sentence = format!(
        "{}\nnext: muster wait {}",
        describe_resumed(&changed),
        changed.job
    );
    report_change(global, &changed, &sentence)
}

fn describe_resumed(changed: &ChangeReply) -> String {
    let units = text::count(changed.units, "pending unit");
    format!("{} goes on, with {units}", changed.job)
}
