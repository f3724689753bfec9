//! The worker's end of the local pool's socket. It reconnects for as long as the worker runs.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use backon::Retryable;
use bytes::Bytes;
use futures_util::{SinkExt, StreamExt};
use muster_proto::WorkerName;
use muster_proto::wire::local::{SOCKET, WAKE, frame, split};
use tokio::net::UnixStream;
use tokio::sync::{Notify, mpsc, oneshot};
use tokio_util::codec::{Framed, LengthDelimitedCodec};

use super::{LinkError, retry_every};
use crate::mutex::lock;

const RECONNECT_PAUSE: Duration = Duration::from_millis(50);

/// An encoded request, and where its answer is to be sent.
struct Call {
    request: Vec<u8>,
    answer_to: oneshot::Sender<Bytes>,
}

/// A connection to the local pool's coordinator, which carries many requests at once.
pub struct LocalSocket(mpsc::Sender<Call>);

impl LocalSocket {
    /// Starts the task that connects. `wake` is notified on each connection, and whenever the
    /// coordinator asks for a sync.
    pub fn open(name: WorkerName, wake: Arc<Notify>) -> LocalSocket {
        let (calls, mut receiver) = mpsc::channel::<Call>(16);
        tokio::spawn(async move {
            loop {
                let connected = (|| UnixStream::connect(SOCKET))
                    .retry(retry_every(RECONNECT_PAUSE))
                    .notify(|_, _| fail_queued(&mut receiver))
                    .await;
                if let Ok(stream) = connected {
                    serve_connection(stream, &name, &mut receiver, &wake).await;
                }
                fail_queued(&mut receiver);
                tokio::time::sleep(RECONNECT_PAUSE).await;
            }
        });
        LocalSocket(calls)
    }

    /// Sends a request, and waits for its answer.
    pub async fn exchange(&self, request: Vec<u8>) -> Result<Bytes, LinkError> {
        let (answer_to, answer) = oneshot::channel();
        self.0
            .send(Call { request, answer_to })
            .await
            .map_err(LinkError::unreachable)?;
        answer
            .await
            .map_err(|_| LinkError::unreachable("its socket is closed"))
    }
}

/// Fails the calls that wait for a connection, by dropping them.
fn fail_queued(calls: &mut mpsc::Receiver<Call>) {
    while calls.try_recv().is_ok() {}
}

/// Sends calls and passes on their answers until the connection breaks. It reads and writes side by
/// side, since both ends may be sending large parts at once.
async fn serve_connection(
    stream: UnixStream,
    name: &WorkerName,
    calls: &mut mpsc::Receiver<Call>,
    wake: &Notify,
) {
    let (mut sink, mut frames) = Framed::new(stream, LengthDelimitedCodec::new()).split();
    let waiting = std::sync::Mutex::new(HashMap::<u64, oneshot::Sender<Bytes>>::new());
    let write = async {
        sink.send(Bytes::from(name.to_string())).await.ok()?;
        wake.notify_one();
        for number in WAKE + 1.. {
            let Call { request, answer_to } = calls.recv().await?;
            lock(&waiting).insert(number, answer_to);
            sink.send(frame(number, &request).into()).await.ok()?;
        }
        Some(())
    };
    let read = async {
        while let Some(received) = frames.next().await {
            let received = received.ok()?.freeze();
            match split(&received)? {
                (WAKE, _) => wake.notify_one(),
                (number, answer) => {
                    let answer_to = lock(&waiting).remove(&number)?;
                    // The caller may have timed out.
                    answer_to.send(received.slice_ref(answer)).ok();
                }
            }
        }
        Some(())
    };
    tokio::select! { _ = write => {}, _ = read => {} }
}
