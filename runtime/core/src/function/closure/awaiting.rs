//! Scalars that are an async closure.

use std::marker::PhantomData;

use arrow::array::{ArrayRef, RecordBatch};
use futures::future::BoxFuture;

use super::cells::{Callable, Cells};
use super::outcome::Outcome;
use crate::{Context, Function, Param, Result, RowValue, ScalarFunction};

/// How many rows are awaited at once, unless the author says.
const ROWS_AT_ONCE: usize = 32;

impl Function {
    /// Like [`from_fn`](Self::from_fn), for an async closure. Each row is a call of its own, with its own deadline and
    /// restarts, and 32 run at once unless you set [`with_max_workers`](Self::with_max_workers).
    ///
    /// The closure is cloned for each row, so let it capture an `Arc`, a [`Resource`](crate::Resource) or the like.
    ///
    /// ```
    /// # use anabranch_core as anabranch;
    /// use anabranch::Function;
    ///
    /// let size = Function::from_async_fn("size", ["path"], async |path: &str| {
    ///     tokio::fs::metadata(path).await.map(|file| file.len())
    /// });
    /// ```
    pub fn from_async_fn<F: AsyncRowFn<M, N>, M: 'static, const N: usize>(
        name: &str,
        params: [&str; N],
        closure: F,
    ) -> Self {
        Self::scalar(name, Awaiting(closure, PhantomData))
            .taking(F::params(params), F::TAKES_NULLS)
            .with_input_rows_per_call(1)
            .with_max_workers(ROWS_AT_ONCE)
    }
}

/// A closure of `N` parameters that [`Function::from_async_fn`] takes. It is not for implementing by hand.
#[diagnostic::on_unimplemented(
    message = "this closure cannot be an async function of {N} parameter(s)",
    note = "write `async move |id: i64| ...`, and capture only what can be cloned"
)]
pub trait AsyncRowFn<M, const N: usize>: Send + Sync + 'static {
    #[doc(hidden)]
    type Returns: RowValue;

    #[doc(hidden)]
    const TAKES_NULLS: bool;

    #[doc(hidden)]
    fn params(names: [&str; N]) -> Vec<Param>;

    #[doc(hidden)]
    fn answer<'a>(&self, input: &'a RecordBatch, row: usize) -> BoxFuture<'a, Result<Option<Self::Returns>>>;
}

// An async closure that lends what it has captured to its future is only `FnOnce`, hence the clone.
impl<F, P: Cells<N>, U: Future<Output = R>, R: Outcome, const N: usize> AsyncRowFn<fn(P) -> (U, R), N> for F
where
    F: Callable<P, N, Out = U> + Clone + Send + Sync + 'static,
    for<'a> F: Starts<'a, P::Row<'a>, R, N>,
{
    type Returns = R::Plain;

    const TAKES_NULLS: bool = P::TAKES_NULLS;

    fn params(names: [&str; N]) -> Vec<Param> {
        P::params(names)
    }

    fn answer<'a>(&self, input: &'a RecordBatch, row: usize) -> BoxFuture<'a, Result<Option<R::Plain>>> {
        let start = |cells| <F as Starts<'a, P::Row<'a>, R, N>>::start(self.clone(), cells);
        boxed(P::reader(input)(row).map(|cells| cells.map(start)))
    }
}

/// A call whose future may borrow its row. The compiler cannot prove that of `Callable::Out` for every lifetime.
pub trait Starts<'a, Row, R, const N: usize> {
    type Started: Future<Output = R> + Send + 'a;

    fn start(self, row: Row) -> Self::Started;
}

impl<'a, F, U, Row, R, const N: usize> Starts<'a, Row, R, N> for F
where
    F: Callable<Row, N, Out = U>,
    U: Future<Output = R> + Send + 'a,
{
    type Started = U;

    fn start(self, row: Row) -> U {
        self.call_with(row)
    }
}

fn boxed<'a, V: RowValue>(
    started: Result<Option<impl Future<Output: Outcome<Plain = V>> + Send + 'a>>,
) -> BoxFuture<'a, Result<Option<V>>> {
    Box::pin(async {
        let Some(answer) = started? else { return Ok(None) };
        answer.await.into_plain()
    })
}

struct Awaiting<F, M, const N: usize>(F, PhantomData<fn() -> M>);

impl<F: AsyncRowFn<M, N>, M: 'static, const N: usize> ScalarFunction for Awaiting<F, M, N> {
    type Args = ();
    type Returns = F::Returns;

    async fn call(&self, cx: &Context<()>, input: RecordBatch) -> Result<ArrayRef> {
        let mut values = Vec::with_capacity(input.num_rows());
        for row in 0..input.num_rows() {
            let answer = self.0.answer(&input, row).await;
            values.push(answer.or_else(|error| cx.fail_row(row, error).map(|()| None))?);
        }
        F::Returns::array(values)
    }
}
