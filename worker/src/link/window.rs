//! Limits how many parts of files are being transferred at once, and adapts that limit to the speed of the network.
//!
//! On a fast network, several parts at once hide the round trip. On a slow network they would only wait in a
//! buffer, time out, and be sent again. The widest window is only for a network whose round trip is what limits it,
//! since parts that queue at NATS stand before other workers' requests.

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use std::time::Duration;

use muster_proto::limits::PART_BYTES;
use tokio::sync::{Semaphore, SemaphorePermit};

/// The most parts that are on their way at once.
pub const WIDEST: u32 = 16;
/// The same while parts take longer than they could, because they wait for each other.
const WHILE_QUEUEING: u32 = 8;
/// The same before anything is known of the network.
const AT_FIRST: u32 = 4;
/// After a part that took this long, parts go one at a time.
const SLOW: Duration = Duration::from_secs(4);
/// After a large part that took less than this, twice as many go at once.
const QUICK: Duration = Duration::from_secs(1);

/// The room for parts on the worker's connection for transfers.
pub struct Window {
    permits: Semaphore,
    /// How many of the [`WIDEST`] permits one part takes.
    cost: AtomicU32,
    /// The shortest time that a large part has taken, in microseconds.
    quickest: AtomicU64,
}

impl Window {
    /// Returns the window for a network of which nothing is known yet.
    pub fn new() -> Window {
        Window {
            permits: Semaphore::new(WIDEST as usize),
            cost: AtomicU32::new(WIDEST / AT_FIRST),
            quickest: AtomicU64::new(u64::MAX),
        }
    }

    /// Waits until one more part may go. It counts until the result is dropped.
    pub async fn enter(&self) -> Option<SemaphorePermit<'_>> {
        self.permits
            .acquire_many(self.cost.load(Ordering::Relaxed))
            .await
            .ok()
    }

    /// Learns from a request that moved `bytes`, and was answered or given up after `took`.
    pub fn observe(&self, bytes: usize, took: Duration) {
        if took >= SLOW {
            self.cost.store(WIDEST, Ordering::Relaxed);
        } else if took < QUICK && bytes >= PART_BYTES / 2 {
            let took = took.as_micros() as u64;
            let quickest = self.quickest.fetch_min(took, Ordering::Relaxed).min(took);
            let is_queueing = took > 3 * quickest;
            let widest = if is_queueing { WHILE_QUEUEING } else { WIDEST };
            let cost = self.cost.load(Ordering::Relaxed).div_ceil(2);
            self.cost
                .store(cost.max(WIDEST / widest), Ordering::Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    fn width(window: &Window) -> usize {
        let entered: Vec<_> = std::iter::from_fn(|| window.enter().now_or_never()).collect();
        entered.len()
    }

    #[test]
    fn it_closes_on_a_slow_network_and_only_large_parts_open_it_again() {
        let window = Window::new();
        assert_eq!(width(&window), 4);
        window.observe(PART_BYTES, SLOW);
        assert_eq!(width(&window), 1);
        window.observe(100, Duration::ZERO);
        assert_eq!(width(&window), 1);
        for expected in [2, 4, 8, 16, 16] {
            window.observe(PART_BYTES, Duration::ZERO);
            assert_eq!(width(&window), expected);
        }
    }

    #[test]
    fn it_is_widest_only_while_parts_do_not_queue() {
        let window = Window::new();
        for (millis, expected) in [(50, 8), (60, 16), (200, 8), (200, 8), (60, 16)] {
            window.observe(PART_BYTES, Duration::from_millis(millis));
            assert_eq!(width(&window), expected);
        }
    }
}
