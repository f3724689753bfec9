//! Advances every job whose driver is due, each in a task of its own, so that a slow one holds up no other.

use std::collections::HashSet;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use muster_engine::queue::Job;
use muster_engine::{JobStorage, driver};
use muster_proto::{Code, JobId, Refusal};
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::moves::{MoveOrigin, make_move};
use crate::pool::{Pool, runtimes};

/// The most moves that are worked out at once. Further ones wait for a thread.
const THREADS: usize = 64;
/// The pause before a job is tried again, after its move has met a passing fault.
const PAUSE: Duration = Duration::from_secs(1);

/// Advances due jobs for as long as the coordinator runs.
pub fn start(pool: Arc<Pool>) -> io::Result<()> {
    let due_jobs = pool.signals.due_jobs.subscribe();
    let advance_or_pause = move |id| {
        let pool = pool.clone();
        async move {
            if let Err(why) = advance(&pool, id).await {
                tracing::warn!("{id} could not be moved on, and will be tried again: {why}");
                tokio::time::sleep(PAUSE).await;
            }
        }
    };
    runtimes::start("drivers", THREADS)?.spawn(advance_each(due_jobs, advance_or_pause));
    Ok(())
}

/// Keeps one call of `advance` running for each job that is due.
async fn advance_each<F: Future<Output = ()> + Send + 'static>(
    mut due_jobs: watch::Receiver<Vec<JobId>>,
    advance: impl Fn(JobId) -> F,
) {
    let mut advancing = HashSet::new();
    let mut tasks = JoinSet::new();
    loop {
        let due = due_jobs.borrow_and_update().clone();
        for id in due {
            if advancing.insert(id) {
                let advanced = advance(id);
                tasks.spawn(async move {
                    advanced.await;
                    id
                });
            }
        }
        tokio::select! {
            Ok(()) = due_jobs.changed() => {}
            Some(Ok(id)) = tasks.join_next() => drop(advancing.remove(&id)),
            else => return,
        }
    }
}

/// Makes a job's next move. A fault that will not pass blocks the job, with its reason.
async fn advance(pool: &Arc<Pool>, id: JobId) -> Result<(), Refusal> {
    let next = |job: &Job, storage: &mut dyn JobStorage, now| {
        Ok(((), driver::next_move(job, storage, now)?))
    };
    let cause = match make_move(pool, id, MoveOrigin::default(), next).await {
        Err(cause) if cause.code != Code::Unavailable => cause,
        result => return result,
    };
    let block = move |job: &Job, storage: &mut dyn JobStorage, now| {
        Ok(((), driver::blocking_move(job, storage, now, &cause)?))
    };
    make_move(pool, id, MoveOrigin::default(), block).await
}

#[cfg(test)]
mod tests {
    use tokio::sync::mpsc;

    use super::*;

    #[tokio::test]
    async fn a_driver_that_never_finishes_holds_up_no_other_and_is_not_started_twice() {
        let stuck = JobId(1);
        let quick = JobId(2);
        let (_sender, due_jobs) = watch::channel(vec![stuck, quick]);
        let (starts, mut started) = mpsc::channel(1);
        tokio::spawn(advance_each(due_jobs, move |id| {
            let starts = starts.clone();
            async move {
                starts.send(id).await.ok();
                if id == stuck {
                    std::future::pending::<()>().await;
                }
            }
        }));
        let mut order = Vec::new();
        for _ in 0..5 {
            order.push(started.recv().await.unwrap());
        }
        assert_eq!(order, [stuck, quick, quick, quick, quick]);
    }
}
