//! Gives the events that need a person to their job's `notify`: in order, and at least once.
//!
//! An event is noted as waiting in the transaction that commits it. It is delivered from here and not
//! from a worker, because a pool whose workers are all busy or gone is just what a person must hear of.

use std::collections::HashMap;
use std::process::{ExitStatus, Stdio};
use std::sync::Arc;
use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use muster_engine::decider::commands::{GetNotifySettings, RecordNotified};
use muster_proto::attention::{Notify, POST_COMMAND};
use muster_proto::ledger::Entry;
use muster_proto::plan::{Params, is_pool_variable, template};
use muster_proto::{JobId, Refusal};
use rustix::process::{Pid, Signal};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, Command};
use tokio::sync::Mutex;
use tokio::task::JoinSet;

use crate::pool::Pool;

/// How long one call of a `notify` may take.
const TIME_LIMIT: Duration = Duration::from_secs(60);
/// A call that fails is repeated after 1 second, and then after 5.
const RETRIES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_secs(1))
    .with_factor(5.0)
    .with_max_times(2);
/// The most events that are in memory. Others wait in the store.
const AT_ONCE: usize = 10_000;
/// How much of a failed command's standard error is recorded.
const ERROR_BYTES: u64 = 4096;

/// What is known of one job's `notify`. Its events take turns at the lock around this.
#[derive(Default)]
struct Recipient {
    /// Whether the last event was given up. The next is then tried only once, so that a backlog drains.
    is_broken: bool,
}

/// Delivers the waiting events, for as long as the coordinator runs.
pub async fn follow(pool: Arc<Pool>) {
    let mut recipients = HashMap::<JobId, Arc<Mutex<Recipient>>>::new();
    let mut running = JoinSet::new();
    let mut after = 0;
    loop {
        let room = AT_ONCE - running.len();
        let read = move |pool: &Pool| pool.store.read(|reader| reader.to_notify(after, room));
        for entry in pool.blocking(read).await.unwrap_or_default() {
            after = entry.seq;
            if let Some(job) = entry.event.job() {
                let recipient = recipients.entry(job).or_default().clone();
                running.spawn(deliver(pool.clone(), recipient, job, entry));
            }
        }
        tokio::select! {
            () = pool.signals.notification_queued.notified() => {}
            Some(_) = running.join_next() => recipients.retain(|_, it| Arc::strong_count(it) > 1),
        }
    }
}

/// If the store fails meanwhile, the event is delivered after the next start.
async fn deliver(
    pool: Arc<Pool>,
    recipient: Arc<Mutex<Recipient>>,
    job: JobId,
    entry: Entry,
) -> Result<(), Refusal> {
    let mut recipient = recipient.lock().await;
    let settings = pool.decider.ask(GetNotifySettings(job)).await?;
    let Some(notify) = settings.notify else {
        return Ok(());
    };
    let text = format!("{job} ({}): {}", settings.name, entry.event.describe());
    let mut body = serde_json::json!(entry);
    body["job"] = job.to_string().into();
    body["name"] = settings.name.into();
    body["text"] = text.clone().into();
    let input = format!("{body}\n");
    let folder = settings
        .folder
        .filter(|folder| pool.is_local && std::path::Path::new(folder).is_dir());
    let try_once = || call(command(&notify, job, &text, folder.as_deref()), &input);
    let may_retry = !recipient.is_broken;
    let failure = try_once.retry(RETRIES).when(|_| may_retry).await.err();
    recipient.is_broken = failure.is_some();
    if let Some(why) = &failure {
        tracing::warn!("the `notify` of {job} failed: {why}");
    }
    pool.decider
        .ask(RecordNotified {
            job,
            event: entry.seq,
            failure,
        })
        .await
}

/// Returns the user's command, or for a webhook, muster's own command that posts its input.
fn command(notify: &Notify, job: JobId, text: &str, folder: Option<&str>) -> Command {
    let (argv, url) = match notify {
        Notify::Run(run) => {
            let rendered = template::render(run, &Params::new());
            (rendered.map(|it| it.argv).unwrap_or_default(), "")
        }
        Notify::Url(url) => {
            let program = muster_proto::disk::own_program()
                .to_string_lossy()
                .into_owned();
            (vec![program, POST_COMMAND.to_owned()], &url[..])
        }
    };
    let inherited = std::env::vars_os()
        .filter(|(name, _)| name == "MUSTER_HOME" || !is_pool_variable(&name.to_string_lossy()));
    let mut command = Command::new(argv.first().map_or("", String::as_str));
    command
        .args(argv.iter().skip(1))
        .env_clear()
        .envs(inherited)
        .env("MUSTER_JOB", job.to_string())
        .env("MUSTER_MESSAGE", text.replace('\0', ""))
        .env("MUSTER_URL", url)
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .process_group(0);
    if let Some(folder) = folder {
        command.current_dir(folder);
    }
    command
}

/// Runs the command with `input` on its standard input, or says why that failed.
async fn call(mut command: Command, input: &str) -> Result<(), String> {
    let mut child = command
        .spawn()
        .map_err(|error| format!("it cannot be started: {error}"))?;
    let group = child.id().and_then(|pid| Pid::from_raw(pid as i32));
    let mut errors = Vec::new();
    match tokio::time::timeout(TIME_LIMIT, feed_and_wait(&mut child, input, &mut errors)).await {
        Ok(Ok(status)) if status.success() => Ok(()),
        Ok(Ok(status)) => Err(format!(
            "{status}; {}",
            String::from_utf8_lossy(&errors).trim()
        )),
        _ => {
            if let Some(group) = group {
                rustix::process::kill_process_group(group, Signal::KILL).ok();
            }
            Err("it took more than a minute".to_owned())
        }
    }
}

/// Waits for the process alone. It need not read its input, and a child that it leaves may keep its pipes open.
async fn feed_and_wait(
    child: &mut Child,
    input: &str,
    errors: &mut Vec<u8>,
) -> std::io::Result<ExitStatus> {
    let stdin = child.stdin.take();
    let stderr = child.stderr.take();
    let feed = async { stdin?.write_all(input.as_bytes()).await.ok() };
    let listen = async {
        let mut stderr = stderr?;
        (&mut stderr)
            .take(ERROR_BYTES)
            .read_to_end(errors)
            .await
            .ok()?;
        tokio::io::copy(&mut stderr, &mut tokio::io::sink())
            .await
            .ok()
    };
    let serve_pipes = async {
        tokio::join!(feed, listen);
        std::future::pending().await
    };
    tokio::select! {
        biased;
        never = serve_pipes => never,
        status = child.wait() => status,
    }
}
