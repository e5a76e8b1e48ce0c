//! A handler's output once it has been checked.

use arrow::array::{RecordBatch, UInt32Array};
use arrow::compute::concat_batches;

use crate::batch::weight;
use crate::{CacheControl, Log, Result, RowCounts};

/// One batch of output, and where it belongs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Reply {
    /// The rows, perhaps none.
    pub batch: RecordBatch,
    /// Which input batch it answers, from 0. After the end of input, how many there were. A scan numbers its replies.
    pub sequence: u64,
    /// Whether further replies to the same input batch follow.
    pub more: bool,
    /// Whether it is output of finalize.
    pub is_final: bool,
    /// Whether it says that the substream's state was stored.
    pub committed: bool,
    /// For a row transform, the row of the input batch that each row came from. `None` means row for row.
    pub parent_rows: Option<UInt32Array>,
    /// How the answer that it starts may be cached.
    pub cache: Option<Box<CacheControl>>,
    /// What the handler said while it made these rows.
    pub logs: Vec<Log>,
    /// What has become of the substream's rows so far, once any has failed, was retried or was reused.
    pub counts: Option<Box<RowCounts>>,
    /// The weight of what the batch was made from. A few rows or columns of a batch keep all of it alive.
    pub(crate) source_weight: usize,
    pub(crate) ends_piece: bool,
}

impl Reply {
    pub(crate) fn new(batch: RecordBatch) -> Self {
        Self {
            batch,
            sequence: 0,
            more: false,
            is_final: false,
            committed: false,
            parent_rows: None,
            cache: None,
            logs: Vec::new(),
            counts: None,
            source_weight: 0,
            ends_piece: false,
        }
    }

    /// Its parent rows, also where they go without saying.
    pub(crate) fn parents(&self) -> impl Iterator<Item = u32> {
        let parents = self.parent_rows.as_ref();
        (0..self.batch.num_rows()).map(move |row| parents.map_or(row as u32, |parents| parents.value(row)))
    }

    /// The same as a column, if the input that it answers began at row `start` of a batch.
    pub(crate) fn parents_from(&self, start: u32) -> UInt32Array {
        match &self.parent_rows {
            Some(parents) => parents.unary(|row| start + row),
            None => UInt32Array::from_iter_values(start..start + self.batch.num_rows() as u32),
        }
    }

    /// About how many bytes it keeps alive.
    pub(crate) fn weight(&self) -> usize {
        // A batch keeps no more of its source alive than the allocations that it points into.
        let source = self.source_weight.min(self.batch.get_array_memory_size());
        weight(&self.batch).max(source)
            + self.logs.iter().map(|log| size_of::<Log>() + log.message.len()).sum::<usize>()
    }

    /// Joins consecutive pages of one answer.
    pub(crate) fn join(self, later: &[Self], has_parents: bool) -> Result<Self> {
        let Some(last) = later.last() else { return Ok(self) };
        let pages = || std::iter::once(&self).chain(later);
        let batch = concat_batches(self.batch.schema_ref(), pages().map(|page| &page.batch))?;
        let parent_rows = has_parents.then(|| {
            let mut all = Vec::with_capacity(batch.num_rows());
            pages().for_each(|page| match &page.parent_rows {
                Some(parents) => all.extend_from_slice(parents.values()),
                None => all.extend(page.parents()),
            });
            all.into()
        });
        let logs = pages().flat_map(|page| page.logs.iter().cloned()).collect();
        Ok(Self { batch, parent_rows, logs, more: last.more, ..self })
    }
}
