//! Counts what is held at the moment, such as calls or bytes.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

/// A shared count that cannot drift, because what is added comes off again when its [`Charge`] is dropped.
#[derive(Clone, Debug, Default)]
pub(crate) struct Gauge(Arc<AtomicUsize>);

impl Gauge {
    pub(crate) fn get(&self) -> usize {
        self.0.load(Ordering::Relaxed)
    }

    pub(crate) fn charge(&self, amount: usize) -> Charge {
        self.0.fetch_add(amount, Ordering::Relaxed);
        Charge { gauge: self.clone(), amount }
    }
}

#[derive(Debug)]
pub(crate) struct Charge {
    gauge: Gauge,
    amount: usize,
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.gauge.0.fetch_sub(self.amount, Ordering::Relaxed);
    }
}
