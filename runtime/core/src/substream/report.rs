//! Tells the caller what has become of its rows: with each reply, and between replies if it has asked.

use std::sync::Arc;
use std::time::Duration;

use super::{Part, Substream};
use crate::tally::Tally;
use crate::{Level, Log, Paging, Reply};

const PERIOD: Duration = Duration::from_millis(250);

impl Substream {
    /// What tells of the counts during the next step, if the caller has asked.
    pub(crate) fn reporter(&self) -> Option<Reporter> {
        let is_wanted = self.supervisor.invocation.call.request.progress && self.paging() == Paging::Push;
        if !is_wanted || matches!(self.part, Part::Scan(_)) {
            return None;
        }
        let (shape, tally) = (&self.supervisor.binding.shape, self.supervisor.tally.clone());
        let empty = shape.number_rows(shape.no_rows(), self.rows).ok()?;
        Some(Reporter { tally, empty: Reply { sequence: self.batches, more: true, ..empty } })
    }

    pub(super) fn with_counts(&self, reply: Reply) -> Reply {
        let tally = &self.supervisor.tally;
        if tally.is_notable() || self.supervisor.invocation.call.request.progress {
            with_counts(reply, tally)
        } else {
            reply
        }
    }
}

/// Makes replies without rows.
pub(crate) struct Reporter {
    tally: Arc<Tally>,
    empty: Reply,
}

impl Reporter {
    /// Waits until there is news.
    pub(crate) async fn next(&self) -> Reply {
        let told = self.tally.counts();
        while self.tally.counts() == told && !self.tally.has_notice() {
            tokio::time::sleep(PERIOD).await;
        }
        with_counts(self.empty.clone(), &self.tally)
    }

    /// The counts that a failed step leaves, if they say anything.
    pub(crate) fn last(&self) -> Option<Reply> {
        self.tally.is_notable().then(|| with_counts(self.empty.clone(), &self.tally))
    }
}

fn with_counts(mut reply: Reply, tally: &Tally) -> Reply {
    reply.logs.extend(tally.take_notice().map(|notice| Log::new(Level::Warn, notice)));
    Reply { counts: Some(Box::new(tally.counts())), ..reply }
}
