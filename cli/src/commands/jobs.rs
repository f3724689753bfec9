//! `muster jobs`: searches the pool's jobs by name, owner and age.

use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use muster_proto::api::JobStatus;
use muster_proto::{Timestamp, features, text};

use super::{print_result, status};
use crate::{CommandResult, Global, show, submission};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  muster jobs resnet
  muster jobs --owner ada --since 7d
  muster jobs 'lr sweep' --since 2025-03-01")]
pub struct Args {
    /// Words that a job's name must have, in any case and order
    text: Vec<String>,
    /// Only the jobs that this token submitted
    #[arg(long, value_name = "NAME")]
    owner: Option<String>,
    /// Only the jobs submitted in this last span, such as 12h or 7d, or since this date
    #[arg(long, value_name = "WHEN", value_parser = parse_since)]
    since: Option<Timestamp>,
    /// How many of the newest matches to list [default: 50, and all with --json]
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
}

/// How many jobs a table lists by default.
const JOBS_SHOWN: usize = 50;

/// Reads a span before now, or a date or a time, which is local unless it has an offset.
pub(super) fn parse_since(when: &str) -> Result<Timestamp, String> {
    if let Ok(millis) = text::parse_duration(when) {
        let start = Timestamp::now().as_millisecond() - millis as i64;
        return Timestamp::from_millisecond(start.max(0)).map_err(|error| error.to_string());
    }
    let local = || {
        let time: DateTime = when.parse()?;
        TimeZone::system().to_timestamp(time)
    };
    when.parse()
        .or_else(|_| local())
        .map_err(|_| "give a span such as 12h or 7d, or a date such as 2025-03-01".to_owned())
}

pub fn run(global: &Global, args: Args) -> CommandResult {
    let client = global.connect()?;
    submission::check_features(&client, [features::SEARCH_JOBS])?;
    let by_default = if global.json { usize::MAX } else { JOBS_SHOWN };
    let limit = args.limit.unwrap_or(by_default);
    let query = [
        ("text", Some(args.text.join(" "))),
        ("owner", args.owner),
        ("since", args.since.map(|since| since.to_string())),
        // One more shows whether the list is whole.
        ("limit", Some(limit.saturating_add(1).to_string())),
    ];
    let mut jobs: Vec<JobStatus> = client.get("/search/jobs", &query)?;
    let has_more = jobs.len() > limit;
    jobs.truncate(limit);
    let outcome = print_result(global, &jobs, || {
        if jobs.is_empty() {
            return Ok(outln!("no job matches")?);
        }
        Ok(status::print_jobs(&jobs)?)
    });
    if has_more {
        show::note("older jobs match too; a higher --limit lists them");
    }
    outcome
}
