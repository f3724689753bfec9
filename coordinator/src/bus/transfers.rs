//! Keeps workers' transfers apart from their heartbeats, on a runtime of their own.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use muster_proto::{Refusal, WorkerName};
use tokio::runtime::Handle;
use tokio::sync::Semaphore;

use super::requests;
use crate::pool::Pool;

/// The transfers' requests that are being answered at once, each with up to one part in memory. Further ones are
/// refused and repeated, because waiting for room would keep the heartbeats behind them unread.
const IN_FLIGHT: usize = 1024;
/// The threads on which transfers wait for the disk. More would not make one disk faster.
const THREADS: usize = 32;

/// Answers every request of a worker that is no heartbeat: files, logs and lists of inputs.
#[derive(Clone)]
pub struct Transfers {
    runtime: Handle,
    room: Arc<Semaphore>,
}

/// Whether a message is a `sync`, or the `hello` before the first. Only its start is read, since it may be large.
pub fn is_heartbeat(frame: &[u8]) -> bool {
    let json = frame.get(1..).unwrap_or_default();
    json.starts_with(br#"{"sync""#) || json.starts_with(br#""hello""#)
}

impl Transfers {
    /// Starts their runtime.
    pub fn start() -> io::Result<Transfers> {
        let runtime = crate::pool::runtimes::start("transfers", THREADS)?;
        Ok(Transfers {
            runtime,
            room: Arc::new(Semaphore::new(IN_FLIGHT)),
        })
    }

    /// The answer to one request.
    pub async fn answer(self, pool: Arc<Pool>, worker: WorkerName, frame: Bytes) -> Vec<u8> {
        let busy = || {
            let refusal =
                Refusal::unavailable("the coordinator is busy with other transfers", "try again");
            requests::refused(refusal)
        };
        let Ok(_permit) = self.room.try_acquire() else {
            return busy();
        };
        self.runtime
            .spawn(requests::answer(pool, worker, frame))
            .await
            .unwrap_or_else(|_| busy())
    }
}

#[cfg(test)]
mod tests {
    use muster_proto::ids::{HomeId, PoolKey};
    use muster_proto::wire::{Request, Sync, encode};

    use super::is_heartbeat;

    #[test]
    fn only_a_sync_and_a_hello_are_heartbeats() {
        let sync = Sync::new(PoolKey([0; 32]), (HomeId(Default::default()), 1), 1);
        assert!(is_heartbeat(&encode(&Request::Sync(Box::new(sync)), &[])));
        assert!(is_heartbeat(&encode(&Request::Hello, &[])));
        assert!(!is_heartbeat(&encode(
            &Request::Missing { hashes: Vec::new() },
            &[]
        )));
        assert!(!is_heartbeat(&[]));
    }
}
