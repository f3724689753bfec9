//! The `muster` command: its arguments, its commands and what they print.
//!
//! Most commands are clients of a pool, through `muster-client`. Others start a coordinator or a worker.

#![warn(missing_docs)]

/// Prints a line on standard output. Unlike `println!` it does not panic when the reader has gone.
macro_rules! outln {
    ($($argument:tt)*) => {{
        use std::io::Write as _;
        writeln!($crate::show::Stdout, $($argument)*)
    }};
}

/// Prints a line on standard error, where it never mixes with results or JSON.
macro_rules! errln {
    ($($argument:tt)*) => {{
        use std::io::Write as _;
        writeln!(std::io::stderr(), $($argument)*).ok();
    }};
}

mod blob_args;
mod budget_args;
mod commands;
mod console;
mod nats_args;
mod plan_args;
mod report_images;
mod roles_file;
mod service;
mod show;
mod submission;

use std::process::ExitCode;

use clap::Parser;
use clap::error::ErrorKind;
use muster_client::Client;
use muster_proto::Refusal;
use muster_proto::study::by_hand::Reply;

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

/// The options that every command takes.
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

/// The exit code of a command that was carried out, or the reason why it could not be.
type CommandResult = anyhow::Result<ExitCode>;

/// Returns the exit code that says whether the work which a command waited for, or checked, went well.
fn exit_code(went_well: bool) -> ExitCode {
    if went_well {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    }
}

/// Runs the command that the arguments name, and returns its exit code.
pub fn main() -> ExitCode {
    // Before anything else, so that a keeper stays small and starts fast.
    if first_argument_is(muster_worker::keeper::ARGUMENT) {
        return exit_code(muster_worker::keeper::main().is_ok());
    }
    let Cli { global, command } = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) => return print_usage_error(&error),
    };
    match command.run(&global) {
        Ok(code) => code,
        Err(error)
            if error
                .downcast_ref()
                .is_some_and(show::stdout::reader_has_gone) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => print_refusal(&as_refusal(error), global.json),
    }
}

fn first_argument_is(word: &str) -> bool {
    std::env::args_os()
        .nth(1)
        .is_some_and(|first| first == word)
}

/// Prints what is wrong with the arguments, or the help that they ask for. A program that expects JSON gets JSON.
fn print_usage_error(error: &clap::Error) -> ExitCode {
    let is_mistake = error.use_stderr();
    let text = error.to_string();
    let mut own_words = std::env::args_os().take_while(|word| word != "--");
    if is_mistake && own_words.any(|word| word == "--json") {
        let message = text
            .lines()
            .next()
            .unwrap_or_default()
            .replace("error: ", "");
        return print_refusal(&Refusal::bad_input(message, "see `muster --help`"), true);
    }
    error.print().ok();
    if is_mistake && first_argument_is("engine") {
        let message = text
            .trim_start_matches("error: ")
            .split("\n\n")
            .next()
            .unwrap_or_default();
        let refusal = Refusal::bad_input(message, "see `muster engine --help`");
        outln!("{}", Reply::from(refusal).line).ok();
    }
    let takes_a_command = std::env::args_os().any(|word| word == "run" || word == "submit");
    if takes_a_command && error.kind() == ErrorKind::UnknownArgument {
        errln!("A command to run goes after `--`, as in `muster run -- python3 train.py`.");
    }
    ExitCode::from(error.exit_code() as u8)
}

/// Turns any error into one with a remedy. What is not a refusal already is nearly always about a file.
fn as_refusal(error: anyhow::Error) -> Refusal {
    let remedy = "check the path, its permissions and the room on its disk";
    error
        .downcast()
        .unwrap_or_else(|error| Refusal::bad_input(format!("{error:#}"), remedy))
}

fn print_refusal(refusal: &Refusal, json: bool) -> ExitCode {
    errln!(
        "error: {}\n  {}",
        show::plain(&refusal.message),
        show::plain(&refusal.remedy)
    );
    if json {
        outln!("{}", serde_json::json!({ "error": refusal })).ok();
    }
    ExitCode::from(refusal.code.exit_code())
}
