//! A Python function as a [`Dynamic`] one.
//!
//! A small state goes to whichever worker is free, and comes back with the answer. A large one, or a generator, stays
//! in its worker, and its calls wait for that one.

use std::sync::Arc;

use anabranch_core::{Arguments, Batches, Bind, Dynamic, Level, Output, Result, States, Step};
use anabranch_values::assemble;
use arrow::array::{ArrayRef, AsArray, LargeBinaryBuilder, LargeListBuilder, RecordBatch, UInt32Array};
use arrow::datatypes::{DataType, Field, Schema, UInt32Type};
use bytes::Bytes;
use futures::{TryStreamExt, stream};

use crate::binding::Binding;
use crate::description::Description;
use crate::predicates::encode_predicates;
use crate::wire::{Kept, Op, Reply, Request, encode, failure, invalid_output};
use crate::worker::Lodged;
use crate::workers::Workers;

type Context = anabranch_core::Context<Arguments<Binding>>;

#[derive(Clone)]
pub(crate) struct PythonFunction {
    pub(crate) workers: Arc<Workers>,
    /// Its place among the functions that every worker has.
    pub(crate) number: usize,
    pub(crate) description: Arc<Description>,
    pub(crate) output: Option<Arc<Schema>>,
}

/// Where a state is: in a worker, in a snapshot, or in both.
pub(crate) struct State {
    workers: Arc<Workers>,
    kept: Option<(Kept, Lodged)>,
    snapshot: Option<Bytes>,
}

impl Drop for State {
    fn drop(&mut self) {
        if let (Some((Kept::Cursor, cursor)), Some(snapshot)) = (self.kept.take(), &self.snapshot) {
            self.workers.parked.put(snapshot, cursor);
        }
    }
}

impl PythonFunction {
    fn state(&self, snapshot: Bytes) -> State {
        let kept = self.workers.parked.take(&snapshot).map(|cursor| (Kept::Cursor, cursor));
        State { workers: self.workers.clone(), kept, snapshot: Some(snapshot) }
    }

    /// Makes a request about a state, and notes where that is afterwards.
    async fn ask(&self, cx: &Context, state: &mut State, op: Op, data: Bytes) -> Result<Reply> {
        let (mut kept, snapshot) = (state.kept.take().map(|(_, lodged)| lodged), state.snapshot.take());
        let mut lease = loop {
            let only = kept.as_ref().map(|lodged| &lodged.process);
            match cx.outside_deadline(self.workers.lease(self.number, only)).await {
                Err(_) if snapshot.is_some() && only.is_some_and(|only| !only.is_alive()) => kept = None,
                lease => break lease?,
            }
        };
        let (binding, deadline) = (&cx.args().bound, Some(cx.deadline()));
        let number;
        (lease, number) = match binding.number_in(&lease) {
            Some(number) => (lease, number),
            None => {
                Box::pin(binding.lodge(lease, deadline)).await.map(|(lease, number, _)| (lease, number))?
            }
        };
        let (is_kept, lodged) = (kept.is_some(), kept.unwrap_or_else(|| Lodged::new(&lease.process)));
        let blob = snapshot.filter(|_| !is_kept).unwrap_or_default();
        let goes_on = cx.goes_on_after_failed_rows();
        let request = Request {
            binding: number,
            state: lodged.number,
            is_kept,
            goes_on,
            blob,
            data,
            ..Request::new(op)
        };
        let reserver = cx.clone();
        let (_, mut reply) =
            lease.ask(request, Some(Box::new(move |bytes| reserver.reserve(bytes))), deadline).await?;
        reply.logs.drain(..).for_each(|(number, message)| cx.log(level(number), message));
        reply
            .failed_rows
            .drain(..)
            .try_for_each(|(row, reason, message)| cx.fail_row(row, failure(&reason, message)))?;
        state.kept = reply.kept.map(|kept| (kept, lodged));
        state.snapshot =
            Some(std::mem::take(&mut reply.blob)).filter(|blob| !blob.is_empty() || reply.kept.is_none());
        Ok(reply)
    }

    /// A request whose reply is one column, and whose blob is no state.
    async fn ask_for_column(&self, cx: &Context, op: Op, blob: Bytes, data: Bytes) -> Result<ArrayRef> {
        let _memory = cx.reserve(blob.len())?;
        let mut state = State { workers: self.workers.clone(), kept: None, snapshot: Some(blob) };
        let batch = self.ask(cx, &mut state, op, data).await?.batch()?;
        batch.columns().first().cloned().ok_or_else(|| invalid_output("a Python worker sent no column"))
    }

    /// One call of a finalize, which merges a state or gives a page. `snapshots` are gone once all are merged.
    async fn finalize_step(
        &self,
        cx: &Context,
        state: &mut State,
        snapshots: &mut Option<States<Bytes>>,
    ) -> Result<Reply> {
        let Some(unread) = snapshots else { return self.ask(cx, state, Op::Resume, Bytes::new()).await };
        match unread.try_next().await? {
            Some(other) => {
                let mut merged = self.ask(cx, state, Op::Merge, other).await?;
                merged.more = true;
                Ok(merged)
            }
            None => {
                *snapshots = None;
                self.ask(cx, state, Op::Finish, Bytes::new()).await
            }
        }
    }
}

impl Dynamic for PythonFunction {
    type Bound = Binding;
    type Handler = State;

