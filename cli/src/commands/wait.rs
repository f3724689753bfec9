use std::time::{Duration, Instant};

use muster_proto::text;

use super::{Job, answer};
use crate::client::Client;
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
    let deadline = args.timeout.and_then(|millis| Instant::now().checked_add(Duration::from_millis(millis)));
    let client = Client::connect(global)?;
    let id = client.status(&args.job.job)?.job;
    super::run::detach_on_interrupt(id)?;
    let status = job::await_rest(&client, id, deadline, &[])?;
    answer(global, &status, || {
        say!("{}", job::headline(&status))?;
        job::trouble(&client, &status, true)
    })?;
    Ok(job::verdict(&status))
}
