//! Sorts more rows than fit in memory: sorted runs go to a temporary file, and are merged.
//!
//! Each step does a bounded amount of work, and gives a batch, which has no rows until the order is known. So under a
//! finalize each step is a handler call of its own, with its own deadline.

mod block;
mod merge;
mod packing;
mod whole_keys;

use std::collections::VecDeque;
use std::sync::Arc;

use anabranch_store::Scratch;
use arrow::array::RecordBatch;
use arrow::compute::SortColumn;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};

use self::block::{Block, Layout, Ordered};
use self::merge::{Merge, Run};
use self::whole_keys::WholeKeys;
use crate::batch::{self, CHUNK_BYTES, LEAST_ROW_WEIGHT, rows_within};
use crate::disk::Disk;
use crate::memory::Account;
use crate::{Error, Reservation, Result};

/// The most runs that are merged at once. Each has a block in memory.
const FAN_IN: usize = 64;

const ROWS_PER_BATCH: usize = 8192;

pub(crate) type Stream = BoxStream<'static, Result<RecordBatch>>;

/// The columns to sort a batch by.
pub(crate) type By = Arc<dyn Fn(&RecordBatch) -> Result<Vec<SortColumn>> + Send + Sync>;

/// Rows with equal keys keep their order, and with `whole_keys` stay in one batch.
pub(crate) fn sort(input: Stream, by: By, whole_keys: bool, account: &Account, disk: &Arc<Disk>) -> Stream {
    let (account, disk) = (account.clone(), disk.clone());
    let sorted = stream::once(async move {
        let mut input = input.fuse();
        let Some(first) = input.try_next().await? else { return Ok(stream::empty().boxed()) };
        let sorter = Sorter {
            layout: Layout::new(&first, by)?,
            stage: Stage::Reading { input: input.boxed(), unread: first, blocks: Vec::new(), bytes: 0 },
            runs: VecDeque::new(),
            merged: VecDeque::new(),
            files: Files {
                file: Scratch::default(),
                block_bytes: (account.share() / 2048).clamp(4 << 10, 1 << 20),
                disk,
            },
            whole_keys: whole_keys.then(|| WholeKeys::new(&account)),
            ready: Vec::new(),
            memory: account.hold("a sort", 0),
            account,
        };
        let step = |mut sorter: Box<Sorter>| async { Ok(sorter.step().await?.map(|batch| (batch, sorter))) };
        Result::<_>::Ok(stream::try_unfold(Box::new(sorter), step).boxed())
    });
    sorted.try_flatten().boxed()
}

struct Sorter {
    layout: Layout,
    stage: Stage,
    /// The runs that wait for this pass of merging, and those that it has made. Both keep the order of the input.
    runs: VecDeque<Run>,
    merged: VecDeque<Run>,
    files: Files,
    whole_keys: Option<WholeKeys>,
    /// Rows that only have to be packed again. The first are last.
    ready: Vec<RecordBatch>,
    account: Account,
    memory: Reservation,
}

enum Stage {
    /// `unread` is what is left of the last batch.
    Reading {
        input: Stream,
        unread: RecordBatch,
        blocks: Vec<Arc<Block>>,
        bytes: usize,
    },
    /// Some runs are becoming a longer one.
    Merging(Merge, Run),
    Giving(Merge),
}

struct Files {
    file: Scratch,
    block_bytes: usize,
    disk: Arc<Disk>,
}

impl Files {
    async fn append(&self, run: &mut Run, mut rows: Ordered) -> Result<()> {
        while let Some(block) = rows.next(self.block_bytes, usize::MAX)? {
            run.push_back(self.disk.spill(&self.file, batch::encode(&block.schema(), &[block])?).await?);
        }
        Ok(())
    }
}

