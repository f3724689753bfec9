//! Answers the local pool's worker on a Unix socket. Only the home's owner can reach it.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use bytes::Bytes;
use futures_util::{SinkExt, StreamExt};
use muster_engine::decider::Notice;
use muster_engine::decider::commands::RecordPing;
use muster_engine::queue::ping_period;
use muster_proto::wire::local::{SOCKET, WAKE, frame, split};
use muster_proto::{WorkerName, disk};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio_util::codec::{Framed, LengthDelimitedCodec};

use super::requests::{self, IN_FLIGHT};
use super::transfers::{Transfers, is_heartbeat};
use crate::pool::Pool;

/// A worker says its name as soon as it has connected. A connection that does not is closed after this long.
const GREETING: Duration = Duration::from_secs(20);

/// Lets lease time pass for as long as the decider answers.
pub fn start_pings(pool: Arc<Pool>) {
    tokio::spawn(async move {
        loop {
            // A store that refuses is a gap like any other: no lease time passes.
            pool.decider.ask(RecordPing).await.ok();
            tokio::time::sleep(ping_period(pool.settings.lease_ms)).await;
        }
    });
}

/// Makes the socket, and answers on it from now on.
pub fn serve(pool: Arc<Pool>, mut notices: mpsc::Receiver<Notice>) -> anyhow::Result<()> {
    disk::if_found(std::fs::remove_file(SOCKET))?;
    let listener = UnixListener::bind(SOCKET).context("cannot make the local pool's socket")?;
    let transfers = Transfers::start()?;
    tokio::spawn(async move {
        let wake = watch::Sender::new(());
        loop {
            tokio::select! {
                Ok((stream, _)) = listener.accept() => {
                    tokio::spawn(serve_worker(pool.clone(), transfers.clone(), stream, wake.subscribe()));
                }
                // One worker uses the socket, so any notice may be for it.
                Some(_) = notices.recv() => wake.send_replace(()),
            }
        }
    });
    Ok(())
}

/// Answers one connection until it ends.
async fn serve_worker(
    pool: Arc<Pool>,
    transfers: Transfers,
    stream: UnixStream,
    mut wake: watch::Receiver<()>,
) -> Option<()> {
    let mut frames = Framed::new(stream, LengthDelimitedCodec::new());
    let greeting = tokio::time::timeout(GREETING, frames.next())
        .await
        .ok()??
        .ok()?;
    let worker: WorkerName = str::from_utf8(&greeting).ok()?.parse().ok()?;
    let mut answers = JoinSet::new();
    loop {
        let answer = tokio::select! {
            request = frames.next(), if answers.len() < IN_FLIGHT => {
                let request = request?.ok()?.freeze();
                let (number, message) = split(&request)?;
                let message = request.slice_ref(message);
                // A task of its own, so that it is carried through even if the worker goes.
                let answer = if is_heartbeat(&message) {
                    tokio::spawn(requests::answer(pool.clone(), worker.clone(), message))
                } else {
                    tokio::spawn(transfers.clone().answer(pool.clone(), worker.clone(), message))
                };
                answers.spawn(async move { Some(frame(number, &answer.await.ok()?)) });
                continue;
            }
            Some(answer) = answers.join_next() => answer.ok()??,
            Ok(()) = wake.changed() => frame(WAKE, &[]),
        };
        frames.send(Bytes::from(answer)).await.ok()?;
    }
}
