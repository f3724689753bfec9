//! `muster campaign`.

mod add;
mod branch;
mod export;
mod report;
mod start;

use std::path::PathBuf;

use muster_client::Client;
use muster_proto::campaign::view::{Reply, Request, View};
use muster_proto::campaign::{Choice, Order, ROOT};
use muster_proto::{JobId, Refusal};
use serde_json::json;

use super::{Job, answer};
use crate::{Global, Outcome, show};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Search for changes that improve a metric, and keep those that hold
    Start(start::Args),
    /// Offer a folder or a git worktree as a candidate
    Add(add::Args),
    /// Put an idea into the tree, with no code yet
    Idea {
        #[command(flatten)]
        of: Job,
        hypothesis: String,
        /// The node that it builds on
        #[arg(long, value_name = "KEY")]
        parent: Option<String>,
    },
    /// Have the proposer write an idea's code, or let a candidate run that waits for approval
    Dispatch(Key),
    /// Close a node and all below it
    Prune {
        #[command(flatten)]
        of: Key,
        /// It becomes a lesson
        #[arg(long, value_name = "TEXT", default_value = "no reason was given")]
        reason: String,
    },
    /// Put a note on the board that proposers read
    Note {
        #[command(flatten)]
        of: Job,
        text: String,
        /// Make it a lesson of this node
        #[arg(long, value_name = "KEY")]
        key: Option<String>,
    },
    /// Answer what the campaign waits for
    #[command(
        override_usage = "muster campaign decide JOB [KEY] approve|keep|discard|more|rewind|rebaseline"
    )]
    Decide {
        #[command(flatten)]
        of: Job,
        #[arg(required = true, num_args = 1..=2, value_name = "[KEY] CHOICE")]
        words: Vec<String>,
        /// A note for the proposers
        #[arg(
            long,
            short,
            value_name = "TEXT",
            default_value = "",
            hide_default_value = true
        )]
        message: String,
    },
    /// Begin a new segment: take the harness as it is on disk now, and measure the trunk again
    Rebaseline {
        #[command(flatten)]
        of: Job,
        /// [default: the file that it was started with, if that is on this machine]
        file: Option<PathBuf>,
    },
    /// Take no more candidates, let those that run end, and try a last promotion
    Stop {
        #[command(flatten)]
        of: Job,
        /// Discard those that run
        #[arg(long)]
        now: bool,
    },
    /// Print the idea tree, with scores and lessons
    Tree(Job),
    /// Print what a proposer is told, and the commands that the campaign would take now
    Brief(Job),
    /// Lay out the head's code in a new folder, to change it and `add` it
    Checkout {
        #[command(flatten)]
        of: Job,
        dir: PathBuf,
        /// A candidate's instead, or `trunk`, or 0 for the baseline
        #[arg(long, value_name = "KEY")]
        key: Option<String>,
    },
    /// Print its history in another tool's format
    Export(export::Args),
    /// Write the trunk's history to a new git branch
    Branch(branch::Args),
    /// Write what it found, as Markdown or HTML
    Report(report::Args),
}

#[derive(clap::Args)]
pub struct Key {
    #[command(flatten)]
    of: Job,
    /// A node of the tree, such as 1.2
    key: String,
}

fn view(client: &Client, job: &Job) -> Result<View, Refusal> {
    client.get(&format!("/jobs/{}/campaign", job.job), &[])
}

fn ask(client: &Client, job: JobId, request: &Request, with_shell: bool) -> Result<Reply, Refusal> {
    let shell = with_shell
        .then(|| crate::submission::shell(client))
        .flatten();
    client.post(
        &format!("/jobs/{job}/campaign"),
        &json!({"request": request, "shell": shell}),
    )
}

fn print_reply(global: &Global, job: JobId, reply: &Reply) -> Outcome {
    let mut shown = json!(reply);
    shown["job"] = json!(job);
    answer(global, &shown, || {
        reply
            .verdicts
            .iter()
            .try_for_each(|verdict| say!("{}", show::plain(&verdict.to_string())))?;
        Ok(match &reply.row {
            Some(row) => say!("{job}: {} is {}", row.key, row.state),
            None => say!("{job}: recorded"),
        }?)
    })
}

pub fn run(global: &Global, command: Command) -> Outcome {
    let order = |of: &Job, order| {
        let client = global.connect()?;
        let job = client.status(&of.job)?.job;
        print_reply(
            global,
            job,
            &ask(&client, job, &Request::Order(order), false)?,
        )
    };
    match command {
        Command::Start(args) => start::run(global, &args),
        Command::Add(args) => add::run(global, args),
        Command::Idea {
            of,
            hypothesis,
            parent,
        } => order(&of, Order::Idea { hypothesis, parent }),
        Command::Dispatch(Key { of, key }) => order(&of, Order::Dispatch { key }),
        Command::Prune {
            of: Key { of, key },
            reason,
        } => order(&of, Order::Prune { key, reason }),
        Command::Note { of, text, key } => order(&of, Order::Note { text, key }),
        Command::Decide {
            of,
            mut words,
            message,
        } => {
            let word = words.pop().unwrap_or_default();
            let choice: Choice = word.parse().map_err(|remedy| {
                Refusal::bad_input(format!("`{word}` is not a decision"), remedy)
            })?;
            order(
                &of,
                Order::Decide {
                    key: words.pop(),
                    choice,
                    message,
                },
            )
        }
        Command::Rebaseline { of, file } => start::rebaseline(global, &of, file),
        Command::Stop { of, now } => order(&of, Order::Stop { now }),
        Command::Tree(of) => {
            let view = view(&global.connect()?, &of)?;
            answer(
                global,
                &json!({"job": view.job, "candidates": view.candidates, "lessons": view.lessons}),
                || Ok(show::campaign::tree(&view)?),
            )
        }
        Command::Brief(of) => {
            let view = view(&global.connect()?, &of)?;
            answer(
                global,
                &json!({"job": view.job, "brief": view.brief, "next": view.next}),
                || {
                    view.brief
                        .lines()
                        .try_for_each(|line| say!("{}", show::plain(line)))?;
                    Ok(say!("\n## Commands\n\n{}", view.next.join("\n"))?)
                },
            )
        }
        Command::Checkout { of, dir, key } => checkout(global, &of, &dir, key.as_deref()),
        Command::Export(args) => export::run(global, &args),
        Command::Branch(args) => branch::run(global, &args),
        Command::Report(args) => report::run(global, &args),
    }
}

fn checkout(global: &Global, of: &Job, dir: &std::path::Path, key: Option<&str>) -> Outcome {
    super::checkout::check_empty(dir)?;
    let client = global.connect()?;
    let view = view(&client, of)?;
    let code = match key {
        None | Some("head") => Some(view.head.code),
        Some("trunk") => view.trunk.last().map(|it| it.code),
        Some(ROOT) => view.segments.last().map(|it| it.code),
        Some(key) => view
            .candidates
            .iter()
            .find(|it| it.row.key == key)
            .and_then(|it| it.code),
    };
    let code = code.ok_or_else(|| {
        Refusal::not_found(
            format!("{} has no candidate with that key and code", view.job),
            "`muster campaign tree` lists them",
        )
    })?;
    std::fs::create_dir_all(dir)?;
    client.save(&client.tree(code)?, None, dir)?;
    answer(
        global,
        &json!({"job": view.job, "dir": dir.to_string_lossy(), "code": code}),
        || {
            Ok(say!(
                "{} has the code {code:.7}\nnext: change it; muster campaign add {} {0}",
                dir.display(),
                view.job
            )?)
        },
    )
}
