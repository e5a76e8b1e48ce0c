//! Spaces the requests to one host: all of them at the server's rate, and those of a caller at its own.

use std::collections::HashMap;
use std::sync::{Arc, PoisonError};
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::{Instant, sleep_until};

/// When the next request may go. The lock is the queue: a request that is cancelled in it has taken no slot.
type Queue = Mutex<Instant>;

pub(super) struct Pace {
    gap: Duration,
    all: Queue,
    /// Calls that ask for the same rate share it, because one query can be many calls.
    by_own_gap: std::sync::Mutex<HashMap<Duration, Arc<Queue>>>,
}

impl Pace {
    pub(super) fn new(rate: Option<f64>) -> Self {
        Self {
            gap: rate.map_or(Duration::ZERO, gap),
            all: Mutex::new(Instant::now()),
            by_own_gap: Default::default(),
        }
    }

    /// A slow caller waits in a queue of its own first, so that it holds up nobody else.
    pub(super) async fn wait(&self, own_rate: Option<f64>) {
        let all = pass(&self.all, self.gap, async {});
        match own_rate.map(gap) {
            Some(gap) => pass(&self.own_queue(gap), gap, all).await,
            None => all.await,
        }
    }

    fn own_queue(&self, gap: Duration) -> Arc<Queue> {
        let (mut queues, now) =
            (self.by_own_gap.lock().unwrap_or_else(PoisonError::into_inner), Instant::now());
        queues.retain(|_, queue| Arc::get_mut(queue).is_none_or(|unused| *unused.get_mut() > now));
        queues.entry(gap).or_insert_with(|| Arc::new(Mutex::new(now))).clone()
    }
}

fn gap(rate: f64) -> Duration {
    Duration::from_secs_f64(rate.recip())
}

/// Waits for a slot and then for `next_queue`, and counts the gap from when both have passed.
async fn pass(queue: &Queue, gap: Duration, next_queue: impl Future<Output = ()>) {
    let mut slot = queue.lock().await;
    // A timer would round up to the next millisecond even if no wait is due.
    if *slot > Instant::now() {
        sleep_until(*slot).await;
    }
    next_queue.await;
    *slot = Instant::now() + gap;
}

#[cfg(test)]
mod tests {
    use futures::future::join_all;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_slow_caller_keeps_its_own_rate_and_delays_nobody_else() {
        let (pace, started) = (&Pace::new(Some(1.0)), Instant::now());
        let sent = |rate| async move {
            pace.wait(rate).await;
            started.elapsed().as_secs()
        };
        let slow = Some(0.01);
        assert_eq!(join_all([slow, slow, slow, None, Some(50.0)].map(sent)).await, [0, 100, 200, 1, 2]);
        assert_eq!(sent(slow).await, 300);
        assert_eq!(pace.by_own_gap.lock().unwrap().len(), 1);
    }
}
