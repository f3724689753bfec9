//! Gets workers from Slurm while units wait, and forgets temporary workers that have ended.
//!
//! The engine's [`Allocator`] decides, and this task makes the calls. The allocators are stored in one file of the
//! home, which is written before each submission and after each change. They are not in the ledger, but a backup holds that file.

mod commands;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use muster_engine::allocator::{Allocator, SeenWorker};
use muster_engine::decider::commands::{
    CountWantedWorkers, ForgetWorker, ListTemporaryWorkers, SetAllocators,
};
use muster_proto::api::Forgotten;
use muster_proto::files::to_json;
use muster_proto::invite::{InviteRequest, parse_host};
use muster_proto::slurm::{ALLOCATORS, AllocatorRow, Settings};
use muster_proto::{Refusal, WorkerName, disk, text};

use super::invites;
use crate::decider::wall_clock;
use crate::evidence;
use crate::pool::Pool;
use crate::storage::home::SLURM_ALLOCATORS;
use commands::Slurm;

/// How often the pool's own queue is looked at. Slurm is called far less often.
const LOOK_EVERY: Duration = Duration::from_secs(1);

fn now_ms() -> u64 {
    wall_clock().as_millisecond().max(0) as u64
}

/// Reads the stored allocators, and starts the task. A local pool needs it only once other workers can join.
pub async fn start(pool: &Arc<Pool>) -> anyhow::Result<()> {
    if pool.is_local && pool.settings.broker.is_none() {
        return Ok(());
    }
    let path = pool.home.folder.join(SLURM_ALLOCATORS);
    if let Some(bytes) = disk::if_found(std::fs::read(&path))? {
        let damaged = || {
            format!(
                "{} is damaged: remove it, and run `muster slurm add` again",
                path.display()
            )
        };
        *pool.allocators.lock().await = serde_json::from_slice(&bytes).with_context(damaged)?;
    }
    let pool = pool.clone();
    tokio::spawn(async move {
        tell_queue(&pool, &pool.allocators.lock().await).await;
        let mut holders = BTreeSet::new();
        while pool.fenced.borrow().is_none() {
            tokio::time::sleep(LOOK_EVERY).await;
            // This fails only while the store or the disk does, which is logged where that is found.
            if let Err(refusal) = look(&pool, &mut holders).await {
                tracing::debug!("the allocators have to wait: {refusal}");
            }
        }
    });
    Ok(())
}

async fn store(pool: &Arc<Pool>, allocators: &[Allocator]) -> Result<(), Refusal> {
    let bytes = to_json(&allocators);
    pool.blocking(move |pool| {
        Ok(disk::write_durably(
            &pool.home.folder.join(SLURM_ALLOCATORS),
            &bytes,
        )?)
    })
    .await
}

/// Tells the queue how the allocators stand. If that fails, the next look makes up for it.
async fn tell_queue(pool: &Pool, allocators: &[Allocator]) {
    let outlooks = Vec::from_iter(allocators.iter().map(|it| it.outlook(now_ms())));
    pool.decider.ask(SetAllocators(outlooks)).await.ok();
}

/// Lets each allocator act, and forgets the workers that have ended. `holders` are those that have a file's only copy.
async fn look(pool: &Arc<Pool>, holders: &mut BTreeSet<WorkerName>) -> Result<(), Refusal> {
    let mut allocators = pool.allocators.lock().await;
    let before = allocators.clone();
    let workers = pool.decider.ask(ListTemporaryWorkers).await?;
    for position in 0..allocators.len() {
        let allocator = &mut allocators[position];
        allocator.observe_workers(&workers, now_ms());
        let wanted = wanted(pool, allocator).await?;
        if allocator.begin_round(wanted, now_ms()) {
            run_round(pool, &mut allocators, position).await?;
        }
    }
    tell_queue(pool, &allocators).await;
    if *allocators != before {
        store(pool, &allocators).await?;
    }
    let is_allocated = |it: &SeenWorker| {
        allocators
            .iter()
            .any(|one| one.allocation_of(&it.name).is_some())
    };
    let ended = workers
        .into_iter()
        .filter(|it| it.has_ended && !is_allocated(it));
    let ended: BTreeSet<WorkerName> = ended.map(|it| it.name).collect();
    drop(allocators);
    holders.retain(|worker| ended.contains(worker));
    for worker in ended {
        if !holders.contains(&worker) && !forget(pool, &worker).await? {
            holders.insert(worker);
        }
    }
    Ok(())
}

