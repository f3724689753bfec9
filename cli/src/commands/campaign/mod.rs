//! `muster campaign`: its subcommands, and those among them that only send an order or print a view.

mod add;
mod branch;
mod checkout;
mod export;
mod file;
mod rebaseline;
mod report;
mod start;

use std::path::PathBuf;

use muster_client::{Client, job_route};
use muster_proto::campaign::view::{Reply, Request, View};
use muster_proto::campaign::{Choice, Order};
use muster_proto::plan::campaign::Harness;
use muster_proto::wire::ShellEnv;
use muster_proto::{JobId, Refusal};
use serde_json::json;

use super::{Job, print_result};
use crate::{CommandResult, Global, show};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Search for changes that improve a metric, and keep those that hold
    Start(start::Args),
    /// Offer a folder or a git worktree as a candidate
    Add(add::Args),
    /// Put an idea into the tree, with no code yet
    Idea {
        #[command(flatten)]
        job: Job,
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
        node: Key,
        /// It becomes a lesson
        #[arg(long, value_name = "TEXT", default_value = "no reason was given")]
        reason: String,
    },
    /// Put a note on the board that proposers read
    Note {
        #[command(flatten)]
        job: Job,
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
        job: Job,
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
        job: Job,
        /// [default: the file that it was started with, if that is on this machine]
        file: Option<PathBuf>,
    },
    /// Take no more candidates, let those that run end, and try a last promotion
    Stop {
        #[command(flatten)]
        job: Job,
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
        job: Job,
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
    job: Job,
    /// A node of the tree, such as 1.2
    key: String,
}

fn fetch_view(client: &Client, job: &Job) -> Result<View, Refusal> {
    super::job_names::note_if_shared(client, &job.job);
    client.get(&format!("{}/campaign", job_route(&job.job)), &[])
}

/// Downloads the harness with which one of the campaign's segments measures.
fn fetch_harness(client: &Client, view: &View, segment: usize) -> anyhow::Result<Harness> {
    let bytes = client.blob(view.segments[segment].harness)?;
    Ok(serde_json::from_slice(&bytes)?)
}

fn send(
    client: &Client,
    job: JobId,
    request: &Request,
    shell: Option<ShellEnv>,
) -> Result<Reply, Refusal> {
    client.post(
        &format!("/jobs/{job}/campaign"),
        &json!({"request": request, "shell": shell}),
    )
}

fn print_reply(global: &Global, job: JobId, reply: &Reply) -> CommandResult {
    let mut summary = json!(reply);
    summary["job"] = json!(job);
    print_result(global, &summary, || {
        for verdict in &reply.verdicts {
            outln!("{}", show::plain(&verdict.to_string()))?;
        }
        match &reply.row {
            Some(row) => outln!("{job}: {} is {}", row.key, row.state)?,
            None => outln!("{job}: recorded")?,
        }
        Ok(())
    })
}

pub fn run(global: &Global, command: Command) -> CommandResult {
    let order = |job: &Job, order| {
        let client = global.connect()?;
        let job = client.status_for_change(&job.job)?.job;
        let reply = send(&client, job, &Request::Order(order), None)?;
        print_reply(global, job, &reply)
    };
    match command {
        Command::Start(args) => start::run(global, &args),
        Command::Add(args) => add::run(global, args),
        Command::Idea {
            job,
            hypothesis,
            parent,
        } => order(&job, Order::Idea { hypothesis, parent }),
        Command::Dispatch(Key { job, key }) => order(&job, Order::Dispatch { key }),
        Command::Prune {
            node: Key { job, key },
            reason,
        } => order(&job, Order::Prune { key, reason }),
        Command::Note { job, text, key } => order(&job, Order::Note { text, key }),
        Command::Decide {
            job,
            words,
            message,
        } => order(&job, parse_decision(words, message)?),
        Command::Rebaseline { job, file } => rebaseline::run(global, &job, file),
        Command::Stop { job, now } => order(&job, Order::Stop { now }),
        Command::Tree(job) => print_tree(global, &job),
        Command::Brief(job) => print_brief(global, &job),
        Command::Checkout { job, dir, key } => checkout::run(global, &job, &dir, key.as_deref()),
        Command::Export(args) => export::run(global, &args),
        Command::Branch(args) => branch::run(global, &args),
        Command::Report(args) => report::run(global, &args),
    }
}

/// Reads the words `[KEY] CHOICE`.
fn parse_decision(mut words: Vec<String>, message: String) -> Result<Order, Refusal> {
    let word = words.pop().unwrap_or_default();
    let choice: Choice = word
        .parse()
        .map_err(|remedy| Refusal::bad_input(format!("`{word}` is not a decision"), remedy))?;
    Ok(Order::Decide {
        key: words.pop(),
        choice,
        message,
    })
}

fn print_tree(global: &Global, job: &Job) -> CommandResult {
    let view = fetch_view(&global.connect()?, job)?;
    let tree = json!({"job": view.job, "candidates": view.candidates, "lessons": view.lessons});
    print_result(global, &tree, || Ok(show::campaign::print_tree(&view)?))
}

fn print_brief(global: &Global, job: &Job) -> CommandResult {
    let view = fetch_view(&global.connect()?, job)?;
    let brief = json!({"job": view.job, "brief": view.brief, "next": view.next});
    print_result(global, &brief, || {
        for line in view.brief.lines() {
            outln!("{}", show::plain(line))?;
        }
        Ok(outln!("\n## Commands\n\n{}", view.next.join("\n"))?)
    })
}
