//! One file for each command. Each has its `Args`, and a `run` that takes them.

mod add;
mod answer;
mod attach;
mod backup;
mod bridge;
mod campaign;
mod cancel;
mod checkout;
mod completions;
mod coordinator;
mod dashboard;
mod data;
mod disk;
mod doctor;
mod drain;
mod engine;
mod events;
mod exec;
mod expiry;
mod extend;
mod gc;
mod get;
mod handoff;
mod health;
mod hold;
mod hosts;
mod invite;
mod job_list;
pub mod job_names;
mod jobs;
mod ledger;
mod local_pool;
mod logs;
mod owners_jobs;
mod plot;
mod quota;
mod receipt;
mod report;
mod reproduce;
mod restore;
mod results;
mod retry;
mod run;
mod secret;
mod shell;
mod skill;
mod slurm;
mod status;
mod stop;
mod study;
mod submit;
mod token;
mod top;
mod unit_choice;
mod units;
mod usage;
mod verify;
mod wait;
mod webhook;
mod which;
mod why;
mod worker;
mod workers;

use std::process::ExitCode;

use muster_client::job_route;
use muster_proto::api::ChangeReply;

use crate::{CommandResult, Global, show};

/// The commands of `muster`. The comment on each is its help.
#[derive(clap::Subcommand)]
pub enum Command {
    /// Submit a plan or a command, show its progress, and print its results
    Run(Box<run::Args>),
    /// Submit a plan or a command, and return at once
    Submit(Box<submit::Args>),
    /// Open a terminal on a worker, with the GPUs that you ask for
    Shell(Box<shell::Args>),
    /// Return to a shell that was detached
    Attach(attach::Args),
    /// Run a command in the folder and the environment of a running unit
    Exec(exec::Args),
    /// Wait until a job stops moving
    Wait(wait::Args),
    /// Show the jobs and the workers, or one job
    Status(status::Args),
    /// Search the jobs by name, owner and age
    Jobs(jobs::Args),
    /// List a job's units
    Units(units::Args),
    /// Say what a unit waits for, or how it failed
    Why(unit_choice::UnitChoice),
    /// Print a unit's output, or the last lines of all failures
    Logs(logs::Args),
    /// Print the parameters and metrics of jobs as a table, and compare groups of cells
    Results(Box<results::Args>),
    /// Draw a metric's curves, with bands over seeds, as an SVG file
    Plot(Box<plot::Args>),
    /// Download artifacts
    Get(get::Args),
    /// Run failed and blocked units again, in place
    Retry(retry::Args),
    /// Cancel a job, some of its units, or all jobs of an owner
    Cancel(cancel::Args),
    /// Start no more units of a job. Those that run go on
    Hold(hold::Args),
    /// Let a held job go on
    Resume(hold::Args),
    /// Add the units of a plan to a job
    Add(Box<add::Args>),
    /// Add the cells that are new to a job's matrix, such as more seeds
    Extend(extend::Args),
    /// Answer a unit that waits for a review
    Answer(answer::Args),
    /// Print all that a new reviewer needs, as one JSON object
    Handoff(handoff::Args),
    /// Store data sets in the pool, so that any worker can run the units that read them
    #[command(subcommand)]
    Data(data::Command),
    /// Have agents take an idea through experiments and reviews
    #[command(subcommand)]
    Study(study::Command),
    /// Improve a metric by trying many changes at once, and keep only gains that hold
    #[command(subcommand)]
    Campaign(campaign::Command),
    /// Drive a study with an agent of your own, one verb at a time
    Engine(engine::Args),
    /// Show what an attempt ran, where, and what it made
    Receipt(receipt::Args),
    /// Name the unit, the code and the command that made a file
    Which(which::Args),
    /// Run a unit again from the same bytes, and compare
    Reproduce(unit_choice::UnitChoice),
    /// Lay out a unit's code and inputs in a folder, and print its command
    Checkout(checkout::Args),
    /// Write a job's results, curves, timeline and receipts as one HTML file
    Report(report::Args),
    /// Print the address of the live dashboard
    Dashboard,
    /// Show every GPU, who has it and how busy it is, and the queue, live
    Top,
    /// Show who has used how many GPU hours, and how busy those GPUs were
    Usage(usage::Args),
    /// Show the ledger's events
    Events(events::Args),
    /// List the workers, or forget one that is gone
    Workers(workers::Args),
    /// Get workers from a Slurm cluster while units wait
    #[command(subcommand)]
    Slurm(slurm::Command),
    /// Give a worker no more units
    Drain(drain::Args),
    /// End a worker's drain or quarantine
    Undrain(drain::Name),
    /// Set, list and remove limits on what each person gets of the pool
    #[command(subcommand)]
    Quota(quota::Command),
    /// Export the ledger
    #[command(subcommand)]
    Ledger(ledger::Command),
    /// Check the ledger's chain and signature, and every stored file
    Verify(verify::Args),
    /// Say what takes the space on the coordinator and the workers, by owner and job
    Disk(disk::Args),
    /// Remove stored files that nothing needs, or the artifacts of old jobs or of all but a job's best cells
    Gc(gc::Args),
    /// Write the pool's keys, ledger and files to one file, while it runs
    Backup(backup::Args),
    /// Make this home the pool that a backup holds
    Restore(restore::Args),
    /// Check this machine and the pool for common problems
    Doctor,
    /// Exit with 0 if the coordinator or the worker on this home is at work, for a container's health check
    Health,
    /// End the local pool. Its running units are handed back, and go on when it next starts
    Stop,
    /// Run a pool's coordinator in the foreground
    Coordinator(Box<coordinator::Args>),
    /// Print the one command that joins a machine to the pool
    Invite(invite::Args),
    /// Make workers of machines that you reach by SSH
    #[command(subcommand)]
    Hosts(hosts::Command),
    /// Make, list and revoke users' tokens
    #[command(subcommand)]
    Token(token::Command),
    /// Set, list and remove your own secrets, which only your units get
    #[command(subcommand)]
    Secret(secret::Command),
    /// Run a worker in the foreground
    Worker(Box<worker::Args>),
    /// Teach a coding agent to use muster
    #[command(subcommand)]
    Skill(skill::Command),
    /// Print a completion script for a shell
    Completions(completions::Args),
    /// Print the JSON Schema of a plan, for editors
    Schema,
    #[command(name = muster_client::local_pool::COMMAND, hide = true)]
    LocalPool(local_pool::Args),
    #[command(name = hosts::on_host::COMMAND, hide = true, subcommand)]
    OnHost(hosts::on_host::Command),
    #[command(name = bridge::COMMAND, hide = true)]
    Bridge,
    #[command(name = muster_net::otlp::DELIVER_COMMAND, hide = true)]
    Span { span: String },
    #[command(name = muster_proto::role::COMMAND, hide = true)]
    Role { assignment: std::path::PathBuf },
    #[command(name = muster_proto::attention::POST_COMMAND, hide = true)]
    Post,
}

