//! The async loop that connects a [`Session`] to a real link, a clock and signals.

use futures_util::future::OptionFuture;
use muster_proto::Refusal;
use muster_proto::wire::{Hello, Request};
use tokio::sync::{Notify, mpsc};

use super::{Host, OutgoingRequest, Reply, Session};
use crate::link::Link;

async fn send(
    link: &Link,
    OutgoingRequest {
        request,
        bytes,
        timeout,
    }: OutgoingRequest,
) -> Result<Reply, Refusal> {
    Ok(match request {
        Request::Hello => Reply::Greeted(link.ask::<Hello>(&request, &bytes, timeout).await?.0.key),
        _ => Reply::Synced(link.ask(&request, &bytes, timeout).await?.0),
    })
}

/// A request from outside for the worker to end.
pub enum Signal {
    /// Hand the running units back, and exit. A second `Stop` exits at once.
    Stop,
    /// Take no more units, hand back those that have a checkpoint, and exit when the others have ended.
    Drain,
    /// Exit as soon as the next worker can take the running units over.
    Restart,
}

/// Runs `session` until it ends, sending its requests over `link` and passing it the host's
/// `events`. `wake` makes it sync now. `signal` returns each time that the worker gets a signal.
pub async fn drive<H: Host>(
    session: &mut Session<H>,
    (link, wake): (&Link, &Notify),
    mut events: mpsc::Receiver<H::Event>,
    mut signal: impl AsyncFnMut() -> Signal,
) -> anyhow::Result<()> {
    let mut in_flight = None;
    loop {
        if let Some(request) = session.step()? {
            in_flight = Some(Box::pin(send(link, request)));
        }
        let due = session.due();
        tokio::select! {
            biased;
            Some(first) = events.recv() => {
                // Together, so that they share a request.
                std::iter::successors(Some(first), |_| events.try_recv().ok()).for_each(|it| session.handle_event(it));
            }
            Some(reply) = async { Some(in_flight.as_mut()?.await) } => {
                in_flight = None;
                if session.handle_reply(reply)? {
                    return Ok(());
                }
            }
            () = wake.notified() => session.wake(),
            signal = signal() => match signal {
                Signal::Drain => session.begin_to_drain(),
                Signal::Restart => session.begin_to_restart(),
                Signal::Stop if session.begin_to_stop() => {
                    tracing::warn!("stopping at once; running units lose their leases");
                    return Ok(());
                }
                Signal::Stop => {}
            },
            Some(()) = OptionFuture::from(due.map(|due| tokio::time::sleep_until(due.into()))) => {}
        }
    }
}
