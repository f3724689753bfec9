//! `muster shell`: opens a terminal on a worker that has room, or runs one command there.

use crate::console::attachment::Attachment;
use crate::console::ports::Ports;
use crate::console::{catch_signals, refuse_json};
use crate::plan_args::{SHELL_UNIT, ShellArgs};
use crate::{CommandResult, Global, show};

/// The flags of `muster run` that are of no use for one unit with a person in it.
const UNLISTED_FLAGS: &[&str] = &[
    "max_parallel",
    "max_gpus",
    "timeout",
    "strict",
    "interactive",
    "retries",
    "checkpoint",
    "checkpoint_every",
    "metrics",
    "summary",
    "reuse",
];

#[derive(clap::Args)]
#[command(mut_args = hide_if_unlisted, after_help = "Examples:
  muster shell --gpus 1 --for 2h
  muster shell --gpus 1 --port 8888 -- jupyter lab --no-browser
  muster shell --gpus 1 -- nvidia-smi

Enter ~ d detaches: the shell goes on, and `muster attach` returns to it.")]
pub struct Args {
    #[command(flatten)]
    ports: Ports,
    #[command(flatten)]
    shell: ShellArgs,
}

fn hide_if_unlisted(flag: clap::Arg) -> clap::Arg {
    let is_unlisted = UNLISTED_FLAGS.contains(&flag.get_id().as_str());
    flag.hide(is_unlisted)
}

pub fn run(global: &Global, args: &Args) -> CommandResult {
    refuse_json(global)?;
    args.ports.check()?;
    let client = global.connect()?;
    // A host does not have the current folder, and needs a snapshot of it.
    let is_one_machine = client.is_local() && !super::hosts::any_on(&muster_client::home()?);
    let submitted = args.shell.prepare(is_one_machine)?.submit(&client)?;
    let signals = catch_signals()?;
    show::notes(&submitted.notes);
    let attachment = Attachment {
        client: &client,
        job: submitted.job,
        unit: SHELL_UNIT,
        ports: &args.ports,
        is_submitter: true,
    };
    attachment.run(signals)
}