impl Command {
    /// Carries out the command.
    pub fn run(self, global: &Global) -> CommandResult {
        if matches!(
            self,
            Command::Logs(_) | Command::Events(_) | Command::Ledger(_) | Command::Completions(_)
        ) {
            show::stdout::stop_when_reader_goes();
        }
        match self {
            Command::Run(args) => run::run(global, &args),
            Command::Submit(args) => submit::run(global, &args),
            Command::Shell(args) => shell::run(global, &args),
            Command::Attach(args) => attach::run(global, &args),
            Command::Exec(args) => exec::run(global, args),
            Command::Wait(args) => wait::run(global, &args),
            Command::Status(args) => status::run(global, &args),
            Command::Jobs(args) => jobs::run(global, args),
            Command::Which(args) => which::run(global, &args),
            Command::Units(args) => units::run(global, args),
            Command::Why(args) => why::run(global, &args.or_troubled(global)?),
            Command::Logs(args) => logs::run(global, &args),
            Command::Results(args) => results::run(global, *args),
            Command::Plot(args) => plot::run(global, &args),
            Command::Get(args) => get::run(global, &args),
            Command::Retry(args) => retry::run(global, args),
            Command::Cancel(args) => cancel::run(global, args),
            Command::Hold(args) => hold::hold(global, &args),
            Command::Resume(args) => hold::resume(global, &args),
            Command::Add(args) => add::run(global, &args),
            Command::Extend(args) => extend::run(global, args),
            Command::Receipt(args) => receipt::run(global, &args),
            Command::Reproduce(args) => reproduce::run(global, &args.or_only(global)?),
            Command::Checkout(args) => checkout::run(global, &args),
            Command::Events(args) => events::run(global, &args),
            Command::Workers(args) => workers::run(global, args),
            Command::Slurm(command) => slurm::run(global, command),
            Command::Drain(args) => drain::drain(global, &args),
            Command::Undrain(args) => drain::undrain(global, &args),
            Command::Data(command) => data::run(global, command),
            Command::Quota(command) => quota::run(global, command),
            Command::Ledger(command) => ledger::run(global, &command),
            Command::Verify(args) => verify::run(global, &args),
            Command::Disk(args) => disk::run(global, &args),
            Command::Gc(args) => gc::run(global, &args),
            Command::Doctor => doctor::run(global),
            Command::Stop => stop::run(global),
            Command::Coordinator(args) => coordinator::run(*args),
            Command::Invite(args) => invite::run(global, args),
            Command::Hosts(command) => hosts::run(global, command),
            Command::OnHost(command) => hosts::on_host::run(command),
            Command::Token(command) => token::run(global, command),
            Command::Secret(command) => secret::run(global, command),
            Command::Report(args) => report::run(global, &args),
            Command::Dashboard => dashboard::run(global),
            Command::Top => top::run(global),
            Command::Usage(args) => usage::run(global, &args),
            Command::Backup(args) => backup::run(global, &args),
            Command::Restore(args) => restore::run(global, &args),
            Command::Answer(args) => answer::run(global, args),
            Command::Handoff(args) => handoff::run(global, &args),
            Command::Study(command) => study::run(global, &command),
            Command::Skill(command) => skill::run(global, &command),
            Command::Engine(args) => engine::run(global, &args),
            Command::Role { assignment } => muster_role::run(&assignment).map(crate::exit_code),
            Command::Bridge => bridge::run(global),
            Command::Post => webhook::run(),
            Command::Campaign(command) => campaign::run(global, command),
            Command::Health => health::run(global),
            Command::Span { span } => {
                muster_net::otlp::deliver_one(&span).map(|()| ExitCode::SUCCESS)
            }
            Command::Worker(args) => worker::run(global, *args),
            Command::Completions(args) => completions::run(&args),
            Command::Schema => {
                Ok(outln!("{:#}", muster_proto::plan::schema()).map(|()| ExitCode::SUCCESS)?)
            }
            Command::LocalPool(args) => local_pool::run(&args),
        }
    }
}

