//! Row transforms that are a closure which returns an iterator.

use std::marker::PhantomData;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::compute::concat;
use arrow::datatypes::{DataType, Field, Schema};

use super::cells::{Callable, Cells};
use super::outcome::{BoxedError, Outcome, of_a_row};
use crate::args::row_value::type_of;
use crate::function::returns::check_storage;
use crate::{Bind, Context, Error, Function, Output, Param, Reservation, Result, RowTransform, RowValue};

/// One call's whole output is in memory, so a call gets no more input rows than this, unless the author says.
const ROWS_PER_CALL: usize = 1024;

/// After about this many bytes of items, they are counted against the budget, and the call looks whether it is still wanted.
const CHUNK_BYTES: usize = 256 << 10;

/// The items of a chunk, while their size is unknown. Chunks then grow by at most this factor.
const FIRST_CHUNK: usize = 8;
const MOST_ITEMS: usize = 4096;

impl Function {
    /// Declares a row transform from a closure that takes one row, as for [`from_fn`](Self::from_fn), and returns an
    /// iterator or a `Vec`, perhaps in an `Option` or a `Result`. Each item is a row: a struct's fields are its
    /// columns, and any other type is the column `result`. A NULL gives no rows, unless the parameter is an `Option`.
    ///
    /// Rust lets only an `fn` return an iterator that borrows from its parameters. The answer to one row must fit in
    /// memory; to give it in pages, implement [`RowTransform`].
    ///
    /// ```
    /// # use anabranch_core as anabranch;
    /// use anabranch::Function;
    ///
    /// fn words(text: &str) -> impl Iterator<Item = &str> {
    ///     text.split_whitespace()
    /// }
    ///
    /// let words = Function::from_iter_fn("words", ["text"], words);
    /// let count_to = Function::from_iter_fn("count_to", ["n"], |n: i64| 1..=n);
    /// ```
    pub fn from_iter_fn<F: IterRowFn<M, N>, M: 'static, const N: usize>(
        name: &str,
        params: [&str; N],
        closure: F,
    ) -> Self {
        Self::row_transform(name, Iterating(closure, PhantomData))
            .taking(F::params(params), F::TAKES_NULLS)
            .with_input_rows_per_call(ROWS_PER_CALL)
    }
}

/// A closure of `N` parameters that [`Function::from_iter_fn`] takes. It is not for implementing by hand.
#[diagnostic::on_unimplemented(
    message = "this closure cannot be a row transform of {N} parameter(s)",
    note = "annotate each parameter, and return an iterator or a `Vec`"
)]
pub trait IterRowFn<M, const N: usize>: Send + Sync + 'static {
    #[doc(hidden)]
    type Item: RowValue;

    #[doc(hidden)]
    const TAKES_NULLS: bool;

    #[doc(hidden)]
    fn params(names: [&str; N]) -> Vec<Param>;

    #[doc(hidden)]
    fn apply(&self, cx: &Context<()>, input: &RecordBatch) -> Result<Output>;
}

impl<F, P: Cells<N>, U: Items<K, V>, K, V: RowValue, const N: usize> IterRowFn<fn(P) -> (U, K, V), N> for F
where
    F: Callable<P, N, Out = U> + Send + Sync + 'static,
    for<'f, 'a> &'f F: Callable<P::Row<'a>, N, Out: Items<K, V>>,
{
    type Item = V;

    const TAKES_NULLS: bool = P::TAKES_NULLS;

    fn params(names: [&str; N]) -> Vec<Param> {
        P::params(names)
    }

    fn apply(&self, cx: &Context<()>, input: &RecordBatch) -> Result<Output> {
        let (read, mut gathered) = (P::reader(input), Gathered::new(cx)?);
        for row in 0..input.num_rows() {
            for item in read(row).map(|cells| cells.map(|cells| <&F>::call_with(self, cells))).items() {
                match item {
                    Ok(item) => gathered.push(row, item)?,
                    Err(error) => {
                        cx.fail_row(row, error)?;
                        break;
                    }
                }
            }
        }
        gathered.finish()
    }
}

