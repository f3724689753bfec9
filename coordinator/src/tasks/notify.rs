//! Gives the events that need a person to their job's `notify`: in order, and at least once.
//!
//! An event is noted as waiting in the transaction that commits it. It is delivered from here and not
//! from a worker, because a pool whose workers are all busy or gone is just what a person must hear of.

use std::collections::HashMap;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use muster_engine::queue::Queue;
use muster_proto::JobId;
use muster_proto::attention::{AlertKind, Notify, POST_COMMAND};
use muster_proto::ledger::{Entry, Event};
use muster_proto::plan::{Command, Params, is_pool_variable, template};
use rustix::process::{Pid, Signal};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::Mutex;
use tokio::task::JoinSet;

use crate::decider::Transaction;
use crate::pool::Pool;
use crate::storage::store::Batch;

const PATIENCE: Duration = Duration::from_secs(60);
/// The pause before each try.
const TRIES: [Duration; 3] = [
    Duration::ZERO,
    Duration::from_secs(1),
    Duration::from_secs(5),
];
/// The events that are in memory. Others wait in the store.
const AT_ONCE: usize = 10_000;

pub fn is_wanted(queue: &Queue, event: &Event) -> bool {
    event.needs_attention()
        && !matches!(
            event,
            Event::Attention {
                call: AlertKind::Undelivered,
                ..
            }
        )
        && event
            .job()
            .is_some_and(|job| queue.job(job).is_ok_and(|job| job.plan.notify.is_some()))
}

pub async fn follow(pool: Arc<Pool>) {
    // Each job's events take turns, and its lock says whether its `notify` failed last time.
    let mut turns = HashMap::<JobId, Arc<Mutex<bool>>>::new();
    let mut running = JoinSet::new();
    let mut after = 0;
    loop {
        let room = AT_ONCE - running.len();
        let waiting = pool
            .blocking(move |pool| pool.store.read(|reader| reader.to_notify(after, room)))
            .await;
        for entry in waiting.unwrap_or_default() {
            after = entry.seq;
            let Some(job) = entry.event.job() else {
                continue;
            };
            running.spawn(deliver(
                pool.clone(),
                turns.entry(job).or_default().clone(),
                job,
                entry,
            ));
        }
        tokio::select! {
            () = pool.signals.undelivered.notified() => {}
            Some(_) = running.join_next() => turns.retain(|_, transaction| Arc::strong_count(transaction) > 1),
        }
    }
}

async fn deliver(
    pool: Arc<Pool>,
    transaction: Arc<Mutex<bool>>,
    job: JobId,
    entry: Entry,
) -> Option<()> {
    let mut is_broken = transaction.lock().await;
    let look_up = move |transaction: &mut Transaction| {
        transaction
            .load(job)
            .map(|job| (job.plan.notify.clone(), job.status()))
    };
    let (notify, status) = pool.decide(look_up).await.ok()?;
    let notify = notify?;
    let text = format!("{job} ({}): {}", status.name, entry.event.describe());
    let mut body = serde_json::json!(entry);
    body["job"] = job.to_string().into();
    body["name"] = status.name.into();
    body["text"] = text.clone().into();
    let folder = status
        .folder
        .filter(|folder| pool.is_local && std::path::Path::new(folder).is_dir());
    let mut result = Ok(());
    for pause in TRIES
        .into_iter()
        .take(if *is_broken { 1 } else { TRIES.len() })
    {
        tokio::time::sleep(pause).await;
        result = call(
            command(&notify, job, &text, folder.as_deref()),
            format!("{body}\n"),
        )
        .await;
        if result.is_ok() {
            break;
        }
    }
    *is_broken = result.is_err();
    if let Err(why) = result {
        tracing::warn!("the `notify` of {job} failed: {why}");
        pool.decide(move |transaction| {
            transaction
                .load(job)
                .map(drop)
                .map(|()| transaction.queue.note_undelivered(job, &why))
        })
        .await
        .ok();
    }
    pool.blocking(move |pool| {
        pool.store.commit(&Batch {
            to_notify: vec![(entry.seq, false)],
            ..Batch::default()
        })
    })
    .await
    .ok()
}

fn command(
    notify: &Notify,
    job: JobId,
    text: &str,
    folder: Option<&str>,
) -> tokio::process::Command {
    let own = || {
        vec![
            muster_proto::disk::own_program()
                .to_string_lossy()
                .into_owned(),
            POST_COMMAND.to_owned(),
        ]
    };
    let words = |run: &Command| {
        template::render(run, &Params::new())
            .map(|it| it.argv)
            .unwrap_or_default()
    };
    let (argv, url) = match notify {
        Notify::Run(run) => (words(run), ""),
        Notify::Url(url) => (own(), &url[..]),
    };
    let mut command = tokio::process::Command::new(argv.first().map_or("", String::as_str));
    let inherited = std::env::vars_os()
        .filter(|(name, _)| name == "MUSTER_HOME" || !is_pool_variable(&name.to_string_lossy()));
    command
        .args(argv.iter().skip(1))
        .env_clear()
        .envs(inherited);
    command.envs([
        ("MUSTER_JOB", &job.to_string()[..]),
        ("MUSTER_MESSAGE", &text.replace('\0', "")),
        ("MUSTER_URL", url),
    ]);
    folder
        .into_iter()
        .for_each(|folder| _ = command.current_dir(folder));
    command
}

async fn call(mut command: tokio::process::Command, input: String) -> Result<(), String> {
    command
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .process_group(0);
    let mut child = command
        .spawn()
        .map_err(|error| format!("it cannot be started: {error}"))?;
    let group = child.id().and_then(|pid| Pid::from_raw(pid as i32));
    let stdin = child.stdin.take();
    let stderr = child.stderr.take();
    let mut said = Vec::new();
    let converse = async {
        // It need not read what it is given.
        let feed = async { stdin?.write_all(input.as_bytes()).await.ok() };
        let listen = async {
            let mut stderr = stderr?;
            (&mut stderr).take(4096).read_to_end(&mut said).await.ok()?;
            tokio::io::copy(&mut stderr, &mut tokio::io::sink())
                .await
                .ok()
        };
        tokio::select! { biased; _ = async { tokio::join!(feed, listen, std::future::pending::<()>()) } => None, status = child.wait() => status.ok() }
    };
    match tokio::time::timeout(PATIENCE, converse).await {
        Ok(Some(status)) if status.success() => Ok(()),
        Ok(Some(status)) => Err(format!(
            "{status}; {}",
            String::from_utf8_lossy(&said).trim()
        )),
        _ => {
            group.map(|group| rustix::process::kill_process_group(group, Signal::KILL));
            Err("it took more than a minute".to_owned())
        }
    }
}
