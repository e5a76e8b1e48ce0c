//! The answers to a table: a turn for each batch, and a last one for the end.
//!
//! DuckDB runs the branches of a `UNION ALL` as pipelines side by side, and Airport gives them one stream. They can
//! take each other's turns, or free each other's rows, and the server sees none of it. What it can do is fail each
//! pipeline but the first that reads the end. A hash join has such a pipeline too, which does no harm, so only
//! the strict catalog does that.

use std::collections::VecDeque;

use anabranch_core::{Replies, Result};
use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use arrow::ipc::{self, KeyValue, KeyValueArgs, MessageArgs, MessageHeader, MetadataVersion};
use arrow_flight::FlightData;
use flatbuffers::FlatBufferBuilder;
use futures::{StreamExt, TryStreamExt, stream};

use super::output::Output;
use crate::service::Messages;
use crate::wire::Outgoing;
use crate::wire::status::exhausted;

const CONTINUES: &[u8] = b"chunk_continues";
const FINISHED: &[u8] = b"chunk_finished";

/// The most rows that can end a turn. After a full chunk of 2,048, Airport reads on whatever the batch says.
const TURN_ROWS: usize = 2047;

/// Airport shows this in lower case.
const SEVERAL_PIPELINES: &str = "(this is no fault of compression) several_pipelines: the table has a union or \
     a join, which airport can mix up. materialize it first: with t as materialized (...) from f((from t))";

pub(super) struct Turns {
    replies: Replies,
    output: Output,
    is_strict: bool,
    max_waiting_bytes: usize,
    /// Rows that have not been sent, each batch with its size.
    waiting: VecDeque<(RecordBatch, usize)>,
    waiting_rows: usize,
    waiting_bytes: usize,
}

impl Turns {
    pub(super) fn messages(
        replies: Replies,
        output: Output,
        is_strict: bool,
        max_waiting_bytes: usize,
    ) -> Messages {
        let waiting = VecDeque::new();
        let turns = Self {
            replies,
            output,
            is_strict,
            max_waiting_bytes,
            waiting,
            waiting_rows: 0,
            waiting_bytes: 0,
        };
        let steps = stream::try_unfold(Some(turns), Self::step);
        steps.map_ok(|messages| stream::iter(messages).map(Ok)).try_flatten().boxed()
    }

    async fn step(turns: Option<Self>) -> Result<Option<(Vec<Outgoing>, Option<Self>)>> {
        let Some(mut turns) = turns else { return Ok(None) };
        let Some(reply) = turns.replies.try_next().await? else {
            return Ok(Some((turns.end_last_turn()?, None)));
        };
        let (batch, mut messages) = (turns.output.plain(&reply.batch)?, Vec::new());
        // A pipeline that found a turn under way would take its end for the last, and never meet the refusal.
        // So a strict turn is one chunk, and its other rows wait for later turns.
        let is_one_chunk = turns.is_strict && !reply.is_final;
        if is_one_chunk {
            turns.check_room()?;
        } else if batch.num_rows() > 0 {
            messages = turns.send_waiting()?;
        }
        turns.keep(batch)?;
        if !is_one_chunk && turns.waiting_rows > TURN_ROWS {
            messages.extend(turns.send_waiting()?);
        }
        if !reply.is_final && !reply.more {
            messages.push(turns.end_turn()?);
        }
        Ok(Some((messages, Some(turns))))
    }

    fn check_room(&self) -> Result<()> {
        let limit = self.max_waiting_bytes;
        if self.waiting_bytes <= limit {
            return Ok(());
        }
        let problem = format!(
            "the strict catalog answers a batch with at most {TURN_ROWS} rows, and the rows that wait are past \
             the limit max_joined_reply_bytes = {limit}"
        );
        Err(exhausted("reply_too_large", problem))
    }

    fn keep(&mut self, batch: RecordBatch) -> Result<()> {
        if batch.num_rows() > 0 {
            let sizes = batch.columns().iter().map(|column| column.to_data().get_slice_memory_size());
            let bytes = sizes.sum::<Result<usize, _>>()?;
            self.waiting_rows += batch.num_rows();
            self.waiting_bytes += bytes;
            self.waiting.push_back((batch, bytes));
        }
        Ok(())
    }

    /// Sends all that waits, and the turn goes on.
    fn send_waiting(&mut self) -> Result<Vec<Outgoing>> {
        (self.waiting_rows, self.waiting_bytes) = (0, 0);
        self.waiting.drain(..).map(|(batch, _)| self.output.write(&batch, CONTINUES)).collect()
    }

    /// One batch of the rows that have waited longest, perhaps none.
    fn end_turn(&mut self) -> Result<Outgoing> {
        let (mut parts, mut room) = (Vec::new(), TURN_ROWS);
        while room > 0
            && let Some((batch, bytes)) = self.waiting.pop_front()
        {
            let rows = batch.num_rows().min(room);
            parts.push(batch.slice(0, rows));
            room -= rows;
            self.waiting_rows -= rows;
            match batch.num_rows() - rows {
                0 => self.waiting_bytes -= bytes,
                // The rest of a batch keeps all of it in memory.
                rest => self.waiting.push_front((batch.slice(rows, rest), bytes)),
            }
        }
        self.output.write(&concat_batches(self.output.schema(), &parts)?, FINISHED)
    }

    /// A pipeline reads nothing after the last turn, not even an error. So that ends only once the work has succeeded.
    fn end_last_turn(&mut self) -> Result<Vec<Outgoing>> {
        let mut messages = if self.waiting_rows > TURN_ROWS { self.send_waiting()? } else { Vec::new() };
        messages.push(self.end_turn()?);
        if self.is_strict {
            messages.push(unreadable(SEVERAL_PIPELINES)?);
        }
        Ok(messages)
    }
}

/// A batch that fails whoever decodes it, with `text` in the error: Arrow quotes the name of a compression that it
/// does not know. An error status would do too, but Arrow would log it for every good query as it closes the stream.
fn unreadable(text: &str) -> Result<Outgoing> {
    let mut builder = FlatBufferBuilder::new();
    let (key, value) = (builder.create_string("ARROW:experimental_compression"), builder.create_string(text));
    let compression = KeyValue::create(&mut builder, &KeyValueArgs { key: Some(key), value: Some(value) });
    let fields = MessageArgs {
        version: MetadataVersion::V4,
        header_type: MessageHeader::RecordBatch,
        header: Some(ipc::RecordBatch::create(&mut builder, &Default::default()).as_union_value()),
        bodyLength: 0,
        custom_metadata: Some(builder.create_vector(&[compression])),
    };
    let message = ipc::Message::create(&mut builder, &fields);
    builder.finish(message, None);
    Outgoing::message(&FlightData::new().with_data_header(builder.finished_data().to_vec()))
}
