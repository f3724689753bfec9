//! Calls `sbatch`, `squeue` and `scancel` for one allocator, and writes the script that its jobs run.

use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use muster_engine::allocator::PENDING;
use muster_proto::slurm::{Allocation, Settings};
use muster_proto::text::{self, shell_word};
use tokio::io::{AsyncReadExt, AsyncSeekExt, AsyncWriteExt};
use tokio::process::Command;

use crate::pool::Pool;

const ANSWERS_WITHIN: Duration = Duration::from_secs(45);
/// How much of a message or a log is shown.
const MESSAGE_BYTES: usize = 1_000;

/// Slurm, as one allocator uses it. An error is Slurm's own message.
pub struct Slurm {
    settings: Settings,
    /// The name of all the allocator's jobs. It names the pool too, since one user may run several.
    job_name: String,
    logs: PathBuf,
    /// Further variables that must not reach a job.
    hidden: &'static [&'static str],
}

/// Whether a variable describes the coordinator or its own machine, and so must not reach a job.
fn is_the_coordinators(name: &str) -> bool {
    muster_proto::plan::is_pool_variable(name)
        || name.starts_with("SQUEUE_")
        || name.starts_with("SCANCEL_")
        || (name.starts_with("SLURM_") && !name.starts_with("SLURM_CONF"))
        || ["CUDA_VISIBLE_DEVICES", "TMPDIR"].contains(&name)
}

/// Puts what a program has printed on one line, as messages are shown.
fn join_lines(printed: &str) -> String {
    let lines = printed.lines().map(str::trim).filter(|it| !it.is_empty());
    Vec::from_iter(lines).join("; ").replace('\t', " ")
}

/// Runs one of Slurm's commands, and returns what it printed.
async fn call(
    program: &str,
    arguments: Vec<String>,
    input: &str,
    hidden: &[&str],
) -> Result<String, String> {
    let mut command = Command::new(program);
    for (name, _) in std::env::vars_os() {
        let text = name.to_string_lossy();
        if is_the_coordinators(&text) || hidden.contains(&&*text) {
            command.env_remove(&name);
        }
    }
    command.args(arguments).kill_on_drop(true);
    command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let running = async {
        let mut child = command.spawn()?;
        if let Some(mut stdin) = child.stdin.take() {
            // A command that refuses its flags reads nothing, and says why below.
            stdin.write_all(input.as_bytes()).await.ok();
        }
        child.wait_with_output().await
    };
    let output = tokio::time::timeout(ANSWERS_WITHIN, running)
        .await
        .map_err(|_| format!("{program} did not answer in {}s", ANSWERS_WITHIN.as_secs()))?
        .map_err(|error| format!("the coordinator cannot run {program}: {error}"))?;
    if output.status.success() {
        return Ok(String::from_utf8_lossy(&output.stdout).into_owned());
    }
    match String::from_utf8_lossy(&output.stderr).trim() {
        "" => Err(format!("{program} failed with {}", output.status)),
        said => Err(text::clip(&join_lines(said), MESSAGE_BYTES)),
    }
}

impl Slurm {
    pub fn new(pool: &Pool, settings: &Settings) -> Slurm {
        let in_home = || pool.home.folder.with_file_name("slurm");
        let key = pool.key.to_string();
        Slurm {
            settings: settings.clone(),
            job_name: format!("muster-{}-{key:.8}", settings.name),
            logs: settings.logs.as_ref().map_or_else(in_home, PathBuf::from),
            hidden: match pool.blobs.bucket {
                Some(_) => &muster_net::s3::KEY_VARIABLES,
                None => &[],
            },
        }
    }

    /// The flags of `squeue` and `scancel` that select the allocator's jobs.
    fn own_jobs(&self) -> Vec<String> {
        vec![
            format!("--user={}", rustix::process::getuid().as_raw()),
            format!("--name={}", self.job_name),
        ]
    }

    /// Lists the allocator's jobs that have not ended.
    pub async fn list(&self) -> Result<Vec<Allocation>, String> {
        let mut arguments = self.own_jobs();
        arguments.extend(["--all", "--noheader", "--format=%i|%T|%r"].map(str::to_owned));
        let read = |line: &str| {
            let (id, rest) = line.trim().split_once('|')?;
            let (state, reason) = rest.split_once('|')?;
            Some(Allocation {
                id: id.parse().ok()?,
                state: state.to_owned(),
                reason: (state == PENDING && reason != "None").then(|| reason.to_owned()),
                has_joined: false,
            })
        };
        let listed = call("squeue", arguments, "", self.hidden).await?;
        Ok(listed.lines().filter_map(read).collect())
    }

    /// Cancels the allocator's jobs that still wait. One that has just started ends by `--idle-exit`.
    pub async fn cancel_waiting(&self) -> Result<(), String> {
        let mut arguments = self.own_jobs();
        arguments.push(format!("--state={PENDING}"));
        call("scancel", arguments, "", self.hidden).await.map(drop)
    }

