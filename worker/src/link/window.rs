//! Limits how many parts of files are being transferred at once, and adapts that limit to the speed of the network.
//!
//! On a fast network, several parts at once hide the round trip. On a slow network they would only wait in a
//! buffer, time out, and be sent again.

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use muster_proto::limits::PART_BYTES;
use tokio::sync::{Semaphore, SemaphorePermit};

/// The most parts that are on their way at once.
const WIDEST: u32 = 8;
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
}

impl Window {
    /// Returns the window for a network of which nothing is known yet.
    pub fn new() -> Window {
        Window {
            permits: Semaphore::new(WIDEST as usize),
            cost: AtomicU32::new(WIDEST / AT_FIRST),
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
            let cost = self.cost.load(Ordering::Relaxed);
            self.cost.store(cost.div_ceil(2), Ordering::Relaxed);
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
        for expected in [2, 4, 8, 8] {
            window.observe(PART_BYTES, Duration::ZERO);
            assert_eq!(width(&window), expected);
        }
    }
}
