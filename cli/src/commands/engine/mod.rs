//! Implements `muster engine`, the commands with which a user's own agent carries out a study.
//!
//! Each subcommand, called a verb, sends the study a request with what it found in the study's
//! folder, and prints the reply as one line of JSON.

mod init;
mod record;
mod run;
mod stand_in;
mod supervise;
mod verify;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use muster_client::Client;
use muster_client::project::Refresh;
use muster_client::project::{Evidence, Folder, Project};
use muster_proto::role::Decision;
use muster_proto::study::StepKind;
use muster_proto::study::by_hand::{Completion, LEASE_SECONDS, QUEUE_FILE, Reply, Request, Verb};
use muster_proto::{Refusal, text};

use crate::submission;
use crate::{CommandResult, Global, show};

/// The pauses between requests while a verb waits for units of the pool.
const POLLS: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(30))
    .with_factor(1.25)
    .with_max_delay(Duration::from_secs(1))
    .without_max_times();
/// Once the pauses are this long, the user is told what the verb waits for.
const LONG_PAUSE: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
#[command(
    after_help = "An agent needs only `init`, and then `next-prompt` again and again: that names the command which ends each unit."
)]
pub struct Args {
    /// The study's folder
    #[arg(long, global = true, value_name = "DIR", default_value = ".")]
    project_root: PathBuf,
    /// The name under which units are held [default: coordinator]
    #[arg(long, global = true, value_name = "NAME")]
    worker: Option<String>,
    /// The stand-in script through which the command came. Replies are then those of AutoResearch's engine
    #[arg(long, global = true, hide = true, value_name = "FILE")]
    through: Option<String>,
    #[command(subcommand)]
    verb: Command,
}

#[derive(clap::Args)]
struct Unit {
    #[arg(long, value_name = "ID")]
    unit: String,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Begin the folder's study, or adopt its workflow_queue.json. It can be repeated
    Init(init::Args),
    /// List the units that can be claimed, and free those whose leases have run out
    Ready,
    /// Take a unit that is ready
    Claim {
        /// Only one of these types
        #[arg(long, value_delimiter = ',', value_name = "A,B")]
        types: Vec<String>,
        #[arg(long, default_value_t = LEASE_SECONDS, value_name = "N")]
        lease_seconds: u32,
        /// Add what `next-prompt` would print
        #[arg(long)]
        prompt: bool,
    },
    /// Claim a unit or resume one, and print what to do and the command that ends it
    NextPrompt,
    /// Renew a unit's lease
    Heartbeat {
        #[command(flatten)]
        target: Unit,
        #[arg(long, value_name = "N")]
        lease_seconds: Option<u32>,
    },
    /// Give a unit back
    Release(Unit),
    /// End a unit that is no analysis, critic or blind review
    Complete {
        #[command(flatten)]
        target: Unit,
        /// done, skipped or blocked
        #[arg(long, default_value = "done")]
        status: Completion,
        #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
        result: Option<String>,
    },
    /// Run the reviewed code, and write its receipt
    ExecuteRun(run::Args),
    /// Have the roles file's judges review a unit, and write their report
    Judge(Unit),
    /// End an analysis, by state.md
    AfterResultAnalysis {
        #[command(flatten)]
        target: Unit,
        /// continue, revise, stop or blocked [default: continue]
        #[arg(long)]
        decision: Option<Decision>,
    },
    /// End a critic's unit, and add what follows from its verdict
    AfterCritic(Unit),
    /// End a blind review, and add what follows from its score
    AfterBlindReview(Unit),
    /// Skip a cycle, after an analysis and its critics have agreed to stop
    SkipCycle {
        #[arg(long, value_name = "N")]
        cycle: u32,
    },
    /// Check that the study is closed, and that all its evidence matches
    VerifyClose(verify::Args),
    /// Write review.md from standard input, and bind it to its unit and to the code as it is now
    RecordReviewReport(record::ReviewArgs),
    /// Bind critic.md to its unit and its models, by a JSON receipt on standard input
    RecordCriticReceipt,
    /// Add the tokens and the money that your agent has used to what the study has spent
    RecordSpending(record::SpendingArgs),
    /// Start an agent again and again, until the study is closed or blocked
    Supervise(supervise::Args),
    /// Write the Python script that takes the place of AutoResearch's ar-workflow-engine.py
    StandIn(stand_in::Args),
}

