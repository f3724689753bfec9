//! `muster exec`: runs a command in the folder and the environment of a running unit.

use std::process::ExitCode;
use std::time::{Duration, Instant};

use muster_client::channel::Channel;
use muster_proto::channel::{Opened, Target};
use muster_proto::{Refusal, features};

use super::unit_choice::UnitChoice;
use crate::console::{self, Ending, terminal};
use crate::submission::check_features;
use crate::{CommandResult, Global};

/// How long a unit that has its lease may take to start its command.
const START_WAIT: Duration = Duration::from_secs(10);
const POLL_INTERVAL: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
#[command(after_help = "Examples:
  muster exec j3 train.0 -- nvidia-smi
  muster exec j3 train.0 -- 'py-spy dump --pid $(pgrep -nf train.py)'
  muster exec j3 train.0 -- bash

Only the job's owner or an admin may. The unit's receipt lists the command.")]
pub struct Args {
    #[command(flatten)]
    unit: UnitChoice,
    /// The node of a multi-node unit, counted from 0 [default: 0]
    #[arg(long, value_name = "N")]
    node: Option<u32>,
    /// The command to run. muster exits with its code
    #[arg(last = true, required = true)]
    command: Vec<String>,
}

pub fn run(global: &Global, args: Args) -> CommandResult {
    console::refuse_json(global)?;
    let client = global.connect()?;
    check_features(&client, [features::INTERACTIVE])?;
    let chosen = args.unit.or_running(global)?;
    let job = client.status_for_change(&chosen.job)?.job;
    let mut channel = Channel::new(&client, job, &chosen.unit)?;
    if let Some(node) = args.node {
        channel = channel.to_node(node);
    }
    let argv = match &args.command[..] {
        [script] if script.contains(char::is_whitespace) => {
            ["sh", "-c", script].map(str::to_owned).into()
        }
        _ => args.command,
    };
    let target = Target::Command {
        argv,
        window: terminal::window(),
        term: terminal::name(),
    };
    let opened = open(&channel, &target)?;
    match console::connect(channel, &opened, console::catch_signals()?)? {
        Ending::Exited(exit) => Ok(console::exit_code(exit)),
        Ending::Detached => Ok(ExitCode::FAILURE),
        Ending::Signalled(signal) => Ok(console::exit_code_of_signal(signal)),
        Ending::Lost(refusal) => Err(refusal.into()),
    }
}

fn open(channel: &Channel, target: &Target) -> Result<Opened, Refusal> {
    let started = Instant::now();
    while started.elapsed() < START_WAIT {
        if let Some(opened) = channel.open(target)? {
            return Ok(opened);
        }
        std::thread::sleep(POLL_INTERVAL);
    }
    Err(Refusal::wrong_state(
        "the unit's command does not run at this moment, or an older release started it",
        "it may be fetching files, running `setup` or storing its results; try again later",
    ))
}
