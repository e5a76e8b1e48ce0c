//! Keeps the input's order across substreams.
//!
//! Batches are dealt to the substreams in rotation, and their answers are read back in the same order. So nothing is
//! sorted or set aside: a substream that is ahead just waits for its reader.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anabranch_core::front_end::ReplyStream;
use anabranch_core::{Input, Reply, Result};
use anabranch_files::input::Table;
use anyhow::{Context, ensure};
use arrow::array::RecordBatch;
use futures::{Stream, TryStreamExt};
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;

use super::columns::Picked;
use super::progress::Progress;
use super::rejects::Rejects;
use super::sink::Sink;
use crate::cli::remote::from_server;

/// How many batches each substream may be dealt before their answers are read.
const BATCHES_AHEAD: usize = 2;

/// What the dealer tells the collector of each batch.
pub(super) struct Dealt {
    rows: usize,
    /// How much of the input had been read by then.
    bytes_read: u64,
    /// The whole batch, for `--keep`.
    kept: Option<RecordBatch>,
}

/// The end of the input is a `None` that is sent, so that a dealer that dies cannot pass for it.
type Message = anyhow::Result<Option<Dealt>>;

/// Reads the input on another thread, until it ends or nobody collects.
pub(super) fn deal(
    source: Table,
    bytes_read: Arc<AtomicU64>,
    picked: Picked,
    keep: bool,
    rejects: Option<Arc<Rejects>>,
    mailboxes: Vec<mpsc::Sender<Input>>,
) -> mpsc::Receiver<Message> {
    let (collector, messages) = mpsc::channel(mailboxes.len() * BATCHES_AHEAD);
    spawn_blocking(move || -> Option<()> {
        // Without --keep, a column that the function does not get is not even read.
        let wanted = if keep { (0..source.schema.fields().len()).collect() } else { picked.indices.clone() };
        let (mut order, gone) = ((0..mailboxes.len()).cycle(), "the run has ended");
        let mut set_aside = |lines: &[_]| rejects.iter().try_for_each(|rejects| rejects.write(lines));
        let mut earlier_rows = 0;
        let read = source.read_setting_aside(&wanted, &mut set_aside, &mut |batch| {
            let input = picked.of(&batch, keep, earlier_rows)?;
            earlier_rows += batch.num_rows();
            let (rows, bytes_read) = (batch.num_rows(), bytes_read.load(Ordering::Relaxed));
            // The collector is told first, so that it looks at a substream that has failed, and learns why.
            let dealt = Dealt { rows, bytes_read, kept: keep.then_some(batch) };
            collector.blocking_send(Ok(Some(dealt))).ok().context(gone)?;
            mailboxes[order.next().unwrap_or(0)].blocking_send(Input::Batch(input)).ok().context(gone)
        });
        let read =
            read.and(rejects.filter(|_| earlier_rows == 0).map_or(Ok(()), |rejects| rejects.refuse_any()));
        if let Err(error) = read {
            return collector.blocking_send(Err(error)).ok();
        }
        collector.blocking_send(Ok(None)).ok()?;
        mailboxes.iter().try_for_each(|mailbox| mailbox.blocking_send(Input::End).ok())
    });
    messages
}

/// Writes the answer to each batch in the order of the batches, and then what the substreams say at their end.
pub(super) async fn collect(
    mut dealt: mpsc::Receiver<Message>,
    mut substreams: Vec<ReplyStream>,
    sink: &mut Sink,
    progress: &Progress,
) -> anyhow::Result<()> {
    let count = substreams.len();
    let mut rows_so_far = vec![0; count];
    let (mut number, mut bytes_answered) = (0, 0);
    while let Some(Dealt { rows, bytes_read, kept }) =
        dealt.recv().await.context("reading the input failed")??
    {
        let (id, sequence) = (number % count, (number / count) as u64);
        let (mut more, mut rows_out) = (true, 0);
        while more {
            let page = substreams[id]
                .replies
                .try_next()
                .await
                .map_err(from_server)?
                .context("a substream ended early")?;
            ensure!(page.sequence == sequence, "substream {id} answered out of order");
            progress.hear(id, &page);
            more = page.more;
            rows_out += page.batch.num_rows() as u64;
            // One batch of a slow function can be the whole run. Without counts, its pages count as row for row.
            let done = page
                .counts
                .as_ref()
                .map_or(rows_out, |counts| counts.answered.saturating_sub(rows_so_far[id]));
            let share = if more { (done as f64 / rows.max(1) as f64).min(1.0) } else { 1.0 };
            progress
                .reach(bytes_answered + (bytes_read.saturating_sub(bytes_answered) as f64 * share) as u64);
            sink.write(page.batch, kept.as_ref().map(|input| (input, rows_so_far[id]))).await?;
        }
        rows_so_far[id] += rows as u64;
        (number, bytes_answered) = (number + 1, bytes_read);
    }
    for (id, pages) in substreams.into_iter().enumerate() {
        drain(id, pages.replies, sink, progress).await?;
    }
    Ok(())
}

pub(super) async fn drain(
    substream: usize,
    mut pages: impl Stream<Item = Result<Reply>> + Unpin,
    sink: &mut Sink,
    progress: &Progress,
) -> anyhow::Result<()> {
    while let Some(page) = pages.try_next().await.map_err(from_server)? {
        progress.hear(substream, &page);
        sink.write(page.batch, None).await?;
    }
    Ok(())
}
