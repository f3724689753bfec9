//! One job: its progress while it runs, and what went wrong when it has stopped.

use std::collections::HashSet;
use std::io::IsTerminal;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use muster_client::Client;
use muster_client::log::Log;
use muster_client::project::Project;
use muster_proto::api::{JobState, JobStatus, UnitRow, UnitState};
use muster_proto::{Code, JobId, Refusal, text};

use super::{pairs, plain};
use crate::{Verdict, show};

const FAILURES_SHOWN: usize = 3;
const LINES_SHOWN: usize = 8;

pub fn headline(status: &JobStatus) -> String {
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
        status.counts
    )
}

pub fn verdict(status: &JobStatus) -> Verdict {
    if status.state == JobState::Done {
        Verdict::Good
    } else {
        Verdict::Bad
    }
}

/// Waits until a job stops moving, with a bar if there is a terminal to draw it on. Notes that are
/// not in `told` are shown as they come.
pub fn await_rest(
    client: &Client,
    job: JobId,
    deadline: Option<Instant>,
    told: &[String],
) -> Result<JobStatus, Refusal> {
    let style =
        ProgressStyle::with_template("{prefix} {bar:30} {pos}/{len}  {elapsed}  {wide_msg}");
    let bar = ProgressBar::with_draw_target(None, ProgressDrawTarget::stderr())
        .with_prefix(job.to_string());
    let bar = bar
        .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
        .with_finish(indicatif::ProgressFinish::AndClear);
    let mut round = Duration::from_millis(if std::io::stderr().is_terminal() {
        200
    } else {
        5_000
    });
    let mut narrated = None;
    let mut told: HashSet<String> = told.iter().map(|note| gist(note)).collect();
    loop {
        client.retry_until(deadline);
        let wait = deadline.map_or(round, |deadline| {
            round.min(deadline.saturating_duration_since(Instant::now()))
        });
        let status: JobStatus = client.get(
            &format!("/jobs/{job}"),
            &[("wait_ms", Some(wait.as_millis().to_string()))],
        )?;
        bar.suspend(|| show::notes(status.notes.iter().filter(|note| told.insert(gist(note)))));
        if status.is_steered() {
            round = round.min(Duration::from_millis(500));
            narrated = Some(bar.suspend(|| narrate(client, &status, narrated))?);
        }
        if status.at_rest() {
            return Ok(status);
        }
        if deadline.is_some_and(|deadline| deadline <= Instant::now()) {
            let message = format!(
                "--timeout has passed, and {job} is still {} ({})",
                status.state, status.counts
            );
            return Err(Refusal::new(
                Code::TimedOut,
                message,
                format!("it goes on; `muster wait {job}` waits again"),
            ));
        }
        bar.set_length(status.counts.total().into());
        bar.set_position(
            (status.counts.total() - status.counts.pending - status.counts.running).into(),
        );
        bar.set_message(status.counts.to_string());
    }
}

/// Tells what has been decided since event `after`, and keeps the project's folder current. Gives the last event.
fn narrate(client: &Client, status: &JobStatus, after: Option<u64>) -> Result<u64, Refusal> {
    let mut last = after.unwrap_or_default();
    for entry in muster_client::response::ledger_entries(&client.events(Some(status.job), last)?) {
        for note in entry
            .event
            .decisions()
            .iter()
            .filter(|_| after.is_some() || !status.at_rest())
        {
            tell!("{}", plain(&text::clip(note, 500)));
        }
        last = entry.seq;
    }
    let project = (after != Some(last))
        .then(|| Project::of(client, status))
        .flatten();
    if let Some(Err(error)) =
        project.map(|mut project| project.sync(client, muster_client::project::Refresh::New))
    {
        tell!("note: its project folder is not up to date: {error:#}");
    }
    Ok(last)
}

/// A note without its numbers, which change from moment to moment.
fn gist(note: &str) -> String {
    note.replace(|letter: char| letter.is_ascii_digit(), "")
}

/// A unit that went wrong: its parameters, the reason, and its last lines.
pub fn failure(client: &Client, job: JobId, row: &UnitRow, lines: usize) -> anyhow::Result<()> {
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
    say!(
        "{}{} {}{worker}: {reason}",
        row.id,
        plain(&params),
        show::state(row.state.as_str())
    )?;
    for line in crate::show::log::last_lines(Log::current(client, job, &row.id), lines)? {
        say!("  | {line}")?;
    }
    Ok(())
}

/// The first failures of a job, and the commands to type next.
pub fn trouble(client: &Client, status: &JobStatus, with_logs: bool) -> anyhow::Result<()> {
    let job = status.job;
    let counts = status.counts;
    if status.is_steered() {
        if status.study.is_some() {
            super::study::print(client, status)
        } else {
            super::campaign::print(client, status)
        }?;
        return Ok(status
            .held
            .iter()
            .try_for_each(|reason| say!("held: {}\nnext: muster resume {job}", plain(reason)))?);
    }
    let mut rows = Vec::new();
    // Listing units takes the coordinator a copy of the job.
    for (state, count) in [
        (UnitState::Failed, counts.failed),
        (UnitState::Blocked, counts.blocked),
    ] {
        if count > 0 {
            rows.extend(client.units_in(job, state, Some(FAILURES_SHOWN))?);
        }
    }
    for row in &rows {
        say!()?;
        failure(client, job, row, if with_logs { LINES_SHOWN } else { 0 })?;
    }
    if let Some(more) = ((counts.failed + counts.blocked) as usize)
        .checked_sub(rows.len())
        .filter(|&more| more > 0)
    {
        say!("\nand {more} more")?;
    }
    if let Some(reason) = &status.held {
        say!("\nheld: {}\nnext: muster resume {job}", plain(reason))?;
    }
    if !rows.is_empty() {
        let code = status.folder.as_ref().map(|folder| {
            format!(
                "; after mending the code, muster retry {job} --code {}",
                here(folder)
            )
        });
        say!(
            "\nnext: muster logs {job} --failed; muster retry {job}{}",
            code.unwrap_or_default()
        )?;
    }
    Ok(())
}

/// A folder as it would be typed from the current one.
pub fn here(folder: &str) -> String {
    let current = std::env::current_dir().unwrap_or_default();
    let inner = std::path::Path::new(folder)
        .strip_prefix(current)
        .ok()
        .and_then(|inner| inner.to_str());
    plain(&text::shell_word(inner.map_or(folder, |inner| {
        if inner.is_empty() { "." } else { inner }
    })))
}