/// One call of `muster engine`, with its connection to the pool.
struct Engine<'a> {
    client: Client,
    /// The coordinator's address, if one was given.
    server: Option<&'a str>,
    args: &'a Args,
}

/// Prints the verb's reply, and exits with its code. Whatever goes wrong is a reply too.
pub fn run(global: &Global, args: &Args) -> CommandResult {
    let reply = answer(global, args).unwrap_or_else(|error| crate::as_refusal(error).into());
    let has_prose = match args.verb {
        Command::NextPrompt => true,
        Command::Claim { prompt, .. } => prompt && args.through.is_some(),
        _ => false,
    };
    let wants_prose = has_prose && !global.json;
    match reply.line["prompt"].as_str() {
        Some(prose) if wants_prose => outln!("{prose}")?,
        _ => outln!("{}", reply.line)?,
    }
    Ok(ExitCode::from(reply.exit))
}

/// Carries out the verb. Those that need no pool start none.
fn answer(global: &Global, args: &Args) -> anyhow::Result<Reply> {
    match &args.verb {
        Command::StandIn(own) => stand_in::write(own),
        Command::VerifyClose(own) if own.folder_only => verify::from_folder(&args.project_root),
        _ => Engine {
            client: global.connect()?,
            server: global.server(),
            args,
        }
        .run_verb(),
    }
}