async fn wanted(pool: &Pool, allocator: &Allocator) -> Result<u32, Refusal> {
    let prospect = allocator.prospect(now_ms());
    pool.decider.ask(CountWantedWorkers(prospect)).await
}

/// Forgets a worker and returns true, unless its home has the only copy of a file from an earlier start.
async fn forget(pool: &Arc<Pool>, worker: &WorkerName) -> Result<bool, Refusal> {
    let holder = worker.clone();
    let copies = pool.blocking(move |pool| evidence::only_copies(pool, &holder));
    if copies.await?.files > 0 {
        return Ok(false);
    }
    let forgotten = Forgotten {
        worker: worker.clone(),
        bulky_files: 0,
        notes: Vec::new(),
    };
    pool.decider.ask(ForgetWorker(forgotten)).await?;
    Ok(true)
}

/// Asks Slurm for one allocator's jobs, and then cancels or submits some.
async fn run_round(
    pool: &Arc<Pool>,
    allocators: &mut [Allocator],
    position: usize,
) -> Result<(), Refusal> {
    let allocator = &mut allocators[position];
    let slurm = Slurm::new(pool, &allocator.settings);
    let listed = match slurm.list().await {
        Ok(listed) => listed,
        Err(message) => {
            allocator.note_unanswered(message, now_ms());
            return Ok(());
        }
    };
    // A worker may have joined while Slurm was answering.
    let workers = pool.decider.ask(ListTemporaryWorkers).await?;
    allocator.observe_workers(&workers, now_ms());
    for id in allocator.observe_queue(listed, now_ms()) {
        fail(allocator, slurm.explain_failure(id).await);
    }
    while let Some(id) = allocator.take_old_log() {
        tokio::fs::remove_file(slurm.log(id)).await.ok();
    }
    let wanted = wanted(pool, allocator).await?;
    let needless = allocator.to_cancel(wanted);
    if !needless.is_empty() {
        match slurm.cancel_waiting().await {
            Ok(()) => allocator.note_cancelling(&needless),
            Err(message) => allocator.note_unanswered(message, now_ms()),
        }
    }
    for _ in 0..allocator.to_submit(wanted, now_ms()) {
        allocators[position].note_submitting(now_ms());
        store(pool, allocators).await?;
        let allocator = &mut allocators[position];
        match submit(pool, &slurm, allocator).await {
            Ok(id) => allocator.note_submitted(id),
            Err(message) => {
                fail(allocator, message);
                break;
            }
        }
    }
    Ok(())
}

fn fail(allocator: &mut Allocator, message: String) {
    tracing::warn!(
        "slurm {}: {}",
        allocator.settings.name,
        text::plain(&message)
    );
    allocator.note_failure(message, now_ms());
}

async fn submit(pool: &Arc<Pool>, slurm: &Slurm, allocator: &Allocator) -> Result<u64, String> {
    let invite = invite(pool, &allocator.settings, &allocator.added_by).await;
    slurm
        .submit(invite.map_err(|refusal| refusal.message)?.as_deref())
        .await
}

