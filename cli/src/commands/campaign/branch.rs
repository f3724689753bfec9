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

use super::start::harness_of;
use crate::commands::{Job, answer};
use crate::{Global, Outcome, show};

#[derive(clap::Args)]
#[command(
    after_help = "It touches neither the working tree, nor the index, nor any branch that exists."
)]
pub struct Args {
    #[command(flatten)]
    of: Job,
    /// [default: muster/JOB]
    name: Option<String>,
    /// The folder of the campaign's code, in a repository [default: where it was started, or else here]
    #[arg(long, value_name = "DIR")]
    repo: Option<PathBuf>,
}

/// As `git fast-import` reads a path.
fn quoted(path: &str) -> String {
    format!(
        "\"{}\"",
        path.replace('\\', "\\\\")
            .replace('"', "\\\"")
            .replace('\n', "\\n")
    )
}

fn data(stream: &mut Vec<u8>, bytes: &[u8]) -> std::io::Result<()> {
    writeln!(stream, "data {}", bytes.len())?;
    stream.write_all(bytes).and(writeln!(stream))
}

fn message(view: &View, commit: &Commit) -> String {
    let node = view
        .candidates
        .iter()
        .find(|it| Some(&it.row.key) == commit.key.as_ref());
    let title = node.map_or("Take the baseline of a campaign".to_owned(), |it| {
        it.hypothesis.replace(char::is_control, " ")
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
            .map(|it| it.path.to_string())
            .chain(tree.links.iter().map(|it| it.path.to_string()))
            .collect::<HashSet<_>>()
    };
    paths(old)
        .difference(&paths(new))
        .try_for_each(|path| writeln!(stream, "D {}", quoted(&format!("{prefix}{path}"))))?;
    let known: HashSet<_> = old
        .files
        .iter()
        .map(|it| (&it.path, it.sha256, it.executable))
        .collect();
    for file in new
        .files
        .iter()
        .filter(|it| !known.contains(&(&it.path, it.sha256, it.executable)))
    {
        writeln!(
            stream,
            "M {} inline {}",
            if file.executable { 100_755 } else { 100_644 },
            quoted(&format!("{prefix}{}", file.path))
        )?;
        data(stream, &client.blob(file.sha256)?)?;
    }
    for link in new.links.iter().filter(|link| !old.links.contains(link)) {
        writeln!(
            stream,
            "M 120000 inline {}",
            quoted(&format!("{prefix}{}", link.path))
        )?;
        data(stream, link.target.as_bytes())?;
    }
    Ok(())
}

pub fn run(global: &Global, args: &Args) -> Outcome {
    let client = global.connect()?;
    let view = super::view(&client, &args.of)?;
    let own = client
        .status(view.job)?
        .folder
        .map(PathBuf::from)
        .filter(|folder| folder.is_dir());
    let folder = args.repo.clone().or(own).unwrap_or_else(|| ".".into());
    let git = Git::of_user(&folder);
    let name = args
        .name
        .clone()
        .unwrap_or_else(|| format!("muster/{}", view.job));
    let remedy = "run `git init` there, or name a repository with --repo; `muster campaign checkout` needs none";
    let prefix = git
        .run(&["rev-parse", "--show-prefix"])
        .map_err(|why| Refusal::bad_input(format!("{}: {why}", folder.display()), remedy))?;
    let branch = format!("refs/heads/{name}");
    let is_current = git
        .run(&["symbolic-ref", "HEAD"])
        .is_ok_and(|current| current == branch);
    if is_current
        || git.run(&["check-ref-format", &branch]).is_err()
        || git.run(&["show-ref", "--verify", &branch]).is_ok()
    {
        return Err(Refusal::bad_input(
            format!("`{name}` exists, or cannot be a branch's name"),
            "give another name",
        )
        .into());
    }
    let starts = harness_of(&client, &view, 0)?
        .commit
        .into_iter()
        .chain(["HEAD".to_owned()]);
    let mut parent = starts.into_iter().find_map(|start| {
        git.run(&[
            "rev-parse",
            "--verify",
            "--end-of-options",
            &format!("{start}^{{commit}}"),
        ])
        .ok()
    });
    let who = git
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
        writeln!(stream, "commit {branch}\ncommitter {who}")?;
        data(&mut stream, message(&view, commit).as_bytes())?;
        parent
            .take()
            .map_or(Ok(()), |parent| writeln!(stream, "from {parent}"))?;
        write_changes(&client, &mut stream, &prefix, &before, &tree)?;
        before = tree;
    }
    git.run_with_input(&["fast-import", "--quiet"], &stream)
        .map_err(|why| Refusal::bad_input(why, "check the repository"))?;
    let commit = git.run(&["rev-parse", &branch]).unwrap_or_default();
    let changes = view.trunk.iter().filter(|it| it.key.is_some()).count();
    show::notes(
        (view.head.code != view.trunk[view.trunk.len() - 1].code)
            .then(|| "what is kept but not yet confirmed is not on it".to_owned()),
    );
    answer(
        global,
        &json!({"job": view.job, "branch": name, "commit": commit, "changes": changes}),
        || {
            Ok(say!(
                "{name} has the baseline and {}\nnext: git log -p {}",
                text::count(changes, "change"),
                text::shell_word(&name)
            )?)
        },
    )
}