impl Sorter {
    async fn step(&mut self) -> Result<Option<RecordBatch>> {
        match &mut self.stage {
            _ if !self.ready.is_empty() => {}
            Stage::Reading { .. } => self.read().await?,
            Stage::Merging(merge, run) => match merge.next_rows(&self.layout, &mut self.memory).await? {
                Some(rows) => self.files.append(run, rows).await?,
                None => {
                    self.merged.push_back(std::mem::take(run));
                    self.start_merge();
                }
            },
            Stage::Giving(merge) => {
                let batch =
                    merge.next_batch(&self.layout, &mut self.memory, CHUNK_BYTES, ROWS_PER_BATCH).await?;
                let has_ended = batch.is_none();
                self.ready.extend(match (&mut self.whole_keys, batch) {
                    (Some(whole_keys), Some(batch)) => whole_keys.push(&self.layout, &batch)?,
                    (Some(whole_keys), None) => whole_keys.take()?,
                    (None, batch) => batch,
                });
                if has_ended && self.ready.is_empty() {
                    return Ok(None);
                }
            }
        }
        self.give().map(Some)
    }

    /// Rows from many batches may have more values than a dictionary has keys for, and are then given in parts.
    fn give(&mut self) -> Result<RecordBatch> {
        while let Some(rows) = self.ready.pop() {
            let error = match self.layout.restore(&rows) {
                Err(error) if rows.num_rows() > 1 => error,
                restored => return restored,
            };
            let middle = match self.whole_keys {
                Some(_) => whole_keys::middle(&self.layout, &rows)?,
                None => rows.num_rows() / 2,
            };
            if middle == 0 {
                return Err(Error::invalid(format!(
                    "one key's rows do not fit their columns' types: {}",
                    error.message()
                )));
            }
            self.ready.extend([rows.slice(middle, rows.num_rows() - middle), rows.slice(0, middle)]);
        }
        Ok(self.layout.no_rows())
    }

    async fn read(&mut self) -> Result<()> {
        let Stage::Reading { input, unread, blocks, bytes } = &mut self.stage else { return Ok(()) };
        let mut has_ended = false;
        if unread.num_rows() > 0 {
            let most = self.account.batch_bytes() / 2;
            let (rows, unpacked) = rows_within(unread, most / LEAST_ROW_WEIGHT, most, self.account.share());
            self.memory.resize(bytes.saturating_add(unpacked))?;
            let block = self.layout.block(self.layout.unpack(&unread.slice(0, rows))?)?;
            (*bytes, *unread) = (*bytes + block.memory, unread.slice(rows, unread.num_rows() - rows));
            self.memory.resize(*bytes)?;
            blocks.push(block);
        }
        if unread.num_rows() == 0 {
            input.try_next().await?.map_or_else(|| has_ended = true, |next| *unread = next);
        }
        if !has_ended && !self.account.should_spill(*bytes) {
            return Ok(());
        }
        let whole = |block: Arc<Block>| (0..block.len(), block);
        let rows = Ordered::new(std::mem::take(blocks).into_iter().map(whole).collect());
        if has_ended && self.runs.is_empty() {
            self.stage = Stage::Giving(Merge::of_rows(rows));
            return Ok(());
        }
        let mut run = Run::new();
        self.files.append(&mut run, rows).await?;
        self.runs.push_back(run);
        *bytes = 0;
        self.memory.set(0);
        if has_ended {
            self.start_merge();
        }
        Ok(())
    }

    fn start_merge(&mut self) {
        let left = self.merged.len() + self.runs.len();
        if left <= FAN_IN {
            self.stage = Stage::Giving(Merge::of_runs(self.merged.drain(..).chain(self.runs.drain(..))));
            return;
        }
        if self.runs.is_empty() {
            std::mem::swap(&mut self.runs, &mut self.merged);
        }
        // No more than it takes to leave one last merge.
        let count = (left - FAN_IN + 1).min(FAN_IN).min(self.runs.len());
        self.stage = Stage::Merging(Merge::of_runs(self.runs.drain(..count)), Run::new());
    }
}
