//! `muster engine supervise`: starts an agent again until its study is closed or blocked.
//!
//! The agent's exit code and its words decide nothing. Only the study says whether work was done.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::Path;
use std::time::{Duration, Instant};

use backon::{BackoffBuilder, ExponentialBuilder};
use muster_client::project::Refresh;
use muster_proto::api::JobState;
use muster_proto::plan::is_pool_variable;
use muster_proto::study::Status;
use muster_proto::study::by_hand::{DONE_PROMISE, Reply};
use muster_proto::{Refusal, text};
use muster_worker::standalone::{self, RunResult};

use super::Engine;

/// The argument of an agent's command that is replaced by its instructions.
const PROMPT_WORD: &str = "{{prompt}}";
const LONGEST_PAUSE: Duration = Duration::from_secs(300);

#[derive(clap::Args)]
#[command(after_help = "Example:
  muster engine supervise --project-root my-study -- claude -p '{{prompt}}'")]
pub struct Args {
    /// Give up after this many starts in a row in which no unit was finished
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    max_stalls: u32,
    /// The pause after such a start. It doubles with each, up to 5 minutes
    #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = text::parse_duration)]
    pause: u64,
    /// Stop an agent that has run for this long, and start it again
    #[arg(long, value_name = "DURATION", default_value = "6h", value_parser = text::parse_duration)]
    timeout: u64,
    /// The agent's command. {{prompt}} in it, like $MUSTER_PROMPT, stands for instructions that drive the study
    #[arg(last = true, required = true)]
    agent: Vec<String>,
}

/// Where a study stands between two starts of its agent.
enum Standing {
    Closed,
    /// It needs a person, for this reason.
    Blocked(String),
    /// It can go on, and has finished this many steps.
    Open(usize),
}

fn instructions(root: &Path, worker: Option<&str>) -> String {
    let mut command = format!(
        "muster engine next-prompt --project-root {}",
        text::shell_word(&root.to_string_lossy())
    );
    if let Some(worker) = worker {
        command += &format!(" --worker {}", text::shell_word(worker));
    }
    format!(
        "Run `{command}`. Do the one unit that it describes, in that folder, and run the commands that it prints, in order. Then \
         ask again, until it prints {DONE_PROMISE}. Each command prints one line of JSON. If its `status` is `rejected` or \
         `pending`, mend what `reason` and `missing` say, and repeat the command. If a run's `result` is `crashed`, follow its `remedy`. \
         If the study is blocked, stop. Never edit \
         workflow_queue.json, workflow_events.jsonl or anything in results/. A result that is `not_met` is a result: report it."
    )
}

/// Refuses a program that cannot be started, since no further start would change that. `path` is
/// the agent's `PATH`.
fn check_program(program: &str, path: &str) -> Result<(), Refusal> {
    let can_run = |file: &Path| {
        file.is_file() && rustix::fs::access(file, rustix::fs::Access::EXEC_OK).is_ok()
    };
    let is_found = if program.contains('/') {
        can_run(Path::new(program))
    } else {
        std::env::split_paths(path).any(|folder| can_run(&folder.join(program)))
    };
    if is_found {
        return Ok(());
    }
    Err(Refusal::bad_input(
        format!("the agent's program `{program}` does not exist, or is not executable"),
        "correct the command after `--`; it is looked for from the current directory, or on PATH",
    ))
}

fn ending_of(result: &RunResult) -> String {
    match (&result.error, result.exit_code) {
        (Some(error), _) => error.clone(),
        (None, Some(code)) => format!("exit code {code}"),
        (None, None) => "killed by a signal".to_owned(),
    }
}

fn stopped(status: &str, message: String, remedy: String) -> Reply {
    Reply {
        exit: 1,
        ..Reply::new(status)
    }
    .with("message", message)
    .with("remedy", remedy)
}

