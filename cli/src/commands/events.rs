//! `muster events`: shows the ledger's events.

use std::collections::BTreeMap;
use std::io::Write;
use std::process::ExitCode;

use muster_client::response;
use muster_proto::api::{JobState, REACHED_HEADER};
use muster_proto::ledger::{Entry, Event};
use muster_proto::{JobId, text};

use super::parse_job;
use crate::{CommandResult, Global, show};

/// How many failed attempts of one job the list for the whole pool shows.
const FAILURES_SHOWN: u64 = 3;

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
    let is_overview = args.attention && job.is_none() && !args.follow;
    let mut overview = Overview::default();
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
                if !is_overview || overview.shows(line) {
                    print_event(line)?;
                }
            }
        }
        if !goes_on && after >= head {
            overview.note_the_rest();
            return Ok(ExitCode::SUCCESS);
        }
    }
}

/// Counts what would bury the other calls in a list for the whole pool: jobs that went well, and a sweep's many failures.
#[derive(Default)]
struct Overview {
    done_jobs: u64,
    failures: BTreeMap<JobId, u64>,
}

impl Overview {
    /// Counts an event, and returns whether it gets a line of its own.
    fn shows(&mut self, line: &[u8]) -> bool {
        let Ok(Entry { event, .. }) = serde_json::from_slice::<Entry>(line) else {
            return true;
        };
        match (&event, event.job()) {
            (
                Event::JobSettled {
                    state: JobState::Done,
                    ..
                },
                _,
            ) => {
                self.done_jobs += 1;
                false
            }
            (Event::Receipt { .. } | Event::LeaseExpired { .. }, Some(job)) => {
                let failures = self.failures.entry(job).or_default();
                *failures += 1;
                *failures <= FAILURES_SHOWN
            }
            _ => true,
        }
    }

    fn note_the_rest(&self) {
        for (job, &failures) in &self.failures {
            if failures > FAILURES_SHOWN {
                let rest = text::count(failures - FAILURES_SHOWN, "more failure");
                show::note(format!(
                    "{job} has {rest}; `muster events {job} --attention` shows all"
                ));
            }
        }
        if self.done_jobs > 0 {
            let jobs = text::count(self.done_jobs, "job");
            show::note(format!("{jobs} ended well; `muster jobs` lists them"));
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
