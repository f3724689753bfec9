//! `muster campaign branch`: turns the changes that a campaign has kept into a git branch.

use std::collections::HashSet;
use std::io::Write;
use std::path::PathBuf;

use muster_client::Client;
use muster_client::git::Git;
use muster_proto::campaign::view::{Commit, View};
use muster_proto::files::Tree;
use muster_proto::{Refusal, Timestamp, text};
use serde_json::json;

use crate::commands::{Job, print_result};
use crate::{CommandResult, Global, show};

#[derive(clap::Args)]
#[command(
    after_help = "It touches neither the working tree, nor the index, nor any branch that exists."
)]
pub struct Args {
    #[command(flatten)]
    job: Job,
    /// [default: muster/JOB]
    name: Option<String>,
    /// The folder of the campaign's code, in a repository [default: where it was started, or else here]
    #[arg(long, value_name = "DIR")]
    repo: Option<PathBuf>,
}

/// Quotes a path for `git fast-import`.
fn quoted(path: &str) -> String {
    format!(
        "\"{}\"",
        path.replace('\\', "\\\\")
            .replace('"', "\\\"")
            .replace('\n', "\\n")
    )
}

fn write_data(stream: &mut Vec<u8>, bytes: &[u8]) -> std::io::Result<()> {
    writeln!(stream, "data {}", bytes.len())?;
    stream.write_all(bytes).and(writeln!(stream))
}

fn commit_message(view: &View, commit: &Commit) -> String {
    let node = view
        .candidates
        .iter()
        .find(|node| Some(&node.row.key) == commit.key.as_ref());
    let title = node.map_or("Take the baseline of a campaign".to_owned(), |node| {
        node.hypothesis.replace(char::is_control, " ")
    });
    let mut result = json!({"status": if node.is_some() { "keep" } else { "baseline" }, "job": view.job, "candidate": commit.key, "self_measured": view.self_measured});
    result[&view.rules.metric] = json!(commit.score);
    let body = if title.len() > 72 {
        format!("{title}\n\n")
    } else {
        String::new()
    };
    format!("{}\n\n{body}Result: {result}\n", text::clip(&title, 72))
}

/// Writes the commands for `git fast-import` that turn the tree `old` into `new`, below the folder `prefix`.
fn write_changes(
    client: &Client,
    stream: &mut Vec<u8>,
    prefix: &str,
    old: &Tree,
    new: &Tree,
) -> anyhow::Result<()> {
    let paths = |tree: &Tree| {
        tree.files
            .iter()
            .map(|file| file.path.to_string())
            .chain(tree.links.iter().map(|link| link.path.to_string()))
            .collect::<HashSet<_>>()
    };
    for path in paths(old).difference(&paths(new)) {
        writeln!(stream, "D {}", quoted(&format!("{prefix}{path}")))?;
    }
    let known: HashSet<_> = old
        .files
        .iter()
        .map(|file| (&file.path, file.sha256, file.executable))
        .collect();
    let changed = new
        .files
        .iter()
        .filter(|file| !known.contains(&(&file.path, file.sha256, file.executable)));
    let contents = client.blobs(changed.clone().map(|file| file.sha256));
    for (file, content) in changed.zip(contents) {
        writeln!(
            stream,
            "M {} inline {}",
            if file.executable { 100_755 } else { 100_644 },
            quoted(&format!("{prefix}{}", file.path))
        )?;

        write_data(stream, &content?)?;
    }
    for link in new.links.iter().filter(|link| !old.links.contains(link)) {
        writeln!(
            stream,
            "M 120000 inline {}",
            quoted(&format!("{prefix}{}", link.path))
        )?;

        write_data(stream, link.target.as_bytes())?;
    }
    Ok(())
}