/// Checks what names a job. A job's name may be any line of text.
fn parse_job(text: &str) -> Result<String, String> {
    if text.is_empty() || text.contains(char::is_control) {
        return Err("give a job's id such as j3, its name, or `last`".to_owned());
    }
    Ok(text.to_owned())
}

/// Checks the name of a unit or a worker, which becomes part of a URL.
fn parse_id(text: &str) -> Result<String, String> {
    if text.split('.').all(muster_proto::ids::is_name) {
        Ok(text.to_owned())
    } else {
        Err("names have only letters, digits, `_`, `-` and `.`, as in prep or train.0".to_owned())
    }
}

/// The argument that names a job.
#[derive(clap::Args)]
pub struct Job {
    /// A job's id or name, or `last`
    #[arg(value_parser = parse_job)]
    job: String,
}

/// The arguments that name a job, or some of its units.
#[derive(clap::Args)]
pub struct Selection {
    /// A job's id or name, or `last`
    #[arg(value_parser = parse_job)]
    job: String,
    /// Only this unit, or the cells of this matrix
    #[arg(value_parser = parse_id)]
    unit: Option<String>,
}

/// The arguments that name one unit.
#[derive(clap::Args)]
pub struct Unit {
    /// A job's id or name, or `last`
    #[arg(value_parser = parse_job)]
    job: String,
    /// A unit's id, such as prep or train.0
    #[arg(value_parser = parse_id)]
    unit: String,
}

impl Unit {
    /// Returns the path in the API of one of the unit's resources, such as its `receipt`.
    fn route(&self, what: &str) -> String {
        format!("{}/units/{}/{what}", job_route(&self.job), self.unit)
    }
}

/// Prints `value` as JSON if --json was given, and otherwise calls `for_people` to print it.
fn print_result(
    global: &Global,
    value: &impl serde::Serialize,
    for_people: impl FnOnce() -> anyhow::Result<()>,
) -> CommandResult {
    if global.json {
        show::json(value)?
    } else {
        for_people()?
    }
    Ok(ExitCode::SUCCESS)
}

/// Prints what a command has changed in a job, and then the notes on that.
fn report_change(global: &Global, changed: &ChangeReply, sentence: &str) -> CommandResult {
    let outcome = print_result(global, changed, || Ok(outln!("{sentence}")?));
    show::notes(&changed.notes);
    outcome
}
