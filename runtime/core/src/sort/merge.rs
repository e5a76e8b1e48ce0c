//! Merges sorted runs, a range of keys at a time.
//!
//! Each run has one block in memory. No row that is still on disk can come before the least of those blocks' last
//! rows, so all the rows up to that one are the next range.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;

use super::ROWS_PER_BATCH;
use super::block::{Block, Layout, Ordered};
use crate::batch::{self, CHUNK_BYTES};
use crate::disk::Spilled;
use crate::{Reservation, Result};

/// Sorted rows on disk, in blocks of which none is empty.
pub(super) type Run = VecDeque<Spilled>;

pub(super) struct Merge {
    /// In the order of the input.
    cursors: Vec<Cursor>,
    in_hand: Ordered,
}

struct Cursor {
    /// The rows of a block that have not been taken.
    unread: Option<(Range<usize>, Arc<Block>)>,
    rest: Run,
}

impl Merge {
    pub(super) fn of_rows(in_hand: Ordered) -> Self {
        Self { cursors: Vec::new(), in_hand }
    }

    pub(super) fn of_runs(runs: impl Iterator<Item = Run>) -> Self {
        Self {
            cursors: runs.map(|rest| Cursor { unread: None, rest }).collect(),
            in_hand: Ordered::default(),
        }
    }

    pub(super) async fn next_batch(
        &mut self,
        layout: &Layout,
        memory: &mut Reservation,
        most_bytes: usize,
        most_rows: usize,
    ) -> Result<Option<RecordBatch>> {
        loop {
            if let Some(batch) = self.in_hand.next(most_bytes, most_rows)? {
                return Ok(Some(batch));
            }
            self.in_hand = Ordered::default();
            let Some(rows) = self.next_rows(layout, memory).await? else { return Ok(None) };
            self.in_hand = rows;
        }
    }

    /// The next ranges, as many as make a batch.
    pub(super) async fn next_rows(
        &mut self,
        layout: &Layout,
        memory: &mut Reservation,
    ) -> Result<Option<Ordered>> {
        let (mut parts, mut rows, mut bytes, mut used_up) = (Vec::new(), 0, 0, 0);
        while rows < ROWS_PER_BATCH && bytes < CHUNK_BYTES {
            self.fill(layout).await?;
            let unread = || self.cursors.iter().filter_map(|cursor| cursor.unread.as_ref());
            memory.resize(used_up + unread().map(|(_, block)| block.memory).sum::<usize>())?;
            let ends = unread().enumerate().map(|(run, (_, block))| (block.key(block.len() - 1), run));
            let Some((last_key, last_run)) = ends.min().map(|(key, run)| (key.to_vec(), run)) else { break };
            for (run, cursor) in self.cursors.iter_mut().enumerate() {
                let Some((unread, block)) = &mut cursor.unread else { continue };
                // The last key may go on in the next block of its run, which comes before any later run.
                let end = first_where(unread.clone(), |row| (block.key(row), run) > (&*last_key, last_run));
                let taken = std::mem::replace(&mut unread.start, end)..end;
                (rows, bytes) = (rows + taken.len(), bytes + taken.len() * block.row_bytes);
                parts.extend((!taken.is_empty()).then(|| (taken, block.clone())));
                used_up += cursor
                    .unread
                    .take_if(|(unread, _)| Range::is_empty(unread))
                    .map_or(0, |(_, block)| block.memory);
            }
        }
        Ok((!parts.is_empty()).then(|| Ordered::new(parts)))
    }

    /// Gives each run a block, and forgets those that have ended.
    async fn fill(&mut self, layout: &Layout) -> Result<()> {
        for cursor in self.cursors.iter_mut().filter(|cursor| cursor.unread.is_none()) {
            let Some(next) = cursor.rest.pop_front() else { continue };
            for rows in batch::decode(&next.read().await?)?.1 {
                cursor.unread = Some((0..rows.num_rows(), layout.block(rows)?));
            }
        }
        self.cursors.retain(|cursor| cursor.unread.is_some());
        Ok(())
    }
}

/// The first of `rows` that is `past` something, or else their end. Every row after such a one is past it too.
pub(super) fn first_where(mut rows: Range<usize>, past: impl Fn(usize) -> bool) -> usize {
    while !rows.is_empty() {
        let middle = rows.start.midpoint(rows.end);
        if past(middle) { rows.end = middle } else { rows.start = middle + 1 }
    }
    rows.start
}
