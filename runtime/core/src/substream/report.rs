//! Tells the caller what has become of its rows: with each reply, and between replies if it has asked.

use std::time::Duration;

use super::{Part, Substream};
use crate::tally::Tally;
use crate::{Level, Log, Paging, Reply};

const PERIOD: Duration = Duration::from_millis(250);

impl Substream {
    /// Replies without rows, one each time that the counts have changed, for as long as the next step takes.
    pub(crate) fn progress(&self) -> Option<impl futures::Stream<Item = Reply> + use<>> {
        let is_wanted = self.supervisor.invocation.call.request.progress && self.paging() == Paging::Push;
        if !is_wanted || matches!(self.part, Part::Scan(_)) {
            return None;
        }
        let (shape, tally) = (&self.supervisor.binding.shape, self.supervisor.tally.clone());
        let empty = Reply {
            sequence: self.batches,
            more: true,
            ..shape.number_rows(shape.no_rows(), self.rows).ok()?
        };
        Some(futures::stream::unfold((tally, empty), |(tally, empty)| async {
            let told = tally.counts();
            while tally.counts() == told {
                tokio::time::sleep(PERIOD).await;
            }
            Some((with_counts(empty.clone(), &tally), (tally, empty)))
        }))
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

fn with_counts(mut reply: Reply, tally: &Tally) -> Reply {
    let warning =
        tally.take_first_failure().map(|cause| format!("a row failed, and the call goes on: {cause}"));
    reply.logs.extend(warning.map(|warning| Log::new(Level::Warn, warning)));
    Reply { counts: Some(Box::new(tally.counts())), ..reply }
}
