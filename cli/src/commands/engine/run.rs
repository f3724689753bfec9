//! `muster engine execute-run`: runs a study's reviewed code, and writes its receipt.

use std::collections::BTreeMap;
use std::io::{IsTerminal, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use muster_client::Source;
use muster_client::project::{self, Evidence};
use muster_proto::files::File;
use muster_proto::study::by_hand::{ARTIFACTS, Reply, RunReceipt, RunReport, Verb};
use muster_proto::study::{RUN_LOG, Step};
use muster_proto::{Code, Timestamp, limits};
use muster_worker::standalone;

use super::{Engine, Unit};
use crate::show;

/// A larger file of a run that was made here is hashed in its receipt, and not uploaded.
const UPLOAD_BYTES: u64 = 64 * limits::MIB;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: Unit,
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
        let unit = args.target.unit.clone();
        let begin = Verb::BeginRun {
            unit: unit.clone(),
            argv: args.argv.clone(),
            gpus: args.pool.then(|| args.gpus.unwrap_or_default()),
        };
        let begun = self.send(begin, Evidence::Code)?;
        let Some(run) = begun.line["run"].as_u64().map(|run| run as u32) else {
            return Ok(begun);
        };
        let root = self.args.project_root.canonicalize()?;
        let command = show::command_line(&args.argv);
        let heading = format!(
            "== {unit}, run {run}, at {:.0}: {command}\n",
            Timestamp::now()
        );
        project::append(&root.join(RUN_LOG), heading.as_bytes())?;
        self.client.retry_until(None);
        if args.pool {
            return self.await_run_in_pool(&root, unit, run);
        }
        let lease = Duration::from_secs(begun.line["lease_seconds"].as_u64().unwrap_or(1));
        let step = serde_json::from_value(begun.line["step"].clone())?;
        // AutoResearch's runner expects the output in a file of its own, and not in its context.
        let attempt_log = self
            .args
            .through
            .is_some()
            .then(|| format!("{ARTIFACTS}/{unit}/attempt-{run}.log"));
        let report = self.run_here(&root, &step, &args.argv, lease / 4, attempt_log.as_deref())?;
        let end = Verb::EndRun {
            unit,
            run,
            report: Some(Box::new(report)),
        };
        let reply = self.send(end, Evidence::Code)?;
        Ok(match attempt_log {
            Some(log) => reply.with("attempt", log),
            None => reply,
        })
    }

    /// Waits for a run on a worker, and adds its log to the project's.
    fn await_run_in_pool(&self, root: &Path, unit: String, run: u32) -> anyhow::Result<Reply> {
        let folder = format!("{ARTIFACTS}/{unit}");
        if !project::list_files(&root.join(&folder))?.is_empty() {
            self.open()?.move_aside(&folder)?;
        }
        let end = Verb::EndRun {
            unit,
            run,
            report: None,
        };
        let reply = self.send_until_done(&end, Evidence::Reports)?;
        if let Some(hash) = reply.line["receipt"]
            .as_str()
            .and_then(|hash| hash.parse().ok())
        {
            let receipt: RunReceipt = serde_json::from_slice(&self.client.blob(hash)?)?;
            if let Some(log) = receipt.report.log {
                project::append(&root.join(RUN_LOG), &self.client.blob(log)?)?;
            }
        }
        Ok(reply)
    }

    /// Runs the command on this machine, and renews the step's lease meanwhile. It is stopped if that is lost.
    /// With `attempt_log`, its output goes to that file of the project, and is echoed only to a terminal.
    fn run_here(
        &self,
        root: &Path,
        step: &Step,
        argv: &[String],
        renew_every: Duration,
        attempt_log: Option<&str>,
    ) -> anyhow::Result<RunReport> {
        let out = root.join(ARTIFACTS).join(&step.id);
        let started = Timestamp::now();
        let mut renewed = Instant::now();
        std::fs::create_dir_all(&out)?;
        let env = [
            ("MUSTER_UNIT".to_owned(), step.id.clone()),
            ("MUSTER_STAGE".to_owned(), step.stage.to_string()),
            ("MUSTER_CYCLE".to_owned(), step.cycle.to_string()),
        ];
        let echoes = attempt_log.is_none() || std::io::stderr().is_terminal();
        let may_go_on = |output: &[u8]| {
            if echoes {
                std::io::stderr().write_all(output).ok();
            }
            if let Some(log) = attempt_log {
                project::append(&root.join(log), output).ok();
            }
            project::append(&root.join(RUN_LOG), output).ok();
            if renewed.elapsed() < renew_every {
                return true;
            }
            renewed = Instant::now();
            self.renew_lease(step)
        };
        let result = standalone::run(argv, root, &out, env.into(), may_go_on)?;
        let files = self.upload_artifacts(&out)?;
        Ok(RunReport {
            exit_code: result.exit_code,
            error: result.error,
            host: muster_worker::host_name(),
            started,
            duration_ms: result.duration_ms,
            metrics: result.metrics,
            log: Some(self.client.upload_bytes(result.log)?),
            files,
        })
    }

    /// Returns false if the study says that the lease is lost. A pool that does not answer stops no run.
    fn renew_lease(&self, step: &Step) -> bool {
        let heartbeat = Verb::Heartbeat {
            unit: step.id.clone(),
            lease_seconds: None,
        };
        match self.send(heartbeat, Evidence::Reports) {
            Ok(reply) => reply.exit != Code::ClaimLost.exit_code(),
            Err(_) => true,
        }
    }

    /// Lists the files that a run has left in `out`, and uploads those that are not too large.
    fn upload_artifacts(&self, out: &Path) -> anyhow::Result<Vec<File>> {
        let mut files = project::list_files(out)?;
        let mut blobs = BTreeMap::new();
        for file in &mut files {
            file.bulky = file.size > UPLOAD_BYTES;
            if !file.bulky {
                blobs.insert(file.sha256, Source::File(out.join(&file.path)));
            }
        }
        self.client.upload(&blobs)?;
        Ok(files)
    }
}
