//! Prints where a job stands, what went wrong in it, and the commands to type next.

use std::process::ExitCode;

use muster_client::Client;
use muster_client::log::Log;
use muster_proto::api::{JobState, JobStatus, UnitRow, UnitState};
use muster_proto::{JobId, WorkerName, text};

use super::log::last_lines;
use super::{display_folder, pairs, plain};
use crate::show;

const FAILURES_SHOWN: usize = 3;
const LINES_SHOWN: usize = 8;

/// Returns one line with a job's name, its state, its age, the counts of its units and the time that it has left.
pub fn summary_line(status: &JobStatus) -> String {
    let until = if status.state == JobState::Running {
        muster_proto::Timestamp::now()
    } else {
        status.updated
    };
    let time =
        text::duration((until.as_millisecond() - status.submitted.as_millisecond()).max(0) as u64);
    let state = show::state(status.state.as_str());
    format!(
        "{} ({}): {state} after {time}; {}",
        status.job,
        plain(&status.name),
        counts_and_time_left(status)
    )
}

/// Returns the counts of a job's units, followed by the time that it has left if that is known.
pub fn counts_and_time_left(status: &JobStatus) -> String {
    match status.time_left {
        Some(time_left) => format!("{}; {time_left}", status.counts),
        None => status.counts.to_string(),
    }
}

/// Names the workers of a unit's `nodes`, or its one `worker`.
pub fn workers(worker: Option<&WorkerName>, nodes: &[WorkerName]) -> String {
    if nodes.is_empty() {
        return show::or_empty(worker);
    }
    text::some_of(nodes.iter().map(WorkerName::as_str), 4)
}

/// Returns the exit code of a command that has waited for this job.
pub fn exit_code(status: &JobStatus) -> ExitCode {
    crate::exit_code(status.state == JobState::Done)
}

/// Prints a unit that went wrong: its parameters, the reason, and its last lines.
pub fn print_failure(
    client: &Client,
    job: JobId,
    row: &UnitRow,
    lines: usize,
) -> anyhow::Result<()> {
    let params = if row.params.is_empty() {
        String::new()
    } else {
        format!(" ({})", pairs(&row.params))
    };
    let worker = row
        .worker
        .as_ref()
        .map_or(String::new(), |worker| format!(" on {worker}"));
    let reason = plain(row.reason.as_deref().unwrap_or_default());
    outln!(
        "{}{} {}{worker}: {reason}",
        row.id,
        plain(&params),
        show::state(row.state.as_str())
    )?;
    for line in last_lines(Log::current(client, job, &row.id), lines)? {
        outln!("  | {line}")?;
    }
    Ok(())
}

/// Prints what follows a job's summary line: the state of its study or campaign, or else its first failures.
pub fn print_details(client: &Client, status: &JobStatus, with_logs: bool) -> anyhow::Result<()> {
    if status.study.is_some() {
        super::study::print(client, status)?;
    } else if status.campaign.is_some() {
        super::campaign::print(client, status)?;
    } else {
        super::search::print(client, status)?;
        return print_failures(client, status, with_logs);
    }
    if let Some(reason) = &status.held {
        outln!(
            "held: {}\nnext: muster resume {}",
            plain(reason),
            status.job
        )?;
    }
    Ok(())
}

fn print_failures(client: &Client, status: &JobStatus, with_logs: bool) -> anyhow::Result<()> {
    let job = status.job;
    let counts = status.counts;
    let mut rows = Vec::new();
    for state in [UnitState::Failed, UnitState::Blocked] {
        // Listing units takes the coordinator a copy of the job.
        if counts[state] > 0 {
            rows.extend(client.units_in(job, state, Some(FAILURES_SHOWN))?);
        }
    }
    for row in &rows {
        outln!()?;
        print_failure(client, job, row, if with_logs { LINES_SHOWN } else { 0 })?;
    }
    let more = ((counts.failed + counts.blocked) as usize).saturating_sub(rows.len());
    if more > 0 {
        outln!("\nand {more} more")?;
    }
    if let Some(reason) = &status.held {
        outln!("\nheld: {}\nnext: muster resume {job}", plain(reason))?;
    }
    if !rows.is_empty() {
        let mut next = format!("muster logs {job} --failed; muster retry {job}");
        if let Some(folder) = &status.folder {
            next += &format!(
                "; after mending the code, muster retry {job} --code {}",
                display_folder(folder)
            );
        }
        outln!("\nnext: {next}")?;
    }
    Ok(())
}
