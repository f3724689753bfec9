//! `muster campaign rebaseline`: begins a new segment, with the harness as it is on disk now.

use std::path::{Path, PathBuf};

use muster_proto::Refusal;
use muster_proto::campaign::view::{Request, View};
use muster_proto::plan::campaign::Harness;

use super::file::CampaignFile;
use crate::commands::Job;
use crate::{CommandResult, Global, show, submission};

pub fn run(global: &Global, job: &Job, path: Option<PathBuf>) -> CommandResult {
    let client = global.connect()?;
    let job = client.status_for_change(&job.job)?.job.to_string();
    let view = super::fetch_view(&client, &Job { job })?;
    let old = super::fetch_harness(&client, &view, view.segments.len() - 1)?;
    let original_path = old
        .file
        .as_ref()
        .map(PathBuf::from)
        .filter(|path| path.is_file());
    let replacement = match path.or(original_path) {
        Some(path) => {
            let uploaded = read_again(&path, &view, old)?.upload(&client)?;
            Some((uploaded.harness, uploaded.code))
        }
        None => {
            show::note("its file is not on this machine, so its harness stays as it is");
            None
        }
    };
    let request = Request::Rebaseline(replacement);
    let reply = super::send(&client, view.job, &request, submission::shell(&client))?;
    super::print_reply(global, view.job, &reply)
}

/// Reads the file of a campaign that is under way, which keeps its metric, its history and its first commit.
fn read_again(path: &Path, view: &View, old: Harness) -> Result<CampaignFile, Refusal> {
    let mut file = CampaignFile::read(path)?;
    if file.rules.metric != view.rules.metric
        || file.rules.goal != view.rules.goal
        || file.rules.secondary != view.rules.secondary
    {
        return Err(Refusal::bad_input(
            "the file has another `metric` than the campaign",
            format!(
                "start a new campaign for that, and end this one with `muster cancel {}`",
                view.job
            ),
        ));
    }
    if file.rules != view.rules {
        show::note(
            "the campaign keeps its own `keep`, `budget`, `repairs`, `parallel` and `approval`",
        );
    }
    file.harness.history = old.history;
    file.harness.commit = old.commit;
    Ok(file)
}
