//! The `muster` command: a client of the HTTP API, and the place where a coordinator and a worker are started.

#![warn(missing_docs)]

/// Prints a line on standard output. Unlike `println!` it does not panic when the reader has gone.
macro_rules! say {
    ($($argument:tt)*) => {{
        use std::io::Write as _;
        writeln!($crate::show::Stdout, $($argument)*)
    }};
}

/// Prints a line on standard error, where it never mixes with results or JSON.
macro_rules! tell {
    ($($argument:tt)*) => {{
        use std::io::Write as _;
        writeln!(std::io::stderr(), $($argument)*).ok();
    }};
}

mod commands;
mod nats_args;
mod plan_args;
mod roles_file;
mod serve;
mod show;
mod submission;

use std::process::ExitCode;

use clap::Parser;
use muster_client::Client;
use muster_proto::Refusal;

use commands::Command;

const EXAMPLES: &str = "Examples:
  muster run plan.yaml
  muster run -m lr=1e-3,3e-4 -m 'seed=range(3)' -- python3 train.py --lr {{lr}} --seed {{seed}}
  muster results last --by lr

Exit codes:
  0 success                    3 claim_lost                    6 not allowed
  1 the work did not succeed   4 evidence missing or altered   7 history rewritten
  2 bad usage or input         5 wrong state                   8 unreachable, or timed out";

/// A worker pool for research experiments: GPUs kept busy, no work lost, results that can be checked.
#[derive(Parser)]
#[command(name = "muster", version, after_help = EXAMPLES, max_term_width = 110)]
struct Cli {
    #[command(flatten)]
    global: Global,
    #[command(subcommand)]
    command: Command,
}

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Global options")]
struct Global {
    /// Print one JSON value on standard output, and nothing else
    #[arg(long, global = true)]
    json: bool,
    /// A coordinator's address, with a token in MUSTER_TOKEN [default: the pool on MUSTER_HOME]
    #[arg(long, global = true, env = "MUSTER_SERVER", value_name = "URL")]
    server: Option<String>,
}

impl Global {
    /// Returns the coordinator's address, if one was given. An empty `MUSTER_SERVER` gives none.
    fn server(&self) -> Option<&str> {
        self.server.as_deref().filter(|server| !server.is_empty())
    }

    /// Returns a client of the pool, and starts the local pool if there is no other.
    fn connect(&self) -> Result<Client, Refusal> {
        Client::connect(self.server())
    }

    /// Returns a client of the pool, but starts none.
    fn connect_if_running(&self) -> Result<Option<Client>, Refusal> {
        Client::connect_if_running(self.server())
    }
}

/// Whether the work that a command waited for, or checked, went well.
#[derive(Clone, Copy, PartialEq)]
enum Verdict {
    Good,
    Bad,
    /// It has said why itself.
    Exit(u8),
}

impl Verdict {
    fn of(went_well: bool) -> Verdict {
        if went_well {
            Verdict::Good
        } else {
            Verdict::Bad
        }
    }
}

type Outcome = anyhow::Result<Verdict>;

/// Runs the command that the arguments name, and gives its exit code.
pub fn main() -> ExitCode {
    // Before anything else, so that a keeper stays small and starts fast.
    if std::env::args_os()
        .nth(1)
        .is_some_and(|first| first == muster_worker::keeper::ARGUMENT)
    {
        return ExitCode::from(u8::from(muster_worker::keeper::main().is_err()));
    }
    let Cli { global, command } = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error)
            if error.use_stderr()
                && std::env::args_os()
                    .take_while(|it| it != "--")
                    .any(|it| it == "--json") =>
        {
            let message = error
                .to_string()
                .lines()
                .next()
                .unwrap_or_default()
                .replace("error: ", "");
            return refuse(&Refusal::bad_input(message, "see `muster --help`"), true);
        }
        Err(error) => {
            error.print().ok();
            if error.use_stderr()
                && std::env::args_os()
                    .nth(1)
                    .is_some_and(|first| first == "engine")
            {
                let refusal = Refusal::bad_input(
                    error
                        .to_string()
                        .trim_start_matches("error: ")
                        .split("\n\n")
                        .next()
                        .unwrap_or_default(),
                    "see `muster engine --help`",
                );
                say!(
                    "{}",
                    muster_proto::study::by_hand::Reply::from(refusal).line
                )
                .ok();
            }
            let takes_a_command = std::env::args_os().any(|it| it == "run" || it == "submit");
            if takes_a_command && error.kind() == clap::error::ErrorKind::UnknownArgument {
                tell!("A command to run goes after `--`, as in `muster run -- python3 train.py`.");
            }
            return ExitCode::from(error.exit_code() as u8);
        }
    };
    match command.run(&global) {
        Ok(Verdict::Exit(code)) => ExitCode::from(code),
        Ok(verdict) => ExitCode::from(u8::from(verdict == Verdict::Bad)),
        Err(error)
            if error
                .downcast_ref()
                .is_some_and(show::stdout::reader_has_gone) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => refuse(&as_refusal(error), global.json),
    }
}

fn as_refusal(error: anyhow::Error) -> Refusal {
    let remedy = "check the path, its permissions and the room on its disk";
    error
        .downcast()
        .unwrap_or_else(|error| Refusal::bad_input(format!("{error:#}"), remedy))
}

fn refuse(refusal: &Refusal, json: bool) -> ExitCode {
    tell!(
        "error: {}\n  {}",
        show::plain(&refusal.message),
        show::plain(&refusal.remedy)
    );
    if json {
        say!("{}", serde_json::json!({ "error": refusal })).ok();
    }
    ExitCode::from(refusal.code.exit_code())
}
