//! Stored executions whose caller has all its rows, and will never release them.
//!
//! One over HTTP goes a moment later, when a lost reply would have been asked for again. The endpoints of a Flight scan
//! may be read again for the whole lease, so it stays. Either gives way to a new execution that would pass a limit.
//!
//! This is known only to the process that saw the end. If that stops, the lease does the rest.

use std::collections::HashSet;
use std::future::ready;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use hashlink::LinkedHashMap;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::ExecutionId;
use crate::coordinator::Stores;
use crate::invocation::Invocation;
use crate::recent::Recent;

/// How long the last turn of a stream over HTTP can be repeated.
const GRACE: Duration = Duration::from_secs(5);

/// How many scans are remembered after their release, for streams that join late.
const MOST_REMEMBERED: usize = 100_000;

/// How many releases may share a write of the store.
const AT_ONCE: usize = 8;

pub(crate) struct Finished {
    stores: Stores,
    /// In the order of their last use.
    watched: Mutex<LinkedHashMap<ExecutionId, Watched>>,
    /// The scans that were released with all their pieces read, and their principals.
    used_up: Recent<ExecutionId, str>,
}

struct Watched {
    principal: Arc<str>,
    /// The endpoints that have yet to be read to their end. Over HTTP the store knows that.
    unread: HashSet<u64>,
    is_over_http: bool,
    is_used_up: bool,
    since: Instant,
}

impl Finished {
    pub(crate) fn new(stores: Stores) -> Self {
        Self { stores, watched: Mutex::default(), used_up: Recent::new(MOST_REMEMBERED) }
    }

    pub(crate) fn expect_readers(&self, invocation: &Invocation, substreams: Range<u64>) {
        self.watch(invocation, |watched| watched.unread.extend(substreams));
    }

    /// Notes that a substream was begun, or was read to its end, if it is one of a scan with endpoints.
    pub(crate) fn note_reader(&self, id: ExecutionId, substream: u64, has_ended: bool) {
        if let Some(watched) = self.watched.lock().to_back(&id).filter(|watched| !watched.is_over_http) {
            watched.since = Instant::now();
            _ = if has_ended { watched.unread.remove(&substream) } else { watched.unread.insert(substream) };
        }
    }

    /// Notes the last turn of a stream, which may have found a scan's pieces used up.
    pub(crate) fn note_last_turn(&self, invocation: &Invocation, is_used_up: bool) {
        self.watch(invocation, |watched| {
            watched.is_over_http = true;
            watched.is_used_up |= is_used_up;
        });
    }

    fn watch(&self, invocation: &Invocation, change: impl FnOnce(&mut Watched)) {
        let (mut all, since) = (self.watched.lock(), Instant::now());
        let mut watched = all.remove(&invocation.id).unwrap_or_else(|| {
            let (principal, unread) = (invocation.call.principal.as_str().into(), HashSet::new());
            Watched { principal, unread, is_over_http: false, is_used_up: false, since }
        });
        change(&mut watched);
        all.insert(invocation.id, Watched { since, ..watched });
    }

    pub(crate) fn was_used_up(&self, id: ExecutionId, principal: &str) -> bool {
        self.used_up.get(&id).is_some_and(|owner| *owner == *principal)
    }

    /// Releases those whose grace is over, and forgets those whose `lease` is.
    pub(crate) async fn sweep(&self, lease: Duration) {
        let now = Instant::now();
        self.watched.lock().retain(|_, watched| watched.is_over_http || now - watched.since < lease);
        self.release(self.find(|watched| watched.is_over_http && now - watched.since >= GRACE)).await;
    }

    /// Releases the oldest tenth, of one principal or of all, and says whether that was any. Releasing only one would
    /// leave the store at its limit, where each open has to count.
    pub(crate) async fn make_room(&self, principal: Option<&str>) -> bool {
        loop {
            let mut oldest =
                self.find(|watched| principal.is_none_or(|principal| *watched.principal == *principal));
            oldest.truncate(oldest.len().div_ceil(10).min(1000));
            match oldest.is_empty() {
                true => return false,
                false if self.release(oldest).await => return true,
                false => {}
            }
        }
    }

    fn find(&self, is_wanted: impl Fn(&Watched) -> bool) -> Vec<ExecutionId> {
        let all = self.watched.lock();
        all.iter()
            .filter(|(_, watched)| watched.unread.is_empty() && is_wanted(watched))
            .map(|(id, _)| *id)
            .collect()
    }

    /// One that turns out to have an open stream stays, and the end of that stream brings it back here.
    async fn release(&self, ids: Vec<ExecutionId>) -> bool {
        let release = |id| async move {
            let watched = self.watched.lock().remove(&id)?;
            self.stores.seal_ended(id).await.ok()?;
            if watched.is_used_up {
                self.used_up.get_or_insert(id, watched.principal, 1);
            }
            self.stores.release(id).await.ok()
        };
        stream::iter(ids)
            .map(release)
            .buffer_unordered(AT_ONCE)
            .fold(false, |any, one| ready(any || one.is_some()))
            .await
    }
}
