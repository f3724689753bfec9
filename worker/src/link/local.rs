//! The worker's end of the local pool's socket. It reconnects for as long as the worker runs.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{SinkExt, StreamExt};
use muster_proto::wire::local::{SOCKET, WAKE, frame, split};
use muster_proto::{Refusal, WorkerName};
use tokio::net::UnixStream;
use tokio::sync::{Notify, mpsc, oneshot};
use tokio_util::codec::{Framed, LengthDelimitedCodec};

use super::unreachable;
use crate::mutex::lock;

type Call = (Vec<u8>, oneshot::Sender<Bytes>);

pub struct Socket(mpsc::Sender<Call>);

impl Socket {
    pub fn open(name: WorkerName, wake: Arc<Notify>) -> Socket {
        let (calls, mut receiver) = mpsc::channel::<Call>(16);
        tokio::spawn(async move {
            loop {
                if let Ok(stream) = UnixStream::connect(SOCKET).await {
                    converse(stream, &name, &mut receiver, &wake).await;
                }
                // Dropping a call fails it.
                while receiver.try_recv().is_ok() {}
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
        });
        Socket(calls)
    }

    pub async fn exchange(&self, request: Vec<u8>) -> Result<Bytes, Refusal> {
        let (sender, answer) = oneshot::channel();
        self.0.send((request, sender)).await.map_err(unreachable)?;
        answer
            .await
            .map_err(|_| unreachable("its socket is closed"))
    }
}

/// Reads and writes side by side, since both ends may be sending large parts at once.
async fn converse(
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
            let (request, sender) = calls.recv().await?;
            lock(&waiting).insert(number, sender);
            sink.send(frame(number, &request).into()).await.ok()?;
        }
        Some(())
    };
    let read = async {
        while let Some(received) = frames.next().await {
            let received = received.ok()?.freeze();
            match split(&received)? {
                (WAKE, _) => wake.notify_one(),
                (number, answer) => drop(
                    lock(&waiting)
                        .remove(&number)?
                        .send(received.slice_ref(answer)),
                ),
            }
        }
        Some(())
    };
    tokio::select! { _ = write => {}, _ = read => {} }
}
