//! Waits for a job. Meanwhile it shows a progress bar, the job's notes, and the decisions of a study or a campaign.

use std::collections::HashSet;
use std::io::IsTerminal;
use std::time::{Duration, Instant};

use muster_client::project::{Project, Refresh};
use muster_client::{Client, response};
use muster_proto::api::JobStatus;
use muster_proto::{Code, JobId, Refusal, text};
use signal_hook::consts::SIGINT;

use super::bar::Bar;
use super::job::counts_and_time_left;
use super::{note, plain};

/// How long the pool holds a request for a job's status if the job does not come to rest.
const UPDATE_INTERVAL: Duration = Duration::from_secs(5);
const UPDATE_INTERVAL_WITH_BAR: Duration = Duration::from_millis(200);
const UPDATE_INTERVAL_WITH_DECISIONS: Duration = Duration::from_millis(500);

/// Has Ctrl-C end this command with a word on how to go on, since the job does not end with it.
pub fn detach_on_interrupt(job: JobId) -> std::io::Result<()> {
    let mut signals = signal_hook::iterator::Signals::new([SIGINT])?;
    std::thread::spawn(move || {
        signals.forever().next();
        errln!("\ndetached; {job} goes on\nnext: muster wait {job}; muster cancel {job}");
        std::process::exit(130);
    });
    Ok(())
}

/// Waits until a job stops moving, with a bar if there is a terminal to draw it on. The job's notes are printed
/// as they come, except for `shown_notes`.
pub fn wait_for_rest(
    client: &Client,
    job: JobId,
    deadline: Option<Instant>,
    shown_notes: &[String],
) -> Result<JobStatus, Refusal> {
    let mut bar = Bar::new(job);
    let mut interval = if std::io::stderr().is_terminal() {
        UPDATE_INTERVAL_WITH_BAR
    } else {
        UPDATE_INTERVAL
    };
    let mut last_event = None;
    let mut shown_notes: HashSet<String> = shown_notes
        .iter()
        .map(|note| without_numbers(note))
        .collect();
    loop {
        let status = next_status(client, job, interval, deadline)?;
        // Notes that come together are all shown, even if only a number, such as a node's, tells them apart.
        for remark in &status.notes {
            if !shown_notes.contains(&without_numbers(remark)) {
                bar.suspend(|| note(remark));
            }
        }
        shown_notes.extend(status.notes.iter().map(|remark| without_numbers(remark)));
        if status.is_steered() {
            interval = interval.min(UPDATE_INTERVAL_WITH_DECISIONS);
            let newest = bar.suspend(|| print_decisions(client, &status, last_event))?;
            if last_event != Some(newest) {
                bar.suspend(|| update_project(client, &status));
            }
            last_event = Some(newest);
        }
        if status.at_rest() {
            return Ok(status);
        }
        if deadline.is_some_and(|deadline| deadline <= Instant::now()) {
            return Err(Refusal::new(
                Code::TimedOut,
                format!(
                    "--timeout has passed, and {job} is still {} ({})",
                    status.state,
                    counts_and_time_left(&status)
                ),
                format!("it goes on; `muster wait {job}` waits again"),
            ));
        }
        bar.update(client, &status)?;
    }
}

/// Returns the job's status once it is at rest, or after `interval`, or at the deadline.
fn next_status(
    client: &Client,
    job: JobId,
    interval: Duration,
    deadline: Option<Instant>,
) -> Result<JobStatus, Refusal> {
    client.retry_until(deadline);
    let wait = match deadline {
        Some(deadline) => interval.min(deadline.saturating_duration_since(Instant::now())),
        None => interval,
    };
    client.get(
        &format!("/jobs/{job}"),
        &[("wait_ms", Some(wait.as_millis().to_string()))],
    )
}

/// Prints what a study or a campaign has decided since the event `after`, and returns the number of its last event.
fn print_decisions(
    client: &Client,
    status: &JobStatus,
    after: Option<u64>,
) -> Result<u64, Refusal> {
    // The history of a job that was over before the wait began is no news.
    let is_news = after.is_some() || !status.at_rest();
    let mut last = after.unwrap_or_default();
    for entry in response::ledger_entries(&client.events(Some(status.job), last)?) {
        if is_news {
            for decision in entry.event.decisions().iter() {
                errln!("{}", plain(&text::clip(decision, 500)));
            }
        }
        last = entry.seq;
    }
    Ok(last)
}

/// Brings a study's project folder up to date, if it has one on this machine.
fn update_project(client: &Client, status: &JobStatus) {
    if let Some(mut project) = Project::of(client, status)
        && let Err(error) = project.sync(client, Refresh::New)
    {
        errln!("note: its project folder is not up to date: {error:#}");
    }
}

/// Returns a note without its numbers, which change from moment to moment.
fn without_numbers(note: &str) -> String {
    note.replace(|letter: char| letter.is_ascii_digit(), "")
}
