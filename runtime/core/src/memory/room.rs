//! Who is refused when the memory is gone: the principal that holds the most, and then its call that holds the most.
//!
//! If that is not the one who asks, its largest stream is stopped, and the one who asks goes on at once.

use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::time::Instant;

use super::{Holder, Memory, Principal, TRIFLE};
use crate::{Error, ErrorKind, Result};

/// For this long, what a stopped account holds is taken to be on its way back. After that it is stuck, as in a handler.
const TIME_TO_FREE: Duration = Duration::from_secs(1);

/// What one principal holds.
struct Holdings {
    principal: Arc<Principal>,
    /// Without what is on its way back.
    bytes: usize,
    /// The accounts that have not been stopped, and what each holds.
    running: Vec<(Arc<Holder>, usize)>,
}

/// Stops others until what `asker` holds fits, or else refuses it.
pub(super) fn make(asker: &Arc<Holder>, what: &str) -> Result<()> {
    let mut stopped = Vec::new();
    let outcome = choose(asker, what, &mut stopped);
    // Only now, since an owner frees memory, and so may come back to the lock that `choose` holds.
    for (holder, error) in stopped {
        let (execution, bytes) = (holder.call.map(tracing::field::display), holder.used.load(Relaxed));
        // The present span is the asker's.
        tracing::warn!(parent: None, execution, bytes, "stopped the stream that held the most memory");
        holder.owner.get().and_then(Weak::upgrade).into_iter().for_each(|owner| owner.stop(error.clone()));
    }
    outcome
}

fn choose(asker: &Arc<Holder>, what: &str, stopped: &mut Vec<(Arc<Holder>, Error)>) -> Result<()> {
    let memory = &asker.memory;
    // Held throughout, so that two who ask at once do not each stop someone for the same bytes.
    let principals = memory.principals.lock();
    let others = principals.values().filter(|other| !Arc::ptr_eq(other, &asker.principal));
    // The asker's own come last, where they win a tie for the most.
    let mut all: Vec<_> =
        others.chain([&asker.principal]).map(|principal| Holdings::of(principal, asker)).collect();
    let own = all.len() - 1;
    loop {
        let is_past_share = all[own].bytes > memory.share;
        if !is_past_share && all.iter().map(|holdings| holdings.bytes).sum::<usize>() <= memory.budget {
            break;
        }
        let most = (0..all.len()).max_by_key(|&at| all[at].bytes).filter(|_| !is_past_share).unwrap_or(own);
        let Some((victim, bytes)) = all[most].take_largest(asker) else { break };
        if Arc::ptr_eq(&victim, asker) {
            return Err(no_room(memory, is_past_share, what));
        }
        let error = exhausted(format!(
            "this call held the most memory when {} was reached",
            limit(memory, is_past_share)
        ));
        victim.stopped.get_or_init(|| (Instant::now(), error.clone()));
        all[most].bytes = all[most].bytes.saturating_sub(bytes);
        stopped.push((victim, error));
    }
    // Memory that is stuck, or still on its way back, is lent out again only so far.
    let is_overdrawn = memory.used() > memory.budget.saturating_add(memory.budget / 8);
    match is_overdrawn && all[own].bytes > memory.budget / 16 {
        true => Err(no_room(memory, false, what)),
        false => Ok(()),
    }
}

impl Holdings {
    fn of(principal: &Arc<Principal>, asker: &Arc<Holder>) -> Self {
        let (mut bytes, mut running) = (principal.used.load(Relaxed), Vec::new());
        for holder in principal.accounts.lock().iter().filter_map(Weak::upgrade) {
            let held = holder.used.load(Relaxed);
            match holder.stopped.get() {
                Some((when, _)) if when.elapsed() < TIME_TO_FREE => bytes = bytes.saturating_sub(held),
                None if held > TRIFLE && !Arc::ptr_eq(&holder, asker) => running.push((holder, held)),
                _ => {}
            }
        }
        Self { principal: principal.clone(), bytes, running }
    }

    /// The largest account of the largest call. The asker wins a tie, since it alone can be refused without loss.
    fn take_largest(&mut self, asker: &Arc<Holder>) -> Option<(Arc<Holder>, usize)> {
        let own =
            Arc::ptr_eq(&self.principal, &asker.principal).then(|| (asker.clone(), asker.used.load(Relaxed)));
        let mut calls = HashMap::new();
        for (holder, bytes) in self.running.iter().chain(&own) {
            holder.call.into_iter().for_each(|call| *calls.entry(call).or_insert(0) += bytes);
        }
        let rank = |(holder, bytes): &(Arc<Holder>, usize)| {
            (holder.call.map_or(*bytes, |call| calls[&call]), *bytes)
        };
        let (at, _) = self.running.iter().chain(&own).enumerate().max_by_key(|(_, account)| rank(account))?;
        if at < self.running.len() { Some(self.running.swap_remove(at)) } else { own }
    }
}

fn limit(memory: &Memory, is_past_share: bool) -> String {
    match is_past_share && memory.share < memory.budget {
        true => format!("memory_budget_per_principal = {}", memory.share),
        false => format!("memory_budget = {}", memory.budget),
    }
}

fn exhausted(message: String) -> Error {
    Error::new(ErrorKind::ResourceExhausted, "memory_exhausted", message)
}

fn no_room(memory: &Memory, is_past_share: bool, what: &str) -> Error {
    let limit = limit(memory, is_past_share);
    exhausted(format!(
        "there is no room for {what} within {limit}; fewer streams at once, or smaller batches, may fit"
    ))
}

/// The refusal of what would not fit even alone.
pub(super) fn too_large(memory: &Memory, what: &str, bytes: usize) -> Error {
    exhausted(format!("{what} would take at least {bytes} bytes, past the limit {}", limit(memory, true)))
}
