//! One run of a call, with a substream for each partition.

use std::future::ready;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anabranch_core::front_end::{Opened, ReplyStream, fan_out, request};
use anabranch_core::{Call, Input, Kind, Reply};
use anabranch_values::{assemble, same_columns};
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::exec_err;
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use futures::{Stream, StreamExt, TryFutureExt, TryStreamExt, stream};
use tokio::sync::OnceCell;

use super::input::Partitions;
use super::lateral::Unanswered;
use crate::error::{InputError, external};
use crate::schemas::expect_columns;
use crate::source::Callee;

/// The query may well have the condition that its table misses.
const NOT_SENT: &str = "A scan is not sent a condition with a join, a subquery or a cast, or on a type that DataFusion may order otherwise";

/// What a query wants of a call.
#[derive(Clone, Debug)]
pub(super) struct Work {
    pub(super) callee: Callee,
    pub(super) call: Call,
    /// It is no child of our operator, so that the optimiser cannot take away its order or change its partitions.
    pub(super) input: Option<Partitions>,
    /// The columns that the call must give.
    pub(super) output: SchemaRef,
    /// The places of `schema` among the input's columns that stay and those of `output`.
    pub(super) picked: Vec<usize>,
    pub(super) schema: SchemaRef,
    pub(super) limit: Option<usize>,
    pub(super) estimated_rows: Option<u64>,
}

impl Work {
    pub(super) async fn open(&self) -> Result<Arc<dyn Opened>> {
        let call = self.call.clone().parent_row(self.needs_parent_rows() || request(&self.call).parent_row);
        self.callee.caller().open_ephemeral(call).await.map_err(|error| match error.reason() {
            "missing_filter" => external(error).context(NOT_SENT),
            _ => external(error),
        })
    }

    fn is_lateral(&self) -> bool {
        self.input.as_ref().is_some_and(|input| input.frame.is_lateral())
    }

    fn needs_parent_rows(&self) -> bool {
        self.is_lateral() && self.callee.kind() == Kind::RowTransform
    }

    fn expect(&self, bound: &SchemaRef) -> Result<()> {
        let added = usize::from(self.needs_parent_rows() && !request(&self.call).parent_row);
        let given = &bound.fields()[..bound.fields().len().saturating_sub(added)];
        // A catalog may declare a list whose items its function names otherwise. `rows` renames them.
        match same_columns(self.output.fields(), &given.into()) {
            true => Ok(()),
            false => expect_columns(self.callee.name(), self.output.fields(), given),
        }
    }

    fn rows(&self, reply: &Reply, unanswered: &Unanswered) -> Result<RecordBatch> {
        let (mut columns, answer) = (Vec::new(), reply.batch.columns());
        if self.is_lateral() {
            columns = unanswered.beside(reply, answer.last().filter(|_| self.needs_parent_rows()))?;
        }
        columns.extend_from_slice(answer);
        let picked = self.picked.iter().zip(self.schema.fields());
        let picked = picked.map(|(&at, field)| cast(&columns[at], field.data_type()));
        Ok(assemble(&self.schema, picked.collect::<Result<_, _>>()?, reply.batch.num_rows())?)
    }
}

/// Its partitions share an execution, whose pieces are each read once.
pub(super) struct Run {
    pub(super) work: Work,
    execution: OnceCell<Arc<dyn Opened>>,
    has_started: Vec<AtomicBool>,
}

impl Run {
    pub(super) fn new(work: Work, execution: Option<Arc<dyn Opened>>, partitions: usize) -> Self {
        let has_started = (0..partitions).map(|_| false.into()).collect();
        Self { work, execution: OnceCell::new_with(execution), has_started }
    }

    pub(super) fn read(
        self: Arc<Self>,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<impl Stream<Item = Result<RecordBatch>>> {
        if self.has_started.get(partition).is_none_or(|started| started.swap(true, Ordering::Relaxed)) {
            let name = self.work.callee.name();
            return exec_err!("`{name}` has no unread partition {partition}. Reset a plan to run it again");
        }
        let batches = async move {
            let (failure, unanswered) = (InputError::default(), Unanswered::default());
            let ReplyStream { schema, replies } =
                self.start(partition, &context, &failure, &unanswered).await?;
            self.work.expect(&schema)?;
            let replies = replies.try_filter(|reply| ready(reply.batch.num_rows() > 0));
            Ok(replies
                .map(move |reply| self.work.rows(&reply.map_err(|error| failure.or(error))?, &unanswered)))
        };
        Ok(batches.try_flatten_stream())
    }

    async fn start(
        &self,
        partition: usize,
        context: &Arc<TaskContext>,
        failure: &InputError,
        unanswered: &Unanswered,
    ) -> Result<ReplyStream> {
        let Work { callee, call, input, .. } = &self.work;
        let feed = |input: &Partitions, partition| input.feed(partition, context, failure, unanswered);
        let (schema, mailbox) = match input {
            // Finalize follows all substreams, so they are one partition.
            Some(input) if callee.has_finalize() => {
                let all = (0..input.count()).map(|at| feed(input, at)).collect::<Result<Vec<_>>>()?;
                let rows = fan_out(callee.caller(), call.clone(), input.frame.schema(), all).await;
                let rows = rows.map_err(|error| failure.or(error))?;
                let schema = rows.schema().clone();
                return Ok(ReplyStream { schema, replies: rows.map_ok(ReplyStream::reply).boxed() });
            }
            Some(input) => (Some(input.frame.schema()), Input::from_batches(feed(input, partition)?).boxed()),
            None => (None, stream::empty().boxed()),
        };
        let execution = self.execution.get_or_try_init(|| self.work.open()).await?;
        execution.substream(partition as u64, schema, mailbox).await.map_err(|error| failure.or(error))
    }
}
