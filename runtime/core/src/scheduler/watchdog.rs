//! A thread that gets other work moving again when a call that runs in place becomes slow, and fires its deadline.

use std::sync::{Arc, Weak};
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::runtime::{Handle, RuntimeFlavor};

use super::{Executor, Seats};

const PERIOD: Duration = Duration::from_millis(50);

/// Its thread ends when this is dropped.
pub(crate) struct Watchdog {
    seats: Arc<Seats>,
    executors: Mutex<Vec<Weak<dyn Executor>>>,
}

impl Watchdog {
    /// There is no watchdog where no second thread could take over.
    pub(crate) fn start(tokio: &Handle, seats: Arc<Seats>) -> Option<Arc<Self>> {
        if tokio.runtime_flavor() == RuntimeFlavor::CurrentThread {
            return None;
        }
        let watchdog = Arc::new(Self { seats, executors: Mutex::default() });
        let (watching, tokio) = (Arc::downgrade(&watchdog), tokio.clone());
        let watch = move || {
            while watching.upgrade().map(|watchdog| watchdog.look(&tokio)).is_some() {
                thread::sleep(PERIOD);
            }
        };
        if let Err(error) = thread::Builder::new().name("watchdog".into()).spawn(watch) {
            tracing::warn!(%error, "could not start the watchdog: a slow handler can hold up the network");
            return None;
        }
        Some(watchdog)
    }

    pub(crate) fn watch(&self, executor: &Arc<dyn Executor>) {
        self.executors.lock().push(Arc::downgrade(executor));
    }

    fn look(&self, tokio: &Handle) {
        let mut may_be_stuck = self.seats.look();
        self.executors.lock().retain(|executor| {
            executor
                .upgrade()
                .inspect(|executor| may_be_stuck |= executor.clone().relieve_if_stuck())
                .is_some()
        });
        // tokio polls sockets and timers on one thread, and wakes no other when that one goes on to run a task.
        // A call that became slow there would stop them all, so an empty task wakes a thread to take over.
        if may_be_stuck {
            tokio.spawn(async {});
        }
    }
}
