//! Batches in, batches out: the runtime for a service that embeds it.

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use futures::Stream;

use crate::{Call, Input, Paging, Result, Rows, Runtime, caller};

impl Runtime {
    /// Runs a function over one stream of batches. The rows come back in order, with those of finalize last.
    ///
    /// The end of `batches` is the end of the input. An error in it fails the call, and nothing is finalized.
    /// `TryStreamExt::err_into` adapts a stream of Arrow's errors.
    pub async fn call<S>(&self, call: Call, schema: SchemaRef, batches: S) -> Result<Rows>
    where
        S: Stream<Item = Result<RecordBatch>> + Send + 'static,
    {
        Ok(self.exchange(call.paging(Paging::Push), schema, Input::from_batches(batches)).await?.into_rows())
    }

    /// Runs a function over several streams side by side, each as a substream, and finalizes them together.
    ///
    /// Each partition's rows keep their order, but partitions interleave. The rows of finalize come last. If
    /// one partition fails, the others are cancelled.
    pub async fn fan_out<S>(
        &self,
        call: Call,
        schema: SchemaRef,
        partitions: impl IntoIterator<Item = S>,
    ) -> Result<Rows>
    where
        S: Stream<Item = Result<RecordBatch>> + Send + 'static,
    {
        caller::fan_out(self, call, schema, partitions).await
    }

    /// Reads a table function on up to `substreams` substreams side by side. One keeps the order of its plan.
    pub async fn scan(&self, call: Call, substreams: usize) -> Result<Rows> {
        let call = self.resolve(call).await?;
        self.function_for(&call.principal, call.function())?[0].expect_input(false)?;
        caller::scan(self, call, substreams).await
    }
}
