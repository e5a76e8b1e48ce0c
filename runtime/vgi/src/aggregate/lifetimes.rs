//! Which of an aggregate's groups the client has finished with.
//!
//! DuckDB numbers an aggregate's groups upwards, and sends a destructor whenever none is alive. That also happens in
//! mid-query, and by the time the destructor arrives another thread may have filled a new group. It names no group.
//! So all that it proves is an earlier moment at which every group was dead, and after which all ids are higher.
//!
//! The requests are therefore cut into spans wherever no later request names an id from before. Each such moment is
//! the end of a span, so each destructor proves the oldest span dead.

use std::collections::VecDeque;
use std::ops::RangeInclusive;
use std::time::Duration;

use anabranch_core::{Error, ErrorKind, Result};
use tokio::time::Instant;

/// A destructor is taken to arrive within this time, so spans that began earlier are dead too. Threads that overlap
/// end more spans than they send destructors, and those spans would otherwise pile up.
const DESTRUCTOR_DELAY: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Lifetimes {
    /// The spans that may be alive, oldest first.
    spans: VecDeque<Span>,
    /// The highest id that is refused.
    dropped: Option<i64>,
    /// The highest id whose state has been freed.
    freed: i64,
    ends_in_destructor: bool,
}

struct Span {
    began: Instant,
    highest: i64,
}

impl Lifetimes {
    /// Notes the ids of a request. A dropped group is refused, because it would be answered as an empty one.
    pub(super) fn note(&mut self, ids: RangeInclusive<i64>) -> Result<()> {
        if self.is_dropped(*ids.start()) {
            let message = format!("group {} of the aggregate was dropped after its destructor", ids.start());
            return Err(Error::new(ErrorKind::FailedPrecondition, "group_dropped", message));
        }
        let mut span = Span { began: Instant::now(), highest: *ids.end() };
        while let Some(earlier) = self.spans.pop_back_if(|earlier| earlier.highest >= *ids.start()) {
            span = Span { began: earlier.began, highest: earlier.highest.max(span.highest) };
        }
        self.spans.push_back(span);
        self.ends_in_destructor = false;
        Ok(())
    }

    /// Drops what a destructor proves dead. Gives the highest dead id if it is time to free the states up to it:
    /// that copies the live ones, so it waits until they are the fewer.
    pub(super) fn destruct(&mut self) -> Option<i64> {
        self.ends_in_destructor = true;
        let mut dead = self.spans.pop_front()?.highest;
        while let Some(span) = self.spans.pop_front_if(|span| span.began.elapsed() > DESTRUCTOR_DELAY) {
            dead = span.highest;
        }
        self.dropped = Some(dead);
        let live = self.spans.back().map_or(0, |span| span.highest.abs_diff(dead));
        (dead.abs_diff(self.freed) >= live).then(|| {
            self.freed = dead;
            dead
        })
    }

    pub(super) fn drop_all(&mut self) {
        self.dropped = std::mem::take(&mut self.spans).back().map(|span| span.highest).or(self.dropped);
        self.freed = self.dropped.unwrap_or_default();
    }

    pub(super) fn all_dead(&self) -> bool {
        self.spans.is_empty()
    }

    pub(super) fn is_dropped(&self, id: i64) -> bool {
        Some(id) <= self.dropped
    }

    pub(super) fn ends_in_destructor(&self) -> bool {
        self.ends_in_destructor
    }
}
