//! A substream, written down between two steps.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::answer::{Answer, Source};
use super::{Substream, scan};
use crate::Result;
use crate::function::kernel::Action;

/// Cursors and the store hold this layout, so it never changes.
#[derive(Serialize, Deserialize)]
pub(crate) struct Checkpoint {
    snapshot: Bytes,
    filter_history: Option<Bytes>,
    /// The rows of the input whose answer has pages left.
    pending_input_rows: Option<usize>,
    position: scan::Position,
    batches: u64,
    rows: u64,
}

impl Checkpoint {
    /// The snapshot, unless an answer has pages left: finalize must not see a state that has half answered a batch.
    pub(crate) fn snapshot_to_commit(&self) -> Option<Bytes> {
        self.pending_input_rows.is_none().then(|| self.snapshot.clone())
    }
}

impl Substream {
    pub(crate) async fn checkpoint(mut self) -> Result<Checkpoint> {
        Ok(Checkpoint {
            snapshot: self.supervisor.take_last_snapshot().await?.into(),
            filter_history: self.filters.as_ref().map(|history| history.save()),
            pending_input_rows: self.pending.as_ref().map(|answer| answer.input_rows),
            position: self.position,
            batches: self.batches,
            rows: self.rows,
        })
    }

    /// Makes a new substream go on from a checkpoint.
    pub(crate) fn restore(&mut self, from: Checkpoint) -> Result<()> {
        if let (Some(history), Some(saved)) = (&mut self.filters, &from.filter_history) {
            history.restore(saved)?;
        }
        self.supervisor.restore(from.snapshot.into());
        let resume = |input_rows| Answer {
            input_rows,
            source: Source::Whole(Action::Resume),
            portions: None,
            _memory: None,
        };
        self.pending = from.pending_input_rows.map(resume);
        (self.position, self.batches, self.rows) = (from.position, from.batches, from.rows);
        Ok(())
    }
}
