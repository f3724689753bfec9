//! `muster engine`: each verb looks at the project's folder, asks the study, and prints one line of JSON.

mod init;
mod run;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use muster_client::Client;
use muster_client::project::Refresh;
use muster_client::project::{Evidence, Folder, Project};
use muster_proto::role::Decision;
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
    VerifyClose,
}

/// One call of `muster engine`, with its connection to the pool.
struct Engine<'a> {
    client: Client,
    args: &'a Args,
}

/// Prints the verb's reply, and exits with its code. Whatever goes wrong is a reply too.
pub fn run(global: &Global, args: &Args) -> CommandResult {
    let reply = global
        .connect()
        .map_err(anyhow::Error::from)
        .and_then(|client| Engine { client, args }.run_verb());
    let reply = reply.unwrap_or_else(|error| crate::as_refusal(error).into());
    let wants_prose = matches!(args.verb, Command::NextPrompt) && !global.json;
    match reply.line["prompt"].as_str() {
        Some(prose) if wants_prose => outln!("{prose}")?,
        _ => outln!("{}", reply.line)?,
    }
    Ok(ExitCode::from(reply.exit))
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
            } => self.send(
                Verb::Complete {
                    unit: target.unit.clone(),
                    status: *status,
                    result: result.clone(),
                },
                self.evidence_for(&target.unit),
            ),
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
            Command::VerifyClose => self.send(Verb::VerifyClose, Evidence::Artifacts),
        }
    }

    /// Returns what the study must be shown to complete a unit. An export that misleads about that is refused anyway.
    fn evidence_for(&self, unit: &str) -> Evidence {
        match self.exported_type_of(unit).as_deref() {
            Some("review") => Evidence::Code,
            Some("run" | "close") | None => Evidence::Artifacts,
            Some(_) => Evidence::Reports,
        }
    }

    fn exported_type_of(&self, id: &str) -> Option<String> {
        let bytes = std::fs::read(self.args.project_root.join(QUEUE_FILE)).ok()?;
        let queue: serde_json::Value = serde_json::from_slice(&bytes).ok()?;
        let unit = queue["units"]
            .as_array()?
            .iter()
            .find(|unit| unit["id"] == id)?;
        Some(unit["type"].as_str()?.to_owned())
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
