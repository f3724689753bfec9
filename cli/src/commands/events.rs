//! `muster events`: shows the ledger's events.

use std::io::Write;
use std::process::ExitCode;

use muster_client::response;
use muster_proto::api::REACHED_HEADER;
use muster_proto::ledger::Entry;

use super::parse_job;
use crate::{CommandResult, Global, show};

#[derive(clap::Args)]
pub struct Args {
    /// Only the events of this job
    #[arg(value_parser = parse_job)]
    job: Option<String>,
    /// Keep printing: until the job stops moving, or for ever without one
    #[arg(short, long)]
    follow: bool,
    /// Only events that need a person: failures, review requests, silent units, finished jobs and the like
    #[arg(long)]
    attention: bool,
    /// Only events after this number
    #[arg(long, default_value_t = 0, value_name = "SEQ")]
    after: u64,
}

pub fn run(global: &Global, args: &Args) -> CommandResult {
    let client = global.connect()?;
    let job =
        super::job_names::find_if_named(&client, args.job.as_deref())?.map(|status| status.job);
    if args.follow {
        client.retry_until(None);
    }
    let mut after = args.after;
    loop {
        // Looked at first, so that no event from before the end is missed.
        let goes_on = match job {
            Some(job) => args.follow && !client.status(job)?.at_rest(),
            None => args.follow,
        };
        let head = client.pool_info()?.head.seq;
        let query = [
            ("job", job.map(|job| job.to_string())),
            ("after", Some(after.to_string())),
            ("attention", Some(args.attention.to_string())),
            ("wait_ms", goes_on.then(|| "30000".to_owned())),
        ];
        let page = client.fetch("/events", &query)?;
        after = after.max(response::header(&page, REACHED_HEADER)?);
        let lines = response::bytes(page)?;
        if global.json {
            std::io::stdout().write_all(&lines)?;
        } else {
            for line in lines.split_inclusive(|byte| *byte == b'\n') {
                print_event(line)?;
            }
        }
        if !goes_on && after >= head {
            return Ok(ExitCode::SUCCESS);
        }
    }
}

fn print_event(line: &[u8]) -> std::io::Result<()> {
    // A later release may have written a kind that this one does not know.
    let Ok(Entry { seq, at, event, .. }) = serde_json::from_slice::<Entry>(line) else {
        return outln!("{}", String::from_utf8_lossy(line).trim_end());
    };
    let time = show::time(at);
    let job = event.job().map_or("pool".to_owned(), |job| job.to_string());
    outln!(
        "{seq:>6}  {time}  {job:<5} {}",
        show::plain(&event.describe())
    )
}
