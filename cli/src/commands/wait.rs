//! `muster wait`: waits until a job has finished or cannot go on, and prints its status.

use std::time::{Duration, Instant};

use muster_client::Client;
use muster_proto::{JobId, text};

use super::{Job, print_result};
use crate::show::{self, job};
use crate::{CommandResult, Global};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    job: Job,
    /// Give up, with exit code 8, after this long. The job goes on
    #[arg(long, value_name = "DURATION", value_parser = text::parse_duration)]
    timeout: Option<u64>,
}

pub fn run(global: &Global, args: &Args) -> CommandResult {
    let deadline = args
        .timeout
        .and_then(|millis| Instant::now().checked_add(Duration::from_millis(millis)));
    let client = global.connect()?;
    let id = super::job_names::find(&client, &args.job.job)?.job;
    wait_and_print(global, &client, id, deadline, &[])
}

/// Waits until a job stops moving, and prints how it stands. `shown_notes` are not printed again.
pub fn wait_and_print(
    global: &Global,
    client: &Client,
    id: JobId,
    deadline: Option<Instant>,
    shown_notes: &[String],
) -> CommandResult {
    show::progress::detach_on_interrupt(id)?;
    let status = show::progress::wait_for_rest(client, id, deadline, shown_notes)?;
    print_result(global, &status, || {
        outln!("{}", job::summary_line(&status))?;
        job::print_details(client, &status, true)
    })?;
    Ok(job::exit_code(&status))
}
