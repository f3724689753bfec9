//! Notes on a job's name that does not stand for one job: several jobs have it, or it reads as an id.

use std::fmt::Display;

use muster_client::Client;
use muster_proto::api::JobStatus;
use muster_proto::{Code, JobId, Refusal};

use crate::show;

/// Whether `text` is an id or `last`, which go before any name.
pub fn is_id(text: &str) -> bool {
    text == "last" || text.parse::<JobId>().is_ok()
}

/// Says so if several jobs have the name that a reading command was given, since it takes the newest.
pub fn note_if_shared(client: &Client, typed: &str) {
    if !is_id(typed)
        && let Err(refusal) = client.status_for_change(typed)
        && refusal.code == Code::BadInput
    {
        show::note(format!(
            "{}; the newest is taken, and an id chooses another",
            refusal.message
        ));
    }
}

/// Returns the status of the job that a user has named to a reading command.
pub fn find(client: &Client, typed: impl Display) -> Result<JobStatus, Refusal> {
    let status = client.status(&typed)?;
    note_if_shared(client, &typed.to_string());
    Ok(status)
}

/// Does the same where the job may be left out.
pub fn find_if_named(client: &Client, typed: Option<&str>) -> Result<Option<JobStatus>, Refusal> {
    typed.map(|typed| find(client, typed)).transpose()
}

/// Warns if a new job gets a name by which it cannot be reached.
pub fn note_if_unusable(name: &str) {
    if is_id(name) {
        show::note(format!(
            "the name `{name}` reads as a job's id, so it will not find this job; choose another with --name"
        ));
    }
}
