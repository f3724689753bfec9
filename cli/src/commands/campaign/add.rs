//! `muster campaign add`: offers a folder or a git worktree as a candidate.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use muster_client::Client;
use muster_client::git::Git;
use muster_client::snapshot::{self, Snapshot};
use muster_proto::campaign::view::{Addition, Change, Request};
use muster_proto::files::Tree;
use muster_proto::{JobId, text};
use serde_json::json;

use crate::commands::{Job, print_result};
use crate::{CommandResult, Global, show};

/// More changed files than this are probably more than one idea.
const MANY_FILES: usize = 25;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    job: Job,
    /// A whole copy of the campaign's code, with one change
    dir: PathBuf,
    /// The node that it builds on
    #[arg(long, value_name = "KEY")]
    parent: Option<String>,
    /// What it changes, and why that should help
    #[arg(
        long,
        value_name = "TEXT",
        default_value = "",
        hide_default_value = true
    )]
    hypothesis: String,
    /// It is the code of this idea
    #[arg(long, value_name = "KEY", conflicts_with_all = ["parent", "hypothesis"])]
    idea: Option<String>,
    /// The candidate whose code it changed, or 0 for the baseline [default: the kept code that it is nearest to]
    #[arg(long, value_name = "KEY")]
    base: Option<String>,
    /// Say whether it is ready, needs review or is blocked, and print the diff, but add nothing
    #[arg(long)]
    dry_run: bool,
}

pub fn run(global: &Global, args: Args) -> CommandResult {
    let snapshot = snapshot::take(&args.dir)?;
    let client = global.connect()?;
    let job = client.status_for_change(&args.job.job)?.job;
    client.upload(&snapshot.blobs)?;
    let addition = Addition {
        code: Some(snapshot.hash),
        hypothesis: args.hypothesis,
        parent: args.parent,
        idea: args.idea,
        base: args.base,
        dry_run: args.dry_run,
    };
    let reply = super::send(&client, job, &Request::Add(addition), None)?;
    if let Some(change) = &reply.change {
        if args.dry_run {
            let diff = diff(&client, change, &snapshot)?;
            return print_dry_run(global, job, change, &args.dir, &diff);
        }
        let files = text::count(change.files.len(), "file");
        show::note(format!("it changes {files} of the code of {}", change.base));
    }
    super::print_reply(global, job, &reply)
}

fn print_dry_run(
    global: &Global,
    job: JobId,
    change: &Change,
    dir: &Path,
    diff: &str,
) -> CommandResult {
    let reasons = objections(change, dir);
    let status = if change.fault.is_some() {
        "blocked"
    } else if reasons.is_empty() {
        "ready"
    } else {
        "needs_review"
    };
    let summary = json!({"job": job, "status": status, "reasons": reasons, "base": change.base, "files": change.files, "diff": diff});
    print_result(global, &summary, || {
        for line in diff.lines() {
            outln!("{}", show::plain(&line.replace('\t', "    ")))?;
        }
        if reasons.is_empty() {
            outln!("{status}; nothing was added")?;
        } else {
            outln!(
                "{status}: {}; nothing was added",
                show::plain(&reasons.join("; "))
            )?;
        }
        Ok(())
    })
}

/// Returns the reason why the campaign would reject a change, and the reasons for a person to look at it first.
fn objections(change: &Change, dir: &Path) -> Vec<String> {
    let mut reasons = Vec::new();
    if let Some(fault) = &change.fault {
        reasons.push(fault.clone());
    }
    if change.files.is_empty() {
        reasons.push("it changes nothing".to_owned());
    }
    if let Ok(branch) = Git::of_user(dir).run(&["symbolic-ref", "--short", "HEAD"])
        && (branch == "main" || branch == "master")
    {
        reasons.push(format!("it is on the branch {branch}"));
    }
    if change.files.len() > MANY_FILES {
        reasons.push(format!("it changes more than {MANY_FILES} files"));
    }
    reasons
}

/// Lays out the changed files as they were and as they are, and has git compare them.
fn diff(client: &Client, change: &Change, snapshot: &Snapshot) -> anyhow::Result<String> {
    let scratch = tempfile::tempdir()?;
    let changed: HashSet<&str> = change.files.iter().map(String::as_str).collect();
    let before = client.tree(change.trees[0])?;
    for (side, tree) in [("a", &before), ("b", &snapshot.tree)] {
        let files = tree
            .files
            .iter()
            .filter(|file| changed.contains(file.path.as_str()));
        let part = Tree {
            files: files.cloned().collect(),
            ..Tree::default()
        };
        let folder = scratch.path().join(side);
        std::fs::create_dir(&folder)?;
        client.save(&part, None, &folder)?;
    }
    let words = [
        "diff",
        "--no-index",
        "--no-prefix",
        "--output=diff",
        "a",
        "b",
    ];
    let result = Git::isolated(scratch.path()).run(&words);
    // git fails whenever there is a difference, so only the lack of its output tells of a fault.
    Ok(match std::fs::read(scratch.path().join("diff")) {
        Ok(diff) => String::from_utf8_lossy(&diff).into_owned(),
        Err(_) => result.err().unwrap_or_default(),
    })
}
