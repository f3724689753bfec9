//! `muster wait`: waits until a job can go no further.

use std::time::{Duration, Instant};

use muster_client::Client;
use muster_proto::{JobId, text};

use super::{Job, answer};
use crate::show::job;
use crate::{Global, Outcome};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    job: Job,
    /// Give up, with exit code 8, after this long. The job goes on
    #[arg(long, value_name = "DURATION", value_parser = text::parse_duration)]
    timeout: Option<u64>,
}

pub fn run(global: &Global, args: &Args) -> Outcome {
    let deadline = args
        .timeout
        .and_then(|millis| Instant::now().checked_add(Duration::from_millis(millis)));
    let client = global.connect()?;
    let id = client.status(&args.job.job)?.job;
    until_rest(global, &client, id, deadline, &[])
}

/// `told` are the notes that have been shown.
pub fn until_rest(
    global: &Global,
    client: &Client,
    id: JobId,
    deadline: Option<Instant>,
    told: &[String],
) -> Outcome {
    super::run::detach_on_interrupt(id)?;
    let status = job::await_rest(client, id, deadline, told)?;
    answer(global, &status, || {
        say!("{}", job::headline(&status))?;
        job::trouble(client, &status, true)
    })?;
    Ok(job::verdict(&status))
}
