//! `muster hold` and `muster resume`: stop and resume starting the units of a job.

use muster_client::job_route;
use muster_proto::api::{ChangeReply, Resume};
use muster_proto::text;

use super::{Job, report_change};
use crate::submission;
use crate::{CommandResult, Global};

pub fn hold(global: &Global, args: &Job) -> CommandResult {
    let changed: ChangeReply = global
        .connect()?
        .post(&format!("{}/hold", job_route(&args.job)), &())?;
    let job = changed.job;
    let units = text::count(changed.units, "pending unit");
    report_change(
        global,
        &changed,
        &format!("{job} is held, with {units}; what runs goes on\nnext: muster resume {job}"),
    )
}

pub fn resume(global: &Global, args: &Job) -> CommandResult {
    let client = global.connect()?;
    let resume = Resume {
        shell: submission::shell(&client),
    };
    let changed: ChangeReply = client.post(&format!("{}/resume", job_route(&args.job)), &resume)?;
    let job = changed.job;
    let units = text::count(changed.units, "pending unit");
    report_change(
        global,
        &changed,
        &format!("{job} goes on, with {units}\nnext: muster wait {job}"),
    )
}