/// Returns the invite for any worker, unless the workers' flags say how they reach the pool.
async fn invite(
    pool: &Arc<Pool>,
    settings: &Settings,
    by: &str,
) -> Result<Option<String>, Refusal> {
    // With SSH hosts it has invites, but its nats-server is out of the nodes' reach.
    if pool.is_local {
        return Err(Refusal::wrong_state(
            "this is the local pool, which Slurm's nodes cannot join",
            "run `muster coordinator --nats-listen 0.0.0.0:4222` on this home first; it keeps the history",
        ));
    }
    let names_the_pool =
        |flag: &String| matches!(flag.split('=').next(), Some("--nats" | "--join"));
    if settings.worker_flags.iter().any(names_the_pool) {
        return Ok(None);
    }
    if pool.settings.broker.is_none() {
        return Err(Refusal::wrong_state(
            "this coordinator uses an outside NATS, so it cannot invite workers",
            "add --worker-flag=--nats=@FILE, where FILE holds that server's URL and the nodes can read it",
        ));
    }
    let request = InviteRequest {
        worker: None,
        host: settings.host.clone(),
        expires: None,
    };
    Ok(Some(
        invites::make(pool, request, by.to_owned()).await?.invite,
    ))
}

/// Adds an allocator for the token `by`, or changes the one that has its name, if Slurm would accept its jobs.
pub async fn add(
    pool: &Arc<Pool>,
    mut settings: Settings,
    by: String,
) -> Result<AllocatorRow, Refusal> {
    settings.check()?;
    let host = settings.host.as_deref().map(parse_host).transpose();
    settings.host = host.map_err(|why| Refusal::bad_input(why, "correct --host"))?;
    invite(pool, &settings, &by).await?;
    Slurm::new(pool, &settings).try_out().await.map_err(|message| {
        let remedy = "nothing was changed; check the flags, and that the coordinator's machine can submit to Slurm";
        Refusal::bad_input(message, remedy)
    })?;
    let mut allocators = pool.allocators.lock().await;
    let mut changed = allocators.clone();
    let known = changed
        .iter()
        .position(|it| it.settings.name == settings.name);
    let position = known.unwrap_or(changed.len());
    if position == ALLOCATORS {
        let message = format!("a pool has at most {ALLOCATORS} allocators");
        return Err(Refusal::bad_input(
            message,
            "`muster slurm remove NAME` removes one",
        ));
    }
    if known.is_none() {
        changed.push(Allocator::default());
    }
    changed[position].configure(settings, by);
    store(pool, &changed).await?;
    *allocators = changed;
    tell_queue(pool, &allocators).await;
    Ok(allocators[position].row(now_ms()))
}

/// Lists the allocators as they were last stored, so that a slow Slurm does not hold up the answer.
pub async fn list(pool: &Arc<Pool>) -> Result<Vec<AllocatorRow>, Refusal> {
    let read = |pool: &Pool| {
        let bytes = disk::if_found(std::fs::read(pool.home.folder.join(SLURM_ALLOCATORS)))?;
        let stored = serde_json::from_slice(bytes.as_deref().unwrap_or(b"[]"));
        Ok(stored.map_err(std::io::Error::other)?)
    };
    let allocators: Vec<Allocator> = pool.blocking(read).await?;
    Ok(allocators.iter().map(|it| it.row(now_ms())).collect())
}

/// Cancels an allocator's jobs, and then removes it. Returns it as it was.
pub async fn remove(pool: &Arc<Pool>, name: &str) -> Result<AllocatorRow, Refusal> {
    let mut allocators = pool.allocators.lock().await;
    let names = || allocators.iter().map(|it| it.settings.name.as_str());
    let Some(position) = names().position(|it| it == name) else {
        let message = format!("there is no allocator `{name}`");
        return Err(Refusal::not_found(message, text::suggest(name, names())));
    };
    let mut changed = allocators.clone();
    let removed = changed.remove(position);
    let cancelled = Slurm::new(pool, &removed.settings).cancel_all().await;
    if let Err(message) = cancelled
        && !removed.allocations.is_empty()
    {
        let remedy =
            "it stays, so that its allocations are not left behind; try again when Slurm answers";
        return Err(Refusal::wrong_state(message, remedy));
    }
    store(pool, &changed).await?;
    *allocators = changed;
    tell_queue(pool, &allocators).await;
    Ok(removed.row(now_ms()))
}
