//! `muster retry`: runs failed and blocked units again, in place.

use std::path::{Path, PathBuf};

use muster_client::snapshot;
use muster_proto::api::{ChangeReply, JobStatus, Retry};
use muster_proto::plan::{Command, Patch, Spec, parse_patch};
use muster_proto::study::View;
use muster_proto::{features, text};

use super::{Selection, report_change};
use crate::budget_args::BudgetArgs;
use crate::roles_file::RolesFile;
use crate::show::display_folder;
use crate::submission::{self, UploadedCode};
use crate::{CommandResult, Global, show};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  muster retry last --code .
  muster retry last --code . --keep-checkpoint
  muster retry j3 train --set timeout=4h --set vram=20GiB --set env.BATCH=16")]
pub struct Args {
    #[command(flatten)]
    selection: Selection,
    /// Take a new snapshot of this folder, for them and for what has not started
    #[arg(long, value_name = "DIR")]
    code: Option<PathBuf>,
    /// With --code: hand the new code the checkpoints that the old code left
    #[arg(long, requires = "code")]
    keep_checkpoint: bool,
    /// Start from the beginning, as after a checkpoint that cannot be loaded
    #[arg(long, conflicts_with = "keep_checkpoint")]
    drop_checkpoint: bool,
    /// Change a field for them, and for pending cells of UNIT
    #[arg(long, value_name = "FIELD=VALUE")]
    set: Vec<String>,
    /// Cancelled units too
    #[arg(long)]
    cancelled: bool,
    /// For a study: go on with this roles file
    #[arg(long, value_name = "FILE", conflicts_with_all = ["code", "set"])]
    roles: Option<PathBuf>,
    /// For a task graph: answer its director's question. The director's next prompt quotes this
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true, conflicts_with_all = ["code", "set", "roles", "max_tokens", "max_cost"])]
    message: Option<String>,
    #[command(flatten)]
    limits: BudgetArgs,
}

pub fn run(global: &Global, args: Args) -> CommandResult {
    let patch = if args.set.is_empty() {
        None
    } else {
        Some(parse_patch(&args.set).map_err(|error| error.in_file("--set"))?)
    };
    let snapshot = args.code.as_deref().map(snapshot::take).transpose()?;
    let roles = args.roles.as_deref().map(RolesFile::read).transpose()?;
    let client = global.connect()?;
    let status = client.status_for_change(&args.selection.job)?;
    let job = status.job;
    submission::check_features(&client, needed_features(&args, patch.as_ref()))?;
    let code = UploadedCode::upload(&client, snapshot.as_ref())?;
    let retry = Retry {
        unit: args.selection.unit,
        cancelled: args.cancelled,
        snapshot: code.snapshot,
        folder: code.folder,
        git: code.git,
        keep_checkpoint: args.keep_checkpoint,
        drop_checkpoint: args.drop_checkpoint,
        set: patch.map(Box::new),
        roles: roles.map(|file| file.upload(&client, None)).transpose()?,
        budget: args.limits.budget(),
        message: args.message,
        shell: submission::shell(&client),
    };
    let mut changed: ChangeReply = client.post(&format!("/jobs/{job}/retry"), &retry)?;
    if status.is_steered() {
        let is_by_hand = status.study.is_some()
            && client
                .get::<View>(&format!("/jobs/{job}/study"), &[])?
                .by_hand;
        let next = if is_by_hand {
            "muster engine next-prompt, in the study's folder".to_owned()
        } else {
            format!("muster wait {job}")
        };
        return report_change(global, &changed, &format!("{job} goes on\nnext: {next}"));
    }
    if let Some(note) = note_on_code(&status, &retry) {
        changed.notes.push(note);
    }
    if let Some(snapshot) = &snapshot {
        show::notes(snapshot.warnings.iter().take(5));
    }
    report_change(global, &changed, &describe(&status, &retry, &changed))
}

/// Returns the features that the coordinator must have to carry out this retry.
fn needed_features(args: &Args, patch: Option<&Patch>) -> Vec<&'static str> {
    let mut patched = Spec::new(Command::Exec(Vec::new()));
    if let Some(patch) = patch {
        patch.apply(&mut patched);
    }
    let mut needed: Vec<_> = features::needed_of_coordinator(&patched).collect();
    if args.keep_checkpoint {
        needed.push(features::KEEP_CHECKPOINT);
    }
    if args.drop_checkpoint {
        needed.push(features::DROP_CHECKPOINT);
    }
    if args.message.is_some() {
        needed.push(features::RETRY_MESSAGE);
    }
    needed
}

fn describe(status: &JobStatus, retry: &Retry, changed: &ChangeReply) -> String {
    let job = status.job;
    // Only the director of a task graph is retried without any unit or new code.
    let mut sentence = if changed.units == 0 && retry.snapshot.is_none() {
        format!("{job}: its director is woken again")
    } else {
        format!(
            "{job}: {} will run again",
            text::count(changed.units, "unit")
        )
    };
    if let Some(hash) = retry.snapshot {
        sentence += &format!(", with the code {hash:.8}");
    }
    if status.held.is_some() {
        format!("{sentence}\nnext: muster resume {job}; muster wait {job}")
    } else {
        format!("{sentence}\nnext: muster wait {job}")
    }
}

/// Returns a note if the code that will run is not what the user may think.
fn note_on_code(status: &JobStatus, retry: &Retry) -> Option<String> {
    let folder = status.folder.as_ref()?;
    if retry.snapshot.is_some() && retry.snapshot == status.snapshot {
        return Some("the code has not changed since it was submitted".to_owned());
    }
    if let Some(new) = &retry.folder {
        return (new != folder)
            .then(|| format!("the job's code came from {folder}, and now comes from {new}"));
    }
    if snapshot::take(Path::new(folder)).ok()?.hash == status.snapshot? {
        return None;
    }
    let folder = display_folder(folder);
    Some(format!(
        "the folder {folder} has changed, but the submitted code runs; `--code {folder}` takes the new code"
    ))
}
