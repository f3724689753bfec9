//! The one place where a keeper waits while its command runs: for an order, a new worker, a call,
//! a signal, output, or a deadline.

use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec};

use super::WorkerConnection;
use super::channels::Channels;
use super::linger::Linger;
use super::output::Output;

/// A later deadline is waited for in several steps, so that the timeout always fits `poll`.
const LONGEST_WAIT: Duration = Duration::from_secs(3600);

/// The inputs of a keeper that can be read without blocking.
#[derive(Default)]
pub(super) struct Readable {
    pub order: bool,
    pub new_worker: bool,
    pub call: bool,
    pub signal: bool,
    /// In the order of [`Output::pipes`].
    pub pipes: [bool; 3],
}

/// Waits until an input can be read, or until `deadline`.
pub(super) fn wait(
    connection: &WorkerConnection,
    linger: &Linger<'_>,
    output: &Output,
    channels: &Channels<'_>,
    deadline: Option<Instant>,
) -> Readable {
    if !connection.orders.buffer().is_empty() {
        return Readable {
            order: true,
            ..Readable::default()
        };
    }
    let (orders, listener) = if linger.is_worker_gone() {
        (None, linger.listener())
    } else {
        (Some(connection.orders.get_ref().as_fd()), None)
    };
    let [out, err, metrics] = output.pipes();
    let inputs = [
        orders,
        listener,
        // A worker that takes the command over is greeted first, and its calls are then known to be its own.
        channels.listener().filter(|_| !linger.is_worker_gone()),
        Some(connection.signals.as_fd()),
        out,
        err,
        metrics,
    ];
    let mut polled: Vec<PollFd<'_>> = inputs
        .iter()
        .flatten()
        .map(|fd| PollFd::new(fd, PollFlags::IN))
        .collect();
    let timeout = deadline.and_then(|deadline| {
        let left = deadline.saturating_duration_since(Instant::now());
        Timespec::try_from(left.min(LONGEST_WAIT)).ok()
    });
    // A signal interrupts this wait, and then its pipe ends the next.
    rustix::event::poll(&mut polled, timeout.as_ref()).ok();
    let mut results = polled.iter().map(|polled| !polled.revents().is_empty());
    let [order, new_worker, call, signal, pipes @ ..] =
        inputs.map(|input| input.is_some() && results.next().unwrap_or(false));
    Readable {
        order,
        new_worker,
        call,
        signal,
        pipes,
    }
}
