//! The answers to a table: one for each batch, and a last one for the end.
//!
//! DuckDB runs the branches of a `UNION ALL` as pipelines side by side, and Airport gives them one stream. A pipeline
//! that finds an answer of several chunks under way reads from it and drops its own input, so an answer is one chunk and
//! other rows wait for a later one. Each read also frees the rows of the read before, which another pipeline may still
//! use. The server sees none of this. What it can do is fail a second pipeline that reads the end of the stream, and
//! since a hash join has a harmless one, [`Guard`] says when.

use std::collections::VecDeque;

use anabranch_core::{Replies, Reservation, Result};
use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use arrow::ipc::{self, KeyValue, KeyValueArgs, MessageArgs, MessageHeader, MetadataVersion};
use arrow_flight::FlightData;
use flatbuffers::FlatBufferBuilder;
use futures::{StreamExt, TryStreamExt, stream};

use super::Airport;
use super::output::Output;
use super::resends::Resends;
use crate::service::Messages;
use crate::wire::Outgoing;

const CONTINUES: &[u8] = b"chunk_continues";
const FINISHED: &[u8] = b"chunk_finished";

/// The most rows that can end an answer. After a full chunk of 2,048, Airport reads on whatever the batch says.
const ANSWER_ROWS: usize = 2047;

/// Airport shows this in lower case.
const SEVERAL_PIPELINES: &str = "(this is no fault of compression) several_pipelines: the table has a union, a join, \
     an in-list or a window, which airport can mix up. materialize it first: with t as materialized (...) \
     from f((from t)). without a union, the server's flag --airport-joins is safe too";

/// When a second pipeline is refused.
#[derive(Clone, Copy)]
pub(super) enum Guard {
    Always,
    /// Unless all the rows went in the first chunk and the last. Then none was dropped, and only the last can be freed.
    IfRowsFlowed,
    Never,
}

pub(super) struct Answers {
    replies: Replies,
    output: Output,
    resends: Resends,
    guard: Guard,
    max_waiting_bytes: usize,
    /// Whether the answer under way has several chunks.
    is_long: bool,
    is_first: bool,
    /// Whether rows went in a chunk other than the first and the last.
    have_rows_flowed: bool,
    /// Rows that have not been sent, each batch with its size.
    waiting: VecDeque<(RecordBatch, usize)>,
    waiting_rows: usize,
    waiting_bytes: usize,
    memory: Reservation,
}

impl Answers {
    pub(super) fn messages(
        airport: &Airport,
        replies: Replies,
        output: Output,
        resends: Resends,
    ) -> Messages {
        let answers = Self {
            replies,
            output,
            resends,
            guard: airport.guard,
            max_waiting_bytes: airport.runtime.limits().max_joined_reply_bytes,
            is_long: false,
            is_first: true,
            have_rows_flowed: false,
            waiting: VecDeque::new(),
            waiting_rows: 0,
            waiting_bytes: 0,
            memory: airport.account.hold("the rows that wait for a later answer", 0),
        };
        let steps = stream::try_unfold(Some(answers), Self::step);
        steps.map_ok(|messages| stream::iter(messages).map(Ok)).try_flatten().boxed()
    }

    async fn step(answers: Option<Self>) -> Result<Option<(Vec<Outgoing>, Option<Self>)>> {
        let Some(mut answers) = answers else { return Ok(None) };
        let Some(reply) = answers.replies.try_next().await? else {
            return Ok(Some((answers.end_last_answer()?, None)));
        };
        answers.keep(answers.output.plain(&reply.batch)?)?;
        let must_send =
            reply.is_final || answers.is_long || answers.waiting_bytes > answers.max_waiting_bytes;
        let mut messages = if must_send { answers.send_surplus()? } else { Vec::new() };
        if !reply.is_final && !reply.more {
            if std::mem::take(&mut answers.is_long) {
                answers.resends.watch_latest();
            }
            answers.have_rows_flowed |= !std::mem::take(&mut answers.is_first) && answers.waiting_rows > 0;
            messages.push(answers.end_answer()?);
        }
        answers.memory.resize(answers.waiting_bytes)?;
        Ok(Some((messages, Some(answers))))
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

    /// Sends all that waits, unless the end of the answer can hold it.
    fn send_surplus(&mut self) -> Result<Vec<Outgoing>> {
        if self.waiting_rows <= ANSWER_ROWS {
            return Ok(Vec::new());
        }
        (self.is_long, self.have_rows_flowed) = (true, true);
        (self.waiting_rows, self.waiting_bytes) = (0, 0);
        self.waiting.drain(..).map(|(batch, _)| self.output.write(&batch, CONTINUES)).collect()
    }

    /// One batch of the rows that have waited longest, perhaps none.
    fn end_answer(&mut self) -> Result<Outgoing> {
        let (mut parts, mut room) = (Vec::new(), ANSWER_ROWS);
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

    /// A pipeline reads nothing after the last answer, not even an error. So that ends only once the work has succeeded.
    fn end_last_answer(&mut self) -> Result<Vec<Outgoing>> {
        let mut messages = self.send_surplus()?;
        messages.push(self.end_answer()?);
        let is_guarded = match self.guard {
            Guard::Always => true,
            Guard::IfRowsFlowed => self.have_rows_flowed,
            Guard::Never => false,
        };
        if is_guarded {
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