impl Engine<'_> {
    fn run_verb(&self) -> anyhow::Result<Reply> {
        let reports = |verb| self.send(verb, Evidence::Reports);
        match &self.args.verb {
            Command::Init(args) => self.init(args),
            Command::Ready => reports(Verb::Ready),
            Command::Claim {
                types,
                lease_seconds,
                prompt,
            } => reports(Verb::Claim {
                types: types.clone(),
                lease_seconds: *lease_seconds,
                prompt: *prompt,
            }),
            Command::NextPrompt => reports(Verb::NextPrompt),
            Command::Heartbeat {
                target,
                lease_seconds,
            } => reports(Verb::Heartbeat {
                unit: target.unit.clone(),
                lease_seconds: *lease_seconds,
            }),
            Command::Release(target) => reports(Verb::Release {
                unit: target.unit.clone(),
            }),
            Command::Complete {
                target,
                status,
                result,
            } => self.complete(&target.unit, *status, result.clone()),
            Command::ExecuteRun(args) => self.execute_run(args),
            Command::Judge(target) => self.send_until_done(
                &Verb::Judge {
                    unit: target.unit.clone(),
                },
                Evidence::Code,
            ),
            Command::AfterResultAnalysis { target, decision } => {
                reports(Verb::AfterResultAnalysis {
                    unit: target.unit.clone(),
                    decision: *decision,
                })
            }
            Command::AfterCritic(target) => reports(Verb::AfterCritic {
                unit: target.unit.clone(),
            }),
            Command::AfterBlindReview(target) => reports(Verb::AfterBlindReview {
                unit: target.unit.clone(),
            }),
            Command::SkipCycle { cycle } => reports(Verb::SkipCycle { cycle: *cycle }),
            Command::VerifyClose(_) => self.verify_close(),
            Command::RecordReviewReport(args) => self.record_review(args),
            Command::RecordCriticReceipt => self.record_critics(),
            Command::RecordSpending(args) => self.record_spending(args),
            Command::Supervise(args) => self.supervise(args),
            Command::StandIn(args) => stand_in::write(args),
        }
    }

    /// Ends a unit, and shows the study what it needs for that. An export that misleads about the
    /// unit's type is refused anyway.
    fn complete(
        &self,
        unit: &str,
        status: Completion,
        result: Option<String>,
    ) -> anyhow::Result<Reply> {
        let mut project = self.open()?;
        let queue = std::fs::read(project.folder.root.join(QUEUE_FILE))?;
        let queue: serde_json::Value = serde_json::from_slice(&queue)?;
        let listed = queue["units"]
            .as_array()
            .and_then(|units| units.iter().find(|it| it["id"] == unit));
        let kind = listed.and_then(|it| it["type"].as_str()?.parse().ok());
        let evidence = match kind {
            Some(StepKind::Planning) => Evidence::Plan,
            Some(StepKind::Coding) if queue["gates"] == true => Evidence::Code,
            Some(StepKind::Review) => Evidence::Code,
            Some(StepKind::Run | StepKind::Close) => Evidence::Artifacts,
            _ => Evidence::Reports,
        };
        let verb = Verb::Complete {
            unit: unit.to_owned(),
            status,
            result,
        };
        let reply = self.send_from(&mut project, verb, evidence)?;
        if reply.exit == 0
            && kind == Some(StepKind::Run)
            && let Err(error) = project.restore_run_files(&self.client, unit)
        {
            errln!("note: the project's folder is not up to date: {error:#}");
        }
        Ok(reply)
    }

    /// Locks the project folder and opens its study.
    fn open(&self) -> Result<Project, Refusal> {
        let project = Folder::lock(&self.args.project_root)?.open(&self.client)?;
        project.check_exports()?;
        Ok(project)
    }

    /// Sends a verb to the study. The folder is locked only for this call.
    fn send(&self, verb: Verb, evidence: Evidence) -> anyhow::Result<Reply> {
        self.send_from(&mut self.open()?, verb, evidence)
    }

    /// Sends a verb to the study of a project that is open, and then brings the project's folder up to date.
    fn send_from(
        &self,
        project: &mut Project,
        verb: Verb,
        evidence: Evidence,
    ) -> anyhow::Result<Reply> {
        let starts_units = matches!(
            verb,
            Verb::Judge { .. } | Verb::BeginRun { gpus: Some(_), .. }
        );
        let shell = if starts_units {
            submission::shell(&self.client)
        } else {
            None
        };
        let request = Request {
            verb,
            worker: self.args.worker.clone(),
            project: project.folder.survey(&self.client, evidence)?,
            shell,
            stand_in: self.args.through.clone(),
        };
        let reply: Reply = self
            .client
            .post(&format!("/jobs/{}/study", project.link.job), &request)?;
        // The verb has been carried out, so its reply must not be lost.
        if let Err(error) = project.sync(&self.client, Refresh::New) {
            errln!("note: the project's folder is not up to date: {error:#}");
        }
        Ok(reply)
    }

    /// Repeats a verb until the units that it waits for have ended. Only the first request carries `evidence`.
    fn send_until_done(&self, verb: &Verb, evidence: Evidence) -> anyhow::Result<Reply> {
        let mut reply = self.send(verb.clone(), evidence)?;
        let mut has_explained = false;
        self.client.retry_until(None);
        for pause in POLLS.build() {
            if reply.line["status"] != "waiting" {
                break;
            }
            std::thread::sleep(pause);
            if pause >= LONG_PAUSE && !has_explained {
                self.explain_wait(&reply)?;
                has_explained = true;
            }
            reply = self.send(verb.clone(), Evidence::Reports)?;
        }
        Ok(reply)
    }

    fn explain_wait(&self, reply: &Reply) -> Result<(), Refusal> {
        let status = self.client.status(self.open()?.link.job)?;
        let units: Vec<String> =
            serde_json::from_value(reply.line["units"].clone()).unwrap_or_default();
        errln!("waiting for {} of {}", text::some_of(units, 8), status.job);
        show::notes(&status.notes);
        Ok(())
    }
}
