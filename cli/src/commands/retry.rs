//! `muster retry`: runs failed and blocked units again, in place.

use std::path::{Path, PathBuf};

use muster_client::git::Git;
use muster_client::snapshot;
use muster_proto::api::{Changed, JobStatus, Retry};
use muster_proto::plan::{Command, Spec, parse_patch};
use muster_proto::{features, text};

use super::{Selection, report_change};
use crate::roles_file::RolesFile;
use crate::show::job::here;
use crate::{Global, Outcome, show};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  muster retry last --code .
  muster retry last --code . --keep-checkpoint
  muster retry j3 train --set timeout=4h --set vram=20GiB --set env.BATCH=16")]
pub struct Args {
    #[command(flatten)]
    of: Selection,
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
}

pub fn run(global: &Global, args: Args) -> Outcome {
    let set = (!args.set.is_empty())
        .then(|| parse_patch(&args.set))
        .transpose()
        .map_err(|error| error.in_file("--set"))?;
    let taken = args.code.as_deref().map(snapshot::take).transpose()?;
    let roles = args.roles.as_deref().map(RolesFile::read).transpose()?;
    let client = global.connect()?;
    let status = client.status(&args.of.job)?;
    let job = status.job;
    let mut patched = Spec::new(Command::Exec(Vec::new()));
    set.iter().for_each(|patch| patch.apply(&mut patched));
    let keeps = args.keep_checkpoint.then_some(features::KEEP_CHECKPOINT);
    let drops = args.drop_checkpoint.then_some(features::DROP_CHECKPOINT);
    crate::submission::check_features(
        &client,
        features::needed_by(&patched).chain(keeps).chain(drops),
    )?;
    taken
        .iter()
        .try_for_each(|snapshot| client.upload(&snapshot.blobs))?;
    let retry = Retry {
        unit: args.of.unit,
        cancelled: args.cancelled,
        snapshot: taken.as_ref().map(|snapshot| snapshot.hash),
        folder: taken
            .as_ref()
            .map(|snapshot| snapshot.folder.to_string_lossy().into_owned()),
        git: taken
            .as_ref()
            .and_then(|snapshot| Git::of_user(&snapshot.folder).revision()),
        keep_checkpoint: args.keep_checkpoint,
        drop_checkpoint: args.drop_checkpoint,
        set: set.map(Box::new),
        roles: roles.map(|file| file.upload(&client, None)).transpose()?,
        shell: crate::submission::shell(&client),
    };
    let mut changed: Changed = client.post(&format!("/jobs/{job}/retry"), &retry)?;
    if status.is_steered() {
        return report_change(
            global,
            &changed,
            &format!("{job} goes on\nnext: muster wait {job}"),
        );
    }
    changed.notes.extend(code_note(&status, &retry));
    show::notes(taken.iter().flat_map(|snapshot| &snapshot.warnings).take(5));
    let code = retry
        .snapshot
        .map_or(String::new(), |hash| format!(", with the code {hash:.8}"));
    let held = status
        .held
        .map_or(String::new(), |_| format!("muster resume {job}; "));
    report_change(
        global,
        &changed,
        &format!(
            "{job}: {} will run again{code}\nnext: {held}muster wait {job}",
            text::count(changed.units, "unit")
        ),
    )
}

/// Says so if the code that will run is not what the user may think.
fn code_note(status: &JobStatus, retry: &Retry) -> Option<String> {
    let folder = status.folder.as_ref()?;
    match (&retry.folder, retry.snapshot) {
        (_, Some(_)) if retry.snapshot == status.snapshot => Some("the code has not changed since it was submitted".to_owned()),
        (Some(new), _) => (new != folder).then(|| format!("the job's code came from {folder}, and now comes from {new}")),
        (None, _) => (snapshot::take(Path::new(folder)).ok()?.hash != status.snapshot?).then(|| {
            let folder = here(folder);
            format!("the folder {folder} has changed, but the submitted code runs; `--code {folder}` takes the new code")
        }),
    }
}
