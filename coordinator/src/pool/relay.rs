//! Passes users' calls to the workers that run their attempts, and the answers back.
//!
//! A worker has no open port, so it comes for its calls. It does so only when a heartbeat's reply has told it
//! of one, and then keeps a request waiting here for as long as calls keep coming. A call stays listed until
//! it is answered or its client gives up. Nothing here is stored: after a restart, clients repeat their calls.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use muster_proto::channel::{Calls, Delivery};
use muster_proto::{Refusal, Token, WorkerName, limits, wire};
use tokio::sync::{oneshot, watch};
use tokio::time::{Instant, timeout, timeout_at};

/// How long a worker's request waits for a call.
const WORKER_WAIT: Duration = Duration::from_millis(limits::CALL_WAIT_MS);
/// How long a call waits for its answer: as long as a keeper may hold it back, and the time for the way.
const ANSWER_WAIT: Duration = Duration::from_millis(limits::CALL_WAIT_MS + 5_000);
/// A worker that has not taken a call after this long is woken, and woken again each time that it passes.
const WAKE_AFTER: Duration = Duration::from_millis(50);
const WAKE_AGAIN_AFTER: Duration = Duration::from_secs(1);

/// A call that has not been answered.
struct WaitingCall {
    worker: WorkerName,
    token: Token,
    caller: String,
    frame: Vec<u8>,
    was_taken: bool,
    answer_to: oneshot::Sender<Bytes>,
}

#[derive(Default)]
struct State {
    last_number: u64,
    calls: BTreeMap<u64, WaitingCall>,
    /// For each worker that has come for calls, a channel that changes with each new one.
    arrivals: HashMap<WorkerName, watch::Sender<()>>,
}

/// The calls on their way between users and workers.
pub struct Relay {
    /// Tells this start's calls from those of an earlier one, which had the same numbers.
    id: u64,
    state: Mutex<State>,
}

/// Takes a call off the list when its client has been answered, or has gone.
struct Listed<'a> {
    relay: &'a Relay,
    number: u64,
}

impl Drop for Listed<'_> {
    fn drop(&mut self) {
        self.relay.lock().calls.remove(&self.number);
    }
}

impl Relay {
    /// Returns a relay with no calls. `id` must be random.
    pub fn new(id: u64) -> Relay {
        Relay {
            id,
            state: Mutex::default(),
        }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Has `worker` deliver a call, and returns the frame of the answer. `wake` makes the worker send a heartbeat.
    pub async fn call(
        &self,
        worker: &WorkerName,
        delivery: &Delivery,
        bytes: &[u8],
        wake: impl Fn(),
    ) -> Result<Bytes, Refusal> {
        let (answer_to, mut answer) = oneshot::channel();
        let listed = self.list(WaitingCall {
            worker: worker.clone(),
            token: delivery.token,
            caller: delivery.caller.clone(),
            frame: wire::encode(delivery, bytes),
            was_taken: false,
            answer_to,
        })?;
        let deadline = Instant::now() + ANSWER_WAIT;
        let mut pause = WAKE_AFTER;
        while Instant::now() < deadline {
            if let Ok(Ok(frame)) = timeout(pause, &mut answer).await {
                return Ok(frame);
            }
            let is_untaken = |call: &WaitingCall| !call.was_taken;
            if self
                .lock()
                .calls
                .get(&listed.number)
                .is_some_and(is_untaken)
            {
                wake();
            }
            pause = WAKE_AGAIN_AFTER;
        }
        Err(Refusal::unavailable(
            format!("the worker {worker} does not answer"),
            "see `muster workers`",
        ))
    }

    fn list(&self, call: WaitingCall) -> Result<Listed<'_>, Refusal> {
        let mut state = self.lock();
        let of_caller = state.calls.values().filter(|it| it.caller == call.caller);
        if state.calls.len() >= limits::WAITING_CALLS
            || of_caller.count() >= limits::WAITING_CALLS_PER_CALLER
        {
            return Err(Refusal::unavailable(
                "the coordinator carries too many terminals and forwarded connections",
                "close some",
            ));
        }
        if let Some(arrivals) = state.arrivals.get(&call.worker) {
            arrivals.send_replace(());
        }
        state.last_number += 1;
        let number = state.last_number;
        state.calls.insert(number, call);
        Ok(Listed {
            relay: self,
            number,
        })
    }

    /// Whether a call waits for `worker`.
    pub fn has_calls_for(&self, worker: &WorkerName) -> bool {
        self.lock().calls.values().any(|it| it.worker == *worker)
    }

    /// Returns a worker's calls after the one that it names, with their frames. It waits a while if there are none.
    pub async fn take(&self, worker: &WorkerName, relay: u64, after: u64) -> (Calls, Vec<u8>) {
        let after = if relay == self.id { after } else { 0 };
        let deadline = Instant::now() + WORKER_WAIT;
        let mut arrivals = self
            .lock()
            .arrivals
            .entry(worker.clone())
            .or_default()
            .subscribe();
        loop {
            let (calls, frames) = self.take_now(worker, after);
            if !calls.calls.is_empty() || timeout_at(deadline, arrivals.changed()).await.is_err() {
                self.forget_unless_awaited(arrivals);
                return (calls, frames);
            }
        }
    }

    fn forget_unless_awaited(&self, arrivals: watch::Receiver<()>) {
        drop(arrivals);
        self.lock().arrivals.retain(|_, it| !it.is_closed());
    }

    fn take_now(&self, worker: &WorkerName, after: u64) -> (Calls, Vec<u8>) {
        let mut calls = Vec::new();
        let mut frames = Vec::new();
        for (&number, call) in self.lock().calls.range_mut(after.saturating_add(1)..) {
            if call.worker != *worker {
                continue;
            }
            if frames.len() + call.frame.len() > limits::PART_BYTES {
                break;
            }
            call.was_taken = true;
            calls.push((number, call.token, call.frame.len()));
            frames.extend(&call.frame);
        }
        let relay = self.id;
        (Calls { relay, calls }, frames)
    }

    /// Passes on an answer, if its call still waits and was meant for this worker.
    pub fn answer(&self, worker: &WorkerName, relay: u64, number: u64, frame: Bytes) {
        let mut state = self.lock();
        let is_its_own = |call: &WaitingCall| relay == self.id && call.worker == *worker;
        if state.calls.get(&number).is_some_and(is_its_own)
            && let Some(call) = state.calls.remove(&number)
        {
            call.answer_to.send(frame).ok();
        }
    }
}
