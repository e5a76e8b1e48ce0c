//! Rust types for columns, and the functions that are written with them.

mod awaiting;
mod constants;
mod extension_types;
mod iterating;
mod layouts;
mod overloads;
mod state_batches;
mod units;
mod values;

use std::fmt::Debug;
use std::marker::PhantomData;
use std::sync::Arc;

use anabranch_core::arrow::array::{Array, ArrayRef, RecordBatch};
use anabranch_core::arrow::datatypes::Field;
use anabranch_core::*;

use crate::support::*;

fn table(columns: impl IntoIterator<Item = ArrayRef>) -> RecordBatch {
    let named = columns.into_iter().enumerate().map(|(place, column)| (format!("c{place}"), column, true));
    RecordBatch::try_from_iter_with_nullable(named).unwrap()
}

/// A column without NULLs.
fn array<T: RowValue>(values: impl IntoIterator<Item = T>) -> ArrayRef {
    T::array(values.into_iter().map(Some)).unwrap()
}

async fn call_on(runtime: &Runtime, call: Call, input: RecordBatch) -> Result<RecordBatch> {
    runtime.call(call, input.schema(), source(vec![input])).await?.concat().await
}

/// The first column that a function gives for one column.
async fn apply(function: Function, column: ArrayRef) -> Result<ArrayRef> {
    let call = Call::new(function.name());
    Ok(call_on(&runtime([function]), call, table([column])).await?.column(0).clone())
}

fn field_of(name: &str, column: &ArrayRef) -> Arc<Field> {
    Arc::new(Field::new(name, column.data_type().clone(), true))
}

#[derive(Args)]
struct One<T: ColumnType> {
    value: Column<T>,
}

/// Reads each row as a `T`, and writes it again.
struct Same<T>(PhantomData<fn() -> T>);

impl<T: RowValue> ScalarFunction for Same<T> {
    type Args = One<T>;
    type Returns = T;

    async fn call(&self, cx: &Context<One<T>>, input: RecordBatch) -> Result<ArrayRef> {
        T::array(cx.args().value.values(&input).collect::<Result<Vec<_>>>()?)
    }
}

async fn through<T: RowValue>(column: impl Array + 'static) -> Result<ArrayRef> {
    let column = arrow::array::make_array(column.into_data());
    apply(Function::scalar("same", Same::<T>(PhantomData)), column).await
}

async fn assert_reads<T: RowValue>(
    column: impl Array + 'static,
    values: impl IntoIterator<Item = Option<T>>,
) {
    let from = column.data_type().clone();
    assert_eq!(&through::<T>(column).await.unwrap(), &T::array(values).unwrap(), "from {from}");
}

/// The error must blame the caller's data, as a panic does not.
#[track_caller]
fn assert_refused(outcome: Result<impl Debug>, fragment: &str) {
    let error = outcome.unwrap_err();
    let is_clear = error.kind() == ErrorKind::InvalidArgument && error.to_string().contains(fragment);
    assert!(is_clear, "expected {fragment:?}: {error}");
}

/// Unwinds without the panic hook, which would print a backtrace.
fn boom() -> ! {
    std::panic::resume_unwind(Box::new("boom"))
}
