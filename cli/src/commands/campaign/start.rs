//! `muster campaign start`: reads a campaign file, takes a snapshot, and submits both.

use std::path::PathBuf;

use muster_proto::api::ChangeReply;
use muster_proto::campaign::history;
use muster_proto::campaign::view::Start;
use muster_proto::plan::campaign::Harness;
use muster_proto::{Refusal, features, text};
use serde_json::json;

use super::file::{CampaignFile, Uploaded};
use crate::commands::{print_result, report_change, wait};
use crate::{CommandResult, Global, plan_args, show, submission};

/// How many of the lessons in other tools' logs are taken. They are the newest.
const LESSONS_KEPT: usize = 200;

#[derive(clap::Args)]
pub struct Args {
    /// The campaign's file, in YAML or JSON
    file: PathBuf,
    /// An earlier log to learn from: karpathy's results.tsv, ar.jsonl, or pi-autoresearch's
    #[arg(long, value_name = "FILE")]
    history: Vec<PathBuf>,
    /// Follow it until it ends, or needs a person
    #[arg(long)]
    wait: bool,
    /// Check the file and print how it was read, but start nothing
    #[arg(long, conflicts_with = "wait")]
    dry_run: bool,
}

pub fn run(global: &Global, args: &Args) -> CommandResult {
    let mut file = CampaignFile::read(&args.file)?;
    add_history(&mut file.harness, &args.history)?;
    let about = describe(&file);
    if args.dry_run {
        return print_dry_run(global, file, &about);
    }
    let name = show::plain(&file.harness.plan.name);
    let has_proposer = file.harness.propose.is_some();
    let rules = file.rules.clone();
    let folder = Some(file.snapshot.folder.to_string_lossy().into_owned());
    let client = global.connect()?;
    let needed = features::needed_by_harness(&file.harness);
    submission::check_features(
        &client,
        needed.into_iter().chain(features::needed_by_rules(&rules)),
    )?;
    let Uploaded { harness, code } = file.upload(&client)?;
    let start = Start {
        rules,
        harness,
        code,
        folder,
        shell: submission::shell(&client),
    };
    let started: ChangeReply = client.post("/campaigns", &start)?;
    let job = started.job;
    if args.wait {
        errln!("{job} ({name}): {about}");
        show::notes(&started.notes);
        return wait::wait_and_print(global, &client, job, None, &started.notes);
    }
    let next = if has_proposer {
        format!("muster wait {job}")
    } else {
        format!("muster campaign add {job} DIR")
    };
    report_change(
        global,
        &started,
        &format!("{job} ({name}): {about}\nnext: {next}"),
    )
}

/// Adds the lessons in other tools' logs to the harness.
fn add_history(harness: &mut Harness, logs: &[PathBuf]) -> Result<(), Refusal> {
    let remedy = "name a results.tsv, an ar.jsonl or a log of pi-autoresearch";
    for path in logs {
        let lessons = history::read(&plan_args::read(path, "history", remedy)?)
            .map_err(|why| Refusal::bad_input(format!("{}: {why}", path.display()), remedy))?;
        harness.history.extend(lessons);
    }
    let excess = harness.history.len().saturating_sub(LESSONS_KEPT);
    harness.history.drain(..excess);
    Ok(())
}

fn describe(file: &CampaignFile) -> String {
    let rules = &file.rules;
    format!(
        "{} {} by the rule `{}`, {} at a time, in {}",
        json!(rules.goal).as_str().unwrap_or_default(),
        show::plain(&rules.metric),
        rules.keep,
        rules.parallel,
        text::count(file.snapshot.tree.files.len(), "file")
    )
}

/// Prints how the file was read, without what depends on where it lies.
fn print_dry_run(global: &Global, file: CampaignFile, about: &str) -> CommandResult {
    let mut harness = file.harness;
    harness.file = None;
    harness.commit = None;
    harness.own_files.clear();
    let summary = json!({"job": null, "rules": file.rules, "harness": harness});
    print_result(global, &summary, || {
        Ok(outln!("{about}\nnothing was started")?)
    })
}