pub fn run(global: &Global, args: &Args) -> CommandResult {
    let client = global.connect()?;
    let view = super::fetch_view(&client, &args.job)?;
    let started_in = client.status(view.job)?.folder.map(PathBuf::from);
    let folder = args
        .repo
        .clone()
        .or(started_in.filter(|folder| folder.is_dir()))
        .unwrap_or_else(|| ".".into());
    let git = Git::of_user(&folder);
    let name = args
        .name
        .clone()
        .unwrap_or_else(|| format!("muster/{}", view.job));
    let remedy = "run `git init` there, or name a repository with --repo; `muster campaign checkout` needs none";
    let prefix = git
        .run(&["rev-parse", "--show-prefix"])
        .map_err(|why| Refusal::bad_input(format!("{}: {why}", folder.display()), remedy))?;
    let reference = new_reference(&git, &name)?;
    let stream = import_stream(&client, &view, &git, &reference, &prefix)?;
    git.run_with_input(&["fast-import", "--quiet"], &stream)
        .map_err(|why| Refusal::bad_input(why, "check the repository"))?;
    let commit = git.run(&["rev-parse", &reference]).unwrap_or_default();
    let changes = view
        .trunk
        .iter()
        .filter(|commit| commit.key.is_some())
        .count();
    if view
        .trunk
        .last()
        .is_some_and(|last| last.code != view.head.code)
    {
        show::note("what is kept but not yet confirmed is not on it");
    }
    let summary = json!({"job": view.job, "branch": name, "commit": commit, "changes": changes});
    print_result(global, &summary, || {
        let changes = text::count(changes, "change");
        Ok(outln!(
            "{name} has the baseline and {changes}\nnext: git log -p {}",
            text::shell_word(&name)
        )?)
    })
}

/// Returns the full name of the branch `name`, which must be valid and new.
fn new_reference(git: &Git, name: &str) -> Result<String, Refusal> {
    let reference = format!("refs/heads/{name}");
    // The current branch of a new repository has no commit, so `show-ref` does not know it.
    let is_current = git
        .run(&["symbolic-ref", "HEAD"])
        .is_ok_and(|current| current == reference);
    let is_valid = git.run(&["check-ref-format", &reference]).is_ok();
    if is_current || !is_valid || git.run(&["show-ref", "--verify", &reference]).is_ok() {
        return Err(Refusal::bad_input(
            format!("`{name}` exists, or cannot be a branch's name"),
            "give another name",
        ));
    }
    Ok(reference)
}

fn find_commit(git: &Git, revision: &str) -> Option<String> {
    let commit = format!("{revision}^{{commit}}");
    git.run(&["rev-parse", "--verify", "--end-of-options", &commit])
        .ok()
}

/// Returns the input for `git fast-import`: a commit for the baseline, and one for each change of the trunk.
/// They follow the commit at which the campaign was started, or else the one that is checked out.
fn import_stream(
    client: &Client,
    view: &View,
    git: &Git,
    reference: &str,
    prefix: &str,
) -> anyhow::Result<Vec<u8>> {
    let started_at = super::fetch_harness(client, view, 0)?.commit;
    let mut parent = started_at
        .and_then(|commit| find_commit(git, &commit))
        .or_else(|| find_commit(git, "HEAD"));
    let committer = git
        .run(&["var", "GIT_COMMITTER_IDENT"])
        .unwrap_or_else(|_| {
            format!(
                "muster <muster@localhost> {} +0000",
                Timestamp::now().as_second()
            )
        });
    let mut stream = Vec::new();
    let mut before = Tree::default();
    for commit in &view.trunk {
        let tree = client.tree(commit.code)?;
        writeln!(stream, "commit {reference}\ncommitter {committer}")?;
        write_data(&mut stream, commit_message(view, commit).as_bytes())?;
        if let Some(parent) = parent.take() {
            writeln!(stream, "from {parent}")?;
        }
        write_changes(client, &mut stream, prefix, &before, &tree)?;
        before = tree;
    }
    Ok(stream)
}
