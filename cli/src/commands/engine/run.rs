//! `muster engine execute-run`: runs a study's reviewed code, and writes its receipt.

use std::io::Write;
use std::path::Path;
use std::time::{Duration, Instant};

use muster_client::Source;
use muster_client::project::{self, Evidence};
use muster_proto::study::by_hand::{ARTIFACTS, Reply, RunReceipt, RunReport, Verb};
use muster_proto::study::{RUN_LOG, Step};
use muster_proto::{Timestamp, limits, text};
use muster_worker::standalone;

use super::{Engine, Unit};

/// A larger file of a run that was made here is hashed in its receipt, and not uploaded.
const UPLOAD_BYTES: u64 = 64 * limits::MIB;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    of: Unit,
    /// Run it on a worker, and bring its files back
    #[arg(long)]
    pool: bool,
    /// The GPUs that it gets there
    #[arg(long, value_name = "N", requires = "pool")]
    gpus: Option<u32>,
    /// The command. It starts in the project's folder
    #[arg(last = true, required = true)]
    argv: Vec<String>,
}

impl Engine<'_> {
    pub(super) fn execute_run(&self, args: &Args) -> anyhow::Result<Reply> {
        let unit = args.of.unit.clone();
        let gpus = args.pool.then(|| args.gpus.unwrap_or_default());
        let begun = self.ask(
            Verb::BeginRun {
                unit: unit.clone(),
                argv: args.argv.clone(),
                gpus,
            },
            Evidence::Code,
        )?;
        let Some(run) = begun.line["run"].as_u64().map(|run| run as u32) else {
            return Ok(begun);
        };
        let root = self.args.project_root.canonicalize()?;
        let words: Vec<String> = args
            .argv
            .iter()
            .map(|word| text::shell_word(word))
            .collect();
        project::append(
            &root.join(RUN_LOG),
            format!(
                "== {unit}, run {run}, at {:.0}: {}\n",
                Timestamp::now(),
                words.join(" ")
            )
            .as_bytes(),
        )?;
        self.client.retry_until(None);
        if args.pool {
            return self.await_run(&root, unit, run);
        }
        let every = Duration::from_secs(begun.line["lease_seconds"].as_u64().unwrap_or(1)) / 4;
        let report = self.run_here(
            &root,
            &serde_json::from_value(begun.line["step"].clone())?,
            &args.argv,
            every,
        )?;
        self.ask(
            Verb::EndRun {
                unit,
                run,
                report: Some(Box::new(report)),
            },
            Evidence::Code,
        )
    }

    fn await_run(&self, root: &Path, unit: String, run: u32) -> anyhow::Result<Reply> {
        let folder = format!("{ARTIFACTS}/{unit}");
        if !project::list_files(&root.join(&folder))?.is_empty() {
            self.open()?.move_aside(&folder)?;
        }
        let reply = self.await_pool(
            &Verb::EndRun {
                unit,
                run,
                report: None,
            },
            Evidence::Reports,
        )?;
        let stored = reply.line["receipt"]
            .as_str()
            .and_then(|hash| hash.parse().ok())
            .map(|hash| self.client.blob(hash))
            .transpose()?;
        if let Some(log) = stored
            .map(|bytes| serde_json::from_slice::<RunReceipt>(&bytes))
            .transpose()?
            .and_then(|it| it.report.log)
        {
            project::append(&root.join(RUN_LOG), &self.client.blob(log)?)?;
        }
        Ok(reply)
    }

    /// It is stopped if its lease is lost.
    fn run_here(
        &self,
        root: &Path,
        step: &Step,
        argv: &[String],
        renew_every: Duration,
    ) -> anyhow::Result<RunReport> {
        let out = root.join(ARTIFACTS).join(&step.id);
        let started = Timestamp::now();
        let mut renewed = Instant::now();
        std::fs::create_dir_all(&out)?;
        let env = [
            ("MUSTER_UNIT", step.id.clone()),
            ("MUSTER_STAGE", step.stage.to_string()),
            ("MUSTER_CYCLE", step.cycle.to_string()),
        ];
        let watch = |output: &[u8]| {
            std::io::stderr()
                .write_all(output)
                .and(project::append(&root.join(RUN_LOG), output))
                .ok();
            if renewed.elapsed() < renew_every {
                return true;
            }
            renewed = Instant::now();
            !self
                .ask(
                    Verb::Heartbeat {
                        unit: step.id.clone(),
                        lease_seconds: None,
                    },
                    Evidence::Reports,
                )
                .is_ok_and(|reply| reply.exit == 3)
        };
        let standalone::RunResult {
            exit_code,
            error,
            duration_ms,
            metrics,
            log,
        } = standalone::run(
            argv,
            root,
            &out,
            env.map(|(name, value)| (name.to_owned(), value)).into(),
            watch,
        )?;
        let mut files = project::list_files(&out)?;
        files
            .iter_mut()
            .for_each(|file| file.bulky = file.size > UPLOAD_BYTES);
        self.client.upload(
            &files
                .iter()
                .filter(|it| !it.bulky)
                .map(|it| (it.sha256, Source::File(out.join(&it.path))))
                .collect(),
        )?;
        Ok(RunReport {
            exit_code,
            error,
            host: muster_worker::host_name(),
            started,
            duration_ms,
            metrics,
            log: Some(self.client.upload_bytes(log)?),
            files,
        })
    }
}
