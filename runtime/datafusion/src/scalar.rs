//! A scalar as a function of DataFusion. Each partition binds it once, and keeps the substream.

use anabranch_core::front_end::{Direct, ReplyStream};
use anabranch_core::{Call, Error, Input, Paging};
use anabranch_values::assemble;
use datafusion::arrow::array::{ArrayRef, RecordBatch, new_empty_array};
use datafusion::arrow::compute::concat;
use datafusion::arrow::datatypes::{DataType, FieldRef, SchemaRef};
use datafusion::common::{ScalarValue, internal_err};
use datafusion::error::Result;
use datafusion::logical_expr::{
    ColumnarValue, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDFImpl, Signature, Volatility,
};
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use tokio::sync::{Semaphore, SemaphorePermit, mpsc};

use crate::arguments::Arguments;
use crate::planning::Planner;
use crate::scope::{Kept, Scope, wait};
use crate::source::Callee;

/// A connection carries 1,024 exchanges, and partitions that each held some while they waited for one more would
/// wait for ever. So past this many, an exchange ends with its batch.
static OPEN_EXCHANGES: Semaphore = Semaphore::const_new(512);

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Scalar(pub(crate) Planner);

impl ScalarUDFImpl for Scalar {
    fn name(&self) -> &str {
        self.0.callee.name()
    }

    fn signature(&self) -> &Signature {
        &self.0.signature
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        Ok(types.to_vec())
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        internal_err!("the type of `{}` comes from `return_field_from_args`", self.name())
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs) -> Result<FieldRef> {
        Ok(self.0.plan(args.arg_fields, args.scalar_arguments)?.1)
    }

    /// Folding would call the function while a query is planned or explained, where nothing can cancel it.
    fn should_evaluate_const(&self, _: &[&ScalarValue]) -> bool {
        false
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let ScalarFunctionArgs { args, arg_fields, number_rows: rows, return_field, .. } = args;
        if rows == 0 {
            return Ok(new_empty_array(return_field.data_type()).into());
        }
        let (scope, constants) = (Scope::current(), Vec::from_iter(args.iter().map(constant)));
        let is_this_call =
            |it: &Bound| it.callee == self.0.callee && it.arguments.is_reading_of(&arg_fields, &constants);
        let mut bound = match scope.as_ref().and_then(|scope| scope.take(is_this_call)) {
            Some(bound) => bound,
            None => Box::new(self.bind(&arg_fields, &constants, &return_field)?),
        };
        let result = bound.answer(&args, rows)?;
        match scope.filter(|_| bound.may_stay_open()) {
            Some(scope) => scope.keep(bound),
            None => wait(bound.end())?,
        }
        Ok(result)
    }
}

fn constant(value: &ColumnarValue) -> Option<&ScalarValue> {
    if let ColumnarValue::Scalar(value) = value { Some(value) } else { None }
}

impl Scalar {
    fn bind(
        &self,
        fields: &[FieldRef],
        constants: &[Option<&ScalarValue>],
        planned: &FieldRef,
    ) -> Result<Bound> {
        let (callee, (arguments, _)) = (self.0.callee.clone(), self.0.plan(fields, constants)?);
        let (call, input) = (arguments.call(&callee)?, arguments.input_schema());
        let substream = wait(Substream::bind(&callee, call, &input))?;
        self.0.expect(planned, substream.schema())?;
        Ok(Bound { callee, arguments, input, substream, of_constants: None })
    }
}

struct Bound {
    callee: Callee,
    arguments: Arguments,
    input: SchemaRef,
    substream: Substream,
    /// The last arguments that were all constants, and their result.
    of_constants: Option<(Vec<ScalarValue>, ScalarValue)>,
}

impl Bound {
    fn answer(&mut self, values: &[ColumnarValue], rows: usize) -> Result<ColumnarValue> {
        let constants = values.iter().map(constant).collect::<Option<Vec<_>>>();
        let Some(constants) = constants.filter(|_| self.callee.volatility() != Volatility::Volatile) else {
            return self.ask(values, rows).map(ColumnarValue::Array);
        };
        let constants = Vec::from_iter(constants.into_iter().cloned());
        let result = match self.of_constants.take().filter(|(earlier, _)| *earlier == constants) {
            Some((_, result)) => result,
            None => ScalarValue::try_from_array(&self.ask(values, 1)?, 0)?,
        };
        self.of_constants = Some((constants, result.clone()));
        Ok(result.into())
    }

    fn ask(&mut self, values: &[ColumnarValue], rows: usize) -> Result<ArrayRef> {
        let columns = self.arguments.columns().map(|at| values[at].to_array(rows)).collect::<Result<_>>()?;
        wait(self.substream.answer(assemble(&self.input, columns, rows)?))
    }

    fn may_stay_open(&self) -> bool {
        !matches!(self.substream, Substream::Remote { place: None, .. })
    }
}

impl Kept for Bound {
    fn end(self: Box<Self>) -> BoxFuture<'static, anabranch_core::Result<()>> {
        self.substream.end().boxed()
    }
}

enum Substream {
    Local(Direct),
    Remote { inputs: mpsc::Sender<Input>, output: ReplyStream, place: Option<SemaphorePermit<'static>> },
}

impl Substream {
    async fn bind(callee: &Callee, call: Call, input: &SchemaRef) -> anabranch_core::Result<Self> {
        if let Some(runtime) = callee.runtime() {
            return Direct::bind(runtime, call.paging(Paging::Joined), input, Scope::reader())
                .await
                .map(Self::Local);
        }
        let (inputs, mut mailbox) = mpsc::channel(1);
        let mailbox = stream::poll_fn(move |cx| mailbox.poll_recv(cx)).map(Ok).boxed();
        let output = callee.caller().start(call, Some(input.clone()), mailbox).await?;
        Ok(Self::Remote { inputs, output, place: OPEN_EXCHANGES.try_acquire().ok() })
    }

    fn schema(&self) -> &SchemaRef {
        match self {
            Self::Local(direct) => direct.schema(),
            Self::Remote { output, .. } => &output.schema,
        }
    }

    async fn answer(&mut self, batch: RecordBatch) -> anabranch_core::Result<ArrayRef> {
        let unanswered = || Error::failed("a batch got no answer");
        let (inputs, output) = match self {
            Self::Local(direct) => {
                return Ok(direct.step(Input::Batch(batch)).await?.ok_or_else(unanswered)?.column(0).clone());
            }
            Self::Remote { inputs, output, .. } => (inputs, output),
        };
        // If the exchange has failed, its replies say why.
        let _ = inputs.send(Input::Batch(batch)).await;
        let mut pages = Vec::new();
        loop {
            let reply = output.replies.try_next().await?.ok_or_else(unanswered)?;
            pages.push(reply.batch);
            if !reply.more {
                return Ok(concat(&Vec::from_iter(pages.iter().map(|page| page.column(0).as_ref())))?);
            }
        }
    }

    async fn end(self) -> anabranch_core::Result<()> {
        match self {
            Self::Local(mut direct) => direct.step(Input::End).await.map(drop),
            Self::Remote { inputs, output, .. } => {
                let _ = inputs.send(Input::End).await;
                drop(inputs);
                output.replies.try_for_each(async |_| Ok(())).await
            }
        }
    }
}
