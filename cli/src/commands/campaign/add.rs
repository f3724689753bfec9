//! `muster campaign add`: offers a folder or a git worktree as a candidate.

use std::path::PathBuf;

use muster_client::Client;
use muster_client::git::Git;
use muster_client::snapshot;
use muster_proto::campaign::view::{Addition, Change, Request};
use muster_proto::files::Tree;
use serde_json::json;

use crate::commands::{Job, answer};
use crate::{Global, Outcome, show};

/// More changed files than this are probably more than one idea.
const FILES: usize = 25;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    of: Job,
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

pub fn run(
    global: &Global,
    Args {
        of,
        dir,
        parent,
        hypothesis,
        idea,
        base,
        dry_run,
    }: Args,
) -> Outcome {
    let taken = snapshot::take(&dir)?;
    let client = global.connect()?;
    let job = client.status(&of.job)?.job;
    client.upload(&taken.blobs)?;
    let reply = super::ask(
        &client,
        job,
        &Request::Add(Addition {
            code: Some(taken.hash),
            hypothesis,
            parent,
            idea,
            base,
            dry_run,
        }),
        false,
    )?;
    let Some(change) = reply.change.as_ref().filter(|_| dry_run) else {
        show::notes(reply.change.as_ref().map(|it| {
            format!(
                "it changes {} of the code of {}",
                muster_proto::text::count(it.files.len(), "file"),
                it.base
            )
        }));
        return super::print_reply(global, job, &reply);
    };
    let branch = Git::of_user(&dir)
        .run(&["symbolic-ref", "--short", "HEAD"])
        .ok()
        .filter(|name| ["main", "master"].contains(&&name[..]));
    let doubts = [
        change
            .files
            .is_empty()
            .then(|| "it changes nothing".to_owned()),
        branch.map(|name| format!("it is on the branch {name}")),
        (change.files.len() > FILES).then(|| format!("it changes more than {FILES} files")),
    ];
    let reasons: Vec<String> = change
        .fault
        .clone()
        .into_iter()
        .chain(doubts.into_iter().flatten())
        .collect();
    let status = if change.fault.is_some() {
        "blocked"
    } else if reasons.is_empty() {
        "ready"
    } else {
        "needs_review"
    };
    let diff = diff(&client, change, &taken)?;
    answer(
        global,
        &json!({"job": job, "status": status, "reasons": reasons, "base": change.base, "files": change.files, "diff": diff}),
        || {
            diff.lines()
                .try_for_each(|line| say!("{}", show::plain(&line.replace('\t', "    "))))?;
            Ok(say!(
                "{status}{}{}; nothing was added",
                if reasons.is_empty() { "" } else { ": " },
                show::plain(&reasons.join("; "))
            )?)
        },
    )
}

fn diff(client: &Client, change: &Change, taken: &snapshot::Snapshot) -> anyhow::Result<String> {
    let (folder, changed): (_, std::collections::HashSet<&str>) = (
        tempfile::tempdir()?,
        change.files.iter().map(String::as_str).collect(),
    );
    for (side, mut tree) in [
        ("a", client.tree(change.trees[0])?),
        ("b", taken.tree.clone()),
    ] {
        tree.files
            .retain(|file| changed.contains(file.path.as_str()));
        std::fs::create_dir(folder.path().join(side))?;
        client.save(
            &Tree {
                files: tree.files,
                ..Tree::default()
            },
            None,
            &folder.path().join(side),
        )?;
    }
    // It fails whenever there is a difference, so only the lack of its output tells of a fault.
    let failure = Git::isolated(folder.path())
        .run(&[
            "diff",
            "--no-index",
            "--no-prefix",
            "--output=diff",
            "a",
            "b",
        ])
        .err();
    Ok(
        std::fs::read(folder.path().join("diff")).map_or(failure.unwrap_or_default(), |diff| {
            String::from_utf8_lossy(&diff).into_owned()
        }),
    )
}
