//! What a runtime in this process and a client of a server have in common, and the fan-out that is built on it.

use std::future::ready;
use std::sync::Arc;
use std::task::{Poll, ready};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, Stream, StreamExt, TryFutureExt, TryStreamExt};
use tokio::task::coop::{poll_proceed, unconstrained};

use crate::actor::Mailbox;
use crate::{Call, Execution, Input, Paging, Replies, Reply, Result, Rows, Runtime};

/// Each bind is a task, and one at a time would each wait behind all the substreams that are running already.
const STARTS_AT_ONCE: usize = 32;

/// Calls functions, wherever they run. Pages are pushed.
#[async_trait]
pub trait Caller: Send + Sync {
    /// Runs a call on one substream. A scan has no schema.
    async fn start(&self, call: Call, schema: Option<SchemaRef>, mailbox: Mailbox) -> Result<ReplyStream>;

    /// The schema that a call would give.
    async fn output_schema(&self, call: Call, schema: Option<SchemaRef>) -> Result<SchemaRef>;

    /// Opens an execution that nobody else knows of, and that ends with its handle.
    async fn open_ephemeral(&self, call: Call) -> Result<Arc<dyn Opened>>;
}

/// A [`Caller`]'s execution. The methods are those of [`Execution`].
#[async_trait]
#[expect(missing_docs, reason = "`Execution` explains them")]
pub trait Opened: Send + Sync {
    fn max_workers(&self) -> usize;

    /// How many substreams can be open at once, if more would have to wait for one of them to be read.
    fn max_open(&self) -> Option<usize> {
        None
    }

    /// A scan has no schema, and its mailbox may go unread.
    async fn substream(&self, id: u64, schema: Option<SchemaRef>, mailbox: Mailbox) -> Result<ReplyStream>;

    async fn finalize(&self, substreams: u64) -> Result<ReplyStream>;

    /// Frees it now, if dropping it would only start on that.
    async fn close(&self) {}
}

/// The replies of a substream or of a finalize, from any [`Caller`].
#[expect(missing_debug_implementations, reason = "a stream has nothing to show")]
pub struct ReplyStream {
    /// The schema of every batch.
    pub schema: SchemaRef,
    /// They end without an error only if the work did. Those of a server have no parent rows.
    pub replies: BoxStream<'static, Result<Reply>>,
}

impl ReplyStream {
    /// A reply with these rows, for a client to fill in.
    pub fn reply(batch: RecordBatch) -> Reply {
        Reply::new(batch)
    }
}

impl From<Replies> for ReplyStream {
    fn from(replies: Replies) -> Self {
        Self { schema: replies.schema().clone(), replies: replies.boxed() }
    }
}

#[async_trait]
impl Caller for Runtime {
    async fn start(&self, call: Call, schema: Option<SchemaRef>, mailbox: Mailbox) -> Result<ReplyStream> {
        Ok(match schema {
            Some(schema) => self.exchange(call.paging(Paging::Push), schema, mailbox).await?.into(),
            None => self.exchange_scan(call.paging(Paging::Push), mailbox).await?.into(),
        })
    }

    async fn output_schema(&self, call: Call, schema: Option<SchemaRef>) -> Result<SchemaRef> {
        Ok(self.describe(call, schema).await?.schema)
    }

    async fn open_ephemeral(&self, call: Call) -> Result<Arc<dyn Opened>> {
        Ok(Arc::new(self.open(call.paging(Paging::Push).ephemeral()).await?))
    }
}

#[async_trait]
impl Opened for Execution {
    fn max_workers(&self) -> usize {
        self.max_workers()
    }

    async fn substream(&self, id: u64, schema: Option<SchemaRef>, mailbox: Mailbox) -> Result<ReplyStream> {
        Ok(self.substream(id, schema, mailbox).await?.into())
    }

    async fn finalize(&self, substreams: u64) -> Result<ReplyStream> {
        Ok(self.finalize(substreams).await?.into())
    }
}

