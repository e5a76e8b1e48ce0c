//! Functions that take no input, and scan a source in pieces.

use arrow::datatypes::Schema;
use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::kernel::{Action, Kernel};
use super::optional::{absent, is_written};
use super::state;
use crate::{Args, Bind, Context, Function, Kind, Output, Result};

/// A function that takes no input. It plans pieces of work once, and its substreams share them out.
///
/// Each piece is read by one substream, in the order of the plan, and one substream alone reads them all in
/// that order. A substream that is read again gets the same pieces, so the same piece should give the same rows.
///
/// ```
/// # use anabranch_core as anabranch;
/// use std::ops::Range;
/// use std::sync::Arc;
///
/// use anabranch::arrow::array::Int64Array;
/// use anabranch::arrow::datatypes::{DataType, Field, Schema};
/// use anabranch::{Bind, Context, Function, Output, Result, TableFunction};
///
/// struct Years;
///
/// impl TableFunction for Years {
///     type Args = ();
///     type Piece = Range<i64>;
///
///     async fn bind(&self, _: &mut Bind<()>) -> Result<Schema> {
///         Ok(Schema::new(vec![Field::new("year", DataType::Int64, false)]))
///     }
///
///     async fn plan(&self, _: &Context<()>) -> Result<Vec<Range<i64>>> {
///         Ok(vec![1900..2000, 2000..2100])
///     }
///
///     async fn next(&self, cx: &Context<()>, years: &mut Range<i64>) -> Result<Option<Output>> {
///         let decade = Int64Array::from_iter_values(years.take(10));
///         (!decade.is_empty()).then(|| cx.batch([Arc::new(decade) as _]).map(Output::new)).transpose()
///     }
/// }
///
/// let years = Function::table("years", Years);
/// ```
pub trait TableFunction: Send + Sync + 'static {
    /// Its constants.
    type Args: Args;

    /// A piece of work, and how far it has come. It is written down like a [`State`](crate::State).
    type Piece: Serialize + DeserializeOwned + Send + 'static;

    /// Checks a call, and gives the schema of its output.
    fn bind(&self, bind: &mut Bind<Self::Args>) -> impl Future<Output = Result<Schema>> + Send;

    /// Cuts the scan into pieces. It runs once for each execution.
    fn plan(&self, cx: &Context<Self::Args>) -> impl Future<Output = Result<Vec<Self::Piece>>> + Send;

    /// Gives a piece's next batch and moves the piece on, or gives `None` when the piece is done.
    fn next(
        &self,
        cx: &Context<Self::Args>,
        piece: &mut Self::Piece,
    ) -> impl Future<Output = Result<Option<Output>>> + Send;

    /// Frees what an unfinished piece holds elsewhere, after its reader has gone. It is given five seconds,
    /// its failure is ignored, and after a crash it does not run.
    fn cancel(
        &self,
        cx: &Context<Self::Args>,
        piece: &mut Self::Piece,
    ) -> impl Future<Output = Result<()>> + Send {
        let _ = (cx, piece);
        absent()
    }
}

impl Function {
    /// Declares a table function.
    pub fn table<F: TableFunction>(name: &str, handler: F) -> Self {
        let mut function = Self::new(name, Kind::Table, TableKernel(handler));
        function.has_cancel = is_written(|(handler, cx, piece)| F::cancel(handler, cx, piece));
        function
    }
}

struct TableKernel<F>(F);

impl<F: TableFunction> Kernel for TableKernel<F> {
    type Args = F::Args;
    type State = Option<F::Piece>;

    async fn bind(&self, bind: &mut Bind<F::Args>) -> Result<Schema> {
        self.0.bind(bind).await
    }

    /// Each piece is written as the state of a substream that is about to read it.
    async fn plan(&self, cx: &Context<F::Args>) -> Result<Vec<Bytes>> {
        self.0
            .plan(cx)
            .await?
            .into_iter()
            .map(|piece| state::encode(&Some(piece), Vec::new()).map(Bytes::from))
            .collect()
    }

    async fn call(
        &self,
        cx: &Context<F::Args>,
        state: &mut Option<F::Piece>,
        action: Action,
    ) -> Result<Output> {
        let output = match (action, state.as_mut()) {
            (Action::Next, Some(piece)) => self.0.next(cx, piece).await?,
            (Action::Cancel, Some(piece)) => self.0.cancel(cx, piece).await.map(|()| None)?,
            _ => None,
        };
        Ok(output.unwrap_or_else(|| {
            *state = None;
            Output { ends_piece: true, ..Output::empty() }
        }))
    }
}
