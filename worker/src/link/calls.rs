//! Fetches users' calls from the coordinator, brings each to the keeper of its attempt, and sends the answer back.
//!
//! A worker asks for calls only after a heartbeat's reply has told it of one, and stops when none has come for a
//! while. So a worker without a terminal costs nothing. A call or an answer that is lost is repeated by its client.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use backon::{ConstantBuilder, Retryable};
use bytes::Bytes;
use muster_proto::channel::{Answer, Calls};
use muster_proto::wire::{self, Request};
use muster_proto::{Refusal, Token, limits};
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};

use super::LinkError;
use crate::Worker;
use crate::keeper::channels;
use crate::mutex::lock;

/// The time for which the coordinator holds a request for calls back, and the time for the way.
const REQUEST_TIMEOUT: Duration = Duration::from_millis(limits::CALL_WAIT_MS + 5_000);
/// When no call has come for this long, the worker stops asking.
const STOP_ASKING_AFTER: Duration = Duration::from_secs(30);
const RETRY_PAUSE: Duration = Duration::from_millis(200);
/// An answer is sent again for as long as a broken connection usually takes to come back.
const ANSWER_RETRIES: ConstantBuilder = ConstantBuilder::new()
    .with_delay(RETRY_PAUSE)
    .with_max_times(25);

/// The attempts on this worker that take calls.
#[derive(Default)]
pub struct CallTargets {
    /// By lease, the folder in which the attempt's keeper listens.
    folders: Mutex<HashMap<Token, PathBuf>>,
    has_calls: Notify,
}

impl CallTargets {
    /// Has the calls for an attempt brought to the keeper in `folder`.
    pub fn add(&self, token: Token, folder: PathBuf) {
        lock(&self.folders).insert(token, folder);
    }

    /// Forgets an attempt whose command has ended.
    pub fn remove(&self, token: Token) {
        lock(&self.folders).remove(&token);
    }

    /// Has the worker ask for calls, unless it is doing so.
    pub fn note_waiting_calls(&self) {
        self.has_calls.notify_one();
    }
}

/// Serves calls for as long as the worker runs.
pub async fn serve_calls(worker: Arc<Worker>) {
    let threads = Arc::new(Semaphore::new(limits::WAITING_CALLS));
    let mut relay = 0;
    let mut after = 0;
    loop {
        worker.call_targets.has_calls.notified().await;
        let mut last_call = Instant::now();
        while last_call.elapsed() < STOP_ASKING_AFTER {
            let request = Request::Calls { relay, after };
            let asked = worker.link.ask::<Calls>(&request, &[], REQUEST_TIMEOUT);
            let Ok((taken, mut frames)) = asked.await else {
                tokio::time::sleep(RETRY_PAUSE).await;
                continue;
            };
            for (call, token, size) in taken.calls {
                relay = taken.relay;
                after = call;
                last_call = Instant::now();
                let frame = frames.split_to(size.min(frames.len()));
                if let Ok(permit) = threads.clone().acquire_owned().await {
                    let reply = Request::Answer { relay, call };
                    start_delivery(worker.clone(), token, frame, reply, permit);
                }
            }
        }
    }
}

/// Brings a call to its keeper on a thread, since the keeper may hold it back. `reply` carries the answer.
fn start_delivery(
    worker: Arc<Worker>,
    token: Token,
    frame: Bytes,
    reply: Request,
    permit: OwnedSemaphorePermit,
) {
    let deliver = move || {
        let folder = lock(&worker.call_targets.folders).get(&token).cloned();
        let answer = folder
            .and_then(|folder| channels::deliver(&folder, &frame).ok())
            .unwrap_or_else(|| wire::encode(&Ok::<_, Refusal>(Answer::NotRunning), &[]));
        // A task, since the worker may be ending, and a thread could not then wait on its runtime.
        worker.runtime.clone().spawn(async move {
            let send = || worker.link.ask::<()>(&reply, &answer, REQUEST_TIMEOUT);
            let is_cut_off = |error: &LinkError| {
                matches!(error, LinkError::Unreachable(_) | LinkError::WrongKey(_))
            };
            send.retry(ANSWER_RETRIES).when(is_cut_off).await.ok();
            drop(permit);
        });
    };
    std::thread::Builder::new().spawn(deliver).ok();
}