impl Engine<'_> {
    pub(super) fn supervise(&self, args: &Args) -> anyhow::Result<Reply> {
        let job = self.open()?.link.job;
        self.client.retry_until(None);
        let backoff = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(args.pause).min(LONGEST_PAUSE))
            .with_max_delay(LONGEST_PAUSE)
            .with_max_times(args.max_stalls as usize - 1);
        let mut pauses = backoff.build();
        let mut finished_before = None;
        let mut ending = String::new();
        let mut starts = 0_u64;
        let reply = loop {
            let finished = match self.standing()? {
                Standing::Closed => break self.verify_close()?,
                Standing::Blocked(why) => {
                    break stopped(
                        "blocked",
                        why,
                        format!("`muster status {job}` says how to go on"),
                    );
                }
                Standing::Open(finished) => finished,
            };
            if finished_before != Some(finished) {
                pauses = backoff.build();
            } else if let Some(pause) = pauses.next() {
                errln!(
                    "the agent finished no unit ({ending}); it starts again in {}",
                    text::duration(pause.as_millis() as u64)
                );
                std::thread::sleep(pause);
            } else {
                let message = format!(
                    "the agent finished no unit in {}, last with: {ending}",
                    text::count(args.max_stalls, "start")
                );
                break stopped(
                    "stalled",
                    message,
                    "read what it printed, mend that, and supervise it again".to_owned(),
                );
            }
            finished_before = Some(finished);
            starts += 1;
            ending = ending_of(&self.run_agent(args)?);
        };
        Ok(reply.with("starts", starts))
    }

    fn standing(&self) -> anyhow::Result<Standing> {
        let view = self.open()?.sync(&self.client, Refresh::New)?;
        let status = self.client.status(view.job)?;
        if view.summary.closed {
            return Ok(Standing::Closed);
        }
        let is_over_budget =
            view.summary.reason.is_some() && view.summary.budget.is_used_up_by(view.summary.spent);
        if is_over_budget || matches!(status.state, JobState::Blocked | JobState::Cancelled) {
            let why = view
                .summary
                .reason
                .unwrap_or_else(|| format!("its job is {}", status.state));
            return Ok(Standing::Blocked(why));
        }
        let finished = view
            .steps
            .iter()
            .filter(|step| matches!(step.status, Status::Done | Status::Skipped));
        Ok(Standing::Open(finished.count()))
    }

    /// Returns the variables with which the agent finds `muster` and this pool. A keeper passes on none of
    /// muster's own.
    fn variables_for_agent(&self) -> anyhow::Result<Vec<(String, String)>> {
        let mut env = BTreeMap::new();
        for (name, value) in std::env::vars_os() {
            if let Some(name) = name.to_str().filter(|name| is_pool_variable(name)) {
                env.insert(name.to_owned(), value.to_string_lossy().into_owned());
            }
        }
        if let Ok(home) = muster_client::home() {
            env.insert(
                "MUSTER_HOME".to_owned(),
                std::path::absolute(home)?.to_string_lossy().into_owned(),
            );
        }
        if let Some(server) = self.server {
            env.insert("MUSTER_SERVER".to_owned(), server.to_owned());
        }
        let mut folders: Vec<_> =
            std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()).collect();
        folders.extend(std::env::current_exe()?.parent().map(Path::to_owned));
        env.insert(
            "PATH".to_owned(),
            std::env::join_paths(folders)?
                .to_string_lossy()
                .into_owned(),
        );
        Ok(env.into_iter().collect())
    }

    /// Runs the agent until none of its processes is left. Its output goes to standard error.
    fn run_agent(&self, args: &Args) -> anyhow::Result<RunResult> {
        let root = self.args.project_root.canonicalize()?;
        let prompt = instructions(&root, self.args.worker.as_deref());
        let argv: Vec<String> = args
            .agent
            .iter()
            .map(|word| word.replace(PROMPT_WORD, &prompt))
            .collect();
        let mut env = self.variables_for_agent()?;
        let path = env.iter().find(|(name, _)| name == "PATH");
        check_program(&argv[0], path.map_or("", |(_, value)| value))?;
        env.push(("MUSTER_PROMPT".to_owned(), prompt));
        env.push((
            "MUSTER_PROJECT_ROOT".to_owned(),
            root.to_string_lossy().into_owned(),
        ));
        let scratch = tempfile::tempdir()?;
        let started = Instant::now();
        let may_go_on = |output: &[u8]| {
            std::io::stderr().write_all(output).ok();
            started.elapsed() < Duration::from_millis(args.timeout)
        };
        Ok(standalone::run(
            &argv,
            &std::env::current_dir()?,
            scratch.path(),
            env,
            may_go_on,
        )?)
    }
}