    /// Most functions need no worker here, so planning a query waits for none.
    async fn bind(&self, bind: &mut Bind<Arguments<Binding>>) -> Result<Schema> {
        let binding = Binding::new(self.number, &self.description, bind)?;
        let schema = match self.description.binds {
            true => {
                let lease = bind.outside_deadline(self.workers.lease(self.number, None)).await?;
                binding.lodge(lease, None).await?.2.stream()?.0
            }
            false => self.output.as_ref().unwrap_or(bind.input_schema()).clone(),
        };
        bind.args_mut().bound = binding;
        Ok(Arc::unwrap_or_clone(schema))
    }

    async fn restore(&self, _: &Context, snapshot: Bytes) -> Result<State> {
        Ok(self.state(snapshot))
    }

    async fn call(&self, cx: &Context, state: &mut State, step: Step) -> Result<Output> {
        let reply = match step {
            Step::Process(input) => self.ask(cx, state, Op::Process, encode(&input)?).await?,
            Step::Resume => self.ask(cx, state, Op::Resume, Bytes::new()).await?,
            // The worker closes the generator when it forgets it.
            _ => {
                state.kept = None;
                return Ok(Output::empty());
            }
        };
        if reply.data.is_empty() {
            return Ok(Output::empty().with_more(reply.more));
        }
        let mut batch = reply.batch()?;
        if !reply.has_parents {
            return Ok(Output::new(batch).with_more(reply.more));
        }
        let parents = batch.num_columns().checked_sub(1).map(|last| batch.remove_column(last));
        let parents = parents.as_ref().and_then(|parents| parents.as_primitive_opt::<UInt32Type>());
        let parents = parents.ok_or_else(|| invalid_output("a Python worker sent no parent rows"))?;
        Ok(Output::new(batch).with_parent_rows(parents.values().to_vec()).with_more(reply.more))
    }

    async fn snapshot(&self, cx: &Context, state: &mut State) -> Result<Bytes> {
        if state.snapshot.is_none() {
            self.ask(cx, state, Op::Snapshot, Bytes::new()).await?;
        }
        Ok(state.snapshot.clone().unwrap_or_default())
    }

    /// The pieces keep the predicates. A generator that is run again must not see the tighter ones of that time.
    async fn plan(&self, cx: &Context) -> Result<Vec<Bytes>> {
        let predicates = match self.description.takes_predicates {
            true => encode_predicates(cx.filters(), cx.output_schema())?,
            false => Bytes::new(),
        };
        let pieces = self.ask_for_column(cx, Op::Plan, Bytes::new(), predicates).await?;
        Ok(pickles(&pieces)?.into_iter().flatten().collect())
    }

    /// A merge gives a batch without rows, so that each has a deadline of its own.
    async fn finalize(&self, cx: &Context, snapshots: States<Bytes>) -> Result<Batches> {
        let start = Some((self.clone(), cx.clone(), self.state(Bytes::new()), Some(snapshots)));
        Ok(Batches::new(stream::try_unfold(start, |unfinished| async {
            let Some((function, cx, mut state, mut snapshots)) = unfinished else { return Ok(None) };
            let reply = function.finalize_step(&cx, &mut state, &mut snapshots).await?;
            let batch = if reply.data.is_empty() {
                RecordBatch::new_empty(cx.output_schema().clone())
            } else {
                reply.batch()?
            };
            Ok(Some((batch, reply.more.then_some((function, cx, state, snapshots)))))
        })))
    }

    async fn update(
        &self,
        cx: &Context,
        groups: Vec<Vec<Bytes>>,
        places: Vec<u32>,
        input: RecordBatch,
    ) -> Result<Vec<Option<Bytes>>> {
        let (schema, mut columns, rows) = input.into_parts();
        let fields =
            schema.fields().iter().cloned().chain([Arc::new(Field::new("", DataType::UInt32, false))]);
        columns.push(Arc::new(UInt32Array::from(places)));
        let data = encode(&assemble(&Arc::new(Schema::new(Vec::from_iter(fields))), columns, rows)?)?;
        pickles(&self.ask_for_column(cx, Op::Update, as_column(groups)?, data).await?)
    }

    async fn finish(&self, cx: &Context, groups: Vec<Vec<Bytes>>) -> Result<ArrayRef> {
        self.ask_for_column(cx, Op::Values, as_column(groups)?, Bytes::new()).await
    }
}

fn as_column(groups: Vec<Vec<Bytes>>) -> Result<Bytes> {
    let mut lists = LargeListBuilder::new(LargeBinaryBuilder::new());
    groups.into_iter().for_each(|states| lists.append_value(states.into_iter().map(Some)));
    encode(&RecordBatch::try_from_iter([("states", Arc::new(lists.finish()) as ArrayRef)])?)
}

fn pickles(column: &ArrayRef) -> Result<Vec<Option<Bytes>>> {
    let pickles =
        column.as_binary_opt::<i64>().ok_or_else(|| invalid_output("a Python worker sent no states"))?;
    let all = Bytes::from(pickles.values().clone());
    Ok(pickles.iter().map(|pickle| pickle.map(|pickle| all.slice_ref(pickle))).collect())
}

fn level(number: i64) -> Level {
    match number {
        ..10 => Level::Trace,
        10..20 => Level::Debug,
        20..30 => Level::Info,
        30..40 => Level::Warn,
        40.. => Level::Error,
    }
}
