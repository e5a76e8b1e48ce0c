//! Spaces the requests to one host: all of them at the server's rate, and those of a caller at its own.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Mutex, OwnedMutexGuard};
use tokio::time::{Instant, sleep_until};

/// When the next request may go. The lock is the queue: a request that is cancelled in it has taken no slot.
type Queue = Arc<Mutex<Instant>>;

pub(super) struct Pace {
    all: Option<(Duration, Queue)>,
    /// Calls that ask for the same rate share it, because one query can be many calls.
    by_own_gap: parking_lot::Mutex<HashMap<Duration, Queue>>,
}

/// The front of each queue, with its gap.
pub(super) struct Turn(Vec<(Duration, OwnedMutexGuard<Instant>)>);

impl Pace {
    pub(super) fn new(rate: Option<f64>) -> Self {
        Self {
            all: rate.map(|rate| (gap(rate), Arc::new(Mutex::new(Instant::now())))),
            by_own_gap: Default::default(),
        }
    }

    /// A slow caller waits in a queue of its own first, so that it holds up nobody else.
    pub(super) async fn wait(&self, own_rate: Option<f64>) -> Turn {
        let mut fronts = Vec::new();
        for (gap, queue) in
            [own_rate.map(gap).map(|gap| (gap, self.own_queue(gap))), self.all.clone()].into_iter().flatten()
        {
            let slot = queue.lock_owned().await;
            // A timer would round up to the next millisecond even if no wait is due.
            if *slot > Instant::now() {
                sleep_until(*slot).await;
            }
            fronts.push((gap, slot));
        }
        Turn(fronts)
    }

    fn own_queue(&self, gap: Duration) -> Queue {
        let (mut queues, now) = (self.by_own_gap.lock(), Instant::now());
        queues.retain(|_, queue| Arc::get_mut(queue).is_none_or(|unused| *unused.get_mut() > now));
        queues.entry(gap).or_insert_with(|| Arc::new(Mutex::new(now))).clone()
    }
}

impl Turn {
    /// The gaps count from now, when the request goes.
    pub(super) fn take(self) {
        self.0.into_iter().for_each(|(gap, mut slot)| *slot = Instant::now() + gap);
    }
}

fn gap(rate: f64) -> Duration {
    Duration::from_secs_f64(rate.recip())
}

#[cfg(test)]
mod tests {
    use futures::future::join_all;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_slow_caller_keeps_its_own_rate_and_delays_nobody_else() {
        let (pace, started) = (&Pace::new(Some(1.0)), Instant::now());
        let sent = |rate| async move {
            pace.wait(rate).await.take();
            started.elapsed().as_secs()
        };
        let slow = Some(0.01);
        assert_eq!(join_all([slow, slow, slow, None, Some(50.0)].map(sent)).await, [0, 100, 200, 1, 2]);
        assert_eq!(sent(slow).await, 300);
        assert_eq!(pace.by_own_gap.lock().len(), 1);
    }
}