    /// Cancels all the allocator's jobs.
    pub async fn cancel_all(&self) -> Result<(), String> {
        call("scancel", self.own_jobs(), "", self.hidden)
            .await
            .map(drop)
    }

    /// Asks Slurm whether it would accept a job, without submitting one.
    pub async fn try_out(&self) -> Result<(), String> {
        self.sbatch("--test-only", None).await.map(drop)
    }

    /// Submits a job, and returns its id.
    pub async fn submit(&self, invite: Option<&str>) -> Result<u64, String> {
        let printed = self.sbatch("--parsable", invite).await?;
        // A site's wrapper may print lines of its own, and the cluster's name may follow the id.
        let id = |line: &str| line.trim().split(';').next()?.parse().ok();
        let unread = || {
            format!(
                "sbatch printed no job id: {}",
                text::clip(&join_lines(&printed), MESSAGE_BYTES)
            )
        };
        printed.lines().rev().find_map(id).ok_or_else(unread)
    }

    async fn sbatch(&self, mode: &str, invite: Option<&str>) -> Result<String, String> {
        let settings = &self.settings;
        let logs = self.logs.display();
        tokio::fs::create_dir_all(&self.logs)
            .await
            .map_err(|error| format!("cannot make {logs}: {error}"))?;
        // Of two flags the later counts, so the user's may replace these.
        let mut arguments = vec![
            format!("--chdir={logs}"),
            format!("--output={}-%j.log", settings.name),
        ];
        if settings.gpus > 0 {
            arguments.push(format!("--gres=gpu:{}", settings.gpus));
        }
        arguments.extend(settings.sbatch_flags.iter().cloned());
        arguments.extend([
            "--nodes=1".to_owned(),
            "--no-requeue".to_owned(),
            format!("--job-name={}", self.job_name),
            format!("--time={}", settings.time_ms.div_ceil(60_000)),
            mode.to_owned(),
        ]);
        call("sbatch", arguments, &self.script(invite)?, self.hidden).await
    }

    /// Returns the job's script. The invite is in it, and so on no command line.
    fn script(&self, invite: Option<&str>) -> Result<String, String> {
        let settings = &self.settings;
        let program = match &settings.program {
            Some(program) => program.clone(),
            None => {
                let own = std::env::current_exe().map_err(|error| error.to_string())?;
                // Linux marks the path so once an upgrade has replaced the file.
                own.to_string_lossy()
                    .trim_end_matches(" (deleted)")
                    .to_owned()
            }
        };
        let program = shell_word(&program);
        let scratch = match &settings.scratch {
            Some(folder) => shell_word(folder),
            None => r#""${SLURM_TMPDIR:-${TMPDIR:-/tmp}}""#.to_owned(),
        };
        let join = invite.map_or(String::new(), |it| {
            format!("MUSTER_JOIN={} ", shell_word(it))
        });
        let flags: Vec<String> = settings
            .worker_flags
            .iter()
            .map(|it| shell_word(it))
            .collect();
        let flags = flags.join(" ");
        let Settings {
            name,
            time_ms,
            idle_exit_ms,
            ..
        } = settings;
        // The shell outlives the worker, to remove its home. Slurm sends the worker a TERM of its own.
        Ok(format!(
            r#"#!/bin/sh
MUSTER_HOME=$(mktemp -d {scratch}/muster-XXXXXX) || exit
export MUSTER_HOME
trap : TERM
trap 'kill -USR1 "$worker"' USR1
{join}{program} worker --name="{name}-$SLURM_JOB_ID" --lifetime={time_ms}ms --idle-exit={idle_exit_ms}ms {flags} &
worker=$!
while wait "$worker"; status=$?; kill -0 "$worker" 2>/dev/null; do :; done
chmod -R u+rwX "$MUSTER_HOME"
rm -rf "$MUSTER_HOME"
exit "$status"
"#
        ))
    }

    /// Returns the path of a job's output.
    pub fn log(&self, id: u64) -> PathBuf {
        self.logs.join(format!("{}-{id}.log", self.settings.name))
    }

    /// Says that a job has ended without a worker, with the end of its output. Slurm writes its own reasons there too.
    pub async fn explain_failure(&self, id: u64) -> String {
        let path = self.log(id);
        let read_end = async {
            let mut file = tokio::fs::File::open(&path).await?;
            let start = file
                .metadata()
                .await?
                .len()
                .saturating_sub(MESSAGE_BYTES as u64);
            file.seek(std::io::SeekFrom::Start(start)).await?;
            let mut end = Vec::new();
            file.take(MESSAGE_BYTES as u64)
                .read_to_end(&mut end)
                .await?;
            std::io::Result::Ok(end)
        };
        let why = match read_end.await {
            Ok(end) => join_lines(&String::from_utf8_lossy(&end)),
            Err(_) => format!(
                "it left no {}, so it was cancelled or the nodes lack that folder; --logs names another",
                path.display()
            ),
        };
        format!("job {id} ended before its worker joined: {why}")
    }
}
