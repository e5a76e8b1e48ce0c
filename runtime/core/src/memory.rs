//! Counts what is held at the moment: bytes against the budget, and calls.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::Result;
use crate::limits::exceeded;

/// The runtime's one memory budget. It is counted against, and never waited for.
#[derive(Clone)]
pub(crate) struct Memory {
    pub(crate) used: Gauge,
    budget: usize,
}

impl Memory {
    pub(crate) fn new(budget: usize) -> Self {
        Self { used: Gauge::default(), budget }
    }

    pub(crate) fn is_spent(&self) -> bool {
        self.used.get() > self.budget
    }

    pub(crate) fn check(&self, what: &str) -> Result<()> {
        if self.is_spent() {
            Err(exceeded("memory_exhausted", what, "memory_budget", self.budget))
        } else {
            Ok(())
        }
    }
}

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

impl Charge {
    pub(crate) fn resize(&mut self, amount: usize) {
        if amount != self.amount {
            // It wraps, and so subtracts when the amount shrinks.
            self.gauge.0.fetch_add(amount.wrapping_sub(self.amount), Ordering::Relaxed);
            self.amount = amount;
        }
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.gauge.0.fetch_sub(self.amount, Ordering::Relaxed);
    }
}