/// Starts a substream for each mailbox, numbered from 0.
pub async fn start_each(
    execution: &dyn Opened,
    schema: Option<SchemaRef>,
    mailboxes: Vec<Mailbox>,
) -> Result<Vec<ReplyStream>> {
    let mut starts: Vec<_> =
        (0..).zip(mailboxes).map(|(id, mailbox)| execution.substream(id, schema.clone(), mailbox)).collect();
    let (rest, mut started) = (starts.split_off(starts.len().min(1)), Vec::new());
    // The first goes alone, so that a call which cannot be bound is tried once.
    for starts in [starts, rest] {
        started.extend(stream::iter(starts).buffered(STARTS_AT_ONCE).try_collect::<Vec<_>>().await?);
    }
    Ok(started)
}

/// Runs each partition as a substream, side by side, and then finalizes.
pub async fn fan_out<S>(
    caller: &dyn Caller,
    call: Call,
    schema: SchemaRef,
    partitions: impl IntoIterator<Item = S>,
) -> Result<Rows>
where
    S: Stream<Item = Result<RecordBatch>> + Send + 'static,
{
    let mailboxes = partitions.into_iter().map(|batches| Input::from_batches(batches).boxed()).collect();
    let call = call.edit(|request| request.rows_only = true);
    drive(caller.open_ephemeral(call).await?, Some(schema), mailboxes).await
}

/// Reads a table function on up to `substreams` substreams, side by side.
pub async fn scan(caller: &dyn Caller, call: Call, substreams: usize) -> Result<Rows> {
    let execution = caller.open_ephemeral(call).await?;
    let count = substreams.min(execution.max_workers()).min(execution.max_open().unwrap_or(usize::MAX));
    drive(execution, None, (0..count).map(|_| stream::empty().boxed()).collect()).await
}

async fn drive(
    execution: Arc<dyn Opened>,
    schema: Option<SchemaRef>,
    mut mailboxes: Vec<Mailbox>,
) -> Result<Rows> {
    if mailboxes.is_empty() {
        mailboxes.push(stream::iter([Ok(Input::End)]).boxed());
    }
    let (count, max_open) = (mailboxes.len() as u64, execution.max_open());
    // The first is always started now, because it brings the schema.
    let later = mailboxes.split_off(max_open.map_or(mailboxes.len(), |_| 1));
    let started = start_each(&*execution, schema.clone(), mailboxes).await?;
    let output_schema = started[0].schema.clone();
    let mut all: Vec<_> = started.into_iter().map(|stream| stream.replies).collect();
    for (id, mailbox) in (1..).zip(later) {
        let (execution, schema) = (execution.clone(), schema.clone());
        let start = async move { Ok(execution.substream(id, schema, mailbox).await?.replies) };
        all.push(start.try_flatten_stream().boxed());
    }
    let replies = match max_open {
        Some(limit) => stream::iter(all).flatten_unordered(limit).boxed(),
        None => merge(all),
    };
    let last = async move {
        let result = match schema {
            Some(_) => execution.finalize(count).await?.replies,
            None => stream::empty().boxed(),
        };
        Ok(result.chain(stream::once(async move { execution.close().await }).filter_map(|()| ready(None))))
    };
    Ok(Rows::from_batches(
        output_schema,
        replies.chain(last.try_flatten_stream()).map_ok(|reply| reply.batch),
    ))
}

/// Reads many streams as one, in time that is linear in their number.
pub fn merge(streams: Vec<BoxStream<'static, Result<Reply>>>) -> BoxStream<'static, Result<Reply>> {
    let mut all = match <[_; 1]>::try_from(streams) {
        // `SelectAll` yields each time that it has found all its streams pending, which wakes another thread.
        Ok([only]) => return only,
        Err(many) => stream::select_all(many),
    };
    // Once a task has used up tokio's budget, every channel says that it is pending, and `SelectAll` would go
    // on to ask each of them. So the budget is charged here, and not inside.
    let next = move |cx: &mut std::task::Context<'_>| {
        let budget = ready!(poll_proceed(cx));
        let next = ready!(unconstrained(all.next()).poll_unpin(cx));
        budget.made_progress();
        Poll::Ready(next)
    };
    stream::poll_fn(next).boxed()
}
