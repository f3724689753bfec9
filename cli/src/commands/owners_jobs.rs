//! Makes one change to every unfinished job of an owner, for `--owner` of `cancel`, `hold` and `resume`.

use muster_client::Client;
use muster_proto::api::{ChangeReply, JobState, JobStatus};
use muster_proto::{Code, JobId, Refusal, features};
use serde_json::json;

use super::print_result;
use crate::{CommandResult, Global, show, submission};

/// A change that can be made to each of an owner's jobs.
pub struct Change<'a> {
    /// Whether a job that is running or blocked is one to change.
    pub applies_to: fn(&JobStatus) -> bool,
    /// What is said if there is none, after "OWNER has".
    pub none: &'static str,
    /// Makes the change to one job.
    pub make: &'a dyn Fn(JobId) -> Result<ChangeReply, Refusal>,
    /// Says in a line what was changed.
    pub describe: fn(&ChangeReply) -> String,
    /// The command to suggest once a job has been changed.
    pub next: Option<String>,
}

/// Makes the change to the newest job first, so that no job is changed before those that need it. If one change
/// fails, those before it stay made, and the command can be repeated.
pub fn change(global: &Global, client: &Client, owner: &str, change: &Change) -> CommandResult {
    let mut changes = Vec::new();
    for status in unfinished(client, owner)?
        .into_iter()
        .filter(change.applies_to)
    {
        let changed = match (change.make)(status.job) {
            Ok(changed) => changed,
            // It has ended since it was listed.
            Err(refusal) if refusal.code == Code::WrongState => {
                show::note(refusal.message);
                continue;
            }
            Err(refusal) => return Err(refusal.into()),
        };
        if !global.json {
            outln!("{}", (change.describe)(&changed))?;
        }
        show::notes(&changed.notes);
        changes.push(changed);
    }
    print_result(global, &json!({"owner": owner, "jobs": changes}), || {
        if changes.is_empty() {
            outln!("{owner} has {}", change.none)?;
        } else if let Some(next) = &change.next {
            outln!("next: {next}")?;
        }
        Ok(())
    })
}

/// Returns an owner's jobs that are running or blocked, newest first. A name that owns no job at all is refused,
/// since it is more likely misspelt.
pub fn unfinished(client: &Client, owner: &str) -> Result<Vec<JobStatus>, Refusal> {
    submission::check_features(client, [features::SEARCH_JOBS])?;
    let query = [
        ("owner", Some(owner.to_owned())),
        ("limit", Some(usize::MAX.to_string())),
    ];
    let mut jobs: Vec<JobStatus> = client.get("/search/jobs", &query)?;
    if jobs.is_empty() {
        return Err(Refusal::not_found(
            format!("no job belongs to `{owner}`"),
            "`muster jobs` shows each job's owner",
        ));
    }
    jobs.retain(|job| matches!(job.state, JobState::Running | JobState::Blocked));
    Ok(jobs)
}
