//! `muster engine`: each verb looks at the project's folder, asks the study, and prints one line of JSON.

mod init;
mod run;

use std::path::PathBuf;
use std::time::Duration;

use muster_client::Client;
use muster_client::project::{Evidence, Folder, Project};
use muster_proto::role::Decision;
use muster_proto::study::by_hand::{Completion, LEASE_SECONDS, QUEUE_FILE, Reply, Request, Verb};
use muster_proto::{Refusal, text};

use crate::{Global, Outcome, Verdict, show};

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
        of: Unit,
        #[arg(long, value_name = "N")]
        lease_seconds: Option<u32>,
    },
    /// Give a unit back
    Release(Unit),
    /// End a unit that is no analysis, critic or blind review
    Complete {
        #[command(flatten)]
        of: Unit,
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
        of: Unit,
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

struct Engine<'a> {
    client: Client,
    args: &'a Args,
}

/// Whatever goes wrong is a reply too.
pub fn run(global: &Global, args: &Args) -> Outcome {
    let reply = global
        .connect()
        .map_err(anyhow::Error::from)
        .and_then(|client| Engine { client, args }.carry_out());
    let reply = reply.unwrap_or_else(|error| crate::as_refusal(error).into());
    match reply.line["prompt"]
        .as_str()
        .filter(|_| matches!(args.verb, Command::NextPrompt) && !global.json)
    {
        Some(prose) => say!("{prose}")?,
        None => say!("{}", reply.line)?,
    }
    Ok(Verdict::Exit(reply.exit))
}

impl Engine<'_> {
    fn carry_out(&self) -> anyhow::Result<Reply> {
        let reports = |verb| self.ask(verb, Evidence::Reports);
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
            Command::Heartbeat { of, lease_seconds } => reports(Verb::Heartbeat {
                unit: of.unit.clone(),
                lease_seconds: *lease_seconds,
            }),
            Command::Release(of) => reports(Verb::Release {
                unit: of.unit.clone(),
            }),
            Command::Complete { of, status, result } => self.ask(
                Verb::Complete {
                    unit: of.unit.clone(),
                    status: *status,
                    result: result.clone(),
                },
                self.evidence_for(&of.unit),
            ),
            Command::ExecuteRun(args) => self.execute_run(args),
            Command::Judge(of) => self.await_pool(
                &Verb::Judge {
                    unit: of.unit.clone(),
                },
                Evidence::Code,
            ),
            Command::AfterResultAnalysis { of, decision } => reports(Verb::AfterResultAnalysis {
                unit: of.unit.clone(),
                decision: *decision,
            }),
            Command::AfterCritic(of) => reports(Verb::AfterCritic {
                unit: of.unit.clone(),
            }),
            Command::AfterBlindReview(of) => reports(Verb::AfterBlindReview {
                unit: of.unit.clone(),
            }),
            Command::SkipCycle { cycle } => reports(Verb::SkipCycle { cycle: *cycle }),
            Command::VerifyClose => self.ask(Verb::VerifyClose, Evidence::Artifacts),
        }
    }

    /// What must be hashed to complete a unit. An export that misleads about that is refused anyway.
    fn evidence_for(&self, unit: &str) -> Evidence {
        let queue: serde_json::Value = std::fs::read(self.args.project_root.join(QUEUE_FILE))
            .ok()
            .and_then(|it| serde_json::from_slice(&it).ok())
            .unwrap_or_default();
        match queue["units"]
            .as_array()
            .into_iter()
            .flatten()
            .find(|it| it["id"] == unit)
            .and_then(|it| it["type"].as_str())
        {
            Some("review") => Evidence::Code,
            Some("run" | "close") | None => Evidence::Artifacts,
            Some(_) => Evidence::Reports,
        }
    }

    fn open(&self) -> Result<Project, Refusal> {
        let project = Folder::lock(&self.args.project_root)?.open(&self.client)?;
        project.check_exports().map(|()| project)
    }

    fn ask(&self, verb: Verb, evidence: Evidence) -> anyhow::Result<Reply> {
        self.ask_in(&mut self.open()?, verb, evidence)
    }

    fn ask_in(
        &self,
        project: &mut Project,
        verb: Verb,
        evidence: Evidence,
    ) -> anyhow::Result<Reply> {
        let shell = matches!(
            verb,
            Verb::Judge { .. } | Verb::BeginRun { gpus: Some(_), .. }
        )
        .then(|| crate::submission::shell(&self.client))
        .flatten();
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
        if let Err(error) = project.sync(&self.client, muster_client::project::Refresh::New) {
            tell!("note: the project's folder is not up to date: {error:#}");
        }
        Ok(reply)
    }

    /// Asks until the units that the verb waits for have ended.
    fn await_pool(&self, verb: &Verb, first: Evidence) -> anyhow::Result<Reply> {
        let mut reply = self.ask(verb.clone(), first)?;
        let mut pause = Duration::from_millis(30);
        let mut told = false;
        self.client.retry_until(None);
        while reply.line["status"] == "waiting" {
            std::thread::sleep(pause);
            pause = (pause + pause / 4).min(Duration::from_secs(1));
            if pause >= Duration::from_millis(500) && !std::mem::replace(&mut told, true) {
                let status = self.client.status(self.open()?.link.job)?;
                let units = reply.line["units"]
                    .as_array()
                    .into_iter()
                    .flatten()
                    .filter_map(|unit| unit.as_str());
                tell!("waiting for {} of {}", text::some_of(units, 8), status.job);
                show::notes(&status.notes);
            }
            reply = self.ask(verb.clone(), Evidence::Reports)?;
        }
        Ok(reply)
    }
}
