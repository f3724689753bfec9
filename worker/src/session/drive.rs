//! Carries a session's requests over a link, until it ends.

use futures_util::future::OptionFuture;
use muster_proto::Refusal;
use muster_proto::wire::{Hello, Request};
use tokio::sync::{Notify, mpsc};

use super::{Answer, Host, Question, Session};
use crate::link::Link;

async fn ask(link: &Link, Question { request, bytes, patience }: Question) -> Result<Answer, Refusal> {
    Ok(match request {
        Request::Hello => Answer::Greeted(link.ask::<Hello>(&request, &bytes, patience).await?.0.key),
        _ => Answer::Synced(link.ask(&request, &bytes, patience).await?.0),
    })
}

/// What a worker can be told from outside.
pub enum Signal {
    Stop,
    Restart,
}

/// `signal` returns each time that the worker is told something.
pub async fn drive<H: Host>(
    session: &mut Session<H>,
    (link, wake): (&Link, &Notify),
    mut news: mpsc::Receiver<H::News>,
    mut signal: impl AsyncFnMut() -> Signal,
) -> anyhow::Result<()> {
    let mut asking = None;
    loop {
        if let Some(question) = session.step()? {
            asking = Some(Box::pin(ask(link, question)));
        }
        let due = session.due();
        tokio::select! {
            biased;
            Some(first) = news.recv() => {
                // Together, so that they share a request.
                std::iter::successors(Some(first), |_| news.try_recv().ok()).for_each(|it| session.take(it));
            }
            Some(answer) = async { Some(asking.as_mut()?.await) } => {
                asking = None;
                if session.hear(answer)? {
                    return Ok(());
                }
            }
            () = wake.notified() => session.wake(),
            signal = signal() => match signal {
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