/// What a closure returns for one row. `K` only tells the implementations apart. It is not `IntoIterator`, by which an
/// `Err` would be no rows.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be the rows of a closure",
    note = "return an iterator or a `Vec`, perhaps in an `Option` or a `Result`; for another collection, write `.into_iter()`",
    note = "an item is what `Function::from_fn` may return: add `#[derive(RowValue)]` to a struct of your own"
)]
pub trait Items<K, V> {
    fn items(self) -> impl Iterator<Item = Result<Option<V>>>;
}

#[diagnostic::do_not_recommend]
impl<I: Iterator<Item: Outcome<Plain = V>>, V> Items<(), V> for I {
    fn items(self) -> impl Iterator<Item = Result<Option<V>>> {
        self.map(Outcome::into_plain)
    }
}

impl<T: Outcome<Plain = V>, V> Items<Vec<()>, V> for Vec<T> {
    fn items(self) -> impl Iterator<Item = Result<Option<V>>> {
        self.into_iter().items()
    }
}

impl<T: Items<K, V>, K, V> Items<Option<K>, V> for Option<T> {
    fn items(self) -> impl Iterator<Item = Result<Option<V>>> {
        self.into_iter().flat_map(T::items)
    }
}

impl<T: Items<K, V>, E: Into<BoxedError>, K, V> Items<Result<K>, V> for Result<T, E> {
    fn items(self) -> impl Iterator<Item = Result<Option<V>>> {
        let (items, error) =
            self.map_or_else(|error| (None, Some(of_a_row(error))), |items| (Some(items), None));
        error.map(Err).into_iter().chain(items.items())
    }
}

/// The output of one call, as it grows.
struct Gathered<'a, V> {
    cx: &'a Context<()>,
    chunks: Vec<ArrayRef>,
    items: Vec<Option<V>>,
    items_per_chunk: usize,
    parents: Vec<u32>,
    bytes: usize,
    memory: Reservation,
}

impl<'a, V: RowValue> Gathered<'a, V> {
    fn new(cx: &'a Context<()>) -> Result<Self> {
        let (chunks, items, parents, bytes) = Default::default();
        Ok(Self { cx, chunks, items, items_per_chunk: FIRST_CHUNK, parents, bytes, memory: cx.reserve(0)? })
    }

    fn push(&mut self, parent: usize, item: Option<V>) -> Result<()> {
        self.parents.push(parent as u32);
        self.items.push(item);
        if self.items.len() == self.items_per_chunk { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> Result<()> {
        if self.cx.is_cancelled() {
            return Err(Error::reader_gone());
        }
        let chunk = V::array(self.items.drain(..))?;
        let bytes = chunk.get_array_memory_size() + chunk.len() * size_of::<u32>();
        self.items_per_chunk =
            (chunk.len() * CHUNK_BYTES / bytes).clamp(1, MOST_ITEMS).min(FIRST_CHUNK * self.items_per_chunk);
        self.bytes += bytes;
        self.chunks.push(chunk);
        // The chunks, and their copy in the output.
        self.memory.resize(2 * self.bytes)
    }

    fn finish(mut self) -> Result<Output> {
        self.flush()?;
        let items = concat(&Vec::from_iter(self.chunks.iter().map(AsRef::as_ref)))?;
        let columns = items.as_struct_opt().map_or_else(|| vec![items.clone()], |it| it.columns().to_vec());
        Ok(Output::new(self.cx.batch(columns)?).with_parent_rows(self.parents))
    }
}

struct Iterating<F, M, const N: usize>(F, PhantomData<fn() -> M>);

impl<F: IterRowFn<M, N>, M: 'static, const N: usize> RowTransform for Iterating<F, M, N> {
    type Args = ();
    type Cursor = ();

    async fn bind(&self, _: &mut Bind<()>) -> Result<Schema> {
        let result = Field::new("result", type_of::<F::Item>(), true);
        check_storage(&result).map_err(Error::invalid_output)?;
        Ok(match result.data_type() {
            DataType::Struct(fields) => Schema::new(fields.clone()),
            _ => Schema::new(vec![result]),
        })
    }

    async fn process(&self, cx: &Context<()>, (): &mut (), input: RecordBatch) -> Result<Output> {
        self.0.apply(cx, &input)
    }
}
